"""`plan` and `explain`, given a dump of a fleet, say what its hub then does."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from berth.api.kueue import (
    MULTIKUEUE,
    AdmissionCheck,
    ClusterQueue,
    LocalQueue,
    MultiKueueConfig,
    ResourceFlavor,
    Workload,
)
from berth.api.managed_clusters import ObservedCondition
from berth.api.patch import to_json
from berth.dispatch.cache import DispatchCache
from berth.dispatch.clusters.fit import FitChecker
from berth.dispatch.lifecycle.states import JobSummary
from berth.dispatch.settings import DispatchSettings
from berth.explain.job import JobInputs, explanation
from berth.manifests.reader import Manifest
from berth.plan.jobs import Fleet
from berth.plan.snapshot import Snapshot
from berth.schedule.core.loop import SchedulingLoop
from berth.schedule.plugins.default import DEFAULT_PROFILE
from berth.simulate.clock import Clock
from berth.simulate.cluster import SimulatedCluster
from berth.simulate.hub import SimulatedHub
from berth.simulate.store import Store
from berth.simulate.trace import TraceJob
from tests.dispatch.builders import NOW, make, node, queue_spec

QUEUES = "a", "b", "checked"
JOBS = st.lists(
    st.tuples(st.sampled_from(QUEUES), st.integers(1, 4), st.integers(1, 3), st.integers(0, 2)), max_size=6
)
"""The queue, the pods at once, their GPUs, and the further completions."""


class LiveFleet:
    """Each pod runs for 100 s. The scheduler of the first cluster may bind nothing, so that Jobs avoid it."""

    def __init__(self, quotas, strategy, is_stuck):
        self.clock, self.cache = Clock(NOW.timestamp()), DispatchCache(DispatchSettings("hub"))
        self.stores = {"": (hub := Store(self.clock))}
        for name in "east", "west":
            loop = SchedulingLoop({} if is_stuck and name == "east" else {"berth": DEFAULT_PROFILE})
            self.stores[name] = SimulatedCluster(self.clock, name, loop, lambda _: 100, lambda _: None).store
            self.cache.add_cluster(name, FitChecker(unchecked=["Namespace"], berth_schedules=True))
            self.cache.set_unavailable(name, None)
        SimulatedHub(self.clock, self.cache, self.stores)
        for name in "east", "west":
            self.stores[name].create(node(name, 8))
        other = make(AdmissionCheck, "budget", {"controllerName": "example.com/budget"})
        hub.create(
            replace(other, status=replace(other.status, conditions=(ObservedCondition("Active", "True"),)))
        )
        hub.create(
            make(AdmissionCheck, "send", {"controllerName": MULTIKUEUE, "parameters": {"name": "all"}})
        )
        hub.create(make(MultiKueueConfig, "all", {"clusters": ["east", "west"]}))
        hub.create(make(ResourceFlavor, "any"))
        for name, quota in zip(QUEUES, quotas, strict=True):
            spec = queue_spec({"any": quota}, cohortName="all", queueingStrategy=strategy)
            spec["admissionChecksStrategy"]["admissionChecks"] += [{"name": "budget"}] * (name == "checked")
            hub.create(make(ClusterQueue, name, spec))
            hub.create(make(LocalQueue, name, {"clusterQueue": name}))

    def submit(self, prefix, jobs):
        for number, (queue, pods, gpus, more) in enumerate(jobs):
            job = TraceJob("", queue, 0, 0, pods, gpus).manifest(f"{prefix}{number}")
            self.stores[""].create(replace(job, spec=job.spec | {"completions": pods + more}))

    def run_for(self, seconds):
        self.clock.at(end := self.clock.now + seconds, lambda: None)
        while self.clock.next_time <= end:
            self.clock.run_next()

    def dump(self):
        fleet = Fleet(Snapshot(), "default", "kueue-system")
        for cluster, store in self.stores.items():
            for item in store.objects.values():
                header = {"apiVersion": item.resource.api_version, "kind": item.resource.kind}
                body = header | to_json(item)
                if item.resource.kind == "Pod":
                    body["spec"]["priority"] = 0  # By this, plan knows a stored pod.
                fleet.add(Manifest("dump", body), cluster)
        return fleet

    def clusters(self):
        workloads = (each for (model, _), each in self.stores[""].objects.items() if model is Workload)
        return {each.job_key.name: each.cluster for each in workloads if not each.finished}


@settings(max_examples=60)
@given(
    st.tuples(*[st.integers(0, 12)] * 3),
    st.sampled_from(["BestEffortFIFO", "StrictFIFO"]),
    st.booleans(),
    JOBS,
    st.sampled_from([10.5, 110.5, 130.5]),
    JOBS,
)
def test_plan_explain_and_the_hub_agree(quotas, strategy, is_stuck, earlier, seconds, later):
    live = LiveFleet(quotas, strategy, is_stuck)
    live.submit("earlier", earlier)
    live.run_for(seconds)
    waiting = {name for name, cluster in live.clusters().items() if not cluster}
    live.submit("later", later)
    now, dump = live.clock.date, live.dump()
    live.run_for(0)

    planned = {each.name: each for each in dump.results(now).jobs}
    assert dump.hub.findings.errors == []
    assert {name: each.cluster for name, each in planned.items()} == live.clusters()
    for name in sorted(waiting) + [f"later{number}" for number in range(len(later))]:
        summary = JobSummary("default", name, planned[name].queue, "", "Starting", "", None)
        sections = explanation(JobInputs(summary, None, dump.cache(now)), now).now
        said = sections[0].text[0] if sections else ""
        assert said.startswith("It would go to") == bool(cluster := planned[name].cluster)
        assert cluster in said
