"""What a user gets from `pip install`, used away from the checkout, with this venv's dependencies."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
PIP, OFFLINE = (sys.executable, "-m", "pip"), ("--no-index", "--no-deps", "--no-build-isolation")


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(folder, *PIP, "wheel", *OFFLINE, ROOT)
    [built] = folder.glob("*.whl")
    return built


def git_url(folder):
    """Of the files as they are now, whether or not they are committed."""
    git = "git", f"--git-dir={folder / 'berth.git'}", f"--work-tree={ROOT}"
    run(folder, "git", "init", "--bare", "berth.git")
    run(ROOT, *git, "add", "src", "pyproject.toml", "README.md", "LICENSE", ".gitignore")
    settings = "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    run(ROOT, *git, *settings, "commit", "--no-verify", "--message=Test")
    return f"git+{(folder / 'berth.git').as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_berth_plans_and_simulates(source, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    python, berth = tmp_path / "venv/bin/python", tmp_path / "venv/bin/berth"
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    # A folder that is added this way has its own .pth files ignored, and so the link to the checkout.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    run(
        tmp_path,
        python,
        "-m",
        "pip",
        "install",
        "--ignore-installed",
        "--no-compile",
        *OFFLINE,
        source(tmp_path),
    )

    def files(folder):
        found = (each for each in folder.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
        return {each.relative_to(folder) for each in found}

    assert files(packages / "berth") == files(ROOT / "src/berth")
    assert run(tmp_path, python, "-c", "import berth; print(berth.__file__)").startswith(str(packages))

    for name in "gpu-fleet", "simulate":
        shutil.copytree(ROOT / "examples" / name, tmp_path / name)
    planned = json.loads(run(tmp_path, berth, "plan", "-f", "gpu-fleet", "-o", "json"))
    assert any(pod["node"] for pod in planned["pods"])
    assert any(placement["clusters"] for placement in planned["placements"])

    assert run(tmp_path, berth.with_name("kubectl-berth"), "--version") == run(tmp_path, berth, "--version")

    rows = (tmp_path / "simulate/trace.csv").read_text().splitlines(keepends=True)
    (tmp_path / "trace.csv").write_text("".join(rows[:6]))
    fleet = "-f", "simulate/hub.yaml", "--cluster", "simulate/clusters"
    simulated = json.loads(run(tmp_path, berth, "simulate", *fleet, "--trace", "trace.csv", "-o", "json"))
    assert [bool(job["runs"]) for job in simulated["jobs"]] == [True] * 5
