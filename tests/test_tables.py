from zoneinfo import ZoneInfo

import numpy as np
import pytest

from berth.errors import InputError
from berth.tables import Formats, read_columns

NOON = 1_710_417_600  # 2024-03-14T12:00:00Z


def read(text, **formats):
    data = text if isinstance(text, bytes) else text.encode()
    return read_columns(data, ["name", "submit", "gpus"], ["memory", "user"], Formats(**formats))


def column(name, *cells, **formats):
    rows = "".join(f"j\t{cell}\n" for cell in cells)
    return read_columns(f"name\t{name}\n{rows}".encode(), ["name", name], formats=Formats(**formats))


@pytest.mark.parametrize(
    "text",
    [
        "name,submit,gpus\né,1.5,1\nb,2000,8",
        "GPUs;Note;NAME; Submit \r\n1;x, y;é;1,5\r\n;;;\r\n\r\n8;;b;2.000\r\n",
        "Jobs, by name\nname,March\n\nname\tsubmit\tgpus\né\t1.5\t1\nb\t2,000\t8\nTotal\t\t9\n(2 rows)\n",
        "```\n| name | submit | gpus |\n|---|---|--:|\n| é | 1.5 | 1 |\n| b | 2000 | 8.0 |\n```",
        "name  submit  gpus\né     1.5     1\nb     2000    8\n",
        "name,submit,gpus\né,1.5,1,\n\ufeffname,submit,gpus\nb,2000,8\n",
        '[{"name": "é", "submit": 1.5, "gpus": 1}, {"gpus": 8, "name": "b", "submit": 2000}]',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_layouts(text, encoding):
    table = read(text.encode(encoding))
    assert table.texts("name") == ["é", "b"]
    assert list(table.seconds_or_times("submit")) == [1.5, 2000]
    assert table.integers("gpus", least=0, most=8) == [1, 8]


def test_a_default_stands_for_an_empty_cell_and_for_a_missing_column():
    table = read("name,submit,gpus,memory\na,0,1,64Gi\nb,0,1,\n")
    assert list(table.numbers("memory", 7)) == [2**36, 7]
    assert table.texts("user", "nobody") == ["nobody"] * 2


def test_durations():
    cells = "5400", "90m", "1h 30m", "01:30:00", "1-00:00:01", "2 days, 0:00:00.5", "n/a"
    np.testing.assert_array_equal(
        column("limit", *cells).durations("limit", np.nan), [*[5400] * 4, 86_401, 172_800.5, np.nan]
    )


@pytest.mark.parametrize("cell", ["1:30", "5 months", "-1", "3 k"])
def test_a_doubtful_duration_is_refused(cell):
    with pytest.raises(InputError, match=r"line 2, column 'limit'.*like 5400"):
        column("limit", cell).durations("limit")


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [("45365", 45_365), ("2024", 2024), ("14.03.2024 13:00", NOON), ("2024-03-14T12:00Z", NOON)],
)
def test_a_number_is_on_the_tables_own_clock_and_a_date_is_unix_time(cell, seconds):
    assert column("submit", cell, zone=ZoneInfo("Europe/Berlin")).seconds_or_times("submit") == [seconds]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found no header; begin the table with the line name,submit,gpus"),
        ("a,0,1\n", "found no header"),
        ("name,submit,gpu\na,0,1\n", "no column 'gpus'; the table has 'name', 'submit', 'gpu'"),
        ("name,submit,gpus,GPUS\na,0,1,2\n", "2 columns named 'gpus'"),
        ("name,submit,gpus\n", "no row below the header"),
        ("name,submit,GPUs\n\na,0,many\n", "line 3, column 'GPUs': 'many' is not a number"),
        ("name,submit,gpus\na,0,0.5\n", "line 2, column 'gpus': '0.5' is not a whole number from 0 to 8"),
        ("name,submit,gpus\na,0,1\nb,0\n", "line 3, column 'gpus': '' is no value"),
        ("name,submit,gpus\na,0,1\nb\n", "line 3, column 'submit'"),
        ("name,submit,gpus\n,0,1\n", "line 2, column 'name': '' is empty"),
        ("name,submit,gpus\na,0,1,5\n", "line 2 has 4 cells"),
        ("name,submit,gpus\na,0,1\nname,gpus,submit\nb,1,0\n", "line 3, column 'submit'"),
        ("name,submit,gpus\na,01/02/2024,1\n", "line 2.*--date-order"),
        ("name,submit,gpus\né,0,1\n".encode("cp1252"), "line 2, column 'name'.*save the file as CSV UTF-8"),
        ('[{"name": "a", "submit": 0, "gpus": null}]', "record 1, column 'gpus'"),
    ],
)
def test_faults_are_named(text, message):
    def read_all():
        table = read(text)
        return table.texts("name"), table.seconds_or_times("submit"), table.integers("gpus", least=0, most=8)

    with pytest.raises(InputError, match=message):
        read_all()
