import pytest

from berth.api.codec import convert
from berth.registration.core.compliance import ComplianceWindow, PolicyCompliance, fingerprint


def policy(uid, state="Compliant", generation=1):
    return convert(
        {"metadata": {"uid": uid, "generation": generation}, "status": {"compliant": state}}, PolicyCompliance
    )


A, B = policy("a"), policy("b")


@pytest.mark.parametrize(
    ("policies", "claim"),
    [
        ([], "empty"),
        (None, "noncompliant"),
        ([A, policy("b", "NonCompliant")], "noncompliant"),
        ([A, policy("b", None)], "noncompliant"),
        ([A, policy("b", True)], "noncompliant"),
        ([B], "noncompliant"),
        ([A, B], "noncompliant"),
        ([policy("a", generation=2)], "noncompliant"),
    ],
)
def test_any_break_withdraws_the_claim_and_restarts_the_window(policies, claim):
    window = ComplianceWindow(120)
    assert [window.observe([A], now) for now in (0, 119, 120)] == [
        "noncompliant",
        "noncompliant",
        "compliant",
    ]
    assert window.observe(policies, 130) == claim
    assert [window.observe([A], now) for now in (131, 250, 251)] == [
        "noncompliant",
        "noncompliant",
        "compliant",
    ]


def test_a_restart_keeps_the_claim_only_for_the_same_policies():
    proven = fingerprint([A, B])
    assert ComplianceWindow(120, proven).observe([B, A], 0) == "compliant"
    assert ComplianceWindow(120, proven).observe([A], 0) == "noncompliant"
