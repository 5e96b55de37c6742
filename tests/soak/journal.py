"""Every write of every cluster, read from the etcd that they share.

No API server, watch cache or line of berth's client lies in between. So nothing is missed while a server is
down, and writes to different clusters come in the order in which they happened.
"""

import asyncio
import json
from base64 import b64decode

JSON_STORAGE = ("--storage-media-type=application/json",)
"""The API servers' flags that make the values readable."""


def writes(line, plurals):
    """Each as the cluster, the plural, the namespace and name, and the object or, for a deletion, None."""
    reply = json.loads(line)
    assert not reply["Canceled"], f"etcd ended the journal: {reply}"
    for event in reply["Events"]:
        cluster, *path = b64decode(event["kv"]["key"]).decode().split("/")[2:]
        plural, *name = path[1:] if "." in path[0] else path  # A custom kind lies under its group.
        plural = "nodes" if plural == "minions" else plural
        if plural in plurals:
            value = event["kv"].get("value")
            yield cluster, plural, "/".join(name), json.loads(b64decode(value)) if value else None


async def follow(recorder, plurals, see):
    """Runs until cancelled."""
    with recorder.log.open("rb") as journal:
        line = b""
        while recorder.running:
            line += journal.readline()
            if not line.endswith(b"\n"):
                await asyncio.sleep(0.1)
                continue
            for write in writes(line, plurals):
                see(*write)
            line = b""
    raise recorder.failure("exited")
