"""A small fleet, its users, and all that goes wrong with it."""

import itertools
import random
from collections import Counter, defaultdict
from functools import partial

from msgspec.structs import replace

from berth.api.batch import Job
from berth.api.dependencies import ConfigMapDependency
from berth.api.job_kinds import JobSet
from berth.api.kueue import (
    MULTIKUEUE,
    PAUSED_ANNOTATION,
    AdmissionCheck,
    ClusterQueue,
    LocalQueue,
    MultiKueueCluster,
    MultiKueueConfig,
    ResourceFlavor,
    Workload,
)
from berth.api.node import Node
from berth.api.pod import Pod
from berth.dispatch.actions import Update
from berth.dispatch.jobs.kinds import ADAPTERS, adapted
from berth.dispatch.settings import DispatchSettings, Timeouts
from berth.schedule.core.loop import SchedulingLoop
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.simulate.clock import Clock
from berth.simulate.cluster import SimulatedCluster
from berth.simulate.run import START
from berth.simulate.store import Store
from berth.simulate.trace import TraceJob, priority_classes
from tests.dispatch.builders import make, node, queue_spec
from tests.simulate.faults.job_sets import SCRIPT, Operator, in_stages, script, with_script
from tests.simulate.faults.process import HubProcess

NODE_GPUS, FAULT_SECONDS, CALM_SECONDS = 4, 900, 20_000
SETTINGS = DispatchSettings("hub", timeouts=Timeouts(keep_finished=30))
QUEUES = "a", "b"
PREEMPTION = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}


class World:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.clock, self.settings = Clock(START.timestamp()), SETTINGS
        self.calm_from = self.clock.now + FAULT_SECONDS
        self.history, self.runs, self.cut_off = [], [], set()
        self.jobs = {}
        """By name."""
        self.stopped_at = defaultdict(list)
        """By name: when its owner paused or deleted a job."""
        self.restored_at = []
        self.is_staged = seed % 2
        """Then its wider jobs are JobSets, and all mount a ConfigMap that keeps changing."""
        self.mounted, self._scripts = [], itertools.count()
        """What each pod found there as it started, by its run's index."""
        self.quota = chance.choice([4, 6, 16])
        """Of each queue. They are a cohort."""
        self.preempts = chance.random() < 0.5
        self.hub, self.process = Store(self.clock), None
        self.west_is_stuck = chance.random() >= 0.85
        """Its scheduler binds nothing, and the hub may like it best."""
        profiles = [{"berth": DEFAULT_PROFILE}, {} if self.west_is_stuck else {"berth": DEFAULT_PROFILE}]
        self.clusters = {
            name: SimulatedCluster(self.clock, name, SchedulingLoop(each), self._seconds_of, self._note_run)
            for name, each in zip(("east", "west"), profiles, strict=True)
        }
        self.stores = {"": self.hub} | {name: each.store for name, each in self.clusters.items()}
        self._operators = {
            name: Operator(self.clock, each.store) for name, each in self.clusters.items() if self.is_staged
        }
        self._install()
        for name, store in self.stores.items():
            store.watchers.append(partial(self._see, name))
        self._start_hub()

        for name in map("job{}".format, range(chance.randint(3, 7))):
            size = {
                "pods": chance.choice([1, 1, 2]),
                "gpus": chance.choice([1, 2, 4]),
                "priority": chance.choice([0, 0, 1]),
            }
            if self.is_staged and size["gpus"] < 4:
                size["pods"] += 1
            job = TraceJob(
                name, chance.choice(QUEUES), chance.uniform(0, 400), chance.choice([5, 90, 500]), **size
            )
            self.jobs[name] = job
            self._after(job.submit, self._submit, job)
        faults = [self.crash, self.pause_leader, self._partition, self._partition, self._back_up]
        faults += [self._lose_node, self._fail_pod, self._pause_job, self._delete_job]
        for fault in chance.choices(faults, k=chance.randint(2, 8)):
            self._after(chance.uniform(0, FAULT_SECONDS * 0.7), fault)
        self._after(FAULT_SECONDS + 600, self._resume_all)

    def run(self):
        while self.clock.next_time < self.calm_from + CALM_SECONDS:
            self.clock.run_next()
        return self

    def is_unlucky(self, odds):
        return self.clock.now < self.calm_from and self.chance.random() < odds

    def all(self, model, cluster=""):
        return [each for each in self.stores[cluster].objects.values() if type(each) is model]

    def crash(self):
        if self.process:
            self._tell("the hub stops")
            self.process.stop()
            self.process = None
            self._after(self.chance.uniform(1, 20), self._start_hub)

    def pause_leader(self):
        if process := self.process:
            self.crash()
            self._after(self.chance.uniform(20, 90), process.wake)

    def _install(self):
        names = self.chance.sample(list(self.clusters), 2)
        self.hub.create(
            make(AdmissionCheck, "send", {"controllerName": MULTIKUEUE, "parameters": {"name": "all"}})
        )
        self.hub.create(make(MultiKueueConfig, "all", {"clusters": names}))
        self.hub.create(make(ResourceFlavor, "any"))
        self.hub.create(*priority_classes([TraceJob("", "", 0, 0, priority=1)]))
        if self.is_staged:
            self.hub.create(script(next(self._scripts)))
        for name in QUEUES:
            spec = queue_spec(
                {"any": self.quota}, cohortName="all", preemption=PREEMPTION if self.preempts else {}
            )
            self.hub.create(make(ClusterQueue, name, spec))
            self.hub.create(make(LocalQueue, name, {"clusterQueue": name}))
        for name, cluster in self.clusters.items():
            self.hub.create(make(MultiKueueCluster, name))
            cluster.grace_seconds = self.chance.choice([0, 30])
            for index in range(2):
                cluster.store.create(node(f"{name}{index}", NODE_GPUS))

    def _after(self, seconds, callback, *arguments):
        self.clock.at(self.clock.now + seconds, partial(callback, *arguments))

    def _tell(self, text):
        self.history.append((self.clock.now, text, None))

    def _seconds_of(self, copy):
        return self.jobs[copy.name.partition("-")[0]].duration

    def _note_run(self, run):
        """As a run of the hub's copy."""
        for volume in run.job.spec["template"]["spec"].get("volumes", ()):
            key = ConfigMapDependency, f"default/{volume['configMap']['name']}"
            found = self.stores[run.cluster].objects.get(key)
            self.mounted.append(found and found.data["version"])
        if run.job.metadata.controller:
            run.job = self._operators[run.cluster].owners[run.job.metadata.uid]
        self.runs.append(run)

    def jobs_on(self, cluster=""):
        jobs = (*self.all(Job, cluster), *self.all(JobSet, cluster))
        return [each for each in jobs if not each.metadata.controller]

    def _see(self, cluster, item, exists):
        if self.process:
            self.process.see(cluster, item, exists)
        if not isinstance(item, Job | JobSet) or item.metadata.controller:
            return
        if cluster and exists and adapted(item).outcome and self.is_unlucky(0.2):
            self._after(0, self._delete, cluster, item)  # as a TTL does
        elif not (cluster or exists):
            self._after(self.chance.uniform(0, 5), self._collect_garbage)

    def _delete(self, cluster, item):
        if stored := self.stores[cluster].objects.get((type(item), item.key)):
            self.stores[cluster].delete(stored)

    def _collect_garbage(self):
        for workload in self.all(Workload):
            if (ADAPTERS[workload.job_key.kind].model, str(workload.job_key)) not in self.hub.objects:
                self.hub.delete(workload)

    def _start_hub(self):
        self._tell("a hub starts")
        self.process = HubProcess(self)

    def _submit(self, job):
        self._tell(f"submitted {job}")
        manifest = job.manifest(job.name)
        if self.is_staged:
            if self.chance.random() < 0.5:
                stored = self.hub.objects[ConfigMapDependency, f"default/{SCRIPT}"]
                self.hub.put(replace(stored, data=script(next(self._scripts)).data))
            manifest = in_stages(with_script(manifest)) if job.pods > 1 else with_script(manifest)
        self.hub.create(manifest)

    def _partition(self):
        if (name := self.chance.choice(list(self.clusters))) not in self.cut_off and not self.restored_at:
            self._tell(f"{name} is cut off")
            self.cut_off.add(name)
            if self.process:
                self.process.cut(name)
            self._after(self.chance.choice([5, 100, 700]), self._mend, name)

    def _mend(self, name):
        self._tell(f"{name} is back")
        self.cut_off.remove(name)
        if self.process:
            self.process.reconnect(name)

    def _back_up(self):
        self._tell("the hub is backed up")
        self._after(self.chance.uniform(1, FAULT_SECONDS * 0.3), self._restore, dict(self.hub.objects))

    def _restore(self, backup):
        """A hub cannot know what a cluster runs that it has not read since, so all of them stay in reach."""
        if self.cut_off or not self.process:
            return
        self._tell("the hub is restored")
        self.restored_at.append(self.clock.now)
        self.crash()
        self.hub.objects.clear()
        for item in backup.values():
            self.hub.put(item)
        self._collect_garbage()

    def _lose_node(self):
        name = self.chance.choice(list(self.clusters))
        for lost in self.all(Node, name)[:1]:
            self._tell(f"node {lost.name} is lost")
            self.stores[name].remove(lost)
            for pod in (each for each in self.all(Pod, name) if each.spec.node_name == lost.name):
                self.clusters[name].end_pod(pod.key, "Failed")
            self._after(self.chance.choice([20, 250]), self.stores[name].create, lost)

    def _fail_pod(self):
        name = self.chance.choice(list(self.clusters))
        for pod in [each for each in self.all(Pod, name) if each.spec.node_name][:1]:
            self._tell(f"pod {pod.name} fails")
            self.clusters[name].end_pod(pod.key, "Failed")

    def _pause_job(self):
        if workloads := [each for each in self.all(Workload) if not each.finished]:
            name = (workload := self.chance.choice(workloads)).job_key.name
            self.stopped_at[name].append(self.clock.now)
            self._set_active(workload.key, False)
            self._after(self.chance.choice([0.01, 10, 200]), self._set_active, workload.key, True)

    def _resume_all(self):
        """berth pauses a job whose copy has vanished. Its owner runs it again, unless its work is done."""
        ends = Counter((run.job.name, run.job.metadata.uid) for run in self.runs if run.ending == "Succeeded")
        done = {name for (name, _), pods in ends.items() if pods >= self.jobs[name].pods}
        for each in self.all(Workload):
            name = each.job_key.name
            if not each.spec.active and (self.stopped_at[name] or name not in done):
                self._set_active(each.key, True)

    def _set_active(self, key, active):
        if workload := self.hub.objects.get((Workload, key)):
            self._tell(f"{workload.job_key.name} is {'resumed' if active else 'paused'}")
            change = Update(
                workload, spec=replace(workload.spec, active=active), annotations={PAUSED_ANNOTATION: None}
            )
            self.hub.put(change.applied_to(workload))

    def _delete_job(self):
        if jobs := self.jobs_on():
            job = self.chance.choice(jobs)
            self._tell(f"{job.name} is deleted")
            self.stopped_at[job.name].append(self.clock.now)
            self.hub.delete(job)
