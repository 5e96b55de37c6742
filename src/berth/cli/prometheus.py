"""The flags that say who berth is to --prometheus, besides a token."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import Parameter

if TYPE_CHECKING:
    from berth.prometheus.settings import PrometheusSettings


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class PrometheusLogin:
    prometheus_tenant: str = ""
    """Sent to --prometheus as X-Scope-OrgID, which Mimir and Cortex need."""
    prometheus_user: str = ""
    """For basic authentication at --prometheus."""
    prometheus_password_file: Path | None = None
    """A file with that user's password."""
    prometheus_cert_file: Path | None = None
    """A client certificate for --prometheus, in PEM form."""
    prometheus_key_file: Path | None = None
    """Its key, if that is not in the same file."""

    def settings(self, url: str, token_file: Path | None, ca_file: Path | None) -> "PrometheusSettings":
        from berth.prometheus.settings import PrometheusSettings

        return PrometheusSettings(url, token_file, ca_file, **asdict(self))


NO_LOGIN = PrometheusLogin()
