"""Words for a failure, safe to print."""

import os
import ssl


def describe(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
    if isinstance(cause, ssl.SSLError):
        return f"TLS: {cause.reason or 'error'}".replace("_", " ")
    if isinstance(cause, OSError) and cause.errno:
        return (os.strerror(cause.errno) if cause.errno > 0 else str(cause.strerror)).lower()
    return "closed by the other side"


def printable(text: str) -> str:
    """One line that cannot steer a terminal."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
