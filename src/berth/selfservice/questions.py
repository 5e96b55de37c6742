"""What can be asked of the hub, and how that is written into a JobQuery.

The client stores a JobQuery with the hash of a random key, which shows that it has rights in that namespace.
Each question is then a dry run of a patch that adds the key. The hub's webhook puts the answer into the
object that comes back. So the API server checks each call, nothing else is stored, and whoever calls the
webhook directly learns nothing.
"""

import base64
import gzip
import hashlib
from typing import TypeAlias

import msgspec
from msgspec import Struct

from berth.errors import BerthError
from berth.logs.pages import LogPosition
from berth.logs.sources import LogSource

VALID_SECONDS = 600
MAX_ANSWER_BYTES = 1 << 20
"""Packed. An API server takes objects of up to 1.5 MiB."""


class AskStarts(Struct, tag="starts"): ...


class AskExplanation(Struct, tag="explanation"):
    job: str


class AskLogs(Struct, tag="logs"):
    job: str
    container: str = ""


class AskLogPage(Struct, tag="log-page"):
    job: str
    source: LogSource
    tail: int | None = None
    after: LogPosition | None = None


class AskPriorities(Struct, tag="priorities"): ...


Question: TypeAlias = AskStarts | AskExplanation | AskLogs | AskLogPage | AskPriorities


class Answer(Struct):
    value: msgspec.Raw = msgspec.Raw(b"null")
    error: str = ""
    is_input_error: bool = False
    is_busy: bool = False


def hash_of(key: str) -> str:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def packed(answer: Answer) -> str:
    text = base64.b64encode(gzip.compress(msgspec.json.encode(answer), 1)).decode()
    if len(text) > MAX_ANSWER_BYTES:
        return packed(Answer(error=f"the answer is over {MAX_ANSWER_BYTES >> 20} MiB; ask for less"))
    return text


def unpacked(text: str) -> Answer:
    try:
        return msgspec.json.decode(gzip.decompress(base64.b64decode(text)), type=Answer)
    except (ValueError, OSError, EOFError, msgspec.DecodeError):
        raise BerthError("the hub's answer cannot be read; use the hub's version of berth") from None
