"""What `berth sandbox` does with a state folder in which nothing runs."""

import subprocess
import sys

import msgspec
import pytest

from berth.errors import BerthError, InputError
from berth.sandbox.background import Background, ClusterStatus, Layout, Status
from berth.sandbox.files import try_lock


def test_looking_and_stopping_create_nothing(tmp_path):
    background = Background(tmp_path / "new")
    assert background.status().state == "stopped"
    assert not background.down()
    assert list(tmp_path.iterdir()) == []


def test_the_flag_wins_over_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_SANDBOX_DIR", str(tmp_path / "environment"))
    assert Background().directory == tmp_path / "environment"
    assert Background(tmp_path / "flag").directory == tmp_path / "flag"


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (precious := tmp_path / "fleet/notes").parent.mkdir()
    precious.write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        Background(tmp_path).up(Layout(0, 0))
    assert not Background(tmp_path).down()
    assert sorted(tmp_path.rglob("*")) == [precious.parent, precious]


def test_a_file_is_not_a_folder(tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(InputError, match="choose another --dir"):
        Background(file).up(Layout(0, 0))


def test_down_spares_a_process_that_got_a_dead_sandboxs_pid(tmp_path):
    background = Background(tmp_path)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        hub = ClusterStatus("hub", "", True, {"etcd": bystander.pid})
        stale = Status("running", str(tmp_path), supervisor=bystander.pid, clusters=[hub])
        background.lock_file.touch()
        background.status_file.write_bytes(msgspec.json.encode(stale))
        assert background.status().state == "stopped"
        assert not background.down()
        bystander.communicate(b"\n")
    assert bystander.returncode == 0
    assert list(tmp_path.iterdir()) == [background.lock_file]


def test_a_sandbox_that_is_still_starting_counts_as_up(tmp_path):
    background = Background(tmp_path)
    with background.lock_file.open("w") as lock:
        assert try_lock(lock)
        assert background.status().state == "starting"
        with pytest.raises(BerthError, match="already up"):
            background.up(Layout(0, 0))
