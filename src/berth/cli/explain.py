"""`berth explain`."""

from collections.abc import Iterator
from typing import Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.options import Context, KnownKueueNamespace, Kubeconfig
from berth.cli.output import Output, print_as
from berth.cli.terminal import escaped, table
from berth.explain.explanation import Explanation, Kind


def explain(
    kind: Kind,
    name: str,
    /,
    *,
    namespace: Annotated[str, Parameter(alias="-n")] = "",
    output: Output = None,
    kueue_namespace: KnownKueueNamespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why something is where it is, or waits: what was recorded, and what would be decided now.

    Parameters
    ----------
    kind
        A job or placement is on the hub; a pod or nodegroup is in its own cluster.
    """
    from berth.selfservice import access

    explanation = run_connected(
        lambda client: access.explain(client, kind, name, namespace, kueue_namespace), kubeconfig, context
    )
    if output:
        print_as(output, explanation)
    else:
        print(*_as_text(explanation), sep="\n")


def _as_text(explanation: Explanation) -> Iterator[str]:
    yield escaped(
        f"{explanation.kind.capitalize()} {explanation.namespace}/{explanation.name}: {explanation.verdict}"
    )
    for heading, sections in (("As recorded", explanation.recorded), ("If decided now", explanation.now)):
        if sections:
            yield f"\n{heading}"
        for section in sections:
            yield f"  {escaped(section.title)}"
            yield from (f"    {escaped(line)}" for line in section.text)
            if section.rows:
                yield from table([[column.upper() for column in section.columns], *section.rows], "    ")
    if explanation.advice:
        yield "\nWhat would help"
        yield from (f"  - {escaped(line)}" for line in explanation.advice)
