"""One kubeconfig as it is written, and what its clusters and users come to."""

import base64
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from yarl import URL

from berth.api.codec import convert
from berth.api.meta import Model
from berth.errors import InputError
from berth.http.addresses import is_loopback, proxy_from_environment, url_of
from berth.kube.connection import Connection
from berth.kube.credentials import EXEC_API_VERSIONS, FILE_LIMIT, Credential, ExecPlugin, Stored
from berth.manifests.files import naming, read_file, text_of
from berth.manifests.yaml import load_documents


class _Section(Model, rename="kebab"): ...


class _Extension(_Section):
    name: str = ""
    extension: Any = None


class ClusterEntry(_Section):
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


class User(_Section):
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


class ContextEntry(_Section):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class ResolvedContext(_Section):
    name: str = ""
    cluster: ClusterEntry = ClusterEntry()
    user: User = msgspec.field(default_factory=User)
    context: ContextEntry = ContextEntry()


class File(_Section):
    kind: str = "Config"
    current_context: str = ""
    clusters: tuple[ResolvedContext, ...] = ()
    users: tuple[ResolvedContext, ...] = ()
    contexts: tuple[ResolvedContext, ...] = ()


def parse(data: bytes) -> File:
    documents = list(load_documents(data))
    if len(documents) > 1:
        raise InputError("a kubeconfig is one document; to merge several, list their files in KUBECONFIG")
    file = convert(documents[0], File) if documents else File()
    if file.kind != "Config":
        raise InputError(f"kind is {file.kind!r}, so this is not a kubeconfig")
    return file


def cluster_settings(cluster: ClusterEntry, folder: Path) -> Connection:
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
        certificate_authority=read_text(authority).encode() if isinstance(authority, Path) else authority,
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
    url = url_of(text.strip())
    if not url.host:
        raise InputError(f"{name}: expected an address like https://host:6443")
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


def credentials_of(user: User, folder: Path, info: dict[str, Any]) -> Stored | ExecPlugin:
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
        return _exec_plugin(user.exec, folder, info)
    if user.username:
        raise InputError("username and password are not supported; use a token or a client certificate")
    return Stored()


def _exec_plugin(plugin: _Exec, folder: Path, info: dict[str, Any]) -> ExecPlugin:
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
        cluster=info if plugin.provide_cluster_info else None,
        install_hint=plugin.install_hint,
    )


def cluster_info(cluster: ClusterEntry, settings: Connection) -> dict[str, Any]:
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


def impersonation_of(user: User) -> tuple[tuple[str, str], ...]:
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


def read_text(path: Path) -> str:
    """Of a file that a kubeconfig or a service account names."""
    with naming(path):
        return text_of(read_file(path, FILE_LIMIT), errors="replace")
