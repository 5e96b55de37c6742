"""Kueue's kinds, for a hub that has no Kueue.

A schema has every field that Kueue has, so that one which berth does not honour can be named, and checks the
types of those that berth reads. Any other is refused, and so is a field of the other version.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from berth.api import kueue
from berth.api.kueue import GROUP
from berth.api.kueue_conversion import NEW, OLD
from berth.api.managed_clusters import Conditions
from berth.api.meta import Int32, Labels, Resource
from berth.api.schema import Quantity
from berth.api.selectors import LabelSelector
from berth.dispatch.unknown_fields import KEEP_UNKNOWN, closed
from berth.kube.crds import AGE, CRDS, Column, Schema, condition_column, schema_of_part

CONVERSION_PATH = "/berth/convert"
UNSERVED = {"service": {"namespace": "kube-system", "name": "start-berth-hub-standalone-first"}}
"""Where webhooks point until a hub has run. There is no such Service, and the API server's error names it."""
UNSERVED_CONVERSION = {"service": UNSERVED["service"] | {"path": CONVERSION_PATH}}

_TEXT: Schema = {"type": "string"}
_NAME: Schema = {"type": "string", "minLength": 1, "maxLength": 253}
_NUMBER = schema_of_part(Int32)
_QUANTITY = schema_of_part(Quantity)
_CONDITIONS = schema_of_part(Conditions)
_ANY: Schema = KEEP_UNKNOWN
_MANY = 1000
"""For lists that need no bound, but that the API server runs a rule on only if they have one."""


def _object(*required: str, **properties: Schema) -> Schema:
    declared = {
        key: value for key, value in (("required", list(required)), ("properties", properties)) if value
    }
    return {"type": "object", **KEEP_UNKNOWN, **declared}


def _unchecked(*names: str) -> dict[str, Schema]:
    return dict.fromkeys(names, _ANY)


def _only_in(wanted: str, version: str, **properties: Schema) -> dict[str, Schema]:
    return properties if version == wanted else {}


def _list(items: Schema, **bounds: int) -> Schema:
    return {"type": "array", "items": items, **bounds}


def _by_name(items: Schema, **bounds: int) -> Schema:
    return _list(items, **bounds) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}


def _choice(default: str, *others: str) -> Schema:
    return _TEXT | {"enum": [default, *others], "default": default}


def _ruled(schema: Schema, rule: str, message: str) -> Schema:
    return schema | {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


def _fixed(schema: Schema) -> Schema:
    return _ruled(schema, "self == oldSelf", "cannot be changed; delete the object and create it again")


def _instead(schema: Schema, field: str) -> Schema:
    return _ruled(schema, "false", f"belongs to another apiVersion; in this one, write {field}")


_STOP_POLICY = _choice("None", "Hold", "HoldAndDrain")
_FAIR_SHARING = _object(weight=_ANY)
_STATUS = _object(conditions=_CONDITIONS)
_QUEUE_STATUS = _object(
    conditions=_CONDITIONS, pendingWorkloads=_NUMBER, reservingWorkloads=_NUMBER, admittedWorkloads=_NUMBER
)


def _resource_groups() -> Schema:
    quota = _object(
        "name",
        "nominalQuota",
        name=_NAME,
        nominalQuota=_QUANTITY,
        borrowingLimit=_QUANTITY,
        lendingLimit=_QUANTITY,
    )
    flavor = _object("name", "resources", name=_NAME, resources=_by_name(quota, minItems=1, maxItems=64))
    group = _object(
        "coveredResources",
        "flavors",
        coveredResources=_list(_NAME, minItems=1, maxItems=64),
        flavors=_by_name(flavor, minItems=1, maxItems=64),
    )
    return _list(group, maxItems=16)


def _cohort(_: str) -> Schema:
    spec = _object(parentName=_NAME, resourceGroups=_resource_groups(), fairSharing=_FAIR_SHARING)
    return _object(spec=spec, status=_STATUS)


def _cluster_queue(version: str) -> Schema:
    check = _object("name", name=_NAME, onFlavors=_list(_NAME))
    selector = schema_of_part(LabelSelector)
    expressions = selector["properties"]["matchExpressions"] | {"maxItems": _MANY}
    migration = _object(mode=_ANY, constraints=_object(lastAcceptableFlavorName=_ANY))
    common = {
        "namespaceSelector": _object(**selector["properties"] | {"matchExpressions": expressions}),
        "resourceGroups": _resource_groups(),
        "queueingStrategy": _choice("BestEffortFIFO", "StrictFIFO"),
        "stopPolicy": _STOP_POLICY,
        "admissionChecksStrategy": _object(admissionChecks=_by_name(check, maxItems=64)),
        "admissionScope": _object(admissionMode=_ANY),
        "fairSharing": _FAIR_SHARING,
        "flavorFungibility": _object(**_unchecked("whenCanBorrow", "whenCanPreempt", "preference")),
        "preemption": _object(
            **_unchecked("reclaimWithinCohort", "withinClusterQueue"),
            borrowWithinCohort=_object(**_unchecked("policy", "maxPriorityThreshold")),
        ),
        **_only_in(NEW, version, concurrentAdmissionPolicy=_object(migration=migration)),
    }
    if version == NEW:
        checks = _instead(_list(_TEXT), "admissionChecksStrategy.admissionChecks, with a name for each")
        spec = _object(
            **common, cohortName=_TEXT, cohort=_instead(_TEXT, "cohortName"), admissionChecks=checks
        )
    else:
        checks = _list(_NAME, maxItems=64)
        spec = _ruled(
            _object(**common, cohort=_TEXT, cohortName=_instead(_TEXT, "cohort"), admissionChecks=checks),
            "!has(self.admissionChecks) || !has(self.admissionChecksStrategy)",
            "admissionChecks and admissionChecksStrategy are both set; remove one",
        )
    return _object(spec=spec, status=_QUEUE_STATUS)


def _local_queue(_: str) -> Schema:
    spec = _object(clusterQueue=_fixed(_NAME), stopPolicy=_STOP_POLICY, fairSharing=_FAIR_SHARING)
    return _object(spec=spec, status=_QUEUE_STATUS)


def _resource_flavor(_: str) -> Schema:
    taint = _object("key", "effect", key=_TEXT, value=_TEXT, effect=_TEXT, timeAdded=_ANY)
    toleration = _object(key=_TEXT, operator=_TEXT, value=_TEXT, effect=_TEXT, tolerationSeconds=_ANY)
    return _object(
        spec=_object(
            nodeLabels=schema_of_part(Labels),
            nodeTaints=_list(taint, maxItems=_MANY),
            tolerations=_list(toleration, maxItems=_MANY),
            topologyName=_ANY,
        )
    )


def _admission_check(version: str) -> Schema:
    parameters = _object("apiGroup", "kind", "name", apiGroup=_TEXT, kind=_TEXT, name=_NAME)
    spec = _object(
        "controllerName",
        controllerName=_fixed(_NAME),
        parameters=parameters,
        **_only_in(OLD, version, retryDelayMinutes=_ANY),
    )
    return _object(spec=spec, status=_STATUS)


def _priority_class(_: str) -> Schema:
    return _object("value", value=_NUMBER, description=_TEXT)


def _workload(version: str) -> Schema:
    slices = _list(_object(**_unchecked("topology", "size")), maxItems=_MANY)
    topology = _object(
        **_unchecked("required", "preferred", "unconstrained", "podSetGroupName"),
        **_unchecked("podIndexLabel", "subGroupIndexLabel", "subGroupCount"),
        **_unchecked("podSetSliceRequiredTopology", "podSetSliceSize"),
        **_only_in(NEW, version, podsetSliceRequiredTopologyConstraints=slices),
    )
    pod_set = _object(
        "template",
        name=_NAME | {"default": "main"},
        count=_NUMBER | {"default": 1, "minimum": 0},
        template=_object() | {"x-kubernetes-map-type": "atomic"},  # or every write walks its fields
        minCount=_ANY,
        topologyRequest=topology,
    )
    reference = _object("group", "kind", "name", group=_TEXT, kind=_TEXT, name=_NAME)
    spec = _object(
        queueName=_TEXT,
        podSets=_by_name(pod_set, minItems=1, maxItems=18),
        priority=_NUMBER,
        active={"type": "boolean", "default": True},
        priorityClassRef=reference if version == NEW else _instead(_object(), "priorityClassName"),
        priorityClassName=_TEXT if version == OLD else _instead(_TEXT, "priorityClassRef"),
        maximumExecutionTimeSeconds=_ANY,
        **_only_in(OLD, version, priorityClassSource=_ANY),
        **_only_in(NEW, version, preemptionGates=_list(_object(name=_ANY), maxItems=_MANY)),
    )
    state = _TEXT | {"enum": ["Pending", "Ready", "Retry", "Rejected"]}
    status = _object(
        conditions=_CONDITIONS,
        admission=_object(clusterQueue=_TEXT),
        admissionChecks=_by_name(_object("name", "state", name=_NAME, state=state)),
        nominatedClusterNames=_list(_TEXT, maxItems=20),
        clusterName=_TEXT,
    )
    return _object(spec=spec, status=status)


def _config(version: str) -> Schema:
    """Kueue stops at 20 clusters. berth has no such limit."""
    quota = _only_in(NEW, version, quotaManagement=_ANY)
    return _object(spec=_object("clusters", clusters=_list(_NAME, minItems=1), **quota))


def _cluster(version: str) -> Schema:
    sources = {
        "kubeConfig": _object("location", location=_TEXT, locationType=_choice("Secret", "Path")),
        "clusterProfileRef": _object("name", name=_NAME),
    }
    if version == NEW:
        moved = {name: _instead(_object(), f"clusterSource.{name}") for name in sources}
        spec = _object(clusterSource=_object(**sources), **moved)
    else:
        spec = _object(clusterSource=_instead(_object(), "kubeConfig directly under spec"), **sources)
    return _object(spec=spec, status=_STATUS)


@dataclass(frozen=True)
class KueueDefinition:
    resource: Resource
    schema: Callable[[str], Schema]
    short_names: tuple[str, ...]
    columns: tuple[Column, ...] = ()
    version = NEW

    @property
    def name(self) -> str:
        return f"{self.resource.plural}.{GROUP}"

    def manifest(self) -> dict[str, Any]:
        kind = self.resource.kind
        names = {
            "kind": kind,
            "listKind": f"{kind}List",
            "plural": self.resource.plural,
            "singular": kind.lower(),
        }
        spec = {
            "group": GROUP,
            "scope": "Namespaced" if self.resource.namespaced else "Cluster",
            "names": names | {"shortNames": list(self.short_names)},
            "conversion": conversion(UNSERVED_CONVERSION),
            "versions": [self._version(OLD), self._version(NEW)],
        }
        return {
            "apiVersion": CRDS.api_version,
            "kind": CRDS.kind,
            "metadata": {"name": self.name},
            "spec": spec,
        }

    def _version(self, name: str) -> dict[str, Any]:
        schema = closed(self.schema(name))
        version = {
            "name": name,
            "served": True,
            "storage": name == NEW,
            "schema": {"openAPIV3Schema": schema},
        }
        if "status" in schema["properties"]:
            version["subresources"] = {"status": {}}
        if self.resource.kind == "Workload" and name == NEW:
            version["selectableFields"] = [{"jsonPath": ".status.admission.clusterQueue"}]
        if self.columns:
            columns = (_OLD_COHORT if name == OLD and each == _COHORT else each for each in self.columns)
            version["additionalPrinterColumns"] = [column.manifest() for column in columns]
        return version


def conversion(client_config: dict[str, Any]) -> dict[str, Any]:
    return {
        "strategy": "Webhook",
        "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config},
    }


_COHORT, _OLD_COHORT = Column("Cohort", ".spec.cohortName"), Column("Cohort", ".spec.cohort")
_PENDING = Column("Pending Workloads", ".status.pendingWorkloads", "integer")
_ADMITTED = Column("Admitted Workloads", ".status.admittedWorkloads", "integer")

DEFINITIONS = (
    KueueDefinition(
        kueue.ClusterQueue.resource,
        _cluster_queue,
        ("cq",),
        (
            _COHORT,
            Column("Strategy", ".spec.queueingStrategy", wide=True),
            _PENDING,
            _ADMITTED._replace(wide=True),
        ),
    ),
    KueueDefinition(
        kueue.LocalQueue.resource,
        _local_queue,
        ("queue", "queues", "lq"),
        (Column("ClusterQueue", ".spec.clusterQueue"), _PENDING, _ADMITTED),
    ),
    KueueDefinition(kueue.Cohort.resource, _cohort, ("co",), (Column("Parent", ".spec.parentName"),)),
    KueueDefinition(kueue.ResourceFlavor.resource, _resource_flavor, ("flavor", "flavors", "rf")),
    KueueDefinition(kueue.AdmissionCheck.resource, _admission_check, ("ac",)),
    KueueDefinition(
        kueue.WorkloadPriorityClass.resource,
        _priority_class,
        ("wpc",),
        (Column("Value", ".value", "integer"),),
    ),
    KueueDefinition(
        kueue.Workload.resource,
        _workload,
        ("kwl", "kueueworkload", "kueueworkloads"),
        (
            Column("Queue", ".spec.queueName"),
            Column("Reserved in", ".status.admission.clusterQueue"),
            condition_column("Admitted", "Admitted"),
            Column("Cluster", ".status.clusterName"),
            condition_column("Finished", "Finished"),
            AGE,
        ),
    ),
    KueueDefinition(kueue.MultiKueueConfig.resource, _config, ("mkconf",)),
    KueueDefinition(
        kueue.MultiKueueCluster.resource,
        _cluster,
        ("mkc",),
        (condition_column("Connected", "Active"), AGE),
    ),
)
