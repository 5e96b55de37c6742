"""A cluster's certificate authority, and kubeconfigs."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class KeyPair(NamedTuple):
    """Both in PEM."""

    certificate: bytes
    key: bytes

    def as_user(self) -> dict[str, str]:
        return {"client-certificate-data": _base64(self.certificate), "client-key-data": _base64(self.key)}


class Authority:
    """Its own key is never written down."""

    def __init__(self) -> None:
        self._key = _new_key()
        self._name = _subject("berth-sandbox")
        self.certificate = self._sign(
            self._name,
            self._key,
            critical=[
                x509.BasicConstraints(ca=True, path_length=0),
                x509.KeyUsage(
                    digital_signature=True,
                    key_cert_sign=True,
                    crl_sign=False,
                    content_commitment=False,
                    key_encipherment=False,
                    data_encipherment=False,
                    key_agreement=False,
                    encipher_only=False,
                    decipher_only=False,
                ),
            ],
        )

    def server(self) -> KeyPair:
        return self._issue(
            _subject("kube-apiserver"),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]),
        )

    def client(self, user: str, groups: Sequence[str] = ()) -> KeyPair:
        return self._issue(_subject(user, groups), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def _issue(self, subject: x509.Name, *extensions: x509.ExtensionType) -> KeyPair:
        key = _new_key()
        return KeyPair(self._sign(subject, key, optional=extensions), _pem(key))

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        critical: Sequence[x509.ExtensionType] = (),
        optional: Sequence[x509.ExtensionType] = (),
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=365),
        )
        identifiers = (  # Python 3.13 refuses a chain without them
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*critical, *optional, *identifiers):
            builder = builder.add_extension(extension, critical=extension in critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


class Access(NamedTuple):
    """One way into one cluster."""

    server: str
    authority: bytes
    user: Mapping[str, str]


def kubeconfig(contexts: Mapping[str, Access]) -> dict[str, Any]:
    """The first context is the current one."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": next(iter(contexts)),
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}} for name in contexts],
        "clusters": [
            {"name": name, "cluster": {"server": server, "certificate-authority-data": _base64(authority)}}
            for name, (server, authority, _) in contexts.items()
        ],
        "users": [{"name": name, "user": dict(access.user)} for name, access in contexts.items()],
    }


def signing_key() -> bytes:
    return _pem(_new_key())


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _subject(name: str, groups: Sequence[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
