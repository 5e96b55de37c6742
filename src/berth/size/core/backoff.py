"""How long the sizer keeps from buying again what did not help."""

from datetime import UTC, datetime

from berth.api.sizing import Backoff, PolicySpec

_MOST_TIMEOUTS = 8


def extended(earlier: Backoff | None, spec: PolicySpec, now: float, reason: str, message: str) -> Backoff:
    """For one boot time-out, and twice as long after each further failure."""
    failures = earlier.failures + 1 if earlier else 1
    seconds = spec.boot_timeout_seconds * min(1 << min(failures - 1, _MOST_TIMEOUTS), _MOST_TIMEOUTS)
    return Backoff(reason, message, datetime.fromtimestamp(int(now) + 1 + seconds, UTC), failures)


def lasts(backoff: Backoff | None, now: float) -> bool:
    return backoff is not None and now < backoff.until.timestamp()


def remembered(backoff: Backoff | None, spec: PolicySpec, now: float) -> Backoff | None:
    """One that ended long ago is forgotten. So is one far ahead, since the clock must have been set back."""
    reach = 2 * _MOST_TIMEOUTS * spec.boot_timeout_seconds
    return backoff if backoff and abs(backoff.until.timestamp() - now) <= reach else None


def describe(backoff: Backoff) -> str:
    return f"{backoff.message}; the next try is after {backoff.until:%Y-%m-%d %H:%M:%S} UTC"
