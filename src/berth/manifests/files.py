"""From a user's file or standard input to bytes, and from bytes to text."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import chardet

from berth.errors import InputError

_CHUNK_BYTES = 1 << 20
_ARCHIVE_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")
_NEVER_IN_TEXT = bytes(8)
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")


def name_of(file: str | Path) -> str:
    return "standard input" if file == "-" else str(file)


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts `place` before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def read_file(file: str | Path, limit: int, fix: str = "check that it is the right file") -> bytes:
    """The text `-` is standard input. Raises InputError, which leaves naming the file to the caller."""
    if isinstance(file, str) and "://" in file:
        raise InputError("URLs are not fetched; download the file, or pipe it in and write - for its name")
    too_large, data = InputError(f"larger than {_spelled(limit)}; {fix}"), io.BytesIO()
    try:
        with open(0 if file == "-" else file, "rb", closefd=file != "-") as stream:
            if os.fstat(stream.fileno()).st_size > limit:
                raise too_large
            while chunk := stream.read(_CHUNK_BYTES):
                if not data.tell():
                    check_is_text(chunk)
                data.write(chunk)
                if data.tell() > limit:
                    raise too_large
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    except ValueError:
        raise InputError("not a file name") from None
    return data.getvalue()


def check_is_text(data: bytes) -> None:
    if data.startswith(_ARCHIVE_MARKS):
        raise InputError("this is a workbook or an archive; unpack it, or save the table as CSV")
    if _NEVER_IN_TEXT in data[:_CHUNK_BYTES]:
        raise InputError("not a text file; check that it is the right one")


def text_of(data: bytes, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32. Raises InputError."""
    check_is_text(data)
    encoding = chardet.detect(data, max_bytes=4096, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    try:
        text = data.decode(encoding["encoding"] or "utf-8", errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: not UTF-8 or UTF-16 text; save the file as UTF-8") from None
    # Files that were joined each bring their own byte order mark, and `copy a+b` ends with Ctrl-Z.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")


def _spelled(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size / 1024**power:g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"
