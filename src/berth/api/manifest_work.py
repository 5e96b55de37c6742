"""ManifestWork, by which a hub hands objects to a cluster.

Every field of ManifestWork's CRD is declared, so that the CRD can be generated from it.
"""

from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from berth.api.managed_clusters import Conditions
from berth.api.meta import Int32, Model, Object, Resource
from berth.api.schema import DNS_NAME, REQUIRED, keyed_by, one_of, shaped

AGENT_NAMESPACE = "dynamic-scoring"
DELIVERED_LABEL = "berth.dev/delivered"
"""On a ConfigMap that berth's agent copied out of a ManifestWork."""

_CEL_NEEDS_CONDITION = {
    "rule": "self.type != 'CEL' || self.condition != \"\"",
    "message": "a rule of type CEL needs a condition",
}

Manifest: TypeAlias = Annotated[
    dict[str, Any], Meta(extra_json_schema={"x-kubernetes-embedded-resource": True})
]
_DnsName: TypeAlias = Annotated[str, Meta(min_length=1, max_length=253), shaped(f"^({DNS_NAME})$")]


class ResourceIdentifier(Model):
    resource: str
    name: str
    group: str = ""
    namespace: str = ""


class SelectivelyOrphans(Model):
    orphaning_rules: tuple[ResourceIdentifier, ...] = ()


class DeleteOption(Model):
    propagation_policy: Annotated[str, one_of(("Foreground", "Orphan", "SelectivelyOrphan"))] = "Foreground"
    selectively_orphans: SelectivelyOrphans | None = None
    ttl_seconds_after_finished: int | None = None


class ServiceAccountName(Model):
    namespace: _DnsName
    name: _DnsName


class ExecutorSubject(Model):
    type: Annotated[str, one_of(("ServiceAccount",))]
    service_account: ServiceAccountName | None = None


class WorkExecutor(Model):
    subject: ExecutorSubject | None = None


class ConditionRule(Model):
    condition: str
    type: Annotated[str, one_of(("WellKnownConditions", "CEL"))]
    cel_expressions: tuple[str, ...] = ()
    message: str = ""
    message_expression: str = ""


_CheckedConditionRule: TypeAlias = Annotated[
    ConditionRule, Meta(extra_json_schema={"x-kubernetes-validations": [_CEL_NEEDS_CONDITION]})
]


class JsonPath(Model):
    name: str
    path: str
    version: str = ""


class FeedbackRule(Model):
    type: Annotated[str, one_of(("WellKnownStatus", "JSONPaths"))]
    json_paths: Annotated[tuple[JsonPath, ...], keyed_by("name")] = ()


class IgnoredFields(Model):
    condition: Annotated[str, one_of(("OnSpokePresent", "OnSpokeChange")), REQUIRED] = "OnSpokePresent"
    jq_path_expressions: tuple[str, ...] = ()
    json_paths: tuple[str, ...] = ()
    json_pointers: tuple[str, ...] = ()


class ServerSideApply(Model):
    field_manager: Annotated[str, shaped("^work-agent")] = "work-agent"
    force: bool = False
    ignore_fields: Annotated[tuple[IgnoredFields, ...], keyed_by("condition")] = ()


class UpdateStrategy(Model):
    type: Annotated[str, one_of(("Update", "CreateOnly", "ServerSideApply", "ReadOnly")), REQUIRED] = "Update"
    server_side_apply: ServerSideApply | None = None


class ManifestConfig(Model):
    resource_identifier: ResourceIdentifier
    condition_rules: Annotated[tuple[_CheckedConditionRule, ...], keyed_by("condition")] = ()
    feedback_rules: tuple[FeedbackRule, ...] = ()
    feedback_scrape_type: Annotated[str, one_of(("Poll", "Watch"))] = "Poll"
    update_strategy: UpdateStrategy | None = None


class ManifestsTemplate(Model):
    manifests: tuple[Manifest, ...] = ()


class ManifestWorkSpec(Model):
    workload: ManifestsTemplate = ManifestsTemplate()
    delete_option: DeleteOption | None = None
    executor: WorkExecutor | None = None
    manifest_configs: tuple[ManifestConfig, ...] = ()


class ResourceMeta(Model):
    ordinal: Int32
    group: str = ""
    version: str = ""
    kind: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""


class FieldValue(Model):
    type: Annotated[str, one_of(("Integer", "String", "Boolean", "JsonRaw"))]
    integer: int | None = None
    string: str | None = None
    boolean: bool | None = None
    json_raw: Annotated[str, Meta(max_length=1024)] | None = None


class FeedbackValue(Model):
    name: str
    field_value: FieldValue


class StatusFeedback(Model):
    values: Annotated[tuple[FeedbackValue, ...], keyed_by("name")] = ()


class ManifestStatus(Model):
    resource_meta: ResourceMeta
    conditions: Conditions
    status_feedback: StatusFeedback = StatusFeedback()


class ManifestResourceStatus(Model):
    manifests: tuple[ManifestStatus, ...] = ()


class ManifestWorkStatus(Model):
    conditions: Conditions = ()
    resource_status: ManifestResourceStatus = ManifestResourceStatus()


class ManifestWork(Object):
    """Objects for the cluster that has the name of its namespace."""

    resource = Resource("work.open-cluster-management.io/v1", "ManifestWork", "manifestworks")
    spec: ManifestWorkSpec = ManifestWorkSpec()
    status: ManifestWorkStatus = ManifestWorkStatus()
