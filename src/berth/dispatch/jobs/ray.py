"""The adapters of RayClusters and RayJobs."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from berth.api import job_kinds
from berth.api.codec import FieldError, convert
from berth.api.kueue import Document
from berth.api.meta import Condition
from berth.api.patch import to_json
from berth.api.pod import Pod
from berth.dispatch.jobs.custom import CustomJob, Part, UndispatchableError
from berth.dispatch.jobs.documents import Path, at, count_at, map_at, maps_at, number_at, text_at, written
from berth.dispatch.jobs.generic import COMPLETE, FAILED, WAITING

_HEAD = "head"
_UNBOUNDED = 2**31 - 1
_SUBMITTER = {"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
_AUTOSCALER = dict.fromkeys(("requests", "limits"), {"cpu": "500m", "memory": "512Mi"})  # noqa: RUF024
_REDIS_CLEAN_UP = dict.fromkeys(("requests", "limits"), {"cpu": "200m", "memory": "256Mi"})  # noqa: RUF024


class _Ray(CustomJob):
    operator = "ray.io/kuberay-operator"
    cluster_path: Path = ()

    def parts(self) -> Iterator[Part]:
        yield Part(_HEAD, 1, (*self.cluster_path, "headGroupSpec", "template"), added=self._added_to_head())
        for index, group in enumerate(maps_at(self.spec, *self.cluster_path, "workerGroupSpecs")):
            path = *self.cluster_path, "workerGroupSpecs", index
            least, most = (
                count_at(self.spec, *path, field, default=default)
                for field, default in (("minReplicas", 0), ("maxReplicas", _UNBOUNDED))
            )
            hosts = 0 if group.get("suspend") else max(count_at(self.spec, *path, "numOfHosts"), 1)
            first = min(max(count_at(self.spec, *path, "replicas", default=0), least), most)
            largest = most if self._autoscales and most < _UNBOUNDED else first
            yield Part(
                text_at(group, "groupName"), largest * hosts, (*path, "template"), at_first=first * hosts
            )

    def check_dispatchable(self) -> None:
        groups = maps_at(self.spec, *self.cluster_path, "workerGroupSpecs")
        for index, group in enumerate(groups if self._autoscales else ()):
            if group.get("maxReplicas") in (None, _UNBOUNDED):
                field = written((*self.cluster_path, "workerGroupSpecs", index, "maxReplicas"))
                raise UndispatchableError(
                    field, "not set; a group that autoscales is charged for so many, so set it"
                )

    @property
    def _autoscales(self) -> bool:
        return at(self.spec, *self.cluster_path, "enableInTreeAutoscaling") is True

    def _added_to_head(self) -> Document:
        cluster, added = map_at(self.spec, *self.cluster_path), Document(containers=[], initContainers=[])
        if self._autoscales:
            options = map_at(cluster, "autoscalerOptions")
            own = {field: options[field] for field in ("resources", "env", "envFrom") if options.get(field)}
            added["containers"].append(self._container("autoscaler", _AUTOSCALER) | own)
        redis = at(cluster, "gcsFaultToleranceOptions")
        if redis is not None or self.metadata.annotations.get("ray.io/ft-enabled") == "true":
            # A pod of this size takes the head's place at the end, and so counts as an init container does.
            given = {
                "REDIS_PASSWORD": map_at(redis, "redisPassword"),
                "REDIS_USERNAME": map_at(redis, "redisUsername"),
            }
            variables = [{"name": name} | source for name, source in given.items() if source]
            added["initContainers"].append(
                self._container("redis-cleanup", _REDIS_CLEAN_UP) | {"env": variables}
            )
        return added

    def _container(self, name: str, resources: Document) -> Document:
        image = text_at(
            self.spec, *self.cluster_path, "headGroupSpec", "template", "spec", "containers", 0, "image"
        )
        return {"name": name, "image": image, "resources": resources}


def _readiness(cluster: Document) -> tuple[bool, str]:
    ready, wanted = (number_at(cluster, f"{each}WorkerReplicas") for each in ("ready", "desired"))
    return cluster.get("state") == "ready", f"{ready} of {wanted} workers are ready"


class RayCluster(_Ray):
    model = job_kinds.RayCluster
    is_serving = True
    name_label, pod_set_label = "ray.io/cluster", "ray.io/group"

    @classmethod
    def owner_of(cls, pod: Pod) -> tuple[str, str] | None:
        found = super().owner_of(pod)
        return (found[0], _HEAD) if found and found[1] == "headgroup" else found

    @property
    def readiness(self) -> tuple[bool, str]:
        return _readiness(self.status)

    def suspended_status(self, now: datetime) -> Document:
        return self.status if self.status.get("state") == "suspended" else {"state": "suspended"}

    def _outcome(self) -> None:
        """It never ends."""


class RayJob(_Ray):
    model = job_kinds.RayJob
    cluster_path = ("rayClusterSpec",)
    deadline_path = ("activeDeadlineSeconds",)

    def parts(self) -> Iterator[Part]:
        if not self.spec.get("rayClusterSpec") and self.spec.get("clusterSelector"):
            raise UndispatchableError(
                "spec.clusterSelector", "it runs on a RayCluster that exists; write a rayClusterSpec"
            )
        yield from super().parts()
        if self.spec.get("submissionMode", "K8sJobMode") == "K8sJobMode":
            # The copy has the operator's default written out, so that it gets the flavor's nodes too.
            pod = {"containers": [self._container("ray-job-submitter", _SUBMITTER)], "restartPolicy": "Never"}
            template = map_at(self.spec, "submitterPodTemplate") or {"spec": pod}
            yield Part("submitter", 1, ("submitterPodTemplate",), stage=1, template=template)

    def check_dispatchable(self) -> None:
        if self.spec.get("clusterSelector"):
            problem = (
                "a RayJob for a RayCluster that exists cannot be suspended; write a rayClusterSpec instead"
            )
            raise UndispatchableError("spec.clusterSelector", problem)
        if self.spec.get("shutdownAfterJobFinishes") is not True:
            raise UndispatchableError(
                "spec.shutdownAfterJobFinishes", "KubeRay cannot suspend it otherwise; set it to true"
            )
        super().check_dispatchable()

    @property
    def readiness(self) -> tuple[bool, str]:
        return _readiness(map_at(self.status, "rayClusterStatus"))

    def suspended_status(self, now: datetime) -> Document:
        is_marked = self.status.get("message") == WAITING
        return self.status if is_marked else {"jobDeploymentStatus": "Suspended", "message": WAITING}

    def _added_to_head(self) -> Document:
        added = super()._added_to_head()
        if self.spec.get("submissionMode") == "SidecarMode":
            added["containers"].append(self._container("ray-job-submitter", _SUBMITTER))
        return added

    def _outcome(self) -> Condition | None:
        status = self.status
        if status.get("jobDeploymentStatus") not in ("Complete", "Failed", "ValidationFailed"):
            return None
        kind, time = COMPLETE if status.get("jobStatus") == "SUCCEEDED" else FAILED, None
        with suppress(FieldError):
            time = convert({"lastTransitionTime": status.get("endTime")}, Condition).last_transition_time
        return Condition(kind, "True", text_at(status, "reason"), text_at(status, "message"), time)

    def _ended_status(self, outcome: Condition) -> Document:
        states = ("Complete", "SUCCEEDED") if outcome.type == COMPLETE else ("Failed", "FAILED")
        ending = {"message": outcome.message, "endTime": to_json(outcome.last_transition_time)}
        return {"jobDeploymentStatus": states[0], "jobStatus": states[1]} | ending
