"""Stand-ins for the random parts of generated names. They are the same on every run."""

import hashlib
from collections import Counter
from collections.abc import Container

_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_LONGEST_PREFIX = 58


def digest(seed: bytes, length: int) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in hashlib.sha256(seed).digest()[:length])


class NameGenerator:
    def __init__(self) -> None:
        self._drawn = Counter[tuple[str, str]]()

    def generate(self, namespace: str, prefix: str, taken_keys: Container[str]) -> str:
        prefix, scope = prefix[:_LONGEST_PREFIX], f"{namespace}/" if namespace else ""
        while True:
            self._drawn[namespace, prefix] += 1
            name = prefix + digest(f"{prefix}/{self._drawn[namespace, prefix]}".encode(), 5)
            if scope + name not in taken_keys:
                return name
