from datetime import UTC, datetime, timedelta

from berth.api.codec import convert, decode, encode
from berth.api.managed_clusters import ScoreStatus
from berth.score.core.publication import LatestScore, Published, next_status, remainder
from berth.score.core.results import ScoreProblem

LIFETIME = timedelta(seconds=150)


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def stored(status, by_hand=(), expiry_by_hand=False):
    fields = {"f:scores": {f'k:{{"name":"{name}"}}': {"f:value": {}} for name in by_hand}}
    fields |= {"f:validUntil": {}} if expiry_by_hand else {}
    managers = [{"manager": "kubectl", "fieldsV1": {"f:status": fields}}]
    return convert(
        {"metadata": {"managedFields": managers}, "status": decode(encode(status), dict)}, Published
    )


def after(current, seconds, items, problem=None):
    return next_status(current, LatestScore(items, at(seconds), LIFETIME, problem), at(seconds))


def values(status):
    return {score.name: score.value for score in status.scores}


FIRST = after(stored(ScoreStatus()), 0, {"a": 1, "b": 2})


def test_unchanged_scores_are_written_only_to_renew_them():
    assert FIRST.valid_until == at(150)
    assert after(stored(FIRST), 60, {"b": 2, "a": 1}) == FIRST
    assert after(stored(FIRST), 90, {"a": 1, "b": 2}).valid_until == at(240)
    assert after(stored(FIRST), 30, {"a": 1}).valid_until == at(180)


def test_a_failure_sets_the_condition_and_lets_the_scores_expire():
    failed = after(stored(FIRST), 30, None, ScoreProblem("ScorerFailed", "down"))
    assert (failed.scores, failed.valid_until) == (FIRST.scores, at(150))
    [condition] = failed.conditions
    assert (condition.status, condition.message, condition.last_transition_time) == ("False", "down", at(30))
    assert after(stored(failed), 900, None, ScoreProblem("ScorerFailed", "down")) == failed


def test_values_set_by_hand_stay():
    current = stored(FIRST, by_hand="a")
    assert values(after(current, 30, {"a": 7, "c": 8})) == {"a": 1, "c": 8}
    assert after(current, 30, {"a": 7}).valid_until is None
    assert remainder(current) == ScoreStatus(scores=FIRST.scores[:1])
    assert remainder(stored(FIRST)) is None


def test_values_set_for_a_time_stay_for_that_time():
    current = stored(FIRST, by_hand="a", expiry_by_hand=True)
    during, later = after(current, 149, {"a": 7, "b": 8}), after(current, 150, {"a": 7, "b": 8})
    assert (values(during), during.valid_until) == ({"a": 1, "b": 8}, at(150))
    assert (values(later), later.valid_until) == ({"b": 8}, at(300))
    assert values(after(stored(later), 150, {"a": 7, "b": 8})) == {"a": 7, "b": 8}
