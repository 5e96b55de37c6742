"""What the flags --prometheus, --prometheus-token-file and --ca-file choose."""

from dataclasses import dataclass
from pathlib import Path

from berth.errors import InputError
from berth.http.addresses import http_url
from berth.http.client import HttpClient, Token
from berth.kube.credentials import Stored
from berth.prometheus.client import Prometheus


@dataclass(frozen=True)
class PrometheusSettings:
    prometheus: str = ""
    prometheus_token_file: Path | None = None
    ca_file: Path | None = None

    def check(self) -> None:
        """Raises InputError."""
        if self.prometheus:
            http_url("--prometheus", self.prometheus, "http://prometheus.monitoring.svc:9090")
        elif self.prometheus_token_file:
            raise InputError("--prometheus-token-file goes only to --prometheus; give that too")
        self.prometheus_token()
        HttpClient(self.ca_file)

    def prometheus_token(self) -> Token:
        """Read each time, as the kubelet rotates such files."""
        if not self.prometheus_token_file:
            return Token(absence="give a token with --prometheus-token-file")
        return Token(Stored(self.prometheus_token_file).read().token)

    def client(self, http: HttpClient) -> Prometheus:
        return Prometheus(http, self.prometheus, self.prometheus_token())
