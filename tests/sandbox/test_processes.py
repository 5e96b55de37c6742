from contextlib import closing

import psutil
import pytest

from berth.errors import BerthError
from berth.sandbox.processes import ProcessGroup
from tests.sandbox.survivors import alive
from tests.waiting import eventually


@pytest.fixture
def group():
    with closing(ProcessGroup()) as group:
        yield group


@pytest.fixture
def shell(group, tmp_path):
    return lambda script: group.start("server", ["sh", "-c", script], log=tmp_path / "log", cwd=tmp_path)


async def never():
    return False


async def test_a_failed_start_shows_the_end_of_the_log(shell):
    with pytest.raises(BerthError, match="server exited with status 3") as failure:
        await shell("echo first words; seq 100; echo unknown flag >&2; exit 3").wait_until(never)
    assert str(failure.value).endswith("100\n  unknown flag")
    assert "first words" not in str(failure.value)


async def test_a_start_that_hangs_has_a_deadline(shell):
    with pytest.raises(BerthError, match="server was not ready after 0 s"):
        await shell("sleep 600").wait_until(never, seconds=0)


def test_a_missing_program_is_named(group, tmp_path):
    with pytest.raises(BerthError, match=r"cannot start server: .*absent"):
        group.start("server", [tmp_path / "absent"], log=tmp_path / "log", cwd=tmp_path)


async def test_closing_ends_grandchildren_that_ignore_sigterm(group, shell):
    child = psutil.Process(shell("trap '' TERM; sleep 600 & wait").pid)
    family = [child, *await eventually(child.children)]
    group.close()
    await eventually(lambda: not alive(family))


def test_reserved_ports_differ(group):
    assert len({group.reserve_port() for _ in range(200)}) == 200
