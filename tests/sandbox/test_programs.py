"""The installer, against a channel on disk."""

import asyncio
import hashlib
import io
import json
import socket
import sys
import tarfile

import pytest

from berth.errors import BerthError
from berth.sandbox import programs

CONTENT = b"the program"


@pytest.fixture(autouse=True)
def channel(tmp_path, monkeypatch):
    """Has etcd, and nothing else."""
    folder = tmp_path / "channel/noarch"
    folder.mkdir(parents=True)
    index = {"name": "etcd", "version": "3.4.16", "build": "0", "build_number": 0, "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/etcd", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index).encode(), "info/paths.json": json.dumps(paths).encode()}
    package = folder / "etcd-3.4.16-0.tar.bz2"
    with tarfile.open(package, "w:bz2") as archive:
        for name, content in (files | {"bin/etcd": CONTENT}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    record = index | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    monkeypatch.setattr(programs, "CHANNEL", folder.parent.as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


async def test_installs_once_and_says_so_on_stderr(capsys):
    assert (await programs.program("etcd")).read_bytes() == CONTENT
    output = capsys.readouterr()
    assert (output.out, output.err.count("Installing etcd")) == ("", 1)
    await programs.program("etcd")
    assert capsys.readouterr() == ("", "")


async def test_processes_that_start_together_install_once():
    script = (
        "import asyncio, sys; from berth.sandbox import programs; programs.CHANNEL = sys.argv[1]\n"
        "print(asyncio.run(programs.program('etcd')).read_text())"
    )
    children = [
        await asyncio.create_subprocess_exec(
            sys.executable,
            *("-c", script, programs.CHANNEL),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        for _ in range(3)
    ]
    outputs = [await child.communicate() for child in children]
    assert [child.returncode for child in children] == [0, 0, 0]
    assert [stdout.strip() for stdout, _ in outputs] == [CONTENT] * 3
    assert sum(stderr.count(b"Installing") for _, stderr in outputs) == 1


async def test_an_interrupted_install_is_done_again():
    half = programs.cache_directory() / "etcd-3.4.16/bin/etcd"
    half.parent.mkdir(parents=True)
    half.write_bytes(CONTENT[:3])
    assert await programs.program("etcd") == half
    assert half.read_bytes() == CONTENT


async def test_a_damaged_download_is_refused(channel):
    (channel / "etcd-3.4.16-0.tar.bz2").write_bytes(b"cut short")
    for _ in range(2):
        with pytest.raises(BerthError, match="cannot download etcd"):
            await programs.program("etcd")


async def test_a_platform_without_the_package():
    with pytest.raises(BerthError, match=r"cannot run on this platform.*kubernetes-client"):
        await programs.program("kubectl")


async def test_offline(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(programs, "CHANNEL", f"http://127.0.0.1:{closed.getsockname()[1]}/channel")
        with pytest.raises(BerthError, match="needs the network"):
            await programs.program("etcd")


async def test_a_cache_that_cannot_be_written(channel, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(channel / "repodata.json"))
    with pytest.raises(BerthError, match="set XDG_CACHE_HOME"):
        await programs.program("etcd")
