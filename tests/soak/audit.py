"""The auditor's rules: writes and times in, findings out.

It judges by Jobs, pods, nodes and replicas alone, and never by a Workload, status or metric of berth's.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from berth.api.quantity import parse_quantity

HUB = "hub"
LOST, DUPLICATED = "no pod or Job lost", "no pod or Job duplicated"
OVERCOMMITTED, BELOW_DEMAND = "no node overcommitted", "no group below demand"
AUDITED = ("jobs", "pods", "nodes", "machinedeployments")

EXPECTED = "soak/outcome"
"""On a Job: the condition that it must end with."""
POOL, PODS_A_NODE = "web", 2

DECISION_SECONDS = 10
"""A scale-in may overlook a pod that is younger."""
# These clocks stand still during an outage that excuses the wait.
JOB_SECONDS, BIND_SECONDS, LEFTOVER_SECONDS, SHORTFALL_SECONDS = 240, 120, 90, 90


@dataclass(eq=False)
class Outage:
    """The hub cannot reach a cluster. If it is `down`, nobody can."""

    cluster: str
    start: float
    down: bool = False
    end: float = math.inf


@dataclass
class Copy:
    cluster: str
    exists: bool = True
    outcome: str = ""
    has_started: bool = False
    """A Job that has always been suspended has run nothing."""
    succeeded: set = field(default_factory=set)


@dataclass
class History:
    """Of a Job that was submitted to the hub."""

    exists: bool = True
    outcome: str = ""
    copies: dict = field(default_factory=dict)
    """By uid, oldest first."""
    restarts_asked: int = 0

    @property
    def clusters(self):
        return [copy.cluster for copy in self.copies.values() if copy.exists]


class Audit:
    def __init__(self):
        self.findings = {}
        """By check and subject, the first thing that was wrong."""
        self.tally = Counter()
        self.outages = []
        self.histories = {}
        self.objects = defaultdict(dict)
        """By cluster and plural, then by name."""
        self._pool_pods = {}
        self._waited = {}

    def see(self, now, cluster, plural, name, new):
        objects = self.objects[cluster, plural]
        old = objects.pop(name, None)
        if new:
            objects[name] = new
        if plural == "jobs" and cluster == HUB:
            self._job(name, new)
        elif plural == "jobs":
            self._copy(cluster, name, old, new)
        elif plural == "pods":
            self._pod(now, cluster, name, old, new)
        elif plural == "machinedeployments" and old and new:
            self._group(now, name, old["spec"]["replicas"], new["spec"]["replicas"])

    def tick(self, now, seconds):
        """Lets that much time pass over all that is still owed."""
        current = [each for each in self.outages if each.end > now]
        waited = {}
        for check, subject, problem, limit, excuses in self.debts():
            passed = 0 if any(map(excuses, current)) else seconds
            waited[subject, problem] = self._waited.get((subject, problem), 0) + passed
            if waited[subject, problem] > limit:
                self.fail(check, subject, f"{problem} for over {limit} s")
        self._waited = waited

    def close(self):
        for check, subject, problem, *_ in self.debts():
            self.fail(check, subject, f"{problem} at the end")

    def fail(self, check, subject, problem):
        self.findings.setdefault((check, subject), problem)

    def debts(self):
        """What must not last: the check, the subject, the problem, its limit, and which outages excuse it."""
        for name, history in self.histories.items():
            excuses = _cut_off(HUB, *history.clusters)
            if history.exists and not history.outcome:
                yield LOST, name, "has not ended", JOB_SECONDS, excuses
            if len(history.clusters) > history.exists:
                yield DUPLICATED, name, "has a copy too many", LEFTOVER_SECONDS, excuses
        for (cluster, plural), objects in list(self.objects.items()):
            for name, each in objects.items():
                if plural == "pods" and not _has_ended(each) and not each["spec"].get("nodeName"):
                    yield LOST, f"{cluster}/{name}", "has no node", BIND_SECONDS, _down(cluster)
                elif plural == "pods" and not _has_ended(each) and not _owner(each):
                    yield LOST, f"{cluster}/{name}", "has not ended", BIND_SECONDS, _down(cluster)
                elif plural == "machinedeployments" and self._is_short(cluster, each):
                    yield BELOW_DEMAND, name, "is too small for its pods", SHORTFALL_SECONDS, _down(cluster)

    def _job(self, name, job):
        history = self.histories.setdefault(name, History())
        if not job:
            history.exists = False
            if not history.outcome:
                self.fail(LOST, name, "was deleted before it ended")
        elif not history.outcome and (outcome := _outcome(job)):
            history.outcome = outcome
            self.tally["Jobs ended"] += 1
            successes = job["spec"]["completions"] if outcome == "Complete" else 0
            if outcome != job["metadata"]["annotations"][EXPECTED]:
                self.fail(LOST, name, f"ended as {outcome}")
            if not any(
                c.outcome == outcome and len(c.succeeded) >= successes for c in history.copies.values()
            ):
                self.fail(LOST, name, f"is {outcome} on the hub, but did not end so on any cluster")

    def _copy(self, cluster, name, old, new):
        if not (history := self.histories.get(name)):
            self.fail(DUPLICATED, name, f"is on {cluster}, but was never submitted")
            return
        uid = (new or old)["metadata"]["uid"]
        copy = history.copies.setdefault(uid, Copy(cluster))
        if not (copy.has_started or (new or old)["spec"].get("suspend")):
            if any(each.has_started for each in history.copies.values()):
                self._repeat(name, history, cluster)
            copy.has_started = True
        copy.exists, copy.outcome = bool(new), _outcome(new or old)

    def _repeat(self, name, history, cluster):
        """A Job starts again only if a user asks."""
        if history.restarts_asked:
            history.restarts_asked -= 1
            self.tally["Jobs restarted by their owner"] += 1
        else:
            earlier = ", ".join(each.cluster for each in history.copies.values() if each.has_started)
            self.fail(DUPLICATED, name, f"was sent to {cluster} after {earlier}, with no cause")

    def _pod(self, now, cluster, name, old, new):
        key = f"{cluster}/{name}"
        if new and _in_pool(new) and not new["metadata"].get("deletionTimestamp"):
            self._pool_pods.setdefault(key, now)
        else:
            self._pool_pods.pop(key, None)
        if not new:
            if not _owner(old) and not _has_ended(old):
                self.fail(LOST, key, "was deleted before it ended")
            return
        history, owner = self._history_of(new), _owner(new).get("uid")
        if _phase(new) == "Succeeded" and history and owner in history.copies:
            history.copies[owner].succeeded.add(name)
        if _phase(new) == "Failed" and not owner:
            self.fail(LOST, key, f"failed: {new['status'].get('reason')}")
        if _is_running(new) and not (old and _is_running(old)):
            self.tally["pods bound"] += 1
            self._weigh(cluster, new["spec"]["nodeName"])
            if history and self._running_copies(history) - {owner}:
                self.fail(DUPLICATED, key, "got a node while a pod of an earlier copy still ran")

    def _history_of(self, pod):
        owner = _owner(pod)
        return owner.get("kind") == "Job" and self.histories.get(
            f"{pod['metadata']['namespace']}/{owner['name']}"
        )

    def _running_copies(self, history):
        pods = (
            pod for each in history.copies.values() for pod in self.objects[each.cluster, "pods"].values()
        )
        return {_owner(pod).get("uid") for pod in pods if _is_running(pod)} & history.copies.keys()

    def _weigh(self, cluster, name):
        if not (node := self.objects[cluster, "nodes"].get(name)):
            return  # It was drained in the meantime. The pod is then replaced, or is found lost.
        used = Counter()
        for pod in self.objects[cluster, "pods"].values():
            if _is_running(pod) and pod["spec"]["nodeName"] == name:
                for container in pod["spec"]["containers"]:
                    used.update({k: parse_quantity(n) for k, n in container["resources"]["requests"].items()})
        free = {k: parse_quantity(node["status"]["allocatable"].get(k, "0")) - n for k, n in used.items()}
        self.tally["binds that filled a node"] += min(free.values()) == 0
        if over := [resource for resource, amount in free.items() if amount < 0]:
            self.fail(OVERCOMMITTED, f"{cluster}/{name}", f"has too little {', '.join(over)} for its pods")

    def _group(self, now, name, before, after):
        self.tally["scale-outs"] += after > before
        self.tally["scale-ins"] += after < before
        pods = sum(now - since > DECISION_SECONDS for since in self._pool_pods.values())
        if after < before and after * PODS_A_NODE < pods:
            self.fail(BELOW_DEMAND, name, f"was cut from {before} to {after} nodes under {pods} pods")

    def _is_short(self, cluster, group):
        nodes = self.objects[cluster, "nodes"].values()
        usable = sum(_in_pool(each) and not each["spec"].get("unschedulable") for each in nodes)
        return min(group["spec"]["replicas"], usable) * PODS_A_NODE < len(self._pool_pods)


def _cut_off(*clusters):
    return lambda outage: outage.cluster in clusters


def _down(cluster):
    return lambda outage: outage.down and outage.cluster == cluster


def _outcome(job):
    true = {each["type"] for each in job["status"].get("conditions", ()) if each["status"] == "True"}
    return min(true & {"Complete", "Failed"}, default="")


def _owner(pod):
    return next(iter(pod["metadata"].get("ownerReferences", ())), {})


def _in_pool(item):
    return item["metadata"].get("labels", {}).get("pool") == POOL


def _phase(pod):
    return pod["status"]["phase"]


def _has_ended(pod):
    return _phase(pod) in ("Succeeded", "Failed")


def _is_running(pod):
    """Whether it holds its share of a node, as it still does while it terminates."""
    return bool(pod["spec"].get("nodeName")) and not _has_ended(pod)
