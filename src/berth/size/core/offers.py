"""What a group tells the hub: how many nodes it could add, at what price and how soon."""

import statistics
from collections import Counter

from berth.api.node_groups import ScaleUpOffer
from berth.api.quantity import ResourceList
from berth.api.requests import pod_requests
from berth.api.sizing import CPU, PolicySpec
from berth.size.core import backoff
from berth.size.core.groups import NodeGroup
from berth.size.core.plan import Resize
from berth.size.core.templates import NodeShape

_BOOTS_KEPT = 5


def boot_seconds(group: NodeGroup, now: float) -> tuple[int, ...]:
    """How long the latest scale-ups took, with one whose nodes have started since the last round."""
    took = [round(now - each.since) for each in group.members if each.has_just_started]
    earlier = group.before.boot_seconds if group.before else ()
    return (*earlier, max(*took, 0))[-_BOOTS_KEPT:] if took else earlier


def offer(resize: Resize, spec: PolicySpec, boots: tuple[int, ...], now: float) -> ScaleUpOffer | None:
    group = resize.group
    if group.left_alone or not group.shape:
        return None
    # After NodesDiffer the group still grows, for pods that fit the template.
    pause = group.backoff if backoff.lasts(group.backoff, now) else None
    return ScaleUpOffer(
        nodes=max(group.spec.max_replicas - resize.replicas, 0),
        ready_seconds=min(statistics.median_low(boots), spec.boot_timeout_seconds)
        if boots
        else spec.boot_seconds,
        free=free(group.shape),
        price=group.spec.price,
        not_before=pause.until if pause and not pause.template else None,
    )


def free(shape: NodeShape) -> ResourceList:
    free = Counter(shape.template.allocatable)
    for pod in shape.daemons:
        amounts = (*pod_requests(pod).amounts, ("pods", 1))
        free.subtract({name: amount if name == CPU else 1000 * amount for name, amount in amounts})
    return ResourceList(+free)
