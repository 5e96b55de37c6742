"""When a cluster may claim that it complies with its policies."""

import hashlib
from collections.abc import Collection
from typing import Any

from berth.api.meta import Model, Object, Resource

EMPTY, COMPLIANT, NONCOMPLIANT = "empty", "compliant", "noncompliant"


class _PolicyStatus(Model):
    compliant: Any = ""  # so that no value makes a policy unreadable, and thus ignored


class PolicyCompliance(Object):
    resource = Resource("policy.open-cluster-management.io/v1", "Policy", "policies")
    status: _PolicyStatus = _PolicyStatus()


def fingerprint(policies: Collection[PolicyCompliance]) -> str:
    """Changes when a policy is added, removed, replaced or edited."""
    members = sorted(f"{policy.metadata.uid}/{policy.metadata.generation}" for policy in policies)
    return hashlib.sha256(" ".join(members).encode()).hexdigest()[:16]


class ComplianceWindow:
    """The claim is `compliant` once one set of policies has been seen to comply for `seconds` on end."""

    def __init__(self, seconds: float, proven: str = "") -> None:
        """`proven` is the fingerprint of a set that had passed when an earlier process stopped."""
        self.fingerprint = proven
        self._seconds = seconds
        self._passes_at = float("-inf")

    def observe(self, policies: Collection[PolicyCompliance] | None, now: float) -> str:
        """What to claim. `policies` is None while they cannot be read."""
        if not policies or any(policy.status.compliant != "Compliant" for policy in policies):
            self.fingerprint = ""
            return EMPTY if policies is not None and not policies else NONCOMPLIANT
        if (current := fingerprint(policies)) != self.fingerprint:
            self.fingerprint, self._passes_at = current, now + self._seconds
        return COMPLIANT if now >= self._passes_at else NONCOMPLIANT
