"""How a call to an API server fails.

ApiError            any other status, or a reply that makes no sense
├── Unreachable     no answer: connection, TLS, proxy or time-out
├── Unauthorized    401, or the credentials could not be had
├── Forbidden       403
├── NotFound        404
├── Conflict        409
├── Expired         410: a resourceVersion or continue token is too old
└── TooLarge        the reply passed the size limit
"""
# ruff: noqa: N818 (the names are those of the statuses)

import re
import ssl

import aiohttp
import msgspec

from berth.errors import BerthError
from berth.http.errors import describe, printable
from berth.kube.write_client import NotHttpError

_MESSAGE_LIMIT = 2000
_DENIAL = re.compile(r'cannot (\w+) resource "([^"]+)" in API group "([^"]*)"( in the namespace)?')


class ApiError(BerthError):
    """`status` is the HTTP status, or 0 if there was no answer.

    `outcome_unknown` is true if a write may have taken effect, or may yet: after a time-out, a lost
    connection or a 5xx. When it is false, the server refused the write or never received it.
    """

    def __init__(self, message: str, status: int = 0, *, outcome_unknown: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.outcome_unknown = outcome_unknown

    @property
    def busy(self) -> bool:
        """The server is there, and asks to be tried again later."""
        return self.status == 429 or self.status >= 500


class Unreachable(ApiError): ...


class Unauthorized(ApiError): ...


class Forbidden(ApiError): ...


class NotFound(ApiError): ...


class Conflict(ApiError): ...


class Expired(ApiError): ...


class TooLarge(ApiError): ...


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


def from_reply(server: str, path: str, status: int, body: bytes) -> ApiError:
    """The error for a reply that is not a success. A proxy on the way may answer with any text."""
    try:
        message = msgspec.json.decode(body, type=Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = body[:200].decode(errors="replace")
    message = printable(message[:_MESSAGE_LIMIT])
    match status:
        case 401:
            fix = "Log in again, or renew the token or certificate of the kubeconfig's user."
            return Unauthorized(f"the API server at {server} does not accept the credentials. {fix}", status)
        case 403:
            return Forbidden(f"{server}: {message}{_missing_permission(message)}", status)
        case 404 if not message.endswith('" not found'):
            fix = "Check the server's address, and that the kind's CRD is installed."
            return NotFound(f"{server} does not serve {path}. {fix}", status)
        case 404:
            return NotFound(message, status)
        case 409:
            return Conflict(message, status)
        case 410:
            return Expired(message, status)
    unknown = status >= 500 or status == 408
    return ApiError(f"{server} answered {status}: {message}", status, outcome_unknown=unknown)


def from_transport(server: str, error: Exception, seconds: float) -> Unreachable:
    """The error for a request that got no reply, or only part of one."""
    check = "Check that it is running, and that the kubeconfig and context are the right ones."
    sent = False
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=ssl.SSLCertVerificationError() as tls):
            cause = (
                f"its TLS certificate is not trusted ({tls.verify_message.rstrip('.')}). "
                "Check certificate-authority and tls-server-name in the kubeconfig."
            )
        case aiohttp.ClientSSLError():
            cause = f"the TLS handshake failed ({describe(error)}). Check that this port serves HTTPS."
        case aiohttp.ClientProxyConnectionError():
            cause = f"the proxy at {error.host}:{error.port} does not answer ({describe(error)})."
        case aiohttp.ClientHttpProxyError():
            cause = f"the proxy answered {error.status}. Check proxy-url, HTTPS_PROXY and NO_PROXY."
        case aiohttp.ClientConnectorError():
            cause = f"{describe(error)}. {check}"
        case aiohttp.ConnectionTimeoutError():
            cause = f"the connection timed out. {check}"
        case TimeoutError():
            cause, sent = f"no answer within {seconds:g} s.", True
        case aiohttp.ClientResponseError() | NotHttpError():
            cause, sent = f"its answer is not HTTP. {check}", True
        case _:
            cause, sent = f"the connection was lost ({describe(error)}).", True
    return Unreachable(f"cannot reach the API server at {server}: {cause}", outcome_unknown=sent)


def _missing_permission(message: str) -> str:
    """A quota or an admission policy answers 403 too, and no Role would help there."""
    if not (denial := _DENIAL.search(message)):
        return ""
    verb, resource, group, namespaced = denial.groups()
    rule = f'{{apiGroups: ["{group}"], resources: ["{resource}"], verbs: ["{verb}"]}}'
    return f". Bind that user to a {'Role' if namespaced else 'ClusterRole'} with the rule {rule}."
