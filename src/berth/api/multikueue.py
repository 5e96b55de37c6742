"""What the hub reads of a cluster that it sends Jobs to. Dispatch watches it, and `berth join` grants it."""

from berth.api.fit_kinds import fit_kinds
from berth.api.meta import Model, Object, Resource
from berth.api.node_groups import NodeGroups
from berth.api.pod_policies import LimitRange, PriorityClass, RuntimeClass
from berth.api.resource import DEVICE_KINDS
from berth.api.resource_quota import ResourceQuota
from berth.api.topology import Topology

MULTIKUEUE_CLUSTERS = Resource(
    "kueue.x-k8s.io/v1beta2", "MultiKueueCluster", "multikueueclusters", namespaced=False
)
NAMESPACES_ANNOTATION = "berth.dev/namespaces"
"""On a MultiKueueCluster: the namespaces in which its credential may write. Without it, all."""
KUEUE_NAMESPACE_ANNOTATION = "berth.dev/kueue-namespace"
"""On the hub's Lease and MultiKueueClusters, for commands to find."""

JOB_WEBHOOK = "berth-jobs"
"""The MutatingWebhookConfiguration that only a standalone hub has."""

ORIGIN_LABEL = "kueue.x-k8s.io/multikueue-origin"
"""On every copy."""
HUB_ANNOTATION = "berth.dev/hub"
"""On a copy: which hub made it, so that two hubs never remove each other's."""
CLUSTER_ANNOTATION = "berth.dev/cluster"
"""On a copy: the name under which it was sent there. One cluster can have joined under two."""
UNSTARTED_ANNOTATION = "berth.dev/unstarted"
"""A copy is created suspended, and this goes as the hub resumes it. So one that arrives late runs nothing."""
COPY_FINALIZER = "berth.dev/outcome"

POLICY_KINDS: tuple[type[Object], ...] = (PriorityClass, RuntimeClass, LimitRange)
FIT_KINDS = fit_kinds(*POLICY_KINDS)
"""They decide whether a Job fits, and are read in every namespace."""
OPTIONAL_FIT_KINDS: tuple[type[Object], ...] = (ResourceQuota, NodeGroups, *DEVICE_KINDS, Topology)
"""The same, but a cluster still takes Jobs where these cannot be read."""

SCHEDULER_LEASE = "kube-system/berth-scheduler"
"""By it the hub knows that berth's scheduler runs on a cluster, and with which profiles."""
ENDED_JOBS = "berth-ended-jobs"
"""The ConfigMap, in each namespace that is open to Jobs, in which the hub records how they ended."""


class _Identity(Model):
    """Not even annotations, into which `kubectl apply` copies a Secret's data."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Named(Object):
    metadata: _Identity  # type: ignore[assignment]


class _Secret(_Named):
    resource = Resource("v1", "Secret", "secrets")


class _ConfigMap(_Named):
    resource = Resource("v1", "ConfigMap", "configmaps")


class NamedServiceAccount(_Named):
    resource = Resource("v1", "ServiceAccount", "serviceaccounts")


NAMED_KINDS: tuple[type[Object], ...] = (_Secret, _ConfigMap, NamedServiceAccount)
"""As far as to tell that one exists, in the namespaces that are open to Jobs."""
