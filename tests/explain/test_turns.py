from berth.api.kueue import WorkloadStatus
from berth.explain.turns import MAX_TURNS, as_if_submitted
from tests.dispatch.test_starts import running, waiting


def test_a_long_line_is_cut_but_keeps_those_that_bear_on_the_subject():
    line = [waiting(f"w{number}", age=5000 - number) for number in range(MAX_TURNS + 10)]
    subject, urgent = waiting("subject"), waiting("urgent", priority=1)
    others = [running("holder", 1), waiting("first-of-b", queue="b", age=2), waiting("next", queue="b")]

    kept = as_if_submitted({subject.job_key}, [], [subject, urgent, *others, *reversed(line)])

    assert set(map(id, kept)) == set(map(id, [subject, urgent, *others[:2], *line[: MAX_TURNS - 1]]))


def test_only_a_subject_that_runs_is_put_back_in_line():
    runs, waits, other = running("runs", 1), waiting("waits"), running("other", 1)

    kept = as_if_submitted({runs.job_key, waits.job_key}, [], [runs, waits, other])

    assert [each.status for each in kept] == [WorkloadStatus(), waits.status, other.status]
