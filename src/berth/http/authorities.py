"""A user's file of certificate authorities."""

import ssl
from pathlib import Path

from berth.errors import InputError
from berth.manifests.files import naming, read_file, text_of

_LIMIT = 16 << 20


def add_authorities(context: ssl.SSLContext, file: Path) -> None:
    """Raises InputError."""
    with naming(file):
        text = text_of(read_file(file, _LIMIT), errors="replace")
        try:  # Bundles have comments in any alphabet, and OpenSSL is handed only ASCII.
            context.load_verify_locations(cadata=text.encode("ascii", "ignore").decode())
        except (ssl.SSLError, ValueError):
            raise InputError("expected certificates in PEM form; give a PEM file") from None
