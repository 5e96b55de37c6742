"""Jobs of two stages that mount a ConfigMap, and a model of the JobSet operator that runs them."""

from msgspec.structs import replace

from berth.api.batch import Job
from berth.api.dependencies import ConfigMapDependency
from berth.api.job_kinds import JobSet
from berth.api.meta import MetaWithFinalizers, ObjectMeta, OwnerReference
from berth.dispatch.jobs.documents import with_value
from berth.simulate.clock import Timer
from berth.simulate.store import FOREGROUND

SCRIPT = "script"


def script(version):
    return ConfigMapDependency(ObjectMeta(SCRIPT, namespace="default"), {"version": str(version)})


def with_script(job):
    volumes = [{"name": SCRIPT, "configMap": {"name": SCRIPT}}]
    return replace(job, spec=with_value(job.spec, ("template", "spec", "volumes"), volumes))


def in_stages(job):
    """One of its pods, and once that has succeeded, the others."""

    def stage(name, pods):
        spec = {"parallelism": pods, "completions": pods, "template": job.spec["template"]}
        return {"name": name, "replicas": 1, "template": {"spec": spec}}

    later = stage("train", job.spec["parallelism"] - 1) | {
        "dependsOn": [{"name": "prepare", "status": "Complete"}]
    }
    spec = {
        "replicatedJobs": [stage("prepare", 1), later],
        "suspend": True,
        "managedBy": job.spec["managedBy"],
    }
    return JobSet(job.metadata, spec)


class Operator:
    """It stands for the garbage collector too."""

    def __init__(self, clock, store):
        self._clock, self._store, self._timer = clock, store, Timer(clock, self._work, 1)
        self.owners = {}
        """The JobSet of each Job, by the uid of that."""
        store.watchers.append(lambda item, _: isinstance(item, Job | JobSet) and self._timer.set(clock.now))

    def _work(self):
        objects, children = list(self._store.objects.values()), {}
        for job in (each for each in objects if isinstance(each, Job) and each.metadata.controller):
            children.setdefault(job.metadata.controller.uid, {})[job.name.rpartition("-")[2]] = job
        for job_set in (each for each in objects if isinstance(each, JobSet)):
            jobs, finalizers = children.pop(job_set.metadata.uid, {}), job_set.metadata.finalizers
            if FOREGROUND in finalizers and not jobs:
                self._store.put(job_set, finalizers=tuple(each for each in finalizers if each != FOREGROUND))
            elif FOREGROUND in finalizers:
                children[job_set.metadata.uid] = jobs
            elif not (
                job_set.spec["suspend"]
                or job_set.metadata.deletion_timestamp
                or job_set.status.get("conditions")
            ):
                self._run(job_set, jobs)
        for job in (each for jobs in children.values() for each in jobs.values()):
            self._store.delete(job, foreground=True)

    def _run(self, job_set, jobs):
        outcomes = {name: job.status.outcome.type for name, job in jobs.items() if job.status.outcome}
        for each in job_set.spec["replicatedJobs"]:
            is_due = all(outcomes.get(earlier["name"]) == "Complete" for earlier in each.get("dependsOn", ()))
            name = f"{job_set.name}-{each['name']}"
            if is_due and (Job, f"default/{name}") not in self._store.objects:
                owner = OwnerReference("", "JobSet", job_set.name, job_set.metadata.uid, True)
                metadata = MetaWithFinalizers(name, namespace="default", owner_references=(owner,))
                made = self._store.create(Job(metadata, each["template"]["spec"]))
                self.owners[made.metadata.uid] = job_set
        counts = [
            {
                "name": name,
                "ready": int(0 < job.status.ready == job.status.active),
                "succeeded": int(outcomes.get(name) == "Complete"),
            }
            for name, job in jobs.items()
        ]
        status = {"replicatedJobsStatus": counts}
        if ending := "Failed" if "Failed" in outcomes.values() else "Completed" * (len(outcomes) == 2):
            time = self._clock.date.replace(microsecond=0).isoformat()
            status["conditions"] = [{"type": ending, "status": "True", "lastTransitionTime": time}]
        if status != job_set.status:
            self._store.put(replace(job_set, status=status))
