from berth.api.config import ConfigMap
from berth.api.meta import ObjectMeta
from berth.dispatch.clusters import ended
from berth.dispatch.clusters.ended import EndedJobs
from berth.dispatch.jobs.batch_job import JobStatus


def status(outcome, **counts):
    condition = {"type": outcome, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"}
    return JobStatus(conditions=(condition,), **counts)


def stored(data):
    return EndedJobs.of(ConfigMap(ObjectMeta(), data=data))


def test_an_outcome_reads_back():
    record = stored(
        EndedJobs().data_with({"a": status("Complete", succeeded=3), "b": status("Failed", failed=2)})
    )
    good, bad = record.status("a", "east"), record.status("b", "east")
    assert (good.outcome["type"], good.succeeded, good.completion_time.year) == ("Complete", 3, 2026)
    assert (bad.outcome["type"], bad.failed, bad.completion_time) == ("Failed", 2, None)
    assert record.status("c", "east") is None


def test_the_oldest_give_way_and_a_full_record_fits_in_a_config_map():
    news = {f"{number:036}": status("Complete", succeeded=10**8) for number in range(ended.MAX_ENTRIES + 1)}
    data = EndedJobs().data_with(news)
    assert list(stored(data)) == list(news)[1:]
    assert len(data["jobs"]) < 2**20


def test_a_line_that_was_edited_says_nothing():
    assert stored({"jobs": "a Complete soon\n\nb\n"}).status("a", "east") is None
