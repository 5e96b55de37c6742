"""What --prometheus, the flags that begin with it, and --ca-file choose."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from berth.errors import InputError
from berth.http.addresses import http_url
from berth.http.client import ClientCertificate, HttpClient, Token
from berth.kube.credentials import FILE_LIMIT, Stored
from berth.manifests.files import naming, read_file, text_of
from berth.prometheus.client import Prometheus


@dataclass(frozen=True)
class PrometheusSettings:
    prometheus: str = ""
    prometheus_token_file: Path | None = None
    ca_file: Path | None = None
    prometheus_tenant: str = ""
    prometheus_user: str = ""
    prometheus_password_file: Path | None = None
    prometheus_cert_file: Path | None = None
    prometheus_key_file: Path | None = None

    def check(self) -> None:
        """Raises InputError."""
        if self.prometheus:
            url = http_url("--prometheus", self.prometheus, "http://prometheus.monitoring.svc:9090")
            if self.prometheus_cert_file and url.scheme != "https":
                raise InputError("--prometheus-cert-file needs a --prometheus that begins with https://")
        for name in (each.name for each in fields(self)):
            if name.startswith("prometheus_") and getattr(self, name) and not self.prometheus:
                raise InputError(f"--{name.replace('_', '-')} goes only to --prometheus; give that too")
        if bool(self.prometheus_user) != bool(self.prometheus_password_file):
            raise InputError("give both --prometheus-user and --prometheus-password-file, or neither")
        if self.prometheus_user and self.prometheus_token_file:
            raise InputError("a request takes --prometheus-user or --prometheus-token-file; remove one")
        if ":" in self.prometheus_user or not self.prometheus_user.isprintable():
            raise InputError("--prometheus-user: give only the name, with no colon")
        if not (self.prometheus_tenant.isascii() and self.prometheus_tenant.isprintable()):
            raise InputError("--prometheus-tenant: expected one line of ASCII text")
        if self.prometheus_key_file and not self.prometheus_cert_file:
            raise InputError("--prometheus-key-file is the key of --prometheus-cert-file; give that too")
        HttpClient(self.ca_file).tls_context(self.prometheus_token().certificate)

    def prometheus_token(self) -> Token:
        """All that --prometheus is sent. It is read each time, as the kubelet rotates such files."""
        if file := self.prometheus_password_file:
            with naming(file):
                password = text_of(read_file(file, FILE_LIMIT), errors="replace").strip("\r\n")
                if not password:
                    raise InputError("it is empty; put the password in it")
            token = Token.basic(self.prometheus_user, password)
        elif self.prometheus_token_file:
            token = Token(Stored(self.prometheus_token_file).read().token)
        else:
            token = Token(absence="give a token with --prometheus-token-file")
        return self.with_tenant_and_certificate(token)

    def with_tenant_and_certificate(self, token: Token) -> Token:
        """Only for a request to --prometheus."""
        file = self.prometheus_cert_file
        certificate = ClientCertificate(file, self.prometheus_key_file or file) if file else None
        return replace(token, tenant=self.prometheus_tenant, certificate=certificate)

    def client(self, http: HttpClient) -> Prometheus:
        return Prometheus(http, self.prometheus, self.prometheus_token())
