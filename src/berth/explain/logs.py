"""The logs of a hub's Job, from the cluster that has its copy."""

import asyncio
from collections.abc import Callable

from berth.api.batch import Job
from berth.api.pod import Pod
from berth.dispatch.queries import LogRequest, log_lines, pods_of
from berth.errors import BerthError, InputError
from berth.kube.client import ApiError, Client

_MAX_FOLLOWED = 64


async def read_logs(
    remote: Client, job: Job, cluster: str, request: LogRequest, on_line: Callable[[str, bytes], object]
) -> None:
    """`on_line` also gets a prefix that names the pod, if there are several. A failure stops no other."""
    pods = [
        each
        for each in await pods_of(remote, job, cluster)
        if each.spec.node_name and request.pod in ("", each.name)
    ]
    if not pods:
        raise BerthError(
            f"no pod {request.pod + ' ' if request.pod else ''}of Job {job.key} has started on {cluster}"
        )
    if request.follow and len(pods) > _MAX_FOLLOWED:
        raise InputError(f"--follow: the Job has over {_MAX_FOLLOWED} pods; choose one with --pod")
    failures = []

    async def read(pod: Pod) -> None:
        try:
            async for line in log_lines(remote, pod, request):
                on_line(f"[{pod.name}] " if len(pods) > 1 else "", line)
        except BerthError as error:
            failures.append(f"pod {pod.name}: {error}" if isinstance(error, ApiError) else str(error))

    if request.follow:
        await asyncio.gather(*map(read, pods))
    else:
        for pod in pods:
            await read(pod)
    if failures:
        raise BerthError("\n".join(failures))
