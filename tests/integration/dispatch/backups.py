"""Backups of some keys of the sandbox's etcd. A restore keeps uids, as one of all of etcd does."""

import asyncio
import json
import subprocess
from base64 import b64decode

from berth.sandbox.etcd import ENDPOINT
from berth.sandbox.programs import program


async def back_up(sandbox, *prefixes):
    saved = {}
    for prefix in prefixes:
        listed = json.loads(await _etcdctl(sandbox, "get", "--prefix", prefix, "--write-out=json"))
        saved |= {b64decode(each["key"]).decode(): b64decode(each["value"]) for each in listed.get("kvs", ())}
    return prefixes, saved


async def restore(sandbox, backup):
    prefixes, saved = backup
    for key in (await back_up(sandbox, *prefixes))[1].keys() - saved.keys():
        await _etcdctl(sandbox, "del", key)
    for key, value in saved.items():
        await _etcdctl(sandbox, "put", key, value=value)


async def _etcdctl(sandbox, *arguments, value=None):
    command = [await program("etcdctl"), f"--endpoints={ENDPOINT}", "--dial-timeout=30s", *arguments]
    options = {"cwd": sandbox.etcd.directory, "input": value, "capture_output": True, "timeout": 60}
    return (await asyncio.to_thread(subprocess.run, command, check=True, **options)).stdout
