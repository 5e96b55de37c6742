import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from tests.shared import SHARED

settings.register_profile(
    "berth", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("berth")
# Hypothesis also draws literals from the modules that are loaded, which would let test order change examples.
mock.patch("hypothesis.internal.conjecture.providers.is_local_module_file", return_value=False).start()

# No test, and no process that one starts, may find the user's own cluster.
os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
# The control planes are short-lived, and by default spend much of their CPU collecting garbage.
os.environ |= {"GOGC": "400", "GOMEMLIMIT": "768MiB"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("conformance") and not SHARED.is_dir():
        pytest.skip("the answers recorded from upstream (../shared) are not beside this clone")


def pytest_collection_modifyitems(items):
    """Slow files first, so that no process is left alone with one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/integration"))
