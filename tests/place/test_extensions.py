"""What OCM declares and ignores, and what berth's annotations add."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from berth.api.placement import SELECTED_AT_ANNOTATION
from berth.place.core.cache import ClusterCache
from berth.place.core.decide import decide, decide_in_steps
from berth.place.core.decision_writes import shows_selection, steps
from tests.place.builders import (
    EVERYWHERE,
    NOW,
    add_on,
    at,
    built_in,
    cluster,
    decided,
    exact,
    placement,
    run,
    score,
    strategy,
    taint,
)

BY_CPU = exact(add_on("cpu"))


def scored(**values):
    """None leaves a cluster without a score."""
    return [
        *map(cluster, values),
        *(score(name, cpu=value) for name, value in values.items() if value is not None),
    ]


def top(objects, count=1, now=NOW, **spec):
    return run(objects, now, numberOfClusters=count, prioritizerPolicy=BY_CPU, **spec)


def reasons(decision):
    return {outcome.cluster: " ".join(outcome.reasons) for outcome in decision.explain()}


def test_the_ranking_goes_past_the_number_of_clusters_but_not_past_a_filter():
    fleet = [*scored(a=80, b=20, c=95, d=20, e=-5), cluster("x", taints=[taint()]), score("x", cpu=100)]
    decision = top(fleet, options={"min-score": "0"})
    assert decision.ranking == (("c", 95), ("a", 80), ("b", 20), ("d", 20))
    assert reasons(decision)["e"] == "totals -5, and berth.dev/min-score is 0"
    assert decision.why("a") == "total 80 (AddOn/usage/cpu 80); ranks 2, and numberOfClusters is 1"
    assert (decision.why("x"), decision.why("zz")) == ("taint gpu:NoSelect is not tolerated", "is gone")


@pytest.mark.parametrize(
    ("margin", "challenger", "winner"),
    [(None, 50, "a"), ("0", 50, "b"), ("0", 51, "a"), ("10", 60, "b"), (" 10 ", 61, "a")],
)
def test_a_challenger_must_lead_by_more_than_the_margin(margin, challenger, winner):
    decision = top([*scored(a=challenger, b=50), decided("b")], options=margin and {"switch-margin": margin})
    assert decision.clusters == (winner,)
    assert ("switch-margin" in reasons(decision)["b"]) == (winner == "b" and challenger > 50)


def test_the_dwell_time_counts_from_the_selection_that_the_pages_record():
    dwell = {"dwell-time": "1m30s"}
    pages = top(scored(a=0, b=50), options=dwell).placement_decisions()
    fleet = [*scored(a=100, b=50), *pages]
    held = top(fleet, now=at(89), options=dwell)
    assert (held.clusters, held.look_again_at, held.selected_at) == (("b",), at(90), {"b": NOW})
    assert reasons(held)["b"] == "is kept by berth.dev/dwell-time"
    assert top(fleet, now=at(90), options=dwell).selected_at == {"a": at(90)}
    assert top([*fleet, cluster("b", taints=[taint()])], now=at(1), options=dwell).clusters == ("a",)


@pytest.mark.parametrize("note", [None, "", "{", '{"b": "soon"}', "[]"])
def test_a_selection_with_no_readable_time_starts_to_dwell_now(note):
    page = decided("b")
    if note is not None:
        page.metadata.annotations[SELECTED_AT_ANNOTATION] = note
    assert top([*scored(a=100, b=0), page], options={"dwell-time": "1h"}).selected_at == {"b": NOW}


@pytest.mark.parametrize(
    ("policy", "ranking"),
    [
        ("Zero", "high new old low"),
        ("last", "high low new old"),
        ("Exclude", "high low"),
        ("Hold", "old high low"),
    ],
)
def test_unknown_scores(policy, ranking):
    fleet = [*scored(high=50, low=-50, new=None, old=None), score("old", until=-1, cpu=100), decided("old")]
    decision = top(fleet, options={"unknown-scores": policy})
    assert [name for name, _ in decision.ranking] == ranking.split()
    assert decision.clusters == (ranking.split()[0],)
    assert all(outcome.reasons for outcome in decision.explain() if outcome.lost_at)
    condition = decision.status(NOW).conditions[-1]
    assert (condition.type, condition.status) == ("ScoresKnown", "False")
    assert "has expired for old" in condition.message


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("switch-margin", "-1"),
        ("dwell-time", "30"),
        ("min-score", "1.5"),
        ("min-score", ""),
        ("unknown-scores", "no"),
    ],
)
def test_a_bad_annotation_is_a_misconfiguration(key, value):
    assert f"[berth.dev/{key}]: cannot be {value!r}; write" in top([], options={key: value}).misconfiguration


def test_a_misconfiguration_keeps_the_last_decision_and_ranks_only_what_is_still_usable():
    pages = top(scored(a=1, b=2, c=3), 2, decisionStrategy=strategy(1)).placement_decisions()
    fleet = [cluster("a"), cluster("b"), cluster("c", taints=[taint()]), *pages]
    decision = run(fleet, prioritizerPolicy=exact(built_in("Stedy")))
    assert (decision.clusters, decision.reason, decision.satisfied) == (("b", "c"), "LastDecisionKept", False)
    assert [(group.index, group.clusters) for group in decision.groups] == [(0, ("b",)), (1, ("c",))]
    assert decision.ranking == (("b", 0),)
    assert "Stedy" in reasons(decision)["a"]


def test_prefer_no_select_ranks_last_once_it_is_not_tolerated():
    fleet = [*scored(a=100, b=-100), cluster("a", taints=[taint(effect="PreferNoSelect", added=0)])]
    assert (top(fleet).clusters, top(fleet, 2).clusters) == (("b",), ("a", "b"))
    assert "PreferNoSelect" in reasons(top(fleet))["a"]
    tolerations = [{"key": "gpu", "tolerationSeconds": 60}]
    tolerant = top(fleet, tolerations=tolerations)
    assert (tolerant.clusters, tolerant.look_again_at) == (("a",), at(60))
    assert top(fleet, now=at(60), tolerations=tolerations).clusters == ("b",)


def test_sort_by_score_orders_the_pages():
    decision = top(scored(a=1, b=3, c=2, d=3), None, sortBy="Score", decisionStrategy=strategy(3))
    listed = [
        [(each.cluster_name, each.score) for each in page.entries] for page in decision.placement_decisions()
    ]
    assert listed == [[("b", 3), ("d", 3), ("c", 2)], [("a", 1)]]


def constraint(key, hard=False, skew=1, kind="Label"):
    action = "DoNotSchedule" if hard else "ScheduleAnyway"
    return {"topologyKey": key, "topologyKeyType": kind, "maxSkew": skew, "whenUnsatisfiable": action}


@pytest.mark.parametrize(
    ("count", "term", "selected"),
    [
        (2, constraint("region"), "ae"),
        (2, constraint("region", kind="Claim"), "ae"),
        (3, constraint("region", skew=2), "abe"),
        (5, constraint("region"), "abcde"),
        (None, constraint("region"), "0abcde"),
        (None, constraint("region", hard=True), "abe"),
        (2, constraint("absent"), "0a"),
        (2, constraint("absent", hard=True), ""),
    ],
)
def test_spread(count, term, selected):
    regions = {"0": {}, **{name: {"region": "eu"} for name in "abcd"}, "e": {"region": "us"}}
    fleet = [
        cluster(name, **{"labels" if term["topologyKeyType"] == "Label" else "claims": it})
        for name, it in regions.items()
    ]
    decision = run(fleet, numberOfClusters=count, spreadPolicy={"spreadConstraints": [term]})
    assert decision.clusters == tuple(selected)
    assert len(decision.ranking) == 6
    assert "0" in selected or reasons(decision)["0"].endswith("is missing")


def test_the_fleet_may_change_between_the_steps_of_a_spread():
    members = [cluster(name, {"region": name}) for name in "abcd"]
    fleet = ClusterCache([*EVERYWHERE, *members, *(score(name, cpu=ord(name) - 97) for name in "abc")])
    term = {"topologyKey": "region", "topologyKeyType": "Label", "maxSkew": 1}
    asked = placement(
        numberOfClusters=2, spreadPolicy={"spreadConstraints": [term]}, prioritizerPolicy=BY_CPU
    )
    expected, deciding = decide(asked, fleet, NOW), decide_in_steps(asked, fleet, NOW, lambda: False)
    for member in members[:2]:
        next(deciding)
        fleet.remove(member)
        assert member.name not in fleet.table.row_of
    with pytest.raises(StopIteration) as end:
        next(deciding)
    assert end.value.value.clusters == expected.clusters == ("b", "c")
    assert end.value.value.warnings == expected.warnings != ()


def one_at_a_time(ranked, terms, count):
    """The documented rule, with no arrays."""
    chosen = []

    def excess(name, term):
        key = term["topologyKey"]
        counts = Counter(ranked[each].get(key) for each in chosen)
        if key not in ranked[name]:
            return 1000 + counts[None]
        least = min(counts[labels[key]] for labels in ranked.values() if key in labels)
        return max(counts[ranked[name][key]] + 1 - least - term["maxSkew"], 0)

    hard = [term for term in terms if term["whenUnsatisfiable"] == "DoNotSchedule"]
    while len(chosen) < count:
        left = [
            name for name in ranked if name not in chosen and not any(excess(name, term) for term in hard)
        ]
        if not left:
            break
        chosen.append(min(left, key=lambda name: [excess(name, term) for term in terms]))
    return sorted(chosen)


KEYS = st.sampled_from(["region", "zone"])


@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.dictionaries(KEYS, st.sampled_from("xyz"))), min_size=3, max_size=9
    ),
    st.lists(st.builds(constraint, KEYS, st.booleans(), st.integers(1, 2)), min_size=1, max_size=2),
    st.integers(0, 9),
)
def test_spread_follows_its_rule(rows, terms, count):
    fleet = [
        item
        for n, (value, labels) in enumerate(rows)
        for item in (cluster(f"c{n}", labels), score(f"c{n}", cpu=value))
    ]
    ranked = {f"c{n}": labels for n, (_, labels) in sorted(enumerate(rows), key=lambda row: -row[1][0])}
    decision = top(fleet, count, spreadPolicy={"spreadConstraints": terms})
    assert list(decision.clusters) == one_at_a_time(ranked, terms, count)


def by_name(pages):
    return {page.name: page for page in pages}


def paged(names, size):
    starts = range(0, len(names), size)
    return [decided(*names[start : start + size], name=f"p{start // size}") for start in starts]


SELECTIONS = st.lists(st.sampled_from("abcdefghij"), unique=True)


@given(SELECTIONS, SELECTIONS, st.integers(1, 4), st.integers(1, 4))
def test_a_cluster_that_stays_selected_is_on_a_page_after_every_write(before, after, old_size, new_size):
    shown, wanted = by_name(paged(before, old_size)), paged(after, new_size)
    for page in steps(dict(shown), wanted):
        shown[page.name] = page
        assert set(before) & set(after) <= {name for each in shown.values() for name in each.clusters}
    assert [shown[page.name] for page in wanted] == wanted


@pytest.mark.parametrize(("before", "after"), [("bcdefg", "abcdefg"), ("abcdefg", "bcdefg")])
def test_a_shift_writes_each_page_once(before, after):
    wanted = paged(after, 2)
    assert sorted(steps(by_name(paged(before, 2)), wanted), key=lambda page: page.name) == wanted


@pytest.mark.parametrize("order", ["ClusterName", "Score"])
def test_new_scores_alone_leave_the_selection_shown(order):
    spec = {"sortBy": order, "decisionStrategy": strategy(1)}
    first, second = top(scored(a=3, b=2, c=1), 2, **spec).placement_decisions()
    reordered = top(scored(a=2, b=3, c=1), 2, **spec)
    assert shows_selection(by_name([first, second]), reordered)
    assert not shows_selection(by_name([first]), reordered)
    assert not shows_selection(by_name([first, replace(second, status=None)]), reordered)
    assert not shows_selection(by_name([first, second]), top(scored(a=3, b=1, c=2), 2, **spec))
    assert not shows_selection(
        by_name([first, second]), top(scored(a=3, b=2), 2, options={"dwell-time": "1s"}, **spec)
    )
