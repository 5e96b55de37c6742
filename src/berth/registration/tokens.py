"""What a ServiceAccount's token says of itself. Nothing here checks its signature."""

import base64
import math
from typing import NamedTuple

import msgspec

from berth.errors import InputError
from berth.text import parse_seconds

DEFAULT_LIFETIME = 7 * 86_400
LIFETIME_ANNOTATION = "berth.dev/token-lifetime"
"""On a ManagedCluster: the --token-lifetime that it joined with."""
UNLIMITED = 3650 * 86_400
"""The lifetime that is asked for where a token is not to expire."""
_SHORTEST, _LONGEST = 3600, 3000 * 86_400
_RENEWED_AFTER = 1 / 7
"""Of its lifetime. The rest is the outage that a fleet outlasts unaided."""


class _Payload(msgspec.Struct):
    sub: str = ""
    iat: float = 0
    exp: float = math.inf


class Claims(NamedTuple):
    namespace: str = ""
    account: str = ""
    issued: float = 0
    expires: float = math.inf
    """Unix seconds."""

    @property
    def lifetime(self) -> float:
        return self.expires - self.issued

    @property
    def is_unlimited(self) -> bool:
        return self.lifetime > _LONGEST

    @property
    def renew_at(self) -> float:
        return math.inf if self.is_unlimited else self.issued + self.lifetime * _RENEWED_AFTER


def claims_of(token: str) -> Claims:
    """Any other kind of token counts as one that does not expire."""
    try:
        payload = msgspec.json.decode(base64.urlsafe_b64decode(token.split(".")[1] + "=="), type=_Payload)
    except (IndexError, ValueError, RecursionError):
        return Claims()
    match payload.sub.split(":"):
        case ["system", "serviceaccount", namespace, account]:
            return Claims(namespace, account, payload.iat, payload.exp)
    return Claims()


def parse_lifetime(source: str, text: str) -> int:
    """In seconds."""
    if not text:
        return DEFAULT_LIFETIME
    seconds = UNLIMITED if text == "unlimited" else parse_seconds(source, text, or_else="unlimited")
    if seconds < _SHORTEST:
        raise InputError(f"{source} {text!r}: that leaves no time to renew a token; give 1h or more")
    return UNLIMITED if seconds > _LONGEST else seconds
