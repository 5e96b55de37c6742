"""An authority that a server's replicas can share, and the certificate that each makes for itself from it.

A renewed authority keeps its name and key. So certificates from before and after a renewal verify under
both, and replicas and their callers can learn of it in any order.
"""

import ssl
import tempfile
from collections.abc import Sequence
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
from cryptography.x509.oid import ExtendedKeyUsageOID

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(days=1)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


@dataclass(frozen=True)
class Authority:
    certificate: bytes
    key: bytes = field(repr=False)
    """Both in PEM."""
    server: str
    """The common name of its certificates. Its own is made from this."""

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
        signed = self._sign(key, key, [constraints, _SIGNS_CERTIFICATES], now)
        return type(self)(signed, _pem(key), self.server)

    def serve(self, context: ssl.SSLContext, hosts: Sequence[str], now: datetime) -> None:
        """Gives `context` a new certificate for `hosts`. Connections that are open keep theirs."""
        names = x509.SubjectAlternativeName(map(_general_name, hosts))
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        key = _new_key()
        certificate = self._sign(key, self._private_key(), [names, usage], now)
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
        self,
        key: ec.EllipticCurvePrivateKey,
        signer: ec.EllipticCurvePrivateKey,
        purposes: Sequence[x509.ExtensionType],
        now: datetime,
    ) -> bytes:
        issuer = x509.Name.from_rfc4514_string(f"CN={self.server}-authority")
        subject = issuer if key is signer else x509.Name.from_rfc4514_string(f"CN={self.server}")
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), now - _CLOCK_SKEW, now + LIFETIME
        )
        for purpose in purposes:
            builder = builder.add_extension(purpose, critical=key is signer)
        for identifier in (  # Strict clients, such as Python's from 3.13, insist on these.
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
