"""The objects that a pod names, and that the hub sends to a cluster with its job."""

from typing import Any

from msgspec import field

from berth.api.meta import Object, Resource

DEPENDENCY_LABEL = "berth.dev/dependency"
"""On each copy of one."""
TRAVELS_ANNOTATION = "berth.dev/travels"
"""On the hub's: "false" says that each cluster has its own."""
TAKES_ANNOTATION = "berth.dev/takes-dependencies"
"""On a MultiKueueCluster: its owner has let the hub make them in the open namespaces."""

_OF_ONE_CLUSTER = ("kube-root-ca.crt", "openshift-service-ca.crt", "berth-ended-jobs")
_TOKEN_TYPES = ("kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token")
_TOKEN_MARKS = (
    "kubernetes.io/service-account.name",
    "openshift.io/internal-registry-auth-token.service-account",
)
WITHOUT_RELEASES = "type!=helm.sh/release.v1"
"""A field selector for Secrets. Those are large, and no pod names one."""


class Dependency(Object):
    @property
    def content(self) -> dict[str, Any]:
        """The fields of its copy, by their names in the model. Two with the same are alike to a pod."""
        raise NotImplementedError

    @property
    def travels(self) -> bool:
        return self.metadata.annotations.get(TRAVELS_ANNOTATION) != "false"

    def __repr__(self) -> str:
        return f"{self.resource.kind}({self.key!r})"


class ConfigMapDependency(Dependency):
    resource = Resource("v1", "ConfigMap", "configmaps")
    data: dict[str, str] = field(default_factory=dict)
    binary_data: dict[str, str] = field(default_factory=dict)

    @property
    def content(self) -> dict[str, Any]:
        return {"data": self.data, "binary_data": self.binary_data}

    @property
    def travels(self) -> bool:
        return super().travels and self.name not in _OF_ONE_CLUSTER


class SecretDependency(Dependency):
    resource = Resource("v1", "Secret", "secrets")
    type: str = "Opaque"
    data: dict[str, str] = field(default_factory=dict)
    """In base64."""

    @property
    def content(self) -> dict[str, Any]:
        return {"type": self.type, "data": self.data}

    @property
    def travels(self) -> bool:
        is_token = self.type in _TOKEN_TYPES or any(
            each in self.metadata.annotations for each in _TOKEN_MARKS
        )
        return super().travels and not is_token


class ServiceDependency(Dependency):
    resource = Resource("v1", "Service", "services")
    spec: dict[str, Any] = field(default_factory=dict)

    @property
    def content(self) -> dict[str, Any]:
        """Without what its cluster assigns."""
        kept = ("clusterIP", "selector", "ports", "publishNotReadyAddresses")
        return {"spec": {name: self.spec[name] for name in kept if self.spec.get(name)}}

    @property
    def travels(self) -> bool:
        return super().travels and self.spec.get("clusterIP") == "None"


class ClaimTemplateDependency(Dependency):
    resource = Resource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
    spec: dict[str, Any] = field(default_factory=dict)

    @property
    def content(self) -> dict[str, Any]:
        return {"spec": self.spec}


DEPENDENCY_KINDS: dict[str, type[Dependency]] = {
    each.resource.kind: each
    for each in (ConfigMapDependency, SecretDependency, ServiceDependency, ClaimTemplateDependency)
}
