"""Whatever is typed, a parser gives a value or its own error."""

import json
import math
from contextlib import suppress
from zoneinfo import ZoneInfo

import pytest

from berth.api.codec import convert, encode
from berth.api.quantity import ResourceList, spell
from berth.api.selectors import NODE_OPERATORS, Requirement
from berth.cli.times import parse_time
from berth.errors import InputError
from berth.forecast.model import fit
from berth.forecast.table import TableOptions, read_table
from berth.manifests.yaml import dump, load_documents
from berth.schedule.distributed import messages
from berth.schedule.distributed.address import find_address
from berth.score.core import resolve, results
from berth.score.core.promql import split_queries
from berth.scorers import wire
from berth.scorers.builtin import BUILT_IN
from berth.scorers.settings import Settings
from berth.tables.timestamps import rfc3339
from berth.text import parse_seconds
from tests.fuzz.mutations import altered, damaged, fuzz, mistyped, one_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SAVED_AS = ("utf-8", "utf-8", "utf-8-sig", "utf-16")


@fuzz(50, mistyped("500m", "1.5Gi", "12e6", "+.5E-3", "0"))
def test_quantities(text):
    with suppress(InputError):
        amounts = convert({"cpu": text}, ResourceList)
        assert convert(amounts.to_json(), ResourceList) == amounts
        assert convert({"cpu": spell(amounts["cpu"])}, ResourceList) == amounts


@fuzz(50, mistyped("90s", "1h30m", "1.5d", "2026-01-31T12:00:00Z", "9999-12-31T23:59:59.5-05:00"))
def test_durations_and_times(text):
    with suppress(InputError):
        assert parse_seconds("--since", text) >= 1
    with suppress(InputError):
        assert math.isfinite(parse_time("--now", text).timestamp())


@fuzz(50, mistyped("example.com/tier", "a"), one_of(*NODE_OPERATORS), mistyped("gold", "12"))
def test_selectors(key, operator, value):
    requirement = Requirement(key, operator, (value,) * ("Exist" not in operator))
    assert requirement.accepts(value) == (operator in ("In", "Exists"))
    with suppress(InputError):
        requirement.validate("selector", NODE_OPERATORS)
        assert key.isascii()


@fuzz(
    100,
    damaged(
        "%YAML 1.1\n---\na: &a {x: 0x1F, y: [1_0, .5e3, ~]}\nb:\n  <<: *a\n",
        "? c\n: |\n  text\n---\n- !!str 5\n",
        "a: \"\\u00e9\\n\" # note\nb: >-\n  c\n0o7: 'd'\n",
        '{"a": [1, 2.0, "\\ud83d\\ude00", null]}\n{"b": {}}',
        encodings=SAVED_AS,
    ),
)
def test_yaml_and_json(data):
    try:
        documents = list(load_documents(data))
    except InputError:
        return
    assert encode(next(load_documents(dump(documents).encode()))) == encode(documents)


@fuzz(
    100,
    damaged(
        "time,value\n2026-01-31T12:00:00Z,1.5\n2026-01-31T12:05:00+01:00,\n2026-01-31 12:10,250m\n",
        "sep=;\nLoad\nDate;Time;cpu\n30.01.26;9:00;1.234,5\n31.01.26;24:00;(7) \nTotal;;9\n",
        '"Time"\t"a"\t"b"\n"Jan 5, 2026 1:00 PM GMT+1"\t1 KiB\t5%\n"6 January 2026"\t2 KiB\t#N/A\n',
        "1767225600 1\n1767225660000 2e3\n1767225720 -3\n",
        "46023,5|1\n46024|2\n",
        "202601311200,1\n202601311205,2\n",
        '[{"timestamp": "1/13/2026", "value": 1}, {"timestamp": "1/14/2026", "value": null, "x": 2.5}]',
        encodings=SAVED_AS,
    ),
    one_of(
        TableOptions(),
        TableOptions(date_order="ymd", decimal="comma"),
        TableOptions(zone=ZoneInfo("Pacific/Auckland")),
    ),
)
def test_tables(data, reading):
    with suppress(InputError):
        for history in read_table(data, reading).histories().values():
            assert rfc3339(history.start)[:19] <= rfc3339(history.end)[:19]
            if len(history) < 1000:
                forecast = fit(history, 3).forecast(history)
                assert (forecast.value <= forecast.upper).all()


@fuzz(50, mistyped('up{a="b;\\"c"}; # d;\nsum(e{f=`;`})', "a;b"))
def test_promql(text):
    for query in split_queries(text):
        assert split_queries(query) == [query]


@fuzz(50, mistyped("amqp://me:hunter2@broker.test:5672/v", "amqp://me:hunter2@[::1]", "broker.test", "5672"))
def test_broker_addresses(text):
    variables = {"MQ_HOST": "broker.test", "MQ_USER": "me", "MQ_PASS": "hunter2"}
    for url, changed in (text, {}), *((None, {name: text}) for name in (*variables, "MQ_PORT")):
        with suppress(InputError):
            address = find_address(url, None, variables | changed)
            assert address.url.host
            assert str(address).startswith("amqp")


def on_the_wire(*documents):
    def make(random):
        if random.random() < 0.5:
            return damaged(*map(json.dumps, documents))(random)
        return json.dumps(altered(random.choice(documents))(random)[0]).encode()

    return make


REQUEST = {"Key": "a/b", "NextBackOffTime": 4, "ProcessedTime": 1, "Message": "m"}


@fuzz(
    50,
    on_the_wire(
        REQUEST,
        {"Req": REQUEST, "Queue": "q"},
        {"version": 1, "kind": "Batch", "pods": ["a/b"]},
        {"version": 1, "kind": "Proposals", "pods": {"a/b": [{"node": "n", "scores": {"Fit": 1}}]}},
    ),
)
def test_broker_messages(body):
    with suppress(messages.GarbageError):
        work = messages.read_work(body)
        assert isinstance(work, messages.Batch) or work.next_wait <= messages.LONGEST_WAIT
    for model in messages.Retry, messages.Proposals:
        with suppress(messages.GarbageError):
            message = messages.read(body, model)
            assert messages.read(encode(message), model) == message


LABELS = {"node": "n", "pod": "app01-a", "exported_pod": "app01-a", "GPU_I_PROFILE": "2g.24gb"}
SERIES = {"metric": LABELS, "values": [[1767225600 + 60 * row, str(row)] for row in range(4)]}


@fuzz(50, on_the_wire({"data": [SERIES]}), one_of("sample", "simple-prediction", "ai-workload", "forecast"))
def test_scoring_requests(body, name):
    try:
        batch, _ = wire.read_request(body)
    except InputError:
        return
    reply, warnings = wire.write_reply(BUILT_IN[name].build(Settings())[-1].score(batch))
    assert all(math.isfinite(each.score) for each in results.read_results(reply))
    assert all(each.isascii() and each.isprintable() for each in warnings)


@fuzz(
    50,
    on_the_wire({"results": [{"metric": LABELS, "score": 1.5}, {"metric": LABELS, "score": 1e308}] * 2}),
    mistyped("${node};${pod}"),
    one_of(*results.MERGES),
)
def test_scoring_replies(body, template, aggregation):
    with suppress(results.ScoringError):
        scores = results.scores_of(results.read_results(body), template, "cluster", "score", aggregation)
        results.check_storable(scores.items)
        assert all(abs(value) <= 100 for value in (*scores.items.values(), *scores.nodes.values()))


@fuzz(50, on_the_wire(json.loads(encode(wire.config_of(BUILT_IN["sample"].build(Settings())[0])))))
def test_scorer_configs(body):
    spec = {"description": "", "configURL": "http://scorer.test/config", "configSyncMode": "Full"}
    scorer = convert({"metadata": {"name": "a"}, "spec": spec}, resolve.DynamicScorer)
    with suppress(InputError):
        summary = resolve.summarise(scorer, resolve.read_config(body))
        assert summary.scoring_interval > 0
        assert summary.scoring_endpoint.startswith("http")
