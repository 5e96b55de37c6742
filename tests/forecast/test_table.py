import json
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from berth.errors import InputError
from berth.forecast.table import TableOptions, read_table

NOON = 1_710_417_600  # 2024-03-14T12:00:00Z
BERLIN = ZoneInfo("Europe/Berlin")


def read(text, **reading):
    return read_table(text if isinstance(text, bytes) else text.encode(), TableOptions(**reading))


def column(cells, **reading):
    rows = "".join(f'{NOON + row},"{cell}"\n' for row, cell in enumerate(cells))
    return read(f"time,value\n{rows}", **reading).columns["value"]


def times(cells, **reading):
    return list(read("time,value\n" + "".join(f'"{cell}",1\n' for cell in cells), **reading).times)


@pytest.mark.parametrize(
    "template",
    [
        "timestamp,value\n{},1.5\n{},2",
        "{},1.5\n{},2\n",
        "\ufeffTime;Value\r\n{};1,5\r\n\r\n;\r\n{};2\r\n",
        'sep=,\n"Time","CPU, all"\n"{}","1.5"\n"{}","2"\n',
        "Report of 2024-03-14,\nFrom:,2024-03-01\n\nwhen\tload\n{}\t1.5\n{}\t2\nTotal\t3.5\n".replace(
            ",", "\t"
        ),
        "time,value\nUTC,cores\n{},1.5\n{},2\n",
        ",ds,y\n0,{},1.5\n1,{},2\n",
        "value | host | timestamp\n1.5 | a | {}\n2 | a | {}\n",
        "Series;Time;Value\ncpu;{};1.5\ncpu;{};2\n",
        "time,value\n{},1.5,\ntime,value\n{},2,\n",
        "{} 1.5\n{}   2\n",
        'time,value,note\n{},1.5,"two\nlines"\n{},2,"and\ntwo"',
        "time,value\n{},1.5\n{},2\nTotal 2024,3.5\nExported on 2024-03-15 by ops\n",
        '[{{"time": "{}", "value": 1.5, "ok": true}}, {{"time": "{}", "value": 2, "ok": false}}]',
        '[{{"timestamp": "{}", "value": 1.5}}, {{"timestamp": "{}", "value": 2}}]',
    ],
)
@pytest.mark.parametrize("stamps", [("2024-03-14T12:00:00Z", "2024-03-14T12:05:00Z"), (NOON, NOON + 300)])
def test_layouts(template, stamps):
    for encoding in "utf-8", "utf-16":
        table = read(template.format(*stamps).encode(encoding))
        assert list(table.times) == [NOON, NOON + 300]
        assert [list(values) for values in table.columns.values()] == [[1.5, 2]]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-14 12:00",
        "2024-03-14T13:00:00.000+01:00",
        "2024-03-14 07:00:00 -0500",
        "2024-03-14 12:00:00 UTC",
        "2024-03-14 12:00:00 +0000 UTC",
        "2024/3/14 12:00",
        "14.03.2024 12:00",
        "14/03/24 12:00",
        "3/14/2024 12:00:00 PM",
        "14/03/2024 12:00:00 p.\u00a0m.",
        "3/14/2024, 1:00:00\u202fpm GMT+1",
        "14-Mar-2024 12:00",
        "Mar 14, 2024 @ 12:00:00.000",
        "Thu, 14 Mar 2024 12:00:00 GMT",
        "Thu Mar 14 2024 13:00:00 GMT+0100 (Central European Standard Time)",
        "20240314120000",
        "45365.5",
        f"{NOON}.0",
        f"{NOON}000",
        f"{NOON}000000000",
    ],
)
def test_times(cell):
    assert times([cell, cell]) == [NOON, NOON]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("Date,Time,CPU", "14.03.2024,{},1"),
        ("Uhrzeit,Datum,CPU", "{},14.03.2024,1"),
        ("Date,Day,Time,CPU", "14.03.2024,Thu,{},1"),
        ("Date,CPU,Time taken", "14.03.2024 {},1,0:30"),
    ],
)
def test_the_date_and_the_time_may_be_two_columns(header, row):
    table = read("\n".join([header, row.format("12:00"), row.format("12:05")]))
    assert (list(table.times), list(table.columns)) == ([NOON, NOON + 300], ["CPU"])


def test_a_rule_under_the_header_names_no_column():
    table = read("| time | cpu | value |\n|---|---|--:|\n| 2024-03-14 | 1 | 3 |\n| 2024-03-15 | 2 | 4 |\n")
    assert {name: list(values) for name, values in table.columns.items()} == {"value": [3, 4]}


def test_json_as_powershell_and_python_write_it():
    table = read(rf'[{{"Time":  "\/Date({NOON}000)\/", "Value":  1}}]'.encode("utf-16"))
    assert list(table.times) == [NOON]
    records = [{"time": NOON + row, "value": value} for row, value in enumerate([1, np.nan, -np.inf])]
    np.testing.assert_array_equal(read(json.dumps(records)).columns["value"], [1, np.nan, np.nan])


def test_a_short_year_that_may_come_first_is_never_guessed():
    with pytest.raises(InputError, match="--date-order ymd"):
        times(["24-03-14 12:00", "24-03-15 12:00"])
    assert times(["24-03-14 12:00", "24-03-15 12:00"], date_order="ymd") == [NOON, NOON + 86_400]
    assert np.diff(times(["31/12/23", "01/01/24"])) == 86_400


def test_the_order_of_day_and_month_is_never_guessed():
    with pytest.raises(InputError, match=r"line 2.*03/04/2024.*--date-order"):
        times(["03/04/2024", "03/05/2024"])
    assert np.diff(times(["03/04/2024", "03/05/2024"], date_order="mdy")) == 86_400
    assert np.diff(times(["12/03/2024", "13/03/2024"])) == 86_400


@pytest.mark.parametrize("direction", [1, -1])
def test_an_hour_that_comes_twice_is_told_apart_by_the_zone(direction):
    cells = [f"2024-10-27 {clock}" for clock in ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")]
    assert set(np.diff(times(cells[::direction], zone=BERLIN))) == {1800 * direction}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234", "-2"], [1234.5, 1234, -2]),
        (["1.234", "1.234,5", "0,125"], [1234, 1234.5, 0.125]),
        (["1\u00a0234,5", "1'234'567", "1,5E+03"], [1234.5, 1_234_567, 1500]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["512 MiB", "1.5 GiB", "0 B"], [2**29, 1.5 * 2**30, 0]),
        (["950", "1.20 K", "2 Mil", "250m"], [950, 1200, 2e6, 0.25]),
        (["0", "5 W", "1.5 kW"], [0, 5, 1500]),
        (["5 €", "6"], [5, 6]),
        (["5-", "1,5-", "6"], [-5, -1.5, 6]),
        (["12.5%", "\u22123 %"], [12.5, -3]),
        (["900 ms", "1.5 s", "2 min"], [0.9, 1.5, 120]),
        (["900 req/s", "1.5K req/s"], [900, 1500]),
        (["1", "", "null", "#N/A", "NaN"], [1, *[np.nan] * 4]),
    ],
)
def test_numbers(cells, values):
    np.testing.assert_allclose(column(cells), values)


@pytest.mark.parametrize(
    ("cells", "point", "comma"), [(["1,234"], 1234, 1.234), (["1.024", "987"], 1.024, 1024)]
)
def test_a_mark_that_may_be_either_is_never_guessed(cells, point, comma):
    with pytest.raises(InputError, match="--decimal"):
        column(cells)
    assert (column(cells, decimal="point")[0], column(cells, decimal="comma")[0]) == (point, comma)


def test_one_column_settles_the_decimal_mark_of_another():
    assert read("time;cpu;memory\n60;1,5;20.147\n").columns["memory"] == 20_147
    assert read("time;host;value\n60;10.0.0.1;20.147\n").columns["value"] == 20.147


def test_several_columns_share_their_rows():
    text = "Time,CPU,host,Memory\n60,1,a,\n120,2,a,20\n180,,a,30\n240,,a,\n"
    histories = read(text).histories()
    np.testing.assert_array_equal(histories["CPU"].values, [1, 2, np.nan])
    np.testing.assert_array_equal(histories["Memory"].values, [np.nan, 20, 30])
    assert list(read(text, columns=["memory"]).columns) == ["Memory"]
    with pytest.raises(InputError, match="no column 'gpu'; the table has 'CPU', 'host', 'Memory'"):
        read(text, columns=["gpu"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no row"),
        ("time,value\n60,1\n120,many\n", "line 3, column 'value': 'many' is not a number"),
        ("time,value\n60,1\nsoon,2\n180,3\n", "line 3: 'soon' is not a time"),
        ("time,value\n2024-02-28,1\n2024-02-30,2\n", "line 3, column 'time'"),
        ("year,value\n2024,1\n2025,2\n", "may be a year"),
        ("time,value\n60,1,5\n120,2,5\n", "line 2 has 3 cells"),
        ("time,value\n60,1 GiB\n120,2 W\n", "another unit"),
        ("time,value\n60,900\n120,1.2 million\n", "line 3.*another unit"),
        ("time,value\n60,900M\n120,1.5B\n", "line 3.*another unit"),
        ('time,value,note\n60,1,a\n120,2,"b\n180,3,c\n', "line 3: a quote is not closed"),
        ("time,cpu,gpu\n60,1,8\ntime,gpu,cpu\n120,8,1\n", "line 3: this header differs"),
        ("time;value\nSep 30, 2024;1\nOkt 1, 2024;2\n", "line 3: 'Okt 1, 2024' is not a time"),
        ("time,value\n1.71042E+12,1\n1.71042E+12,2\n1.71043E+12,3\n", "rounded by a spreadsheet"),
        ("time;value\n60;1\u00a0234,5\n120;2\n".encode("cp1252"), "line 2.*save the file as CSV UTF-8"),
        ('```json\n[{"time": 60, "value": 1}]\n```', r"JSON is malformed.*byte 0"),
        ("time,value\n60,1e305\n120,2\n", "beyond"),
        ("time,value\n2024-03-14 12:00 CST,1\n", "--timezone"),
        ("time,value\n60,\n120,\n", "'value' has no value"),
        ("time,value\n60,1\n", "two different times"),
        ("PK\x03\x04", "save the table as CSV"),
        ('{"data": []}', "write an array"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text).histories()
