import base64

import pytest

from berth.api.meta import ObjectMeta
from berth.score.agent.secrets import TypedSecret, token_in

URL, HOSTS = "https://scorer/scoring", "berth.dev/token-hosts"


def token_of(account):
    claims = f'{{"sub": "system:serviceaccount:any:{account}"}}'.encode()
    return b"e30." + base64.urlsafe_b64encode(claims).rstrip(b"=") + b".c2ln"


def sent(data, annotations, default_host="", kind="Opaque"):
    secret = TypedSecret(ObjectMeta("s", annotations=annotations), data, kind)
    assert repr(secret) == "Secret('s')"
    token = token_in(secret, "token", URL, default_host, ["berth-agent"])
    assert token.is_withheld != bool(token.text)
    return bool(token.text)


@pytest.mark.parametrize(
    ("annotations", "default_host", "expected"),
    [
        ({}, "", False),
        ({}, "https://scorer", True),
        ({HOSTS: "https://other, https://scorer"}, "", True),
        ({HOSTS: "https://other"}, "https://scorer", False),
        ({HOSTS: ""}, "https://scorer", False),
    ],
)
def test_a_secret_goes_to_the_hosts_that_it_names_or_else_to_the_default(annotations, default_host, expected):
    assert sent({"token": b"t"}, annotations, default_host) == expected


@pytest.mark.parametrize(
    ("data", "kind", "expected"),
    [
        ({"token": token_of("metrics-reader")}, "Opaque", True),
        ({"token": b"a.b.c.\xc3\xa9.d"}, "Opaque", True),
        ({"token": token_of("berth-agent")}, "Opaque", False),
        ({"token": b"Bearer " + token_of("berth-agent")}, "Opaque", False),
        ({"token": b"t"}, "kubernetes.io/service-account-token", False),
        ({"token": b"t"}, "kubernetes.io/dockercfg", False),
        ({"token": b"t", "kubeconfig": b""}, "Opaque", False),
        ({"token": b'{"current-context": "hub"}'}, "Opaque", False),
    ],
)
def test_a_clusters_credential_goes_nowhere_whatever_is_named(data, kind, expected):
    assert sent(data, {HOSTS: "https://scorer"}, kind=kind) == expected
