"""Finding and reading a kubeconfig, by kubectl's rules."""

import base64
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from berth.errors import InputError
from berth.kube.connection import Connection
from berth.kube.credentials import EXEC_API_VERSIONS, Credential, ExecPlugin, Stored, read_file
from berth.net.addresses import is_loopback, proxy_from_environment
from berth.objects.codec import convert
from berth.objects.meta import Model
from berth.objects.yaml import load_documents

__all__ = ["Connection", "connection_from_secret", "load_connection"]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

T = TypeVar("T")


class _Section(Model, rename="kebab"): ...


class _Extension(_Section):
    name: str = ""
    extension: Any = None


class _Cluster(_Section):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[_Extension, ...] = ()


class _Variable(Model):
    name: str
    value: str = ""


class _Exec(Model):
    command: str
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class _User(_Section):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    exec: _Exec | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)
    username: str = ""
    password: str = ""
    auth_provider: dict[str, Any] | None = None


class _Context(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section):
    name: str = ""
    cluster: _Cluster = _Cluster()
    user: _User = msgspec.field(default_factory=_User)
    context: _Context = _Context()


class _File(_Section):
    kind: str = "Config"
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass
class _Named(Generic[T]):
    """The clusters, users or contexts of all files. The first file to use a name wins."""

    noun: str
    entries: dict[str, tuple[T, Path]] = field(default_factory=dict)

    def merge(self, path: Path, entries: Iterable[tuple[str, T]]) -> None:
        names = set()
        for name, entry in entries:
            if name in names:
                raise InputError(f"two {self.noun}s are named {name!r}; remove one")
            names.add(name)
            self.entries.setdefault(name, (entry, path))

    def find(self, name: str) -> tuple[T, Path]:
        if name not in self.entries:
            raise InputError(f"there is no {self.noun} {name!r}; {self.choices}")
        return self.entries[name]

    @property
    def choices(self) -> str:
        names = ", ".join(map(repr, sorted(self.entries)[:20]))
        return f"its {self.noun}s are {names}" if names else f"it has no {self.noun}s"


def load_connection(path: Path | None = None, context: str | None = None) -> Connection:
    """From `path`, else the files in $KUBECONFIG, else ~/.kube/config; failing those, from the pod."""
    listed = [Path(name) for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    candidates = [path] if path else listed or [Path.home() / ".kube" / "config"]
    clusters, users, contexts = (
        _Named[_Cluster]("cluster"),
        _Named[_User]("user"),
        _Named[_Context]("context"),
    )
    for candidate in candidates:
        if path or os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises in a closed folder)
            data = read_file(candidate)
            with _naming(str(candidate)):
                file = _parse(data)
                clusters.merge(candidate, ((entry.name, entry.cluster) for entry in file.clusters))
                users.merge(candidate, ((entry.name, entry.user) for entry in file.users))
                contexts.merge(candidate, ((entry.name, entry.context) for entry in file.contexts))
            context = context or file.current_context

    sources = ", ".join(map(str, candidates))
    if not context and not path and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    if not context and not contexts.entries:
        raise InputError(f"no cluster is configured in {sources}; give a kubeconfig with --kubeconfig")
    with _naming(sources):
        if not context:
            raise InputError(f"current-context is not set, so choose one with --context; {contexts.choices}")
        chosen, _ = contexts.find(context)
        cluster, cluster_file = clusters.find(chosen.cluster)
        # Like kubectl, send no credentials in the clear.
        anonymous = not chosen.user or cluster.server.lower().startswith("http://")
        user, user_file = (_User(), cluster_file) if anonymous else users.find(chosen.user)

    with _naming(f"{cluster_file}: cluster {chosen.cluster!r}"):
        settings = _cluster_settings(cluster, cluster_file.absolute().parent)
    with _naming(f"{user_file}: user {chosen.user!r}"):
        credentials = _credentials(user, user_file.absolute().parent, _cluster_info(cluster, settings))
        connection = replace(
            settings,
            namespace=chosen.namespace or "default",
            credentials=credentials,
            impersonation=_impersonation(user),
        )
        if isinstance(credentials, Stored):
            connection.tls_context(credentials.read())  # fail now, while the file can be named
    return connection


def connection_from_secret(data: bytes, source: str) -> Connection:
    """From a kubeconfig that someone else wrote, so it may neither run a program nor read a file here.

    Raises InputError, which names `source` and quotes nothing of `data`.
    """
    with _naming(source):
        try:
            file = _parse(data)
        except InputError:
            raise InputError(
                "it is not a kubeconfig; make one with `kubectl config view --minify --flatten`"
            ) from None
        context = _entry(file.contexts, file.current_context, "current-context names no context").context
        cluster = _entry(file.clusters, context.cluster, "the current context names no cluster").cluster
        user = _entry(file.users, context.user, "the current context names no user").user
        _refuse_unsafe(cluster, user)
        settings = _cluster_settings(cluster, Path())
        credentials = _credentials(user, Path(), {})
        assert isinstance(credentials, Stored)
        connection = replace(
            settings,
            namespace=context.namespace or "default",
            credentials=credentials,
            impersonation=_impersonation(user),
        )
        connection.tls_context(credentials.read())
    return connection


def _entry(entries: Iterable[_Entry], name: str, problem: str) -> _Entry:
    for entry in entries:
        if entry.name == name:
            return entry
    raise InputError(f"{problem} of this kubeconfig; make one with `kubectl config view --minify --flatten`")


def _refuse_unsafe(cluster: _Cluster, user: _User) -> None:
    embed = "use token, or client-certificate-data and client-key-data"
    trust = "use certificate-authority-data"
    for name, is_set, fix in (
        ("exec", user.exec is not None, embed),
        ("auth-provider", user.auth_provider is not None, embed),
        ("tokenFile", user.token_file, embed),
        ("client-certificate", user.client_certificate, embed),
        ("client-key", user.client_key, embed),
        ("username", user.username, embed),
        ("password", user.password, embed),
        ("certificate-authority", cluster.certificate_authority, trust),
        ("insecure-skip-tls-verify", cluster.insecure_skip_tls_verify, trust),
    ):
        if is_set:
            raise InputError(f"{name} is not allowed in a kubeconfig from a Secret; {fix}")
    for name, address, schemes in (
        ("server", cluster.server, ("https",)),
        ("proxy-url", cluster.proxy_url, ("http", "https")),
    ):
        scheme, found, _ = address.strip().lower().partition("://")
        if found and scheme not in schemes:
            raise InputError(f"{name}: expected an address like https://host:6443")


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _parse(data: bytes) -> _File:
    documents = list(load_documents(data))
    if len(documents) > 1:
        raise InputError("a kubeconfig is one document; to merge several, list their files in KUBECONFIG")
    file = convert(documents[0], _File) if documents else _File()
    if file.kind != "Config":
        raise InputError(f"kind is {file.kind!r}, so this is not a kubeconfig")
    return file


def _cluster_settings(cluster: _Cluster, folder: Path) -> Connection:
    server = _url("server", cluster.server if "://" in cluster.server else f"https://{cluster.server}")
    if server.user or server.password:
        raise InputError("server: a user name or password in the address is not supported; use a token")
    authority = _file_or_data(
        "certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data, folder
    )
    if authority and cluster.insecure_skip_tls_verify:
        raise InputError("certificate-authority and insecure-skip-tls-verify are both set; remove one")
    connection = Connection(
        server=str(server.with_query(None).with_fragment(None)).rstrip("/"),
        certificate_authority=read_file(authority) if isinstance(authority, Path) else authority,
        tls_server_name=cluster.tls_server_name,
        insecure_skip_tls_verify=cluster.insecure_skip_tls_verify,
        proxy=_proxy(server, cluster.proxy_url),
        compression=not cluster.disable_compression and not is_loopback(server),
    )
    if authority and not connection.certificate_authority:
        raise InputError(f"certificate-authority: {authority!s} is empty")
    connection.tls_context(Credential())  # fail now, while the file can be named
    return connection


def _proxy(server: URL, configured: str = "") -> str:
    proxy = configured or proxy_from_environment(server)
    return proxy and str(_url("proxy-url" if configured else f"${server.scheme.upper()}_PROXY", proxy))


def _url(name: str, text: str) -> URL:
    """The message leaves the address out, as it may hold a password."""
    wrong = InputError(f"{name}: expected an address like https://host:6443")
    try:
        url = URL(text.strip())
    except ValueError:
        raise wrong from None
    if not url.host:
        raise wrong
    if url.scheme not in ("http", "https"):
        raise InputError(f"{name}: {url.scheme}:// is not supported; use https:// or http://")
    return url


def _file_or_data(name: str, file: str, data: str, folder: Path) -> bytes | Path:
    if file and data:
        raise InputError(f"{name} and {name}-data are both set; remove one")
    if file:
        return folder / file
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise InputError(f"{name}-data: expected a PEM file in base64") from None


def _credentials(user: _User, folder: Path, cluster_info: dict[str, Any]) -> Stored | ExecPlugin:
    if user.auth_provider is not None:
        raise InputError("auth-provider is not supported; use an exec plugin, such as kubelogin for OIDC")
    certificate = _file_or_data(
        "client-certificate", user.client_certificate, user.client_certificate_data, folder
    )
    key = _file_or_data("client-key", user.client_key, user.client_key_data, folder)
    token = folder / user.token_file if user.token_file else user.token.encode()
    if token or certificate:
        return Stored(token, certificate, key)
    if user.exec:
        return _exec_plugin(user.exec, folder, cluster_info)
    if user.username:
        raise InputError("username and password are not supported; use a token or a client certificate")
    return Stored()


def _exec_plugin(plugin: _Exec, folder: Path, cluster_info: dict[str, Any]) -> ExecPlugin:
    if plugin.api_version not in EXEC_API_VERSIONS:
        raise InputError(
            f"exec.apiVersion {plugin.api_version!r} is not supported; use {EXEC_API_VERSIONS[0]}"
        )
    if plugin.interactive_mode == "Always":
        raise InputError("exec.interactiveMode Always is not supported; use IfAvailable or Never")
    return ExecPlugin(
        api_version=plugin.api_version,
        command=str(folder / plugin.command) if os.sep in plugin.command else plugin.command,
        args=plugin.args,
        env={variable.name: variable.value for variable in plugin.env},
        cluster=cluster_info if plugin.provide_cluster_info else None,
        install_hint=plugin.install_hint,
    )


def _cluster_info(cluster: _Cluster, settings: Connection) -> dict[str, Any]:
    """What an exec plugin may ask to be told."""
    extensions = {entry.name: entry.extension for entry in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(settings.certificate_authority).decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {name: value for name, value in info.items() if value}


def _impersonation(user: _User) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Group", group) for group in user.as_groups]
    for name, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(name, safe='')}", value) for value in values]
    if user.as_uid:
        headers.append(("Impersonate-Uid", user.as_uid))
    if user.as_user:
        headers.append(("Impersonate-User", user.as_user))
    elif headers:
        raise InputError("as-uid, as-groups and as-user-extra need a user to act as; set `as`")
    if not all(value.isprintable() for _, value in headers):
        raise InputError("as, as-uid, as-groups and as-user-extra: write each value on one line")
    return tuple(headers)


def _in_cluster() -> Connection:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    with _naming("there is no kubeconfig, and the pod's service account cannot be used"):
        credentials = Stored(token=SERVICE_ACCOUNT / "token")
        credentials.read()
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        settings = _cluster_settings(_Cluster(server, certificate_authority="ca.crt"), SERVICE_ACCOUNT)
        namespace = os.environ.get("POD_NAMESPACE") or read_file(SERVICE_ACCOUNT / "namespace").decode()
    return replace(settings, namespace=namespace.strip() or "default", credentials=credentials)
