"""Printing the logs of all pods of a job, once or until the job ends."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from berth.errors import BerthError, InputError
from berth.kube.client import Forbidden, Unauthorized
from berth.logs.readers import LogReader
from berth.logs.sources import JobLogs, LogSource, PodLog

LOOK_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 5.0
_MAX_FOLLOWED = 64
_NO_KUBELET = "its node has no address at which a kubelet could give its log, as in a sandbox"


class LogRequest(NamedTuple):
    pod: str = ""
    container: str = ""
    tail: int | None = None


class LogPrinter:
    """`on_line` also gets a prefix that names the pod, if there are several. One failure stops no other pod.

    Both ways of printing raise BerthError at the end, if a log could not be read or a pod could not start.
    """

    def __init__(
        self,
        reader: LogReader,
        request: LogRequest,
        on_line: Callable[[str, bytes], object],
        on_note: Callable[[str], object],
    ) -> None:
        self._reader, self._request, self._on_line, self._on_note = reader, request, on_line, on_note
        self._names, self._started, self._failures = set[str](), set[LogSource](), list[str]()
        self._said: dict[str, str] = {}
        """The last note of each pod, and of the job."""
        self._reading = 0

    async def print_once(self) -> None:
        job, pods = await self._look()
        for each in pods:
            if each.has_failed_to_start:
                self._failures.append(each.note)
            if each.source:
                await self._print(each.source, self._request.tail, follow=False)
        if not (self._failures or any(each.source for each in pods)):
            self._failures.append(self._why_none(job, pods))
        self._raise_failures()

    async def follow(self) -> None:
        """It waits for pods, and goes on through retries and moves."""
        job, pods = await self._look()
        if sum(bool(each.source) for each in pods) > _MAX_FOLLOWED:
            raise InputError(f"--follow: the job has over {_MAX_FOLLOWED} pods; choose one with --pod")
        try:
            async with asyncio.TaskGroup() as tasks:
                job, pods = await self._until_ended(tasks, job, pods)
        except* OSError as errors:  # as when the output is a pipe that has been closed
            raise errors.exceptions[0] from None
        if job.state != "Succeeded":
            self._failures += [each.note for each in pods[-1:] if each.has_failed_to_start]
        if not (self._started or self._failures):
            self._failures.append(self._why_none(job, pods))
        elif job.state == "Failed":
            self._note("", f"{job.job} has failed: {job.reason}")
        self._raise_failures()

    async def _until_ended(
        self, tasks: asyncio.TaskGroup, job: JobLogs, pods: list[PodLog]
    ) -> tuple[JobLogs, list[PodLog]]:
        tail, pause = self._request.tail, LOOK_SECONDS
        while self._start(tasks, job, pods, tail) or not job.has_ended:
            if self._request.pod and self._started and not pods:
                break
            await asyncio.sleep(pause)
            tail, before = None, (job.state, pods)  # A container that starts from now on is read whole.
            try:
                job, pods = await self._look()
            except (InputError, Forbidden, Unauthorized) as error:  # such as that it was deleted
                self._failures.append(str(error))
                break
            except BerthError as error:
                self._note("", f"{error}; trying again")
            pause = min(1.2 * pause, _LONGEST_PAUSE_SECONDS) if (job.state, pods) == before else LOOK_SECONDS
        return job, pods

    async def _look(self) -> tuple[JobLogs, list[PodLog]]:
        job = await self._reader.logs(self._request.container)
        pods = [each for each in job.pods if self._request.pod in ("", each.pod)]
        self._names.update(each.pod for each in pods)
        return job, pods

    def _start(self, tasks: asyncio.TaskGroup, job: JobLogs, pods: list[PodLog], tail: int | None) -> bool:
        """Follows the logs that are new. True if some must wait for others to end."""
        if not (pods or job.has_ended):
            self._note("", f"waiting for {self._request.pod or 'a pod'}: {job.state}. {job.reason}")
        for each in pods:
            self._note(each.pod, each.note)
            if each.source and each.source not in self._started:
                if self._reading >= _MAX_FOLLOWED:
                    self._note("", f"only {_MAX_FOLLOWED} pods are followed at once; choose one with --pod")
                    return True
                self._started.add(each.source)
                self._reading += 1
                tasks.create_task(self._follow(each.source, tail))
        return False

    async def _follow(self, source: LogSource, tail: int | None) -> None:
        await self._print(source, tail, follow=True)
        self._reading -= 1

    async def _print(self, source: LogSource, tail: int | None, *, follow: bool) -> None:
        try:
            async for line in self._reader.lines(source, tail, follow=follow):
                self._on_line(f"[{source.pod}] " if len(self._names) > 1 else "", line)
        except BerthError as error:
            problem = _NO_KUBELET if "no preferred addresses found" in str(error) else error
            self._failures.append(f"pod {source.pod}: {problem}")

    def _note(self, subject: str, note: str) -> None:
        if note and self._said.get(subject) != note:
            self._said[subject] = note
            self._on_note(note)

    def _why_none(self, job: JobLogs, pods: list[PodLog]) -> str:
        hint = "" if job.has_ended else ". --follow waits for it"
        if not job.cluster:
            return f"{job.job} is on no cluster: {job.reason.rstrip('.')}{hint}"
        if job.has_ended and not job.pods:
            return f"{job.job} has no pods on {job.cluster} any more, so its logs are gone"
        name, note = f"{self._request.pod} " if self._request.pod else "", f": {pods[0].note}" if pods else ""
        return f"no pod {name}of {job.job} has started on {job.cluster}{note}{hint}"

    def _raise_failures(self) -> None:
        if self._failures:
            raise BerthError("\n".join(self._failures))
