"""Manifests that say only what matters to a test. An API server accepts them too."""

from berth.api.codec import convert
from berth.api.disruption_budget import PodDisruptionBudget
from berth.api.gang import GANG_LABEL, GANG_SIZE_ANNOTATION, PodGroup
from berth.api.lease import Lease
from berth.api.node import HOSTNAME, ZONE
from berth.api.storage import BIND_COMPLETED
from berth.schedule.config.announcement import announcement
from berth.schedule.core.cluster import KINDS, Cluster
from berth.schedule.core.nodes import NodeWithConditions
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.plugins.default import DEFAULT_PROFILE

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
DRIVER = "disks.example"
MODELS = {kind.resource.kind: kind for kind in (*KINDS, NodeWithConditions, PodDisruptionBudget, PodGroup)}


def read(manifest):
    return convert(manifest, MODELS[manifest["kind"]])


def scheduler_of(*manifests):
    return Scheduler(Cluster(map(read, manifests)), DEFAULT_PROFILE)


def outcome(cluster, pod):
    """The feasible nodes or, if there are none, the reasons in the message."""
    decision = scheduler_of(*cluster).decide(read(pod), explain=True)
    feasible = {each.node for each in decision.explanation.feasible}
    return feasible or decision.message.partition(" nodes are available: ")[2].removesuffix(".")


def manifest(kind, name, *, namespace="default", labels=None, metadata=None, **fields):
    resource = MODELS[kind].resource
    place = {"namespace": namespace} if resource.namespaced else {}
    metadata = {"name": name, **place, "labels": labels or {}, **(metadata or {})}
    return {"apiVersion": resource.api_version, "kind": kind, "metadata": metadata, **fields}


def node(name, cpu="4", memory="8Gi", *, zone=None, labels=None, has=None, images=None, **spec):
    labels = {HOSTNAME: name, **({ZONE: zone} if zone else {}), **(labels or {})}
    status = {
        "allocatable": {"cpu": cpu, "memory": memory, "pods": "110", **(has or {})},
        "images": [{"names": [image], "sizeBytes": mib * 2**20} for image, mib in (images or {}).items()],
    }
    return manifest("Node", name, labels=labels, spec=spec, status=status)


def container(cpu=None, memory=None, *, name="main", image="app:1", needs=None, **fields):
    requests = {key: value for key, value in (("cpu", cpu), ("memory", memory)) if value is not None}
    resources = {"requests": requests | (needs or {}), "limits": needs or {}}
    return {"name": name, "image": image, "resources": resources, **fields}


def pod(name="new", cpu=None, memory=None, *, on=None, app=None, claims=(), volumes=(), **spec):
    """`spec` may also hold namespace, labels, metadata and status."""
    outer = {key: spec.pop(key) for key in ("namespace", "labels", "metadata", "status") if key in spec}
    sources = [*({"persistentVolumeClaim": {"claimName": claim}} for claim in claims), *volumes]
    usual = {
        "nodeName": on,
        "containers": [container(cpu, memory)],
        "volumes": [{"name": f"v{index}", **source} for index, source in enumerate(sources)],
    }
    return manifest("Pod", name, spec=usual | spec, **{"labels": {"app": app} if app else {}, **outer})


def owned_by(kind, name, uid="1"):
    owner = {"apiVersion": MODELS[kind].resource.api_version, "kind": kind, "name": name, "uid": uid}
    return {"ownerReferences": [owner | {"controller": True}]}


def taint(key, effect="NoSchedule", value=""):
    return {"key": key, "effect": effect, "value": value}


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def where(*rules):
    return {"matchExpressions": list(rules)}


def named(name, operator="In"):
    return {"matchFields": [rule("metadata.name", operator, name)]}


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def term(app, key=HOSTNAME, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(app, key=ZONE, skew=1, *, hard=True, **fields):
    return term(
        app, key, maxSkew=skew, whenUnsatisfiable="DoNotSchedule" if hard else "ScheduleAnyway", **fields
    )


def storage_class(name="late", provisioner="kubernetes.io/no-provisioner", *, zones=(), late=True):
    return manifest(
        "StorageClass",
        name,
        provisioner=provisioner,
        volumeBindingMode="WaitForFirstConsumer" if late else "Immediate",
        allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]} for zone in zones],
    )


def claim(name, size="1Gi", *, of="late", bound_to=None, mode="ReadWriteOnce", phase=None, **spec):
    """`spec` may also hold namespace and metadata."""
    outer = {key: spec.pop(key) for key in ("namespace", "metadata") if key in spec}
    spec |= {"accessModes": [mode], "resources": {"requests": {"storage": size}}, "storageClassName": of}
    status = {"phase": phase or ("Bound" if bound_to else "Pending")}
    made = manifest("PersistentVolumeClaim", name, spec=spec, status=status, **outer)
    if bound_to:
        spec["volumeName"] = bound_to
        made["metadata"]["annotations"] = {BIND_COMPLETED: "yes"}
    return made


def volume(name, size="1Gi", *, on=None, of="late", source=None, labels=None, phase="Available", **spec):
    usual = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "storageClassName": of}
    usual |= source or {"csi": {"driver": DRIVER, "volumeHandle": name}}
    if on:
        usual["nodeAffinity"] = {"required": {"nodeSelectorTerms": [where(rule(HOSTNAME, "In", on))]}}
    return manifest("PersistentVolume", name, labels=labels, spec=usual | spec, status={"phase": phase})


def bound(name, mode="ReadWriteOnce", **of_volume):
    """A claim and its volume, which share the name."""
    reference = {"namespace": "default", "name": name}
    return claim(name, bound_to=name, mode=mode), volume(name, phase="Bound", claimRef=reference, **of_volume)


def attach_limit(node, count, driver=DRIVER):
    entry = {"name": driver, "nodeID": node, "allocatable": None if count is None else {"count": count}}
    return manifest("CSINode", node, spec={"drivers": [entry]})


def attachment(volume, node, driver=DRIVER):
    spec = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return manifest("VolumeAttachment", f"{volume}-{node}", spec=spec)


def publishes_capacity(publishes=True):
    return manifest("CSIDriver", DRIVER, spec={"storageCapacity": publishes})


def pool(zone, capacity, of="late", **fields):
    fields = {"nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": capacity, **fields}
    return manifest("CSIStorageCapacity", f"pool-{zone}", storageClassName=of, **fields)


def budget(app, allowed, **status):
    spec = {"selector": {"matchLabels": {"app": app}}}
    return manifest("PodDisruptionBudget", app, spec=spec, status={"disruptionsAllowed": allowed, **status})


def member(gang, index, cpu="1", *, size=None, **spec):
    """A pod of a gang, as dispatch labels it."""
    made = pod(f"{gang}-{index}", cpu, labels={GANG_LABEL: gang, "app": gang}, **spec)
    if size is not None:
        made["metadata"]["annotations"] = {GANG_SIZE_ANNOTATION: str(size)}
    return made


def pod_group(name, size):
    return manifest("PodGroup", name, spec={"minMember": size})


def lease(**profiles):
    """That of a scheduler which runs these, by schedulerName."""
    return convert({"metadata": announcement(profiles)}, Lease)
