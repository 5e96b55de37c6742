"""`berth priority`."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.jobs import Namespace, job_name
from berth.cli.options import Context, Kubeconfig
from berth.cli.pause import Job
from berth.cli.terminal import escaped
from berth.errors import InputError
from berth.text import some_of

if TYPE_CHECKING:
    from berth.kube.client import Client

_NAMES_SHOWN = 20


def priority(
    job: Job,
    priority_class: Annotated[str, Parameter(help="A WorkloadPriorityClass that its namespace may use.")],
    /,
    *,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Give a Job another priority. One that waits moves in line at once."""
    from berth.dispatch import commands
    from berth.selfservice.access import priority_classes

    async def main(hub: "Client") -> None:
        within = namespace or hub.connection.namespace
        if priority_class not in (classes := await priority_classes(hub, within)):
            choices = [
                f"{name} ({value})" for name, value in sorted(classes.items(), key=lambda each: -each[1])
            ]
            fix = f"choose from {some_of(choices, _NAMES_SHOWN)}" if choices else "it has none"
            raise InputError(f"namespace {within} has no priority class {priority_class} to use; {fix}")
        found = await commands.set_priority(hub, job_name(job), within, priority_class)
        given = f"{priority_class} ({classes[priority_class]})"
        when = "" if found.suspended else " It counts once the Job is queued again."
        when = when if found.is_mirrored else " If it runs, that counts once it is queued again."
        print(escaped(f"{found.key.kind} {found.key} has the priority {given}.{when}"))

    run_connected(main, kubeconfig, context)
