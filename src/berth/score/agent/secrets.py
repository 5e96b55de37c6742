"""Which Secrets an agent may send, and where. The cluster's owner says, and never a score's author."""

import base64
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec

from berth.api.config import Secret
from berth.errors import InputError
from berth.http.addresses import is_under, url_of
from berth.http.client import Token, shown
from berth.manifests.files import text_of
from berth.score.core.options import TOKEN_HOSTS_ANNOTATION

# OpenShift copies each ServiceAccount's token into a pull Secret of the second type.
_ACCOUNT_TYPES = ("kubernetes.io/service-account-token", "kubernetes.io/dockercfg")
_JWT_PAYLOAD = re.compile(r"\.([\w-]+)(?=\.)", re.ASCII)


class TypedSecret(Secret):
    type: str = "Opaque"


class _Claims(msgspec.Struct):
    sub: str = ""


def token_in(secret: TypedSecret, key: str, url: str, default_host: str, accounts: Collection[str]) -> Token:
    """The token for a call to `url`, or the reason why there is none.

    A Secret that names no hosts may go to `default_host`. `accounts` are berth's own ServiceAccounts.
    """
    try:
        text = text_of(secret.data.get(key, b""), errors="replace").strip()
    except InputError:
        return Token(absence=f"Secret {secret.key} has no text under the key {key!r}")
    if _is_credential(secret) or any(name in accounts for name in _accounts_in(text)):
        fix = "give the server a token of its own, in an Opaque Secret"
        return Token.withheld(f"Secret {secret.key} is never sent, as it holds a cluster's credential; {fix}")
    named = secret.metadata.annotations.get(TOKEN_HOSTS_ANNOTATION, default_host).replace(",", " ").split()
    if not any(is_under(url, host) for host in named):
        server = shown(str(url_of(url.strip()).with_path("")))
        fix = f"the cluster's owner can add {server} to its annotation {TOKEN_HOSTS_ANNOTATION}"
        return Token.withheld(f"Secret {secret.key} was not sent; {fix}")
    return Token(text, f"Secret {secret.key} has nothing under the key {key!r}", bases=tuple(named))


def _is_credential(secret: TypedSecret) -> bool:
    """All the keys beside a kubeconfig count, since they are the files that it names."""
    return secret.type in _ACCOUNT_TYPES or any(
        key == "kubeconfig" or b"current-context" in value for key, value in secret.data.items()
    )


def _accounts_in(text: str) -> Iterator[str]:
    """The names of the ServiceAccounts whose tokens it holds."""
    for payload in _JWT_PAYLOAD.findall(text):
        with suppress(ValueError, RecursionError):
            subject = msgspec.json.decode(base64.urlsafe_b64decode(f"{payload}=="), type=_Claims).sub
            if subject.startswith("system:serviceaccount:"):
                yield subject.rpartition(":")[2]
