import json
import os
from base64 import b64encode
from pathlib import Path

import pytest

from berth.errors import InputError
from berth.kube import kubeconfig
from berth.kube.kubeconfig import connection_from_secret, load_connection
from berth.manifests.yaml import dump
from berth.sandbox.credentials import Authority

AUTHORITY = Authority()
PAIR = AUTHORITY.client("alice")
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}


def config(name="one", cluster=(), user=(), context=()):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **dict(context)}}],
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.test:6443", **dict(cluster)}}],
        "users": [{"name": name, "user": dict(user)}],
    }


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else dump(content).encode())
    return path


def test_the_flag_beats_the_variable_which_beats_the_home_folder(monkeypatch):
    write(".kube/config", config("home"))
    monkeypatch.setenv("KUBECONFIG", str(write("listed", config("listed"))))
    assert load_connection(write("flag", config("flag"))).server == "https://flag.test:6443"
    assert load_connection().server == "https://listed.test:6443"
    monkeypatch.delenv("KUBECONFIG")
    assert load_connection().server == "https://home.test:6443"


async def test_listed_files_merge_and_paths_are_relative_to_their_own_file(monkeypatch):
    first = config("one", context={"user": "two", "namespace": "apps"})
    second = config("two", user={"tokenFile": "token", "token": "older"})
    second["clusters"].append({"name": "one", "cluster": {"server": "https://shadowed.test"}})
    write("b/token", b"from-file\r\n")
    files = ["absent", "", write("empty", b""), write("a/config", first), write("b/config", second)]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    connection = load_connection()
    assert (connection.server, connection.namespace) == ("https://one.test:6443", "apps")
    assert load_connection(context="two").namespace == "default"
    monkeypatch.chdir("a")
    assert (await connection.credentials.fetch()).token == "from-file"


@pytest.mark.parametrize(
    "save",
    [
        lambda value: json.dumps(value, indent="\t").encode(),
        lambda value: dump(value).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda value: dump(value).encode("utf-16"),
        lambda value: b"---\n" + dump(value).encode() + b"preferences: null\n---\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(save):
    value = config(user=PAIR.as_user())
    assert load_connection(write("saved", save(value))) == load_connection(write("clean", value))


async def test_in_a_pod_the_service_account_is_the_last_resort(monkeypatch, tmp_path):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path / "account")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    with pytest.raises(InputError, match=r"service account cannot be used: cannot read .*token"):
        load_connection()
    for name, content in ("token", b"secret"), ("ca.crt", AUTHORITY.certificate), ("namespace", b"berth"):
        write(f"account/{name}", content)
    connection = load_connection()
    assert (connection.server, connection.namespace) == ("https://[fd00::1]:6443", "berth")
    assert (await connection.credentials.fetch()).token == "secret"
    assert load_connection(write("flag", config())).server == "https://one.test:6443"


async def test_no_credentials_go_to_a_server_without_tls():
    path = write("config", config(cluster={"server": "http://one.test/"}, user={"token": "secret"}))
    assert (await load_connection(path).credentials.fetch()).token == ""


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.corp.test:6443", "", True),
        ("https://api.corp.test:6443", "other.test, .corp.test", False),
        ("https://api.corp.test:6443", "*.corp.test", False),
        ("https://api.corp.test:6443", "api.corp.test:6443", False),
        ("https://api.corp.test:6443", "api.corp.test:443,orp.test", True),
        ("https://api.corp.test", "localhost,*", False),
        ("https://10.96.0.1", "10.96.0.0/12", False),
        ("https://10.200.0.1", "10.96.0.0/12", True),
        ("https://127.0.0.1:6443", "", False),
        ("http://api.corp.test", "", False),
    ],
)
def test_proxy_variables(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    connection = load_connection(write("config", config(cluster={"server": server})))
    assert connection.proxy == ("http://proxy.test:3128" if proxied else "")


def test_no_secret_shows_in_a_repr():
    for user in {"token": "hunter2"}, {"exec": EXEC | {"env": [{"name": "A", "value": "hunter2"}]}}:
        path = write("config", config(cluster={"proxy-url": "http://me:hunter2@proxy.test"}, user=user))
        assert "hunter2" not in repr(load_connection(path))


def encoded(data):
    return b64encode(data).decode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no cluster is configured"),
        (b"clusters: [", "line "),
        (b"just text", "Expected `object`"),
        ({"kind": "Pod"}, "not a kubeconfig"),
        (config() | {"current-context": ""}, "choose one with --context; its contexts are 'one'"),
        (config() | {"current-context": "two"}, "no context 'two'; its contexts are 'one'"),
        (config() | {"users": config()["users"] * 2}, "two users are named 'one'"),
        (config(context={"cluster": "two"}), "no cluster 'two'"),
        (config(context={"user": "two"}), "no user 'two'"),
        (config(cluster={"server": ""}), "cluster 'one': server: expected an address"),
        (config(cluster={"server": "https://one.test:port"}), "server: expected an address"),
        (config(cluster={"server": "[2001:db-a.test::1]:443"}), "server: expected an address"),
        (config(cluster={"server": "https://[::1]@"}), "server: expected an address"),
        (config(cluster={"server": "https://me:hunter2@one.test"}), "password in the address"),
        (config(cluster={"proxy-url": "socks5://me:hunter2@proxy.test"}), "socks5:// is not supported"),
        (config(cluster={"certificate-authority": "absent"}), "absent: No such file"),
        (config(cluster={"certificate-authority": os.devnull}), "is empty"),
        (config(cluster={"certificate-authority-data": "-----BEGIN"}), "in base64"),
        (config(cluster={"certificate-authority-data": "DATA+OMITTED"}), "in PEM form"),
        (config(cluster={"certificate-authority": "ca", "insecure-skip-tls-verify": True}), "both set"),
        (
            config(cluster={"insecure-skip-tls-verify": "true"}),
            "clusters[0].cluster.insecure-skip-tls-verify",
        ),
        (config(user={"auth-provider": {"name": "oidc"}}), "user 'one': auth-provider is not supported"),
        (config(user={"username": "me", "password": "hunter2"}), "username and password are not supported"),
        (config(user={"token": "hunter2\nmore"}), "one line"),
        (config(user={"tokenFile": "absent"}), "absent: No such file"),
        (config(user={"tokenFile": "a\0b"}), "cannot read"),
        (config(user={"client-certificate-data": encoded(PAIR.certificate)}), "a matching pair"),
        (config(user=PAIR._replace(key=AUTHORITY.client("bob").key).as_user()), "a matching pair"),
        (config(user=PAIR.as_user() | {"client-key": "key"}), "client-key and client-key-data are both set"),
        (config(user={"exec": EXEC | {"apiVersion": "v1alpha1"}}), "'v1alpha1' is not supported"),
        (config(user={"exec": EXEC | {"interactiveMode": "Always"}}), "Always is not supported"),
        (config(user={"as-groups": ["admins"]}), "need a user"),
    ],
)
def test_a_wrong_file_is_named_with_the_field_and_no_secret(content, message):
    with pytest.raises(InputError) as caught:
        load_connection(write("my-config", content))
    assert message in str(caught.value)
    assert "my-config" in str(caught.value)
    assert "hunter2" not in str(caught.value)


def test_an_authority_may_be_saved_by_powershell():
    write("ca", AUTHORITY.certificate.decode().encode("utf-16"))
    connection = load_connection(write("config", config(cluster={"certificate-authority": "ca"})))
    assert connection.certificate_authority == AUTHORITY.certificate


def test_a_file_given_by_flag_must_exist():
    with pytest.raises(InputError, match=r"^absent: No such file"):
        load_connection(Path("absent"))


def test_reads_a_kubeconfig_from_a_secret():
    connection = connection_from_secret(dump(config(user={"token": "hush"})).encode(), "Secret a/b")
    assert connection.server == "https://one.test:6443"
    assert connection.credentials.read().token == "hush"


@pytest.mark.parametrize(
    ("document", "named"),
    [
        (config(user={"exec": EXEC | {"command": "hush"}}), "exec is not allowed"),
        (config(user={"auth-provider": {"name": "hush"}}), "auth-provider is not allowed"),
        (config(user={"tokenFile": "hush"}), "tokenFile is not allowed"),
        (config(user={"client-certificate": "hush"}), "client-certificate is not allowed"),
        (config(user={"client-key": "hush"}), "client-key is not allowed"),
        (config(user={"username": "hush"}), "username is not allowed"),
        (config(user={"token": "t", "password": "hush"}), "password is not allowed"),
        (config(cluster={"certificate-authority": "hush"}), "certificate-authority is not allowed"),
        (config(cluster={"insecure-skip-tls-verify": True}), "insecure-skip-tls-verify is not allowed"),
        (config(cluster={"server": "http://hush.test"}), "server: expected"),
        (config(cluster={"proxy-url": "hush://proxy.test"}), "proxy-url: expected"),
        (config(user={"token": "hush\nhush"}), "token"),
        (config(user={"client-certificate-data": "hush!"}), "client-certificate-data"),
        (config() | {"current-context": "hush"}, "current-context names no context"),
        (config(context={"user": "hush"}), "names no user"),
        ({"kind": "hush"}, "not a kubeconfig"),
        ("token: *hush", "not a kubeconfig"),
    ],
)
def test_refuses_what_a_secret_must_not_hold_without_quoting_it(document, named):
    data = (document if isinstance(document, str) else dump(document)).encode()
    with pytest.raises(InputError, match=f"^Secret a/b: .*{named}") as refusal:
        connection_from_secret(data, "Secret a/b")
    assert "hush" not in str(refusal.value)
