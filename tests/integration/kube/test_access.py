"""Credentials, TLS, proxies and permissions."""

import asyncio
import json
from base64 import b64decode, b64encode
from contextlib import suppress

import pytest
from yarl import URL

from berth.api.meta import Resource
from berth.api.pod import Pod
from berth.kube import credentials
from berth.kube.client import Client, Forbidden, Unauthorized, Unreachable
from berth.kube.kubeconfig import load_connection
from berth.manifests.yaml import dump, load_documents
from berth.runtime.informer import Informer
from berth.sandbox.credentials import Authority, kubeconfig
from tests.waiting import eventually

REVIEWS = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", namespaced=False)
ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")


@pytest.fixture
def connect(cluster, tmp_path):
    def connect(user=None, **settings):
        config = kubeconfig({"test": cluster.admin._replace(user=user or cluster.admin.user)})
        config["clusters"][0]["cluster"] |= {
            name.replace("_", "-"): value for name, value in settings.items()
        }
        (tmp_path / "config").write_text(dump(config))
        return Client(load_connection(tmp_path / "config"))

    return connect


@pytest.fixture
def token_of(client, namespace):
    async def token_of(name):
        await client.create(ACCOUNTS, {"metadata": {"name": name}}, namespace)
        reply = await client.create(ACCOUNTS, {"spec": {}}, namespace, name=name, subresource="token")
        return json.loads(reply)["status"]["token"]

    return token_of


async def who(client):
    return json.loads(await client.create(REVIEWS, {}))["status"]["userInfo"]


async def becomes(client, name):
    async def check():
        with suppress(Unauthorized):
            return (await who(client))["username"].endswith(name)

    await eventually(check)


def key_pair(cluster, name):
    user = next(load_documents(cluster.user_kubeconfig(name).read_bytes()))["users"][0]["user"]
    return b64decode(user["client-certificate-data"]).decode(), b64decode(user["client-key-data"]).decode()


async def test_a_token_file_is_read_again_after_a_401(connect, token_of, tmp_path):
    (tmp_path / "token").write_text("revoked")
    async with connect({"tokenFile": "token"}) as client:
        with pytest.raises(Unauthorized, match="does not accept the credentials"):
            await who(client)
        (tmp_path / "token").write_text(await token_of("second") + "\n")
        await becomes(client, ":second")


async def test_certificate_files_rotate_and_a_half_written_pair_does_no_harm(
    cluster, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    monkeypatch.setattr("berth.kube.transport._REFRESH_PAUSE_SECONDS", 0)
    monkeypatch.setattr("berth.kube.transport._RENEW_AGAIN_SECONDS", 0)
    alice, bob = key_pair(cluster, "alice"), key_pair(cluster, "bob")
    (tmp_path / "crt").write_text(alice[0])
    (tmp_path / "key").write_text(alice[1])
    async with connect({"client-certificate": "crt", "client-key": "key"}) as client:
        assert (await who(client))["username"] == "alice"
        (tmp_path / "crt").write_text(bob[0])
        assert (await who(client))["username"] == "alice"
        (tmp_path / "key").write_text(bob[1])
        assert (await who(client))["username"] == "bob"


@pytest.mark.parametrize("version", credentials.EXEC_API_VERSIONS)
async def test_an_exec_plugin_runs_once_for_all_and_again_on_401_and_expiry(
    cluster, connect, token_of, tmp_path, version
):
    plugin = tmp_path / "login"
    plugin.write_text('#!/bin/sh\nprintf "%s\\n" "$KUBERNETES_EXEC_INFO" >> "$CALLS"\ncat "$1"\n')
    plugin.chmod(0o700)

    def offer(**status):
        (tmp_path / "reply").write_text(json.dumps({"apiVersion": version, "status": status}))

    settings = {
        "apiVersion": version,
        "command": "./login",
        "args": [str(tmp_path / "reply")],
        "env": [{"name": "CALLS", "value": str(tmp_path / "calls")}],
        "provideClusterInfo": True,
    }
    offer(token=await token_of("first"))
    async with connect({"exec": settings}) as client:
        await asyncio.gather(*(who(client) for _ in range(10)))
    (call,) = (tmp_path / "calls").read_text().splitlines()
    assert json.loads(call)["spec"]["cluster"]["server"] == cluster.server

    offer(token="revoked")
    async with connect({"exec": settings}) as client:
        with pytest.raises(Unauthorized):
            await who(client)
        offer(token=await token_of("second"), expirationTimestamp="2020-01-01T00:00:00Z")
        await becomes(client, ":second")
        certificate, key = key_pair(cluster, "carol")
        offer(clientCertificateData=certificate, clientKeyData=key)
        await becomes(client, "carol")


async def test_impersonation(cluster, connect):
    acting = {
        "as": "zoë",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"berth.dev/why": ["test"]},
    }
    async with connect(cluster.admin.user | acting) as client:
        assert await who(client) == {
            "username": "zoë",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"berth.dev/why": ["test"]},
        }


async def test_the_server_is_verified_unless_told_otherwise(connect):
    stranger = b64encode(Authority().certificate).decode()
    for wrong in {"certificate_authority_data": stranger}, {"tls_server_name": "other.test"}:
        async with connect(**wrong) as client:
            with pytest.raises(Unreachable, match="TLS certificate is not trusted") as caught:
                await who(client)
        assert not caught.value.outcome_unknown
    unverified = {"certificate_authority_data": None, "insecure_skip_tls_verify": True}
    for right in {"tls_server_name": "localhost"}, unverified:
        async with connect(**right) as client:
            assert (await who(client))["username"] == "admin"


async def test_through_a_proxy(cluster, connect):
    requests = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        requests.append(await reader.readuntil(b"\r\n\r\n"))
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", URL(cluster.server).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    async with (
        proxy,
        connect(proxy_url=f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}") as client,
    ):
        assert [(await who(client))["username"] for _ in range(2)] == ["admin", "admin"]
    (request,) = requests
    assert request.startswith(f"CONNECT {URL(cluster.server).authority} ".encode())
    assert b"Proxy-Authorization: Basic " + b64encode(b"me:pw") in request


async def test_a_missing_permission_names_the_user_and_the_rule_that_grants_it(cluster, namespace):
    async def grant(*verbs):
        header = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "metadata": {"name": "r", "namespace": namespace},
        }
        await cluster.apply(
            header | {"kind": "Role", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]},
            header
            | {
                "kind": "RoleBinding",
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "r"},
                "subjects": [{"kind": "User", "name": "intern"}],
            },
        )

    async def refusal(where):
        with pytest.raises(Forbidden) as caught:
            await Informer(intern, Pod, namespace=where).run()
        return str(caught.value)

    async def only_the_watch_is_refused():
        return (
            'a Role with the rule {apiGroups: [""], resources: ["pods"], verbs: ["watch"]}'
            in await refusal(namespace)
        )

    async with Client(load_connection(cluster.user_kubeconfig("intern"))) as intern:
        assert await refusal("") == (
            f'{cluster.server}: pods is forbidden: User "intern" cannot list resource "pods" in API group "" '
            "at the cluster scope. Bind that user to a ClusterRole with the rule "
            '{apiGroups: [""], resources: ["pods"], verbs: ["list"]}.'
        )
        await grant("list")
        await eventually(only_the_watch_is_refused)
