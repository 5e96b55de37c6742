"""Each way in which a waiting pod can come to fit, since random changes seldom find the rare ones."""

import pytest

from berth.api.node import ZONE
from tests.schedule.builders import (
    apart,
    attach_limit,
    bound,
    claim,
    container,
    manifest,
    near,
    node,
    pod,
    read,
    scheduler_of,
    spread,
    storage_class,
    term,
    volume,
)

NODES = node("a", zone="east"), node("b", zone="west", unschedulable=True)
WEB = pod("old", on="a", app="web")
ENDED = pod("old", on="a", status={"phase": "Succeeded"})
LISTENING = [container(ports=[{"hostPort": 80}])]
SPREADING = pod(app="web", topologySpreadConstraints=[spread("web")])
USER = pod(claims=["x"])
ONE_TOO_MANY = [*bound("x"), *bound("y"), pod("old", on="a", claims=["y"]), attach_limit("a", 1)]
TEAM = {"team": "x"}

CASES = {
    "node grows": ([], pod(cpu="9"), node("a", "9")),
    "pod shrinks": ([pod("old", "4", on="a")], pod(cpu="1"), pod("old", "3", on="a")),
    "port is freed": ([pod("old", on="a", containers=LISTENING)], pod(containers=LISTENING), ENDED),
    "sibling ends": ([WEB], SPREADING, ENDED),
    "other zone catches up": ([WEB], SPREADING, pod("sibling", on="b", app="web")),
    "partner arrives": ([], pod(affinity=near(term("web"))), WEB),
    "rival ends": ([WEB], pod(affinity=apart(term("web"))), ENDED),
    "partner's namespace is labelled": (
        [WEB],
        pod(affinity=near(term("web", namespaceSelector={"matchLabels": TEAM}))),
        manifest("Namespace", "default", labels=TEAM),
    ),
    "claim is made": ([volume("x")], USER, claim("x", bound_to="x")),
    "volume is made": ([storage_class(), claim("x")], USER, volume("v")),
    "volume is relabelled": ([*bound("x", labels={ZONE: "north"})], USER, volume("x")),
    "sole user ends": ([*bound("x", "ReadWriteOncePod"), pod("old", on="a", claims=["x"])], USER, ENDED),
    "attach limit rises": (ONE_TOO_MANY, USER, attach_limit("a", 2)),
    "attached volume's user ends": (ONE_TOO_MANY, USER, ENDED),
    "another pod brings the volume": (ONE_TOO_MANY, USER, pod("twin", on="a", claims=["x"])),
}


@pytest.mark.parametrize(("cluster", "waiting", "news"), CASES.values(), ids=CASES)
def test_the_change_is_one_that_the_pod_waits_for(cluster, waiting, news):
    scheduler = scheduler_of(*NODES, *cluster)
    before = scheduler.decide(read(waiting))
    assert scheduler.cluster.put(read(news)) & before.retry_on
    assert (before.node, scheduler.decide(read(waiting)).node) == (None, "a")
