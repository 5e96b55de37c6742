"""The default plugins once more, node by node and with no cache. It reads manifests, and knows no volumes."""

import math
from collections import Counter

from berth.api.node import HOSTNAME, ZONE
from berth.api.quantity import ResourceList
from berth.api.requests import in_units, pod_requests
from tests.schedule.builders import PREFERRED, REQUIRED, read, taint

MIB = 2**20
SKEWED = "node(s) didn't match pod topology spread constraints"


def dig(value, *keys):
    for key in keys:
        value = (value or {}).get(key)
    return value


def listed(value, *keys):
    return dig(value, *keys) or []


def labels(item):
    return item["metadata"]["labels"]


def name(item):
    return item["metadata"]["name"]


def namespace(item):
    return item["metadata"]["namespace"]


def holds(rule, found):
    value, wanted = found.get(rule["key"]), rule["values"]
    if rule["operator"] in ("Gt", "Lt"):
        return (
            value is not None and (int(value) - int(wanted[0])) * (1 if rule["operator"] == "Gt" else -1) > 0
        )
    answers = {"In": value in wanted, "NotIn": value not in wanted, "Exists": value is not None}
    return answers.get(rule["operator"], value is None)


def selects(selector, found):
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= found.items()
        and all(holds(rule, found) for rule in listed(selector, "matchExpressions"))
    )


def meets(node, term):
    fields = all(holds(rule, {"metadata.name": name(node)}) for rule in listed(term, "matchFields"))
    return any(term.values()) and fields and selects(term, labels(node))


def tolerates(pod, taint):
    return any(
        each.get("key", taint["key"]) == taint["key"]
        and each.get("effect", taint["effect"]) == taint["effect"]
        and (each.get("operator") == "Exists" or each.get("value", "") == taint["value"])
        for each in listed(pod, "spec", "tolerations")
    )


def ports(pod):
    return [port for each in pod["spec"]["containers"] for port in listed(each, "ports")]


def clash(one, other):
    addresses = {port.get("hostIP", "0.0.0.0") for port in (one, other)}
    same = all(one[field] == other[field] for field in ("hostPort", "protocol"))
    return same and (len(addresses) == 1 or "0.0.0.0" in addresses)


def terms(pod, kind, when):
    return listed(pod, "spec", "affinity", kind, when)


def together(one, other, key):
    return key in labels(one) and labels(one)[key] == labels(other).get(key)


def allocatable(node):
    return Counter(in_units(ResourceList.from_json(node["status"]["allocatable"])))


class Model:
    """What becomes of `pod` among `objects`."""

    def __init__(self, objects, pod):
        self.objects, self.pod, self.requests = objects, pod, pod_requests(read(pod))
        self.nodes = self.all("Node")
        self.placed = [
            (other, node)
            for other in self.all("Pod")
            for node in self.nodes
            if other["spec"]["nodeName"] == name(node)
            and dig(other, "status", "phase") not in ("Succeeded", "Failed")
        ]
        self.node_terms = dig(pod, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
        self.reasons = {name(node): self.refusals(node) for node in self.nodes}
        self.feasible = [node for node in self.nodes if not self.reasons[name(node)]]

    def message(self):
        if not self.nodes:
            return "no nodes available to schedule pods"
        counts = Counter(reason for reasons in self.reasons.values() for reason in reasons)
        listing = ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
        return "" if self.feasible else f"0/{len(self.nodes)} nodes are available: {listing}."

    def scores(self):
        plugins = {
            "TaintToleration": (3, self.taint_scores),
            "NodeAffinity": (2, self.node_affinity_scores),
            "PodTopologySpread": (2, self.spread_scores),
            "InterPodAffinity": (2, self.pod_affinity_scores),
            "NodeResourcesFit": (1, lambda: map(self.room_score, self.feasible)),
            "NodeResourcesBalancedAllocation": (1, self.balance_scores),
            "ImageLocality": (1, lambda: map(self.image_score, self.feasible)),
        }
        table = {name(node): {} for node in self.feasible}
        for plugin, (weight, score) in plugins.items() if len(table) > 1 else ():
            for row, value in zip(table.values(), score(), strict=False):
                row[plugin] = weight * value
        return table

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def on(self, node):
        return [other for other, host in self.placed if host is node]

    def used(self, node):
        """With the new pod."""
        return sum(
            (Counter(dict(pod_requests(read(each)).amounts)) for each in (self.pod, *self.on(node))),
            Counter(),
        )

    def refusals(self, node):
        pins = [listed(term, "matchFields") for term in self.node_terms or ()]
        pins = [
            fields[0]["values"][0] if fields and fields[0]["operator"] == "In" else None for fields in pins
        ]
        if pins and all(pins) and name(node) not in pins:
            return ["node(s) didn't satisfy plugin(s) [NodeAffinity]"]
        if node["spec"].get("unschedulable") and not tolerates(
            self.pod, taint("node.kubernetes.io/unschedulable")
        ):
            return ["node(s) were unschedulable"]
        if self.untolerated(node, "NoSchedule", "NoExecute"):
            return ["node(s) had untolerated taint(s)"]
        if not self.wants(node):
            return ["node(s) didn't match Pod's node affinity/selector"]
        if any(
            clash(own, held) for own in ports(self.pod) for other in self.on(node) for held in ports(other)
        ):
            return ["node(s) didn't have free ports for the requested pod ports"]
        has, used = allocatable(node), self.used(node)
        short = [f"Insufficient {each}" for each, _ in self.requests.amounts if used[each] > has[each]]
        short += ["Too many pods"] * (len(self.on(node)) >= has["pods"])
        return short or self.spread_refusal(node) or self.affinity_refusal(node)

    def untolerated(self, node, *effects):
        return sum(
            each["effect"] in effects and not tolerates(self.pod, each)
            for each in listed(node, "spec", "taints")
        )

    def wants(self, node):
        selected = self.pod["spec"].get("nodeSelector", {}).items() <= labels(node).items()
        return selected and (self.node_terms is None or any(meets(node, term) for term in self.node_terms))

    def constraints(self, when):
        return [
            each
            for each in listed(self.pod, "spec", "topologySpreadConstraints")
            if each["whenUnsatisfiable"] == when
        ]

    def siblings(self, node, constraint):
        selector = constraint["labelSelector"]
        return sum(
            bool(selector and any(selector.values()))
            and selects(selector, labels(other))
            and namespace(other) == namespace(self.pod)
            and "deletionTimestamp" not in other["metadata"]
            for other in self.on(node)
        )

    def by_domain(self, constraint, needed):
        counts = Counter()
        for node in self.nodes:
            if (
                all(each["topologyKey"] in labels(node) for each in needed)
                and (constraint.get("nodeAffinityPolicy") == "Ignore" or self.wants(node))
                and not (
                    constraint.get("nodeTaintsPolicy") == "Honor"
                    and self.untolerated(node, "NoSchedule", "NoExecute")
                )
            ):
                counts[labels(node).get(constraint["topologyKey"])] += self.siblings(node, constraint)
        return counts

    def spread_refusal(self, node):
        for each in (hard := self.constraints("DoNotSchedule")):
            if each["topologyKey"] not in labels(node):
                return [f"{SKEWED} (missing required label)"]
            counts = self.by_domain(each, hard)
            fewest = min(counts.values()) if len(counts) >= each.get("minDomains", 1) else 0
            here = counts[labels(node)[each["topologyKey"]]] + selects(
                each["labelSelector"], labels(self.pod)
            )
            if here - fewest > each["maxSkew"]:
                return [SKEWED]
        return []

    def picks(self, owner, term, other):
        """Whether `owner`'s affinity term selects `other`."""
        home = namespace(other)
        of_home = next((labels(each) for each in self.all("Namespace") if name(each) == home), {})
        selector = term.get("namespaceSelector")
        named = term.get("namespaces") or ([namespace(owner)] if selector is None else [])
        in_scope = home in named or selects(selector, of_home | {"kubernetes.io/metadata.name": home})
        return in_scope and selects(term["labelSelector"], labels(other))

    def affinity_refusal(self, node):
        pod, wanted = self.pod, terms(self.pod, "podAffinity", REQUIRED)
        keys = [term["topologyKey"] for term in wanted]
        hosts = [host for other, host in self.placed if all(self.picks(pod, term, other) for term in wanted)]
        if not any(key in labels(host) for key in keys for host in hosts) and all(
            self.picks(pod, term, pod) for term in wanted
        ):
            hosts = [node]
        if not all(any(together(node, host, key) for host in hosts) for key in keys):
            return ["node(s) didn't match pod affinity rules"]

        def repels(owner, other, host):
            return any(
                self.picks(owner, term, other) and together(node, host, term["topologyKey"])
                for term in terms(owner, "podAntiAffinity", REQUIRED)
            )

        if any(repels(pod, other, host) for other, host in self.placed):
            return ["node(s) didn't match pod anti-affinity rules"]
        if any(repels(other, pod, host) for other, host in self.placed):
            return ["node(s) didn't satisfy existing pods anti-affinity rules"]
        return []

    def taint_scores(self):
        counts = [self.untolerated(node, "PreferNoSchedule") for node in self.feasible]
        return [100 - 100 * count // max(*counts, 1) for count in counts]

    def node_affinity_scores(self):
        wishes = terms(self.pod, "nodeAffinity", PREFERRED)
        sums = [
            sum(each["weight"] for each in wishes if meets(node, each["preference"]))
            for node in self.feasible
        ]
        return [100 * each // max(*sums, 1) for each in sums] if wishes else []

    def default_constraints(self):
        local = [each for each in self.objects if each["metadata"].get("namespace") == namespace(self.pod)]
        owners = [(each["kind"], each["name"]) for each in listed(self.pod, "metadata", "ownerReferences")]
        selector = {"matchLabels": {}, "matchExpressions": []}
        for each in local:
            if each["kind"] == "Service" and each["spec"]["selector"].items() <= labels(self.pod).items():
                selector["matchLabels"] |= each["spec"]["selector"]
            elif (each["kind"], name(each)) in owners:
                selector["matchExpressions"] += each["spec"]["selector"]["matchExpressions"]
        skews = {HOSTNAME: 3, ZONE: 5} if any(selector.values()) else {}
        return [
            {"topologyKey": key, "maxSkew": skew, "labelSelector": selector} for key, skew in skews.items()
        ]

    def spread_scores(self):
        needed = self.constraints("ScheduleAnyway")
        soft = needed if listed(self.pod, "spec", "topologySpreadConstraints") else self.default_constraints()
        scored = [
            node for node in self.feasible if all(each["topologyKey"] in labels(node) for each in needed)
        ]

        def crowding(node, constraint):
            if (key := constraint["topologyKey"]) not in labels(node):
                return 0
            if key == HOSTNAME:
                count, domains = self.siblings(node, constraint), len(scored)
            else:
                count = self.by_domain(constraint, needed)[labels(node)[key]]
                domains = len({labels(each).get(key) for each in scored})
            return count * math.log(domains + 2) + (constraint["maxSkew"] - 1)

        raw = {name(node): int(sum(crowding(node, each) for each in soft) + 0.5) for node in scored}
        low, high = min(raw.values(), default=0), max(raw.values(), default=0)
        scaled = {node: 100 * (high + low - value) // high if high else 100 for node, value in raw.items()}
        return [scaled.get(name(node), 0) for node in self.feasible] if soft else []

    def pulls(self):
        for other, host in self.placed:
            for term in terms(other, "podAffinity", REQUIRED):
                if self.picks(other, term, self.pod):
                    yield host, term["topologyKey"], 1
            for owner, target in ((self.pod, other), (other, self.pod)):
                for kind, sign in (("podAffinity", 1), ("podAntiAffinity", -1)):
                    for each in terms(owner, kind, PREFERRED):
                        if self.picks(owner, each["podAffinityTerm"], target):
                            yield host, each["podAffinityTerm"]["topologyKey"], sign * each["weight"]

    def pod_affinity_scores(self):
        pulls = [(host, key, weight) for host, key, weight in self.pulls() if key in labels(host)]
        sums = [
            sum(weight for host, key, weight in pulls if together(node, host, key)) for node in self.feasible
        ]
        return (
            [int(100 * ((each - min(sums)) / max(max(sums) - min(sums), 1))) for each in sums]
            if pulls
            else []
        )

    def room_score(self, node):
        has = allocatable(node)
        taken = [
            self.requests.containers_non_zero,
            *(pod_requests(read(each)).non_zero for each in self.on(node)),
        ]
        used = dict(zip(("cpu", "memory"), map(sum, zip(*taken, strict=True)), strict=True))
        left = [max(has[each] - used[each], 0) * 100 // has[each] for each in used if has[each]]
        return sum(left) // max(len(left), 1)

    def balance_scores(self):
        for node in self.feasible if dict(self.requests.amounts).keys() & {"cpu", "memory"} else ():
            has, used = allocatable(node), self.used(node)
            shares = [min(1, used[each] / has[each]) for each in ("cpu", "memory") if has[each]]
            yield int((1 - (max(shares) - min(shares)) / 2) * 100)

    def image_score(self, node):
        def sizes(node):
            return {image["names"][0]: image["sizeBytes"] for image in node["status"]["images"]}

        images = [each["image"] for each in self.pod["spec"]["containers"]]
        images = [image if ":" in image else f"{image}:latest" for image in images]
        saved = sum(
            int(
                sizes(node).get(image, 0)
                * (sum(image in sizes(each) for each in self.nodes) / len(self.nodes))
            )
            for image in images
        )
        low, high = 23 * MIB, 1000 * MIB * len(images)
        return 100 * (min(max(saved, low), high) - low) // (high - low)
