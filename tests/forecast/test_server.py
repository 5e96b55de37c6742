import math
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aiohttp
import pytest

from berth.forecast import server
from berth.forecast.server import serving

START = 1_700_179_200  # 2023-11-17T00:00:00Z
TIMES = range(START, START + 86_400, 900)


def cpu(time):
    return 20_000 + 10_000 * math.sin(2 * math.pi * time / 3600)


def spelled(time):
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"


CSV = "timestamp,cpu,memory\n" + "".join(f"{spelled(time)},{cpu(time)},4096\n" for time in TIMES)


@asynccontextmanager
async def predictor(**options):
    async with serving(**options) as port, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        yield client


async def upload(client, text, filename="history.csv", route="/fit-model"):
    form = aiohttp.FormData()
    form.add_field("file", text, filename=filename)
    async with client.post(route, data=form) as reply:
        return reply.status, await reply.json()


async def predict(client, timestamp, kind="resource"):
    async with client.get(f"/predict?type={kind}&timestamp={timestamp}") as reply:
        return reply.status, await reply.json()


@pytest.mark.parametrize(
    "timestamp",
    ["2023-11-18T00:15:00", "2031-05-05T09:15:00", "2020-01-01T00:15:00", "2023-11-19T09:45:00+05:30"],
)
async def test_an_hourly_wave_is_predicted_for_any_time(timestamp):
    async with predictor() as client:
        status, body = await upload(client, CSV)
        assert (status, set(body)) == (200, {"cpu_model", "memory_model"})
        assert await predict(client, timestamp) == (200, {"cpu": 30_000, "memory": 4096})


async def test_a_bad_upload_leaves_the_model_as_it_was(monkeypatch):
    monkeypatch.setattr(server, "MAX_BODY_BYTES", 100_000)
    async with predictor() as client:
        await upload(client, CSV.replace(",4096\n", ",\n", 1))  # An empty cell is only a gap.
        for text, filename, status in [
            (CSV, "history.txt", 400),
            ("timestamp,cpu\n60,1\n120,2\n", "a.csv", 400),
            ("cpu,memory\n1,2\n3,4\n", "a.csv", 400),
            ("timestamp,cpu,memory\n60,1,1\n120,2,many\n", "a.csv", 400),
            ("[{", "a.json", 400),
            (CSV * 100, "a.csv", 413),
        ]:
            answer = await upload(client, text, filename)
            assert (answer[0], list(answer[1])) == (status, ["error"])
        assert await predict(client, "2023-11-18T00:15:00") == (200, {"cpu": 30_000, "memory": 4096})


async def test_what_cannot_be_predicted_is_an_error():
    async with predictor() as client:
        await upload(client, CSV)
        assert (await predict(client, "2023-11-18T00:15:00", "requests"))[0] == 500
        assert (await predict(client, "2023-11-18T00:15:00", "other"))[0] == 400
        assert (await predict(client, "soon"))[0] == 400


async def test_a_client_that_ignores_the_status_cannot_read_an_error_as_no_demand():
    async with predictor() as client:
        status, body = await predict(client, "2023-11-18T00:15:00")
    assert (status, body["cpu"], body["memory"]) == (500, "unknown", "unknown")


async def test_forecast_gives_the_next_step():
    records = [{"timestamp": (START + 60 * row) * 1000, "requests": 10 + row} for row in range(30)]
    async with predictor() as client:
        async with client.post("/forecast", json=records) as reply:
            assert await reply.json() == {"timestamp": "2023-11-17 00:30:00", "requests": pytest.approx(40)}
        _, body = await upload(client, CSV, route="/forecast")
        assert body == {"timestamp": "2023-11-18 00:00:00", "cpu": pytest.approx(20_000), "memory": 4096}


async def test_a_quantile_raises_the_prediction():
    noisy = "timestamp,requests\n" + "".join(f"{time},{100 + pow(time, 5, 101)}\n" for time in TIMES)
    answers = []
    for quantile in None, 0.95:
        async with predictor(quantile=quantile) as client:
            await upload(client, noisy)
            answers.append((await predict(client, "2023-11-18T00:15:00", "requests"))[1]["requests"])
    assert answers[1] > answers[0] + 20
