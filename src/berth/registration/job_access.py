"""The hub's way into a cluster, for sending it Jobs: an account there, and a MultiKueueCluster on the hub."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from berth.api.config import ConfigMap, Secret
from berth.api.dependencies import DEPENDENCY_KINDS, TAKES_ANNOTATION
from berth.api.events import CoreEvent
from berth.api.job_kind import JobKind
from berth.api.job_kinds import JOB_KINDS, ClusterTrainingRuntime, Definition, Deployment, TrainingRuntime
from berth.api.lease import Lease
from berth.api.meta import Namespace, Resource, object_key
from berth.api.multikueue import (
    ENDED_JOBS,
    FIT_KINDS,
    JOB_WEBHOOK,
    MULTIKUEUE_CLUSTERS,
    NAMED_KINDS,
    NAMESPACES_ANNOTATION,
    OPTIONAL_FIT_KINDS,
)
from berth.api.pod import Pod
from berth.api.registration import (
    CLUSTER_NAME,
    HUB_ID,
    JOINED,
    JOINED_LABEL,
    JOINED_SELECTOR,
    check_namespace_name,
)
from berth.api.sizing import SIZER_NAME
from berth.errors import BerthError, InputError
from berth.kube import installer
from berth.kube.client import Client, Document, Forbidden, NotFound
from berth.kube.connection import Connection
from berth.kube.kubeconfig import connection_from_secret
from berth.registration import accounts, credential
from berth.registration.accounts import SERVICE_ACCOUNTS, Account
from berth.registration.kueue_namespace import DEFAULT_KUEUE_NAMESPACE, announced_kueue_namespace
from berth.registration.lookup import Report, find, has_namespace, is_foreign, remove
from berth.runtime.permissions import Permission

JOBS, WORKLOADS = (
    Resource("batch/v1", "Job", "jobs"),
    Resource(MULTIKUEUE_CLUSTERS.api_version, "Workload", "workloads"),
)
_CLUSTER_QUEUES = Resource(MULTIKUEUE_CLUSTERS.api_version, "ClusterQueue", "clusterqueues", namespaced=False)
_WEBHOOKS = Resource(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)
SECRET_PREFIX = "multikueue-"
_SCHEDULER_LEASE = "kube-system", "berth-scheduler"
_REVOKED_IN_ORDER = (
    accounts.ROLE_BINDINGS,
    accounts.CLUSTER_ROLE_BINDINGS,
    accounts.ROLES,
    accounts.CLUSTER_ROLES,
)


@dataclass(frozen=True)
class JobAccess:
    """What the cluster's owner allows. What is left out stays as an earlier join made it."""

    namespaces: tuple[str, ...] | None = None
    """With an empty list, the hub may do nothing."""
    kueue_namespace: str = ""
    server: str = ""
    """The cluster's address as the hub reaches it."""

    def __post_init__(self) -> None:
        if self.kueue_namespace:
            check_namespace_name("--kueue-namespace", self.kueue_namespace)
        for namespace in self.namespaces or ():
            check_namespace_name("--job-namespace", namespace)


async def is_standalone(hub: Client) -> bool:
    """Whether berth takes Kueue's place there."""
    try:
        return bool(await hub.get_dict(_WEBHOOKS, JOB_WEBHOOK))
    except NotFound:
        return False
    except Forbidden:  # Anyone may see which kinds are served, and only Kueue brings this one.
        with suppress(NotFound):
            return all(
                each.kind != "ProvisioningRequestConfig" for each in await hub.served(WORKLOADS.api_version)
            )
        return False


async def declared_resources(hub: Client) -> list[Resource]:
    """Of the hub's JobKinds, if they may be read."""
    with suppress(NotFound, Forbidden):
        return [each.spec.resource for each in await hub.list(JobKind)]
    return []


def permissions(
    namespaces: Collection[str],
    *,
    beside_kueue: bool = False,
    declared: Iterable[Resource] = (),
    takes_dependencies: bool = True,
) -> Iterator[Permission]:
    """What the hub may do in the cluster, besides renewing its token."""
    follow = "list", "watch"
    # Kueue sends the pods of a Deployment, and not the Deployment.
    others = [*(each.resource for each in JOB_KINDS if not (beside_kueue and each is Deployment)), *declared]
    yield from (Permission(kind.resource, follow) for kind in (Definition, ClusterTrainingRuntime))
    yield from (Permission(kind.resource, follow) for kind in FIT_KINDS + OPTIONAL_FIT_KINDS)
    yield Permission(_CLUSTER_QUEUES, ("list",))  # for `berth doctor`
    yield Permission(Lease.resource, ("get", *follow), "", *_SCHEDULER_LEASE)
    yield Permission(Lease.resource, ("list",), "", "", SIZER_NAME)  # for the dashboard
    if beside_kueue:  # It watches these in all namespaces, or takes the cluster for unreachable.
        yield from (Permission(resource, follow) for resource in (JOBS, WORKLOADS, *others))
    for namespace in namespaces:
        for resource in JOBS, WORKLOADS:
            yield Permission(resource, ("get", *follow, "create", "update", "patch", "delete"), "", namespace)
            yield Permission(resource, ("get", "update", "patch"), "status", namespace)
        for resource in others:
            yield Permission(resource, ("get", *follow, "create", "update", "patch", "delete"), "", namespace)
        yield Permission(TrainingRuntime.resource, follow, namespace=namespace)
        for kind in () if beside_kueue else DEPENDENCY_KINDS.values():
            writes = ("create", "patch", "delete") * takes_dependencies
            yield Permission(kind.resource, (*follow, *writes), namespace=namespace)
        yield Permission(Pod.resource, ("get",), "log", namespace)
        yield Permission(CoreEvent.resource, follow, namespace=namespace)
        yield Permission(ConfigMap.resource, ("create", "patch"), "", namespace, ENDED_JOBS)
        yield from (Permission(kind.resource, follow, namespace=namespace) for kind in NAMED_KINDS)


class JobAccessGrant:
    """Between one hub and one cluster. `namespace` is where the cluster keeps the account."""

    def __init__(self, hub: Client, name: str, namespace: str, hub_id: str, report: Report) -> None:
        self._hub = hub
        self._name = name
        self._secret = SECRET_PREFIX + name
        self._account = Account(namespace, "berth-dispatch", JOINED | {CLUSTER_NAME: name, HUB_ID: hub_id})
        self._report = report

    async def completed(self, local: Client, access: JobAccess) -> JobAccess:
        """With what it leaves out taken from the last join."""
        namespaces, kueue_namespace = access.namespaces, access.kueue_namespace
        if namespaces is None:
            # One that has been deleted took its Jobs with it.
            namespaces = tuple([each for each in await self._opened() if await find(local, Namespace, each)])
        if not kueue_namespace:
            stored = await self._secrets()
            kueue_namespace = await announced_kueue_namespace(self._hub) or (
                stored[0].namespace if stored else DEFAULT_KUEUE_NAMESPACE
            )
        return JobAccess(namespaces, kueue_namespace, access.server)

    async def check(self, local: Client, access: JobAccess) -> None:
        """Raises all that `open` could foresee, and writes nothing."""
        if not access.namespaces:
            if access.server:
                raise InputError("--cluster-server is for sending Jobs; add --job-namespace, or remove it")
            return
        if own := sorted({self._account.namespace, "kube-system"}.intersection(access.namespaces)):
            raise InputError(
                f"--job-namespace: a Job in {own[0]} could read the cluster's credentials; choose another"
            )
        await installer.require_served(self._hub, [MULTIKUEUE_CLUSTERS], "berth install --standalone")
        await has_namespace(self._hub, access.kueue_namespace)
        if missing := [each for each in access.namespaces if not await has_namespace(local, each)]:
            raise InputError(
                f"--job-namespace: the cluster has no namespace {', '.join(missing)}; create it first"
            )
        _route(local.connection, access.server, await self._stored(access))
        for client, resource, name, namespace in (
            (self._hub, MULTIKUEUE_CLUSTERS, self._name, ""),
            (self._hub, Secret.resource, self._secret, access.kueue_namespace),
            (local, SERVICE_ACCOUNTS, self._account.name, self._account.namespace),
            *((local, *each) for each in map(_identify, await self._grants(access))),
        ):
            if await is_foreign(client, resource, name, namespace):
                what = f"{resource.kind} {object_key(namespace, name)}"
                raise BerthError(
                    f"{client.connection.server} has a {what} that `berth join` did not make; delete it first"
                )

    async def open(self, local: Client, access: JobAccess, token_lifetime: int) -> None:
        """Afterwards the hub has these rights and no others."""
        if not access.namespaces:
            return await self.close(local)
        stored = await self._stored(access)
        former = (await stored.credentials.fetch()).token if stored else ""
        token = await self._account.token(local, former, token_lifetime)
        grants = await self._grants(access)
        await self._revoke(local, keep=set(map(_identify, grants)))
        for resource, body in grants:
            try:
                await local.apply(resource, body)
            except Forbidden:  # GKE Autopilot lets nobody write there.
                if body["metadata"]["namespace"] != _SCHEDULER_LEASE[0]:
                    raise
                self._report(
                    f"warning: the cluster refuses a {resource.kind} in kube-system, "
                    "so the hub will leave its Jobs to the default scheduler"
                )
        account = object_key(self._account.namespace, self._account.name)
        self._report(
            f"cluster: ServiceAccount {account}, which may run Jobs in {', '.join(access.namespaces)}"
        )

        route = _route(local.connection, access.server, stored)
        if not await has_namespace(self._hub, access.kueue_namespace):
            await self._hub.apply(Namespace.resource, {"metadata": {"name": access.kueue_namespace}})
        data = {credential.KUBECONFIG_KEY: credential.kubeconfig_for(route, self._name, self._account, token)}
        body = {"metadata": {"name": self._secret, "labels": JOINED}, "data": data}
        await self._hub.apply(Secret.resource, body, access.kueue_namespace)
        listed = {NAMESPACES_ANNOTATION: ",".join(access.namespaces)}
        if await is_standalone(self._hub):
            listed[TAKES_ANNOTATION] = "true"
        source = {"kubeConfig": {"locationType": "Secret", "location": self._secret}}
        metadata = {"name": self._name, "labels": JOINED, "annotations": listed}
        await self._hub.apply(MULTIKUEUE_CLUSTERS, {"metadata": metadata, "spec": {"clusterSource": source}})
        self._report(
            f"hub: Secret {access.kueue_namespace}/{self._secret}, for the cluster at {route.server}"
        )
        self._report(f"hub: MultiKueueCluster {self._name}")
        await self._delete_secrets(but_in=access.kueue_namespace)
        return None

    async def close(self, local: Client | None) -> None:
        """Without `local`, the hub only forgets the credential."""
        if local:
            await self._revoke(local)
            for resource in SERVICE_ACCOUNTS, Secret.resource:
                await self._delete_own(local, resource, self._account.namespace)
        if await remove(self._hub, MULTIKUEUE_CLUSTERS, self._name):
            self._report(f"hub: deleted MultiKueueCluster {self._name}")
        await self._delete_secrets()

    async def _grants(self, access: JobAccess) -> list[tuple[Resource, Document]]:
        beside_kueue, declared = not await is_standalone(self._hub), await declared_resources(self._hub)
        allowed = list(permissions(access.namespaces or (), beside_kueue=beside_kueue, declared=declared))
        allowed.append(self._account.renewal)
        return [
            grant
            for namespace in dict.fromkeys(permission.namespace for permission in allowed)
            for grant in self._account.grant(f"berth:dispatch:{self._name}", namespace, allowed)
        ]

    async def _opened(self) -> list[str]:
        with suppress(NotFound):
            metadata = (await self._hub.get_dict(MULTIKUEUE_CLUSTERS, self._name))["metadata"]
            if JOINED_LABEL in metadata.get("labels", {}):
                return sorted(
                    metadata.get("annotations", {}).get(NAMESPACES_ANNOTATION, "").replace(",", " ").split()
                )
        return []

    async def _secrets(self) -> list[Secret]:
        """In any namespace, since --kueue-namespace may have changed."""
        return await self._hub.list(Secret, "", JOINED_SELECTOR, f"metadata.name={self._secret}")

    async def _stored(self, access: JobAccess) -> Connection | None:
        secret = await find(self._hub, Secret, self._secret, access.kueue_namespace)
        with suppress(InputError):  # One that cannot be read is replaced.
            if secret:
                return connection_from_secret(secret.data.get(credential.KUBECONFIG_KEY, b""), secret.key)
        return None

    async def _revoke(self, local: Client, keep: Collection[tuple[Resource, str, str]] = ()) -> None:
        for resource in _REVOKED_IN_ORDER:
            await self._delete_own(local, resource, keep=keep)

    async def _delete_own(
        self,
        local: Client,
        resource: Resource,
        namespace: str = "",
        keep: Collection[tuple[Resource, str, str]] = (),
    ) -> None:
        selector = ",".join(f"{key}={value}" for key, value in self._account.labels.items())
        for document in await local.list_dicts(resource, namespace, selector):
            if (found := _identify((resource, document))) not in keep and await remove(local, *found):
                self._report(f"cluster: deleted {resource.kind} {object_key(found[2], found[1])}")

    async def _delete_secrets(self, but_in: str = "") -> None:
        for secret in await self._secrets():
            if secret.namespace != but_in:
                with suppress(NotFound):
                    await self._hub.delete(
                        Secret.resource, secret.name, secret.namespace, uid=secret.metadata.uid
                    )
                    self._report(f"hub: deleted Secret {secret.key}")


def _identify(grant: tuple[Resource, Document]) -> tuple[Resource, str, str]:
    resource, document = grant
    return resource, document["metadata"]["name"], document["metadata"].get("namespace", "")


def _route(local: Connection, server: str, stored: Connection | None) -> Connection:
    """How the hub reaches the cluster. An address holds for later joins, until another is given."""
    if local.insecure_skip_tls_verify:
        raise InputError(
            "--job-namespace: the hub must verify the cluster, but insecure-skip-tls-verify is set; "
            "give the kubeconfig the cluster's certificate-authority"
        )
    if stored and not server:
        return replace(local, server=stored.server, tls_server_name=stored.tls_server_name)
    address = credential.https_address(
        server or local.server, "the hub needs the cluster's", "--cluster-server"
    )
    return replace(local, server=address, tls_server_name="" if server else local.tls_server_name)
