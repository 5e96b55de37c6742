import pytest

from berth.dispatch.clusters.choice import Unavailable, choose
from tests.dispatch.builders import fit_checker, info, route

AWAY, LOADING = Unavailable("it is unreachable"), Unavailable("being read", loading=True)


def chosen(clusters, avoided=(), needs=None, **options):
    fits = {
        name: fit_checker(each) if isinstance(each, int) else each
        for name, each in zip("abc", clusters, strict=False)
    }
    return choose(
        needs or info(gpus=8), route(*fits, **options), fits.get, dict.fromkeys(avoided, "it failed")
    )


@pytest.mark.parametrize(
    ("clusters", "options", "expected"),
    [
        ((8, 8), {}, "a"),
        ((4, 8), {}, ""),
        ((4, 8), {"overflow": True}, "b"),
        ((4, 8), {"selected": 2}, "b"),
        ((AWAY, 8), {}, "b"),
        ((AWAY, AWAY, 8), {}, "c"),
        ((AWAY, 4, 8), {}, ""),
        ((LOADING, 8), {"overflow": True}, ""),
        ((8, LOADING), {}, "a"),
        ((8, 8), {"avoided": "a", "overflow": True}, "b"),
        ((8, 8), {"avoided": "a"}, ""),
        ((4, 4, 8), {"overflow": True, "elastic": "ab"}, "c"),
        ((4, 4, 4), {"overflow": True, "elastic": "bc"}, "b"),
        ((4, 4), {"elastic": "b"}, ""),
        ((4, 4), {"overflow": True, "elastic": "ab", "avoided": "a"}, "b"),
        ((4,), {"elastic": "a", "needs": info(serviceAccountName="missing")}, ""),
    ],
)
def test_the_best_cluster_that_fits_and_is_allowed(clusters, options, expected):
    assert chosen(clusters, **options).cluster == expected


def test_a_waiting_job_has_a_reason_for_each_cluster_and_hears_of_the_annotation():
    assert chosen((4, 4, 8), selected=2).summary() == (
        "No cluster of Placement p fits. a, b: 0/1 nodes are available: 1 Insufficient nvidia.com/gpu. "
        'The end of other Jobs will not help. Annotate it berth.dev/overflow: "true" to try 1 more.'
    )


def test_the_summary_stays_short_in_a_large_fleet():
    names = [f"cluster-{index}" for index in range(1000)]
    choice = choose(info(), route(*names, overflow=True), lambda name: Unavailable(f"{name} {'x' * 999}"), {})
    assert len(choice.summary()) < 10_000
    assert "And 980 more reasons." in choice.summary()
