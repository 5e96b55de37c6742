import pytest

from berth.api.kueue import Admission, AdmissionCheckState, PodSetAssignment, WorkloadStatus
from berth.api.managed_clusters import ManagedClusterStatus, ObservedCondition
from berth.api.patch import merge_patch
from berth.api.quantity import ResourceList

ASSIGNED = PodSetAssignment("main", resource_usage=ResourceList.from_json({"cpu": "500m"}))


@pytest.mark.parametrize(
    ("old", "new", "patch"),
    [
        (WorkloadStatus(cluster_name="a"), WorkloadStatus(cluster_name="a"), {}),
        (None, WorkloadStatus(cluster_name="a"), {"clusterName": "a"}),
        (
            WorkloadStatus(admission=Admission("q"), nominated_cluster_names=("a",)),
            WorkloadStatus(cluster_name="a"),
            {"admission": None, "nominatedClusterNames": None, "clusterName": "a"},
        ),
        (
            WorkloadStatus(admission=Admission("q")),
            WorkloadStatus(admission=Admission("q", (ASSIGNED,))),
            {"admission": {"podSetAssignments": [{"name": "main", "resourceUsage": {"cpu": "500m"}}]}},
        ),
        (
            ManagedClusterStatus(capacity={"cpu": "1", "gpu": "1", "pods": "9"}),
            ManagedClusterStatus(capacity={"cpu": "2", "pods": "9"}),
            {"capacity": {"cpu": "2", "gpu": None}},
        ),
        (  # Schemas require these messages, even if they are empty.
            WorkloadStatus(),
            WorkloadStatus((ObservedCondition("A", "True"),), admission_checks=(AdmissionCheckState("c"),)),
            {
                "conditions": [{"type": "A", "status": "True", "message": ""}],
                "admissionChecks": [{"name": "c", "message": ""}],
            },
        ),
    ],
)
def test_a_patch_has_only_what_differs(old, new, patch):
    assert merge_patch(old, new) == patch
