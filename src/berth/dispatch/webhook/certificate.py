"""The authority that all replicas share, and the certificate that each makes for itself from it.

A renewed authority keeps its name and key. So certificates from before and after a renewal verify under
both, and replicas and the API server can learn of it in any order.
"""

import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(days=1)
_AUTHORITY = x509.Name.from_rfc4514_string("CN=berth-webhook-authority")
_SERVER = x509.Name.from_rfc4514_string("CN=berth-webhook")


@dataclass(frozen=True)
class Authority:
    certificate: bytes
    key: bytes = field(repr=False)
    """Both in PEM."""

    def current(self, now: datetime) -> Self:
        """Itself while it is good, renewed when it is old, and made anew if it is empty or damaged."""
        key = _new_key()
        with suppress(ValueError, TypeError, UnsupportedAlgorithm):
            key = self._private_key()
            certificate = x509.load_pem_x509_certificate(self.certificate)
            if (
                certificate.public_key() == key.public_key()
                and now < certificate.not_valid_after_utc - RENEW_BEFORE
            ):
                return self
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        return type(self)(_sign(_AUTHORITY, key, key, constraints, now), _pem(key))

    def serve(self, context: ssl.SSLContext, host: str, now: datetime) -> None:
        """Gives `context` a new certificate for `host`. Connections that are open keep theirs."""
        try:
            name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = _new_key()
        certificate = _sign(_SERVER, key, self._private_key(), x509.SubjectAlternativeName([name]), now)
        with tempfile.NamedTemporaryFile() as file:  # The ssl module takes a key only from a file.
            file.write(certificate + _pem(key))
            file.flush()
            context.load_cert_chain(file.name)

    def _private_key(self) -> ec.EllipticCurvePrivateKey:
        key = load_pem_private_key(self.key, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError
        return key


def _sign(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    signer: ec.EllipticCurvePrivateKey,
    purpose: x509.ExtensionType,
    now: datetime,
) -> bytes:
    builder = x509.CertificateBuilder(
        _AUTHORITY, subject, key.public_key(), x509.random_serial_number(), now - _CLOCK_SKEW, now + LIFETIME
    )
    signed = builder.add_extension(purpose, critical=key is signer).sign(signer, hashes.SHA256())
    return signed.public_bytes(Encoding.PEM)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
