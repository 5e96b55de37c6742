"""What travels over the broker: Epsilon's two formats, and berth's two.

Messages outlive a release, so version 1 only ever gains fields, and a reader passes over those it lacks.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

MAX_BYTES = 2**20
MAX_PODS = 256
FIRST_WAIT, LONGEST_WAIT = 2, 256
"""Epsilon's, in seconds."""

Key = Annotated[str, Meta(pattern=r"\A[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}\Z")]
_Scores = Annotated[
    dict[Annotated[str, Meta(max_length=128)], Annotated[int, Meta(ge=0, lt=2**31)]], Meta(max_length=64)
]
T = TypeVar("T")


class GarbageError(Exception):
    """A message that no retry would make readable."""


class Request(Struct, rename="pascal"):
    """Epsilon's: try this pod."""

    key: Key
    next_back_off_time: int = FIRST_WAIT
    processed_time: int = 0
    message: str = ""

    @property
    def wait(self) -> int:
        return min(max(self.next_back_off_time, FIRST_WAIT), LONGEST_WAIT)

    @property
    def next_wait(self) -> int:
        return min(self.wait**2, LONGEST_WAIT)


class Retry(Struct, rename="pascal"):
    """Epsilon's: after the request's wait, put it on this queue."""

    req: Request
    queue: str


class Batch(Struct):
    version: Literal[1]
    kind: Literal["Batch"]
    pods: Annotated[list[Key], Meta(max_length=MAX_PODS)]


class ProposedNode(Struct, gc=False):
    node: Annotated[str, Meta(max_length=253)]
    scores: _Scores = {}


class Proposals(Struct):
    version: Literal[1]
    kind: Literal["Proposals"]
    pods: Annotated[dict[Key, Annotated[list[ProposedNode], Meta(max_length=8)]], Meta(max_length=MAX_PODS)]
    """Best first. A pod with none is left to the coordinator."""


class _Envelope(Struct):
    version: Any = None


def read(body: bytes, model: type[T]) -> T:
    if len(body) > MAX_BYTES:
        raise GarbageError(f"larger than {MAX_BYTES >> 20} MiB")
    try:
        return msgspec.json.decode(body, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GarbageError(str(error)) from None


def read_work(body: bytes) -> Batch | Request:
    """A worker's queue carries both."""
    return read(body, Request) if read(body, _Envelope).version is None else read(body, Batch)
