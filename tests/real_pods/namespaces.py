"""Private namespaces, whose root is nobody on this machine, and so can change nothing outside them."""

import asyncio
import subprocess
from pathlib import Path

FIRST_ID = 1_000_000


class CommandError(AssertionError): ...


async def run(*command, env=None, stdin="", seconds=600):
    """Its output."""
    words = list(map(str, command))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    child = await asyncio.create_subprocess_exec(*words, env=env, **pipes)
    try:
        async with asyncio.timeout(seconds):
            output, errors = await child.communicate(stdin.encode())
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode:
        raise CommandError(f"{' '.join(words)[:400]}\n{(output + errors).decode(errors='replace')[-4000:]}")
    return output.decode()


class Holder:
    """A process that keeps namespaces alive. It reads a pipe, so it ends with this one, however that ends."""

    def __init__(self, stack, command, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.child = stack.enter_context(subprocess.Popen(command, env=env, start_new_session=True, **pipes))

    async def until_ready(self):
        assert await asyncio.to_thread(self.child.stdout.readline) == b"ready\n", "cannot make namespaces"


class Users(Holder):
    def __init__(self, stack):
        super().__init__(stack, ["unshare", "--user", "sh", "-c", "echo ready; read _"])

    async def map(self):
        await self.until_ready()
        for name in "uid_map", "gid_map":
            await asyncio.to_thread(Path(f"/proc/{self.child.pid}/{name}").write_text, f"0 {FIRST_ID} 65536")

    def command(self, *words):
        return ["nsenter", f"--target={self.child.pid}", "--user", "env", "--chdir=/", *map(str, words)]
