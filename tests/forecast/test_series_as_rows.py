"""No reader of tables takes the mean of several series."""

import json
import random
import subprocess
import sys

import pytest

from berth.errors import InputError
from berth.forecast.table import TableOptions, read_table
from berth.size.core.history import read_samples
from tests.forecast.test_server import predictor, upload

START = 1_767_225_600
STEPS = range(START, START + 48 * 300, 300)


def table(header, *rows, times=STEPS, offset=0):
    """Each of the rows at each time, one series after the other."""
    lines = (row.format(time + offset * index) for index, row in enumerate(rows) for time in times)
    return "\n".join([header, *lines])


BY_NODE = table("timestamp,node,cpu,memory", "{},a,1000,10", "{},b,9000,90")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("Series;Time;Value", "a;{};10", "b;{};90"), "column 'Series', such as 'a' and 'b'"),
        (table("time,value,Rechner", "{},5,a", "{},5,b"), "column 'Rechner'"),
        (table("time,job,host,gpu,value", "{},j,a,0,1", "{},j,a,1,2", "{},j,b,0,3"), "columns 'host', 'gpu'"),
        (table("time,zone,pool,value", "{},x,p,1", "{},x,q,2", "{},y,p,3"), "columns 'zone', 'pool'"),
        (table("time,gpu,load", "{},0,1.5", "{},1,2.5"), "column 'gpu'"),
        (table("time,instance,value", "{},10.0.0.1:9100,1", "{},10.0.0.2:9100,2"), "column 'instance'"),
        (table("time,host,value", "{},a,1", "{},b,2", offset=7), "column 'host'"),
        (table("time,host,value", "{},a,1", "{},b,2", offset=150), "column 'host'"),
        (table("time,host,value", "{},a,1") + f"\n{START},b,2", "column 'host'"),
        (table("", "a,{},1", "b,{},2"), "column 'column 1'"),
        (json.dumps([{"time": t, "pod": p, "value": 1} for t in STEPS for p in "ab"]), "column 'pod'"),
        (table("time,value", "{},1", "{},2"), "'value' has several values for most times"),
    ],
    ids=range(12),
)
def test_several_series_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_table(text.encode(), TableOptions())


@pytest.mark.parametrize(
    "text",
    [
        table("time,host,value", "{},a,7", "{},a,7"),
        table("time,host,value", "{},a,7") + f"\n{START},a,6\n{START},a,8",
        table("time,host,value", "{},old,7", "{},new,7", offset=48 * 300),
        table("time,metric,cpu,memory", "{},cpu,7,", "{},memory,,7"),
        "time,day,value\n" + "".join(f"{START + n * 86_400},{'MTWRFSU'[n % 7]},7\n" for n in range(70)),
        "time,state,value\n" + "".join(f"{t},{random.Random(t).choice('abcdef')},7\n" for t in STEPS),
    ],
    ids=["exported twice", "a repeat", "renamed", "a column each", "weekdays", "remarks"],
)
def test_one_series_is_read_whatever_text_is_beside_it(text):
    for history in read_table(text.encode(), TableOptions()).histories().values():
        assert set(history.values) == {7}


def test_a_step_asks_for_the_means_of_one_series_but_never_of_named_ones():
    means = TableOptions(averages=True)
    text = table("time,value", "{},1", "{},2")
    assert set(read_table(text.encode(), means).histories()["value"].values) == {1.5}
    with pytest.raises(InputError, match="column 'node'"):
        read_table(BY_NODE.encode(), means)


@pytest.mark.parametrize("command", [["forecast"], ["replay", "--node=cpu=4000"]])
def test_the_commands_name_the_column(command):
    done = subprocess.run(
        [sys.executable, "-m", "berth", *command, "-"], input=BY_NODE, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    assert "column 'node'" in done.stderr


@pytest.mark.parametrize("route", ["/fit-model", "/forecast"])
async def test_the_prediction_server_names_the_column(route):
    async with predictor() as client:
        status, body = await upload(client, BY_NODE, route=route)
    assert status == 400
    assert "column 'node'" in body["error"]


def test_the_sizer_names_the_column_of_its_history():
    with pytest.raises(InputError, match="column 'node'"):
        read_samples(BY_NODE.encode(), 300)
