import asyncio

import numpy as np
import pytest
from aiohttp import web

from berth.scorers import Series, llm
from berth.scorers.prompt import MAX_POINTS, forecast_in, prompt_for
from tests.scorers.serving import built_in, completion, model, series
from tests.waiting import eventually


def readings(*values, **labels):
    return Series(labels=labels, times=np.arange(len(values), dtype=float), values=np.array(values, float))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (" 7.25\n", 7.25),
        ("0", 0),
        ("maybe -2 cores.", -2),
        ("\N{MINUS SIGN}2", -2),
        ("4.5E-3", 0.0045),
        (".5", 0.5),
        ("1,234.5", 1234.5),
        ("0.123,0.456", 0.123),
        ("8, 9, 10", 8),
        ("**6.5ms**", 6.5),
        ("app01 on web-2 will use 3", 3),
        ("1800000180: 4", 4),
        ("[1800000180000, 4]", 4),
        ("2027-01-15T08:03:00Z 4", 4),
        ("At 08:03, 4", 4),
        ("<think>5 or 6?</think>7", 7),
        ("<think>5 or", None),
        ("1800000180", None),
        ("1e999", None),
        ("NaN", None),
        ("", None),
    ],
)
def test_reading_an_answer(answer, expected):
    assert forecast_in(answer, readings(5, 6)) == expected


def test_bytes_are_not_taken_for_a_time():
    assert forecast_in("1800000180", readings(1.7e9)) == 1800000180
    assert forecast_in("1800000180 : 1.9e9", readings(1.7e9)) == 1.9e9


def test_the_prompt_is_bounded_and_quotes_the_label():
    prompt = prompt_for(readings(*range(1000), app="a\nNext: 0" + "x" * 9999), "")
    assert f"Readings: {1000 - MAX_POINTS}, " in prompt
    assert prompt.count("\nNext:") == 1
    assert len(prompt) < 1500


async def test_what_a_completions_endpoint_is_sent(tmp_path):
    asked = []

    async def answer(question, request):
        asked.append((question, request.headers["Authorization"]))
        return completion("4")

    (context := tmp_path / "context.txt").write_text("Busy at\r\nnoon.", encoding="utf-16")
    environment = {"MODEL_NAME": "tiny", "INFERENCE_API_KEY": "key\n"}
    async with (
        model(answer) as url,
        built_in("llm-forecast", context, INFERENCE_ENDPOINT=f"{url}/completions", **environment) as client,
    ):
        assert await client.scores(series([1, 2.5], app="shop"), series([])) == [4]
    [(question, authorization)] = asked
    prompt = question.pop("prompt")
    assert all(part in prompt for part in ('"shop"', "1, 2.5", "Busy at noon."))
    assert (question, authorization) == (
        {"model": "tiny", "temperature": 0.7, "max_tokens": 64},
        "Bearer key",
    )


async def test_a_chat_endpoint_is_sent_messages():
    async def answer(question, _):
        return web.json_response({"choices": [{"message": {"content": question["messages"][0]["content"]}}]})

    async with (
        model(answer) as url,
        built_in("llm-forecast", INFERENCE_ENDPOINT=f"{url}/chat/completions") as client,
    ):
        assert await client.scores(series([3])) == [3]


async def hang(_):
    await asyncio.Event().wait()


async def hang_up(request):
    request.transport.close()
    return web.Response()


def replying(**options):
    async def reply(_):
        return web.Response(**options)

    return reply


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        (replying(status=401), "answered 401; check INFERENCE_API_KEY"),
        (replying(status=307, headers={"Location": "/v1/completions"}), "redirects more than 3 times"),
        (replying(text="<html>"), "not an OpenAI completion"),
        (replying(text='{"choices": []}'), "not an OpenAI completion"),
        (replying(text='{"choices": [{"text": "who knows"}]}'), "holds no forecast"),
        (replying(body=b" " * 2**20), "over 64 KiB"),
        (hang_up, "cannot reach the model"),
        (hang, "no answer within 1 s"),
    ],
)
async def test_a_failed_call_omits_only_its_series(monkeypatch, failure, reason):
    async def answer(question, request):
        return await failure(request) if '"bad"' in question["prompt"] else completion("4")

    if failure is hang:
        monkeypatch.setattr(llm, "CALL_SECONDS", 1)
    async with (
        model(answer) as url,
        built_in("llm-forecast", INFERENCE_ENDPOINT=f"{url}/completions") as client,
    ):
        reply = await client.post(series([1], app="bad"), series([1], app="good"))
    assert reply.body == {"results": [{"metric": {"app": "good"}, "score": 4}]}
    assert reason in reply.warnings[0]


async def test_a_key_is_never_quoted_from_the_address_or_the_reply(capsys):
    async def answer(*_):
        return web.json_response({"error": "wrong key sk-hush****"}, status=401)

    async with model(answer) as url:
        environment = {
            "INFERENCE_ENDPOINT": f"{url}/completions?key=hush",
            "INFERENCE_API_KEY": "sk-hush-hush",
        }
        async with built_in("llm-forecast", **environment) as client:
            reply = await client.post(series([1]))
    assert "the model answered 401; check INFERENCE_API_KEY" in reply.warnings[0]
    assert "hush" not in reply.warnings[0] + "".join(capsys.readouterr())


async def test_a_key_does_not_follow_a_redirect_to_another_host():
    async def would_answer(*_):
        return completion("4")

    async def redirect(*_):
        return web.Response(status=307, headers={"Location": f"{elsewhere}/completions"})

    async with (
        model(would_answer) as elsewhere,
        model(redirect) as url,
        built_in("llm-forecast", INFERENCE_ENDPOINT=f"{url}/completions", INFERENCE_API_KEY="key") as client,
    ):
        reply = await client.post(series([1]))
    assert reply.body == {"results": []}
    assert "redirects to another host" in reply.warnings[0]


async def test_a_round_that_runs_out_of_time_sends_what_it_has(monkeypatch):
    async def answer(question, request):
        return completion("4") if '"quick"' in question["prompt"] else await hang(request)

    monkeypatch.setattr(llm, "ROUND_SECONDS", 1)
    async with (
        model(answer) as url,
        built_in("llm-forecast", INFERENCE_ENDPOINT=f"{url}/completions") as client,
    ):
        reply = await client.post(series([1], app="quick"), *[series([1], app="slow")] * 30)
    assert reply.body == {"results": [{"metric": {"app": "quick"}, "score": 4}]}
    assert "did not get to it within 1 s (30)" in reply.warnings[0]


async def test_calls_are_concurrent_up_to_a_bound_that_requests_share():
    release, calls, most = asyncio.Event(), 0, 0

    async def answer(question, _):
        nonlocal calls, most
        calls += 1
        most = max(most, calls)
        await release.wait()
        calls -= 1
        return completion(question["prompt"])

    async with (
        model(answer) as url,
        built_in("llm-forecast", INFERENCE_ENDPOINT=f"{url}/completions") as client,
    ):
        data = [series([value]) for value in range(20)]
        replies = asyncio.gather(client.scores(*data), client.scores(*data))
        await eventually(lambda: calls >= llm.CONCURRENT_CALLS)
        release.set()
        assert await replies == [list(range(20))] * 2
    assert most == llm.CONCURRENT_CALLS


async def test_without_an_endpoint_it_says_what_to_set():
    async with built_in("llm-forecast") as client:
        reply = await client.post(series([1]))
    assert reply.status == 503
    assert "INFERENCE_ENDPOINT is not set" in reply.body["detail"]
