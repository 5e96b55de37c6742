"""Where an API server is, how to trust it, and who to be there."""

import ssl
import tempfile
from dataclasses import dataclass, field

from berth.errors import InputError
from berth.kube.credentials import Credential, CredentialSource, Stored


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str = "default"
    credentials: CredentialSource = field(default_factory=Stored)
    certificate_authority: bytes = field(default=b"", repr=False)
    """PEM. Without one, the system's authorities are trusted."""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy: str = field(default="", repr=False)
    compression: bool = False
    impersonation: tuple[tuple[str, str], ...] = ()
    """Headers."""

    def tls_context(self, credential: Credential) -> ssl.SSLContext:
        """Raises InputError."""
        # Not create_default_context: from Python 3.13 it refuses authorities that kubectl accepts.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.insecure_skip_tls_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.certificate_authority:
            try:
                context.load_verify_locations(cadata=self.certificate_authority.decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise InputError("certificate-authority: expected certificates in PEM form") from None
        else:
            context.load_default_certs()
        if credential.certificate or credential.key:
            _load_client_certificate(context, credential)
        return context


def _load_client_certificate(context: ssl.SSLContext, credential: Credential) -> None:
    try:
        # The ssl module takes a key only from a file. This one is private, and gone at once.
        with tempfile.NamedTemporaryFile() as file:
            file.write(credential.certificate + b"\n" + credential.key)
            file.flush()
            context.load_cert_chain(file.name, password="")
    except ssl.SSLError:
        raise InputError(
            "client-certificate and client-key: expected a matching pair in PEM form, with no passphrase"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot load client-key: {error.strerror}; set TMPDIR to a writable folder"
        ) from None
