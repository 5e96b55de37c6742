import os

import pytest
from hypothesis import HealthCheck, settings

from tests.shared import SHARED

settings.register_profile(
    "berth", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("berth")

# No test, and no process that one starts, may find the user's own cluster.
os.environ["KUBECONFIG"] = os.devnull
os.environ.pop("KUBERNETES_SERVICE_HOST", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("conformance") and not SHARED.is_dir():
        pytest.skip("the answers recorded from upstream (../shared) are not beside this clone")
