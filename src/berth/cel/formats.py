"""Kubernetes' named formats of text. The verdicts are Kubernetes', and the wording is berth's."""

import re
from collections.abc import Callable
from datetime import date
from functools import partial

from berth.cel.library import function, method, parses
from berth.cel.urls import parse_request_uri

_LABEL = "[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(?:\.{_LABEL})*"
_NAME = "[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_BASE64 = "[A-Za-z0-9+/]"
_TIME = re.compile(r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)", re.ASCII)


def _shaped(pattern: str, longest: int = 2**31) -> Callable[[str], bool]:
    return lambda text: len(text) <= longest and bool(re.fullmatch(pattern, text))


def _as_prefix(test: Callable[[str], bool]) -> Callable[[str], bool]:
    """Kubernetes puts a letter in place of a final dash and of the character before it."""
    return lambda text: test(f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


def _is_date(text: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", text)) and parses(date.fromisoformat)(text)


def _is_datetime(text: str) -> bool:
    day, _, time = text.lower().partition("t")
    return _is_date(day) and bool(_TIME.fullmatch(time))


_DNS_NAMES = {
    "dns1123Label": _shaped(_LABEL, 63),
    "dns1123Subdomain": _shaped(_SUBDOMAIN, 253),
    "dns1035Label": _shaped(f"(?=[a-z]){_LABEL}", 63),
}
_FORMATS = {
    **_DNS_NAMES,
    **{f"{name}Prefix": _as_prefix(test) for name, test in _DNS_NAMES.items()},
    "qualifiedName": _shaped(f"(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_NAME}"),
    "labelValue": _shaped(f"(?:{_NAME})?"),
    "uri": parses(parse_request_uri),
    "uuid": _shaped("(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"),
    "byte": _shaped(f"(?:{_BASE64}{{4}})*{_BASE64}{{2}}(?:==|{_BASE64}=|{_BASE64}{{2}})"),
    "date": _is_date,
    "datetime": _is_datetime,
}


def _validate(name: str, text: str) -> list[list[str]]:
    if name not in _FORMATS:
        raise ValueError("validate needs a format")
    return [] if _FORMATS[name](text) else [[f"does not have the format {name}"]]


FUNCTIONS = (
    *(function(f"format.{name}", "", "Format", partial(str, name)) for name in _FORMATS),
    function("format.named", "string", "list<Format>", lambda name: [name.encode()] * (name in _FORMATS)),
    method("validate", "Format string", "list<list<string>>", _validate),
)

SUFFIXES = {"named": "[?0]", "validate": "[?0]"}
"""These give optionals, as a list of one value or none."""
