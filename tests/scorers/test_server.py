import asyncio
import math
import threading

import pytest
from structlog.testing import capture_logs

from berth.api.codec import convert
from berth.api.scorer_protocol import ScorerConfig, ScoringReply
from berth.errors import BerthError, InputError
from berth.scorers import Score, Scorer, per_series, server, wire
from tests.scorers.serving import built_in, client_of, series
from tests.waiting import eventually

LAST = Scorer(name="last", query="up", score=per_series(lambda series: series.values[-1]))


async def test_replies_decode_as_the_wire_types():
    async with client_of(LAST) as client:
        config = convert((await client.ask("GET", "/config")).body, ScorerConfig)
        reply = convert((await client.post(series([1, 7], pod="a"))).body, ScoringReply)
    assert (config.source.type, config.source.host, config.source.params.query) == ("Prometheus", "", "up")
    assert (config.scoring.path, config.scoring.params.name) == ("/scoring", "last")
    assert [(result.metric, result.score) for result in reply.results] == [({"pod": "a"}, 7)]


async def test_a_scorer_gets_finite_points_in_order():
    points = [[3, "30"], [1, 10], [2, "NaN"], [4, "+Inf"], [5, "-Inf"]]
    async with client_of(LAST) as client:
        assert await client.scores({"metric": {}, "values": points}) == [30]


async def test_sample_is_the_mean_and_zero_without_points():
    async with built_in("sample") as client:
        assert await client.scores(series([1, "NaN", 400]), series([]), series([1e308] * 2)) == [200.5, 0]


@pytest.mark.parametrize("data", [None, []])
async def test_no_series_is_no_results(data):
    async with client_of(LAST) as client:
        reply = await client.ask("POST", "/scoring", json={"data": data})
    assert (reply.status, reply.body) == (200, {"results": []})


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (series(["x"]), "values"),
        ({"metric": {}, "values": [[1]]}, "values"),
        ({"metric": {}, "value": [1, "1"]}, "values"),
        ({"metric": {"pod": 1}, "values": []}, "metric"),
        (series([1], pod="x" * wire.MAX_SERIES_BYTES), "over 4 MiB"),
    ],
)
async def test_an_unreadable_series_costs_only_itself(bad, problem):
    async with client_of(LAST) as client:
        mixed, alone = await client.post(series([5]), bad), await client.post(bad)
    assert mixed.body == {"results": [{"metric": {}, "score": 5}]}
    assert f"data[1] is unreadable: {problem}" in mixed.warnings[0]
    assert alone.status == 422
    assert f"data[0] is unreadable: {problem}" in alone.body["detail"]


@pytest.mark.parametrize("body", [b"", b"hello", b"{}", b'{"data": [1]}', b'{"x":' + b"[" * 100_000])
async def test_a_body_that_is_no_request_is_refused(body):
    async with client_of(LAST) as client:
        assert (await client.ask("POST", "/scoring", data=body)).status == 422


async def test_unknown_scores_are_left_out_and_logged_once():
    answers = {"none": None, "nan": math.nan, "inf": math.inf, "zero": 0}
    scorer = Scorer(name="s", score=per_series(lambda series: answers[series.labels["pod"]]))
    data = [series([1], pod=pod) for pod in ("none", "raises", "nan", "inf", "zero")]
    async with client_of(scorer) as client:
        with capture_logs() as logs:
            await client.post(*data)
            reply = await client.post(*data)
    assert reply.body == {"results": [{"metric": {"pod": "zero"}, "score": 0}]}
    assert reply.warnings == [
        '299 - "left out: the score is not a finite number (3): {pod=none} {pod=nan} {pod=inf}"',
        "299 - \"left out: KeyError: 'raises' (1): {pod=raises}\"",
    ]
    assert len(logs) == 2


async def test_warnings_are_few_short_and_plain_text():
    label = 'é"\r\nX-Extra: 1' * 500
    scorer = Scorer(name="s", score=lambda _: [Score({"pod": label}, 1, note=str(n)) for n in range(25)])
    async with client_of(scorer) as client:
        reply = await client.post()
    assert len(reply.body["results"]) == 25
    assert reply.warnings[9:] == ['299 - "and 16 more notes"']
    assert all(text.isascii() and text.isprintable() and len(text) < 620 for text in reply.warnings)


async def test_a_scorer_may_be_async():
    async def count(batch):
        return [Score({}, len(batch))]

    async with client_of(Scorer(name="s", score=count)) as client:
        assert await client.scores(series([1]), series([2])) == [2]


async def test_a_failing_scorer_answers_500_and_lives_on():
    async with client_of(Scorer(name="s", score=lambda batch: [Score({}, 1 / len(batch))])) as client:
        reply = await client.post()
        assert (reply.status, reply.body["detail"]) == (
            500,
            "the scorer raised ZeroDivisionError; see its log",
        )
        assert await client.scores(series([1])) == [1]


@pytest.fixture
def stuck():
    entered, release = threading.Event(), threading.Event()

    def score(_):
        entered.set()
        release.wait()
        yield Score({}, 1)

    yield Scorer(name="stuck", score=score), entered, release
    release.set()


@pytest.mark.parametrize(("limit", "value"), [("MAX_REQUESTS", 1), ("MAX_HELD_BYTES", 20)])
async def test_while_busy_it_is_healthy_and_refuses_too_much_work(stuck, monkeypatch, limit, value):
    scorer, entered, release = stuck
    monkeypatch.setattr(server, limit, value)
    async with client_of(scorer) as client:
        first = asyncio.create_task(client.scores())
        await eventually(entered.is_set)
        assert (await client.ask("GET", "/healthz")).body == {"status": "ok"}
        assert (await client.post()).status == 503
        release.set()
        assert await first == await client.scores() == [1]


async def test_a_hung_scorer_answers_504(stuck, monkeypatch):
    monkeypatch.setattr(server, "DEADLINE_SECONDS", 0.05)
    async with client_of(stuck[0]) as client:
        assert (await client.post()).status == 504


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"compress": "gzip"}])
async def test_a_large_body_is_refused(monkeypatch, options):
    monkeypatch.setattr(server, "MAX_BODY_BYTES", 1000)
    async with client_of(LAST) as client:
        assert (await client.post(series([1], pod="x" * 1000), **options)).status == 413
        assert (await client.post(series([1]), **options)).status == 200


async def test_too_many_series_are_refused(monkeypatch):
    monkeypatch.setattr(wire, "MAX_SERIES", 3)
    async with client_of(LAST) as client:
        assert [(await client.post(*[series([1])] * n)).status for n in (3, 4, 40)] == [200, 413, 413]


@pytest.mark.parametrize(
    "wrong", [{"name": ""}, {"prefix": "a"}, {"prefix": "/{a}"}, {"step_seconds": 0}, {"range_seconds": 1.5}]
)
def test_a_wrong_scorer_names_the_field(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        Scorer(**{"name": "s", "score": list} | wrong)


async def test_clashing_prefixes_and_a_taken_port_are_explained():
    with pytest.raises(InputError, match="their own prefix"):
        await server.serving([LAST, LAST]).__aenter__()
    async with client_of(LAST) as client:
        with pytest.raises(BerthError, match="already in use; choose another port"):
            await server.serving([LAST], client.port).__aenter__()
