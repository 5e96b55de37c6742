"""The two fits that a model is made of: one for the value, and one for the size of its error."""

import numpy as np

from berth.forecast.history import Floats

_SHRINKAGE = 8
"""The pull of each weight towards zero, as a number of rows."""
_STEP_LENGTHS = 1, 2, 3.5
"""Reweighting takes short steps, so a longer one is often better."""
_MIX_ROUNDS = 6
_MIN_TO_MIX = 50
_TINY = 1e-12


def least_absolute(features: Floats, targets: Floats, row_weights: Floats, start: Floats | None) -> Floats:
    """Weights for the median of `targets`: a round of reweighted least squares, which improves on `start`.

    Without a start it is nearly plain least squares, or small errors would hold the weights at zero.
    """
    weights = np.zeros(len(features)) if start is None else start
    errors = targets - weights @ features
    sizes = np.abs(errors)
    large = _ranked(sizes, 0.99) or float(sizes.max())
    floor = large if start is None else _ranked(sizes, 0.5) / 2 + large / 1000
    pull = row_weights / np.maximum(sizes, floor + _TINY)
    # This matrix only steers the step, so half the precision will do, at twice the speed.
    weighted = features.astype(np.float32)
    weighted *= np.sqrt(pull / pull.max()).astype(np.float32)
    gram = (weighted @ weighted.T).astype(float) * pull.max()
    diagonal = gram.diagonal()
    penalty = diagonal * _SHRINKAGE / (len(targets) + _SHRINKAGE) + 1e-6 * _ranked(diagonal, 0.5) + _TINY
    step = np.linalg.solve(gram + np.diag(penalty), features @ (errors * pull) - penalty * weights)
    moved = step @ features

    def loss(length: float) -> float:
        return float(
            row_weights @ np.abs(errors - length * moved) + penalty @ (weights + length * step) ** 2 / 2
        )

    return weights + step * (1 if start is None else min(_STEP_LENGTHS, key=loss))


def error_mix(signs: Floats, errors: Floats) -> Floats:
    """Weights, none negative, by which the `signs` add up to an error's likely size. The first sign is 1."""
    sizes = np.maximum(errors, -0.3 * errors)  # An upper quantile cares most for what came in higher.
    typical = float(np.minimum(sizes, _ranked(sizes, 0.995) or np.inf).mean()) + _TINY
    if len(errors) < _MIN_TO_MIX:
        return np.append(typical, np.zeros(len(signs) - 1))
    means = signs.mean(axis=1)
    mix: Floats = np.where(means > 1e-9, typical / len(signs) / (means + _TINY), 0)
    for _ in range(_MIX_ROUNDS):
        # Steps towards the greatest likelihood of Laplace errors, in which one wild error counts little.
        inverse = 1 / (mix @ signs + _TINY)
        ratios = np.minimum(sizes * inverse, 10)
        mix = mix * ((signs @ (ratios * inverse) + _TINY) / (signs @ inverse + _TINY)) ** 1.5
    mix[0] += typical / 50
    return mix


def _ranked(values: Floats, share: float) -> float:
    rank = int(share * len(values))
    return float(np.partition(values, rank)[rank])
