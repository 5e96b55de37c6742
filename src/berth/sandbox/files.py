"""A sandbox's files: private ones, logs, and locks that end with their holder."""

import os
import sys
from pathlib import Path
from typing import IO, Any

from berth.errors import BerthError

if sys.platform == "win32":
    raise BerthError("the sandbox does not run on Windows; use it inside WSL 2")

import fcntl


def write_private(path: Path, content: str | bytes) -> Path:
    """Only the owner can read the file, and nobody sees half of it."""
    draft = path.with_name(f".{path.name}.draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return draft.replace(path)


def try_lock(file: IO[Any], *, shared: bool = False) -> bool:
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def log_tail(log: Path, lines: int = 15) -> str:
    with log.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 8192))
        return "\n".join(f"  {line}" for line in file.read().decode(errors="replace").splitlines()[-lines:])


def kubectl_environment(kubeconfig: Path) -> dict[str, str]:
    """Keeps kubectl away from the user's own clusters and cache."""
    return {
        **os.environ,
        "KUBECONFIG": str(kubeconfig),
        "KUBECACHEDIR": str(kubeconfig.parent / "kubectl-cache"),
    }
