"""A sandbox that outlives the command that started it, seen from outside.

Its supervisor holds a lock for as long as it lives, and leaves when it sees a stop file. No process id is
ever trusted or signalled, so one that was recycled can do no harm.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Literal, NamedTuple

import msgspec

from berth.errors import BerthError, InputError
from berth.sandbox.files import log_tail, try_lock

STOP_SECONDS = 30
READY = b"ready\n"
DETACH = b"detach\n"


class Layout(NamedTuple):
    clusters: int
    nodes: int
    """In each."""
    runs_berth: bool = False


class ClusterStatus(msgspec.Struct):
    name: str
    server: str
    ready: bool
    pids: dict[str, int]
    prometheus: str | None = None


class Status(msgspec.Struct):
    state: Literal["stopped", "starting", "running"]
    directory: str
    kubeconfig: str | None = None
    kubectl: str | None = None
    supervisor: int | None = None
    clusters: list[ClusterStatus] = []


def default_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "berth/sandbox"


class Background:
    def __init__(self, directory: Path | None = None) -> None:
        chosen = directory or os.environ.get("BERTH_SANDBOX_DIR") or default_directory()
        self.directory = Path(chosen).expanduser().absolute()
        self.lock_file = self.directory / "berth-sandbox.lock"
        """Also marks the folder as a sandbox's: nothing is ever deleted from one without it."""
        self.stop_file = self.directory / "stop"
        self.status_file = self.directory / "status.json"
        self.log = self.directory / "supervisor.log"
        self.fleet = self.directory / "fleet"

    def status(self) -> Status:
        with self._explained(), suppress(FileNotFoundError), self.lock_file.open("rb") as lock:
            if not try_lock(lock, shared=True):
                with suppress(FileNotFoundError):
                    return msgspec.json.decode(self.status_file.read_bytes(), type=Status)
                return Status("starting", str(self.directory))
        return Status("stopped", str(self.directory))

    def up(self, layout: Layout) -> Status:
        """Returns once all is ready. If this process ends before that, so does the sandbox."""
        with self._explained(), self._claim() as lock, self.log.open("wb") as log:
            supervisor = subprocess.Popen(
                [
                    sys.executable,
                    "-Pm",
                    "berth.sandbox.supervisor",
                    self.directory,
                    msgspec.json.encode(layout).decode(),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        assert supervisor.stdin
        assert supervisor.stdout
        with supervisor.stdin, supervisor.stdout:
            try:
                if supervisor.stdout.readline() == READY:
                    supervisor.stdin.write(DETACH)
                    return self.status()
            except BaseException:
                supervisor.stdin.close()
                supervisor.wait(STOP_SECONDS)
                raise
        supervisor.wait(STOP_SECONDS)
        raise BerthError(f"the sandbox did not start:\n{log_tail(self.log, lines=20)}")

    def down(self) -> bool:
        """Stop it and delete its data. Whether it was running."""
        with self._explained():
            if not self.lock_file.exists():
                return False
            was_running = self.status().state != "stopped"
            with self.lock_file.open("rb") as lock:
                self.stop_file.touch()
                if not _lock_within(lock, STOP_SECONDS):
                    raise BerthError(
                        f"the sandbox did not stop in {STOP_SECONDS} s; kill -9 its supervisor, which "
                        "`berth sandbox status -o json` names, and the rest ends with it"
                    )
                self._clear()
        return was_running

    def _claim(self) -> IO[bytes]:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(self.directory.iterdir()) and not self.lock_file.exists():
            raise InputError(f"{self.directory} holds other files; give --dir a new or empty folder")
        lock = self.lock_file.open("ab")
        if not _lock_within(lock, 0.5):  # `status` holds it for a moment
            lock.close()
            raise BerthError(
                f"a sandbox is already up in {self.directory}; see it with `berth sandbox status`, "
                "stop it with `berth sandbox down`, or start another with --dir"
            )
        self._clear()
        return lock

    def _clear(self) -> None:
        shutil.rmtree(self.fleet, ignore_errors=True)
        for file in (self.status_file, self.stop_file, self.log):
            file.unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"cannot use {self.directory} for a sandbox: {error}; choose another --dir"
            ) from None


def _lock_within(lock: IO[bytes], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not try_lock(lock):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
