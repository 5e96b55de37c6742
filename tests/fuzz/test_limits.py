"""The real command, with little memory: past a limit it refuses, and it never ends in a traceback."""

import gzip
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.plan.builders import EXAMPLE, claim_spec, make, pod, workload

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

MEMORY = 768 << 20


def berth(*arguments, memory=MEMORY, **streams):
    return subprocess.run(
        [sys.executable, "-m", "berth", *map(str, arguments)],
        **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE} | streams,
        stderr=subprocess.PIPE,
        text=True,
        # Each BLAS thread reserves address space, and a shell need not be unbuffered.
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONUNBUFFERED": ""},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (memory, memory)),
    )


def doubling(first, step):
    return "\n".join([f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {step.format(n)}" for n in range(60))])


def selecting(name, expression):
    selector = {"celSelector": {"celExpressions": [expression]}}
    return make("Placement", name, spec={"predicates": [{"requiredClusterSelector": selector}]})


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def test_manifests(tmp_path):
    labels = {"app": "wide"} | {f"label-{n}": "a" for n in range(5000)}
    wide = workload("StatefulSet", "wide", replicas=100_000)
    wide["spec"]["template"]["metadata"]["labels"] = labels
    claims = [{"metadata": {"name": f"c{n}"}, "spec": claim_spec()} for n in range(1000)]
    aliases, too_deep = "aliases repeat more than 500,000 values", "nested more than 200 levels"
    cases = {
        "aliases": (doubling("[x]", "[*a{0}, *a{0}]"), aliases),
        "merges": (doubling("{x: 1}", "{{b: {{<<: *a{0}}}, c: {{<<: *a{0}}}}}"), aliases),
        "long-aliases": (f"a: &a {'x' * 1_000_000}\nb: [{'*a,' * 10_000}]", aliases),
        "long-keys": (f"a: &a\n  ? {'x' * 1_000_000}\n  : 1\nb: [{'*a,' * 10_000}]", aliases),
        "deep-yaml": ("- " * 100_000, too_deep),
        "deep-json": (nested(201), too_deep),
        "deeper-json": (nested(100_000), too_deep),
        "replicas": (workload("Deployment", "many", replicas=2_000_000_000), "at most 150,000 pods"),
        "claims": (workload("StatefulSet", "db", replicas=1000, volumeClaimTemplates=claims), "many claims"),
        "labels": (wide, "at most 512 MiB of pods"),
        "name": (workload("Job", "run", meta={"name": "x" * 100_000}, parallelism=100_000), "512 MiB of"),
        "exponent": (pod("big", "1e999999999"), "is not a quantity"),
        "digits": (pod("long", "9" * 1_000_000), "is not a quantity"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    (tmp_path / "packed").write_bytes(gzip.compress(b"a: 1"))
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**30 + 1)
    expected = {tmp_path / name: message for name, (_, message) in cases.items()} | {
        tmp_path / "packed": "an archive",
        tmp_path / "loop": "symbolic links",
        tmp_path / "folder": "the folder has no",
        tmp_path / "huge": "larger than 1 GiB",
        tmp_path / "absent": "No such file",
        Path("/dev/zero"): "not a text file",
    }
    result = berth("plan", "-f", *expected, EXAMPLE)
    errors = dict(line.split(": ", 2)[1:] for line in result.stderr.splitlines() if line.startswith("error"))
    assert {
        file: message for file, message in expected.items() if message not in errors.get(str(file), "")
    } == {}
    assert (result.returncode, "4 of 5 pending pods fit" in result.stdout) == (2, True)


def test_cel_in_manifests(tmp_path):
    """A bad expression makes its Placement misconfigured, which is an answer."""
    cases = {
        "long": ("true || " * 3000 + "true", "longer than 16384 bytes"),
        "brackets": ("(" * 8000 + "true" + ")" * 8000, "does not compile"),
        "lists": ("[" * 8000 + "]" * 8000, "does not compile"),
        "chain": ("1" + "+1" * 8000, "does not compile"),
        "fields": ("managedCluster" + ".a" * 8000, "does not compile"),
        "doubling": ('"aaaaaaaa"' + '.replace("a", "aaaaaaaa")' * 20 + ' == ""', "may cost too much"),
    }
    documents = (json.dumps(selecting(name, expression)) for name, (expression, _) in cases.items())
    result = berth("plan", "-f", "-", "--explain", "-o", "json", stdin=None, input="\n".join(documents))
    found = {each["name"]: each["misconfiguration"] for each in json.loads(result.stdout)["placements"]}
    assert {name: found[name] for name, (_, message) in cases.items() if message not in found[name]} == {}


ROWS = "time,value\n2026-01-01T00:00:00Z,1\n2026-01-01T00:00:01Z,2\n"


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        pytest.param(lambda: ROWS + "1," * 10**7, (), "over 1,000,000 characters", id="line"),
        pytest.param(lambda: ROWS + "1,1\n" * 6_000_000, (), "over 5,000,000 rows", id="rows"),
        pytest.param(lambda: "[" + "{}," * 15_000_000, (), "over 5,000,000 rows", id="records"),
        pytest.param(lambda: json.dumps([{n: 1} for n in range(10**5)]), (), "1,000 columns", id="keys"),
        pytest.param(lambda: ROWS + "9999-01-01T00:00:00Z,3\n", (), "span over 20,000,000 steps", id="span"),
        pytest.param(lambda: ROWS, ("--horizon", 2 * 10**9), "from 1 to 10,000", id="horizon"),
        pytest.param(
            lambda: "".join(f"2026-01-0{day}{',1' * 900}\n" for day in (1, 2, 3)),
            ("--horizon", 10_000),
            "times the columns is over 1,000,000",
            id="horizon by columns",
        ),
    ],
)
def test_tables(table, flags, message):
    result = berth("forecast", "-", *flags, stdin=None, input=table())
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("replay", "-"), "larger than 256 MiB"),
        (("optimize", "/dev/stdin"), "larger than 64 MiB"),
        (("plan", "--kubeconfig", "/dev/stdin"), "larger than 16 MiB"),
        (("plan", "-f", EXAMPLE, "--config", "/dev/stdin"), "larger than 1 MiB"),
    ],
)
def test_endless_input(arguments, message):
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        result = berth(*arguments, stdin=endless.stdout)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_memory_that_runs_out_below_a_limit():
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        result = berth("plan", "-f", "-", stdin=endless.stdout)
    assert (result.returncode, result.stderr.partition(";")[0]) == (1, "error: out of memory")


def test_output_that_cannot_be_written():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as closed, Path("/dev/full").open("w") as full:
        results = [berth("forecast", "-", stdin=None, input=ROWS, stdout=each) for each in (closed, full)]
    assert [(each.returncode, each.stderr) for each in results] == [
        (141, ""),
        (1, "error: cannot write: No space left on device\n"),
    ]
