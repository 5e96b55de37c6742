import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.errors import InputError
from berth.manifests.yaml import dump, load_documents


def load(text):
    return list(load_documents(text if isinstance(text, bytes) else text.encode()))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *[(word, True) for word in ("on", "yes", "y", "Y", "TRUE")],
        *[(word, False) for word in ("off", "No", "N")],
        *[(word, None) for word in ("", "~", "null")],
        *[
            (text, text)
            for text in ("12:30", "=", "2026-01-01", "2026-01-01T00:00:00Z", "yEs", "1.2.3", "1e999")
        ],
        ("1e3", 1000),
        ("0o17", 15),
        ("09", 9),
        ("0755", 493),
        ("0x1F", 31),
        ("1_000", 1000),
        ("-.5", -0.5),
        ("'on'", "on"),
        ("!!str 5", "5"),
    ],
)
def test_scalars_have_kubectls_types(written, value):
    [document] = load(f"key: {written}")
    assert (document["key"], type(document["key"])) == (value, type(value))


def test_keys_become_text_and_the_last_wins():
    assert load("on: a\n80: b\nk: 1\nk: 2") == [{"true": "a", "80": "b", "k": 2}]


def test_merge_keys_and_aliases():
    [document] = load("a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {<<: [*a, *b], z: 3}")
    assert document["c"] == {"x": 1, "w": 2, "z": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ["---\r\n# note\r\n---\r\na: é\r\n---\r\nb: 2\r\n", '{"a": "é"}\r\n{\t"b": 2}']
)
def test_files_as_windows_saves_them(text, encoding):
    assert load(text.encode(encoding)) == [{"a": "é"}, {"b": 2}]


@pytest.mark.parametrize("parts", [("a: 1\r\n", "---\r\nb: 2\r\n"), ('{"a": 1}\r\n', '{"b": 2}\r\n')])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_that_were_joined(parts, encoding):
    assert load(b"".join(part.encode(encoding) for part in parts)) == [{"a": 1}, {"b": 2}]


def test_objects_joined_without_a_separator_are_not_lost_in_silence():
    with pytest.raises(InputError, match=r"line 5: .*put `---` between objects"):
        load("items: []\nkind: List\nmetadata: {}\n" * 2)


def test_yaml_may_begin_with_a_brace():
    assert load("{a: b}\n---\n{c: d}") == [{"a": "b"}, {"c": "d"}]


def alias_bomb():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["l0: &l0 x", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ('{"a": [1, 2}', "line 1, column 12"),
        ("a: {{ .Values.name }}", "line 1.*render it first"),
        ("a: &x 1\n---\nb: *x", r"line 3: \*x has no &x"),
        (b"a: 1\nb: caf\xe9", "line 2.*UTF-8"),
        ("```yaml\na: 1\n```", "line 1.*Markdown fence"),
        ("a:\xa01\nb: 2", "line 2.*no-break spaces"),
        ("a:\n\xa0\xa0b: 2", "line 2.*no-break spaces"),
        ("a: \x07", "control character"),
        pytest.param("[" * 900, "200 levels", id="deep-yaml"),
        pytest.param('{"a":' * 100_000, "200 levels", id="deep-json"),
        pytest.param(alias_bomb(), "aliases repeat more than", id="aliases"),
    ],
)
def test_refusals_say_where_and_why(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


TEXT = st.text("01789.eE_xoyYnN-+:~ <=é", max_size=4)


@given(st.dictionaries(TEXT, TEXT | st.integers(-(2**63), 2**63) | st.booleans() | st.lists(TEXT)))
def test_what_is_dumped_reads_back(value):
    assert load(dump(value)) == [value]
