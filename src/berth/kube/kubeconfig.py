"""Finding the connection to use: in kubeconfigs merged by kubectl's rules, in a Secret, or in the pod."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, TypeVar

from berth.errors import InputError
from berth.kube.connection import Connection
from berth.kube.credentials import FILE_LIMIT, Stored
from berth.kube.kubeconfig_file import (
    ClusterEntry,
    ContextEntry,
    ResolvedContext,
    User,
    cluster_info,
    cluster_settings,
    credentials_of,
    impersonation_of,
    parse,
    read_text,
)
from berth.manifests.files import naming, read_file

__all__ = ["Connection", "connection_from_secret", "load_connection"]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

T = TypeVar("T")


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
    usual = os.path.expanduser("~/.kube/config")  # noqa: PTH111 (Path raises for a user who has no home)
    candidates = [path] if path else listed or [Path(usual)]
    clusters, users, contexts = (
        _Named[ClusterEntry]("cluster"),
        _Named[User]("user"),
        _Named[ContextEntry]("context"),
    )
    for candidate in candidates:
        if path or os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises in a closed folder)
            with naming(candidate):
                file = parse(read_file(candidate, FILE_LIMIT))
                clusters.merge(candidate, ((entry.name, entry.cluster) for entry in file.clusters))
                users.merge(candidate, ((entry.name, entry.user) for entry in file.users))
                contexts.merge(candidate, ((entry.name, entry.context) for entry in file.contexts))
            context = context or file.current_context

    sources = ", ".join(map(str, candidates))
    if not context and not path and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _in_cluster()
    if not context and not contexts.entries:
        raise InputError(f"no cluster is configured in {sources}; give a kubeconfig with --kubeconfig")
    with naming(sources):
        if not context:
            raise InputError(f"current-context is not set, so choose one with --context; {contexts.choices}")
        chosen, _ = contexts.find(context)
        cluster, cluster_file = clusters.find(chosen.cluster)
        # Like kubectl, send no credentials in the clear.
        anonymous = not chosen.user or cluster.server.lower().startswith("http://")
        user, user_file = (User(), cluster_file) if anonymous else users.find(chosen.user)

    with naming(f"{cluster_file}: cluster {chosen.cluster!r}"):
        settings = cluster_settings(cluster, cluster_file.absolute().parent)
    with naming(f"{user_file}: user {chosen.user!r}"):
        credentials = credentials_of(user, user_file.absolute().parent, cluster_info(cluster, settings))
        connection = replace(
            settings,
            namespace=chosen.namespace or "default",
            credentials=credentials,
            impersonation=impersonation_of(user),
        )
        if isinstance(credentials, Stored):
            connection.tls_context(credentials.read())  # fail now, while the file can be named
    return connection


def connection_from_secret(data: bytes, source: str) -> Connection:
    """From a kubeconfig that someone else wrote, so it may neither run a program nor read a file here.

    Raises InputError, which names `source` and quotes nothing of `data`.
    """
    with naming(source):
        try:
            file = parse(data)
        except InputError:
            raise InputError(
                "it is not a kubeconfig; make one with `kubectl config view --minify --flatten`"
            ) from None
        context = _entry(file.contexts, file.current_context, "current-context names no context").context
        cluster = _entry(file.clusters, context.cluster, "the current context names no cluster").cluster
        user = _entry(file.users, context.user, "the current context names no user").user
        _refuse_unsafe(cluster, user)
        settings = cluster_settings(cluster, Path())
        credentials = credentials_of(user, Path(), {})
        assert isinstance(credentials, Stored)
        connection = replace(
            settings,
            namespace=context.namespace or "default",
            credentials=credentials,
            impersonation=impersonation_of(user),
        )
        connection.tls_context(credentials.read())
    return connection


def _entry(entries: Iterable[ResolvedContext], name: str, problem: str) -> ResolvedContext:
    for entry in entries:
        if entry.name == name:
            return entry
    raise InputError(f"{problem} of this kubeconfig; make one with `kubectl config view --minify --flatten`")


def _refuse_unsafe(cluster: ClusterEntry, user: User) -> None:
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


def _in_cluster() -> Connection:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    with naming("there is no kubeconfig, and the pod's service account cannot be used"):
        credentials = Stored(token=SERVICE_ACCOUNT / "token")
        credentials.read()
        server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        settings = cluster_settings(ClusterEntry(server, certificate_authority="ca.crt"), SERVICE_ACCOUNT)
        namespace = os.environ.get("POD_NAMESPACE") or read_text(SERVICE_ACCOUNT / "namespace")
    return replace(settings, namespace=namespace.strip() or "default", credentials=credentials)
