"""The factor on the drift that suits the validation points."""

from collections.abc import Callable

import numpy as np

_TRIED = (0.95, 1.06, 1.17)
# Round the middle trial, for when validation points are few.
_PRIOR_SPREAD = 0.06


def choose_sharpness(nll: Callable[[float], float], points: int) -> float:
    """The lowest point of a parabola through three trials, which share their noise."""
    parabola = np.polynomial.Polynomial.fit(_TRIED, [nll(factor) for factor in _TRIED], 2)
    factors = np.linspace(_TRIED[0], _TRIED[-1], 33)
    prior = ((factors - _TRIED[1]) / _PRIOR_SPREAD) ** 2 / (2 * points)
    return float(factors[(parabola(factors) + prior).argmin()])
