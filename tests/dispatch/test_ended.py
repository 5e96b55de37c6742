from berth.api.config import ConfigMap
from berth.api.meta import Condition, ObjectMeta
from berth.dispatch.clusters.ended import MAX_ENTRIES, EndedJobs
from tests.dispatch.builders import NOW, job


def ended(outcome, succeeded=0):
    return job().ended_as(Condition(outcome, "True", last_transition_time=NOW), succeeded, 0)


def read(stored):
    record = EndedJobs()
    record.put(stored)
    return record


def test_an_outcome_reads_back():
    record = EndedJobs()
    record.add("uid-a", ended("Complete", 3), 0)
    record.add("uid-b", ended("Failed"), 2)
    good, bad, unknown = (read(record.config_map("default")).recorded(job(name), "east") for name in "abc")
    assert (good.outcome.type, good.succeeded, good.status.completion_time) == ("Complete", 3, NOW)
    assert (bad.outcome.type, bad.failed, bad.status.completion_time) == ("Failed", 2, None)
    assert unknown is None


def test_the_oldest_give_way_and_a_full_record_fits_in_a_config_map():
    record, copy, uids = EndedJobs(), ended("Complete", 10**8), [f"{n:036}" for n in range(MAX_ENTRIES + 1)]
    for uid in uids:
        record.add(uid, copy, 10**8)
    stored = record.config_map("default")
    assert list(read(stored).entries) == uids[1:]
    assert len(stored.data["jobs"]) < 2**20


def test_a_line_that_was_edited_says_nothing():
    stored = ConfigMap(ObjectMeta(), data={"jobs": "uid-a Complete soon\n\nb\n"})
    assert read(stored).recorded(job("a"), "east") is None
