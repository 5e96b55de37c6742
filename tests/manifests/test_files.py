import gzip
from pathlib import Path

import pytest

from berth.errors import InputError
from berth.manifests.files import naming, read_file, text_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["a: é\r\n", "a: é\r\n\x1a"])
def test_text_is_the_same_however_it_was_saved(text, encoding, tmp_path):
    (file := tmp_path / "f").write_bytes(text.encode(encoding))
    assert text_of(read_file(file, 100)) == "a: é\r\n"


def test_a_file_may_be_as_large_as_the_limit(tmp_path):
    (file := tmp_path / "f").write_bytes(b"a" * 2048)
    assert len(read_file(file, 2048)) == 2048
    with pytest.raises(InputError, match=r"^f: larger than 1 KiB; split it$"), naming("f"):
        read_file(file, 1024, "split it")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("absent", "No such file"),
        (".", "Is a directory"),
        ("a\0b", "not a file name"),
        ("packed", "an archive"),
        ("/dev/zero", "not a text file"),
        ("https://example.test/a.yaml", "URLs are not fetched"),
        (Path("-"), "No such file"),
    ],
)
def test_what_cannot_be_read_names_the_cause(file, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("packed").write_bytes(gzip.compress(b"a: 1"))
    with pytest.raises(InputError, match=message):
        read_file(file, 2**30)
