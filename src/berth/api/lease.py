"""Leases."""

from contextlib import suppress
from datetime import datetime, timedelta

from berth.api.meta import Model, Object, Resource


class LeaseSpec(Model):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str = ""  # an election only ever compares it with itself
    lease_transitions: int = 0


class Lease(Object):
    resource = Resource("coordination.k8s.io/v1", "Lease", "leases")
    spec: LeaseSpec = LeaseSpec()

    def seems_held(self, now: datetime) -> bool:
        """For an onlooker, never for an election. Clocks may differ by most of a minute."""
        with suppress(ValueError, TypeError):
            silence = now - datetime.fromisoformat(self.spec.renew_time)
            return bool(self.spec.holder_identity) and silence < timedelta(minutes=1)
        return False
