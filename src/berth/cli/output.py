"""`-o json` and `-o yaml`."""

from typing import Annotated, Literal

from cyclopts import Parameter

Output = Annotated[Literal["json", "yaml"] | None, Parameter(alias="-o", help="A format for programs.")]


def print_as(output: Literal["json", "yaml"], value: object) -> None:
    import msgspec

    from berth.manifests import yaml

    if output == "json":
        print(msgspec.json.format(msgspec.json.encode(value)).decode())
    else:
        print(yaml.dump(msgspec.to_builtins(value)), end="")
