"""What a user's plugin may rely on."""

import numpy as np
import pytest

from berth.api.node import Node
from berth.schedule.core.cluster import Cluster
from berth.schedule.core.framework import Profile
from berth.schedule.core.scheduler import Scheduler
from berth.schedule.extension import FilterPlugin, Rejection, Unschedulable, share_of_highest
from tests.schedule.builders import node, pod, read


class Rack(FilterPlugin):
    def pre_filter(self, pod, footprint):
        racks = self.nodes.labels.column("rack").map(lambda rack: int(rack or 0))
        if not racks.any():
            raise Unschedulable("no node is in a rack")
        return racks

    def filter(self, racks):
        yield Rejection("node(s) are in no rack", racks == 0)


def with_rack(*nodes):
    return Scheduler(Cluster(map(read, nodes)), Profile((Rack,), {}))


def test_a_refused_pod_is_tried_again_when_a_node_changes():
    scheduler = with_rack(node("a"))
    refused = scheduler.decide(read(pod()))
    assert scheduler.cluster.put(read(node("b", labels={"rack": "1"}))) & refused.retry_on
    assert (refused.node, scheduler.decide(read(pod())).node) == (None, "b")


@pytest.mark.parametrize(
    "repair",
    [lambda cluster: cluster.put(read(node("b"))), lambda cluster: cluster.delete(Node, "b")],
    ids=["relabelled", "deleted"],
)
def test_it_is_not_asked_about_a_label_that_is_gone(repair):
    scheduler = with_rack(node("a", labels={"rack": "1"}), node("b", labels={"rack": "two"}))
    with pytest.raises(ValueError, match="two"):
        scheduler.decide(read(pod()))
    repair(scheduler.cluster)
    assert scheduler.decide(read(pod())).node == "a"


def test_shares_of_large_values_do_not_overflow():
    raw = np.array([2_000_000_000, 1_000_000_000, 1], np.int32)
    assert share_of_highest(raw, np.ones(3, bool)).tolist() == [100, 50, 0]
