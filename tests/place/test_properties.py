from hypothesis import given
from hypothesis import strategies as st

from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide
from tests.place import builders as b

names = st.sampled_from(["a", "b", "c", "c-10", "c-2"])
envs = st.sampled_from([{}, {"env": "prod"}, {"env": "dev"}])
times = st.sampled_from([None, -100, -10, 50])
taints = st.builds(b.taint, effect=st.sampled_from(["NoSelect", "NoSelectIfNew"]), added=times)
clusters = st.builds(
    b.sized,
    names,
    st.integers(1, 9),
    labels=envs,
    claims=envs,
    taints=st.lists(taints, max_size=1),
    deleting=st.sampled_from([False, False, False, True]),
)
objects = st.one_of(
    clusters,
    st.builds(b.score, names, until=times, cpu=st.integers(-100, 100)),
    st.builds(
        lambda chosen, by: b.decided(*chosen, by=by), st.lists(names), st.sampled_from(["web", "x", "y"])
    ),
    st.sampled_from(b.EVERYWHERE),
)
fleets = st.builds(
    lambda some, more: [*b.EVERYWHERE, *some, *more], st.lists(clusters, min_size=3), st.lists(objects)
)
PREDICATES = [
    b.predicate({"env": "prod"}),
    b.predicate(claims=[b.requirement("env", "NotIn", "dev")]),
    b.predicate(cel=["managedCluster.scores('usage')[0].value > 0"]),
    b.predicate(cel=["managedCluster.scores('us' + 'age').size() > 0"]),
    b.predicate(cel=["int(managedCluster.status.allocatable.cpu) > 3"]),
]
PRIORITIZERS = [b.add_on("cpu", 2), b.built_in("ResourceAllocatableCPU", -1), b.built_in("Balance", 3)]
placements = st.builds(
    b.placement,
    numberOfClusters=st.none() | st.integers(0, 4),
    predicates=st.lists(st.sampled_from(PREDICATES), max_size=2),
    tolerations=st.sampled_from([[], [{"key": "gpu", "tolerationSeconds": 60}]]),
    prioritizerPolicy=st.fixed_dictionaries({"configurations": st.lists(st.sampled_from(PRIORITIZERS))}),
    decisionStrategy=st.builds(b.strategy, st.sampled_from([1, 2, "40%"]), canary=envs.map(b.selector)),
)
USES_EVERYTHING = [
    b.placement(prioritizerPolicy={"configurations": PRIORITIZERS}),
    *(b.placement(predicates=[predicate]) for predicate in PREDICATES),
]


def whole(decision):
    return decision, decision.explain()


@given(fleets, st.lists(st.lists(st.tuples(st.booleans(), objects), max_size=3), max_size=6))
def test_changes_give_what_a_rebuild_gives_and_leave_earlier_decisions_alone(start, batches):
    fleet = ClusterCache(start)
    present = {(type(item), item.key): item for item in start}
    kept, expected = [], []
    for batch in [[], *batches]:
        for remove, item in batch:
            present[type(item), item.key] = None if remove else item
            (fleet.remove if remove else fleet.apply)(item)
        rebuilt = ClusterCache(filter(None, reversed(present.values())))
        kept += [decide(placement, fleet, b.NOW) for placement in USES_EVERYTHING]
        expected += [whole(decide(placement, rebuilt, b.NOW)) for placement in USES_EVERYTHING]
    assert [whole(decision) for decision in kept] == expected


@given(fleets, placements)
def test_the_best_totals_win_and_each_is_on_one_page(items, placement):
    decision = decide(placement, ClusterCache(items), b.NOW)
    outcomes = decision.explain()
    ranking = sorted(
        (-sum(part.weight * part.score for part in outcome.scores), outcome.cluster)
        for outcome in outcomes
        if outcome.rank
    )
    assert list(decision.clusters) == sorted(name for _, name in ranking[: placement.spec.number_of_clusters])
    assert all(bool(outcome.reasons) == (outcome.cluster not in decision.clusters) for outcome in outcomes)
    paged = [name for page in decision.placement_decisions() for name in page.clusters]
    assert sorted(paged) == list(decision.clusters)


@given(fleets, placements)
def test_time_changes_nothing_before_it_is_time_to_look_again(items, placement):
    fleet = ClusterCache(items)
    decision = decide(placement, fleet, b.NOW)
    just_before = decision.look_again_at - b.NOW.resolution if decision.look_again_at else b.at(10**6)
    later = decide(placement, fleet, just_before)
    assert [(o.cluster, o.total) for o in later.explain()] == [
        (o.cluster, o.total) for o in decision.explain()
    ]
