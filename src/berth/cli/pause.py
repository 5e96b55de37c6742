"""`berth pause`, `berth resume`, `berth cancel` and `berth failover`."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from berth.cli.connected import run_connected
from berth.cli.jobs import Namespace, job_name
from berth.cli.options import Context, Kubeconfig
from berth.cli.terminal import escaped
from berth.errors import BerthError
from berth.text import parse_seconds

if TYPE_CHECKING:
    from berth.kube.client import Client

Job = Annotated[str, Parameter(help="Its name on the hub, or KIND/NAME.")]


def pause(
    job: Job,
    /,
    *,
    namespace: Namespace = "",
    timeout: Annotated[str, Parameter(help="How long to wait for its pods to end.")] = "30s",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Stop a Job and free its quota. Its pods get their grace period, and it waits for `berth resume`."""
    from berth.dispatch import commands
    from berth.dispatch.jobs.workloads import command

    name, seconds = job_name(job), parse_seconds("--timeout", timeout)

    async def main(hub: "Client") -> None:
        workload = await commands.set_active(hub, name, namespace or hub.connection.namespace, active=False)
        if await commands.until_stopped(hub, workload, seconds):
            outcome = f"and holds no quota. `{command('resume', workload.job_key)}` queues it again"
        else:
            outcome = f"but has not stopped yet; `berth jobs -n {workload.namespace}` says why"
        print(escaped(f"{workload.job_key.kind} {workload.job_key} is paused, {outcome}."))

    run_connected(main, kubeconfig, context)


def resume(
    job: Job, /, *, namespace: Namespace = "", kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Queue a paused Job again. It keeps its place in line, and may start on any cluster."""
    from berth.dispatch import commands

    async def main(hub: "Client") -> None:
        was = await commands.set_active(
            hub, job_name(job), namespace or hub.connection.namespace, active=True
        )
        outcome = "was not paused" if was.spec.active else "is queued again"
        print(escaped(f"{was.job_key.kind} {was.job_key} {outcome}."))

    run_connected(main, kubeconfig, context)


def cancel(
    job: Job,
    /,
    *more: Annotated[str, Parameter(help="Further Jobs.")],
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Delete a Job, wherever it is. Its pods get their grace period, and its logs go with them."""
    from berth.dispatch import commands

    async def main(hub: "Client") -> None:
        failures = []
        for each in dict.fromkeys((job, *more)):
            try:
                deleted = await commands.cancel(hub, job_name(each), namespace or hub.connection.namespace)
                print(escaped(f"{deleted.key.kind} {deleted.key} is deleted."))
            except BerthError as error:
                failures.append(error)
        if failures:
            raise failures[0] if len(failures) == 1 else BerthError("\n".join(map(str, failures)))

    run_connected(main, kubeconfig, context)


def failover(
    cluster: Annotated[str, Parameter(help="Its name on the hub.")],
    /,
    *,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Declare a cluster gone, so that its Jobs start elsewhere. If it is not, they run twice."""
    from berth.dispatch import commands

    async def main(hub: "Client") -> None:
        count = 0
        async for workload in commands.fail_over(hub, cluster):
            print(escaped(f"{workload.job_key.kind} {workload.job_key} is taken off {cluster}."))
            count += 1
        if not count:
            print(escaped(f"No Job is on {cluster}."))

    run_connected(main, kubeconfig, context)
