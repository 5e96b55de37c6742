"""import-linter holds the layers. These hold what it does not see."""

import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def graph():
    """With the imports within functions, and those for type checking."""
    return grimp.build_graph("berth", include_external_packages=True, cache_dir=None)


def canonical(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_no_module_is_in_an_import_cycle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # A CycleError names the modules.
    assert order.index("berth.errors") < order.index("berth.cli")


def test_the_dependencies_are_what_is_imported(graph):
    packages = {module.partition(".")[0] for module in graph.modules} - {"berth", *sys.stdlib_module_names}
    distributions = packages_distributions()
    imported = {canonical(distributions[package][0]) for package in packages}
    assert imported == set(map(canonical, PROJECT["dependencies"]))
