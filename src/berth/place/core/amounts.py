"""Quantities as Kubernetes turns them into floats. The last bit can decide a truncated score."""

import math
import re
from fractions import Fraction
from functools import lru_cache

from berth.api.quantity import MAX_VALUE, parse_quantity

_PARTS = re.compile(r"[+-]?0*(\d*)\.?(\d*)(.*)")
_NANO = -9


@lru_cache(maxsize=4096)
def approximate_float(text: str) -> float:
    """Kubernetes keeps digits and a power of ten, and multiplies them: 700m is 700 * 0.001, not 0.7."""
    value = min(parse_quantity(text), Fraction(MAX_VALUE))
    whole, decimals, suffix = _PARTS.fullmatch(text).groups()  # type: ignore[union-attr]
    unit = parse_quantity(f"1{suffix}")
    digits = max(len(whole), 1) + len(decimals)
    if suffix.endswith("i"):
        is_small = not decimals and digits + 3 * (unit.numerator.bit_length() // 10) < 15
        power = 0 if is_small else _NANO
    else:
        power = len(str(unit.numerator)) - len(str(unit.denominator)) - len(decimals)
        if digits > 18 or not _NANO <= power <= 18:
            power = _NANO
    return math.ceil(value / Fraction(10) ** power) * (10.0**power if power >= 0 else 1 / 10.0**-power)
