"""Gamma functions, less their leading terms, so that differences keep their accuracy."""

import numpy as np
from scipy import special

from tidygene.engine.arrays import FloatArray

_SERIES_FROM = 10


def log_gamma_remainder(x: FloatArray) -> FloatArray:
    """log Γ(x) − (x − ½) log x + x − ½ log 2π, for x > 0."""
    r = 1 / x
    s = r * r
    out: FloatArray = r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188))))
    small = x < _SERIES_FROM
    z = x[small]
    out[small] = special.gammaln(z) - (z - 0.5) * np.log(z) + z - 0.5 * np.log(2 * np.pi)
    return out


def digamma_remainders(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """ψ(x) − log x and its derivative ψ′(x) − 1/x, for x > 0."""
    small = x < _SERIES_FROM
    r = 1 / (x + _SERIES_FROM * small)
    s = r * r
    first = -r / 2 - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    second = s / 2 + s * r * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66))))
    if small.any():
        # The series was taken at x + 10, so step back down by the recurrence ψ(x) = ψ(x + 1) − 1/x.
        z = x[small]
        steps = 1 / (z + np.arange(_SERIES_FROM)[:, None])
        first[small] += np.log1p(_SERIES_FROM * steps[0]) - steps.sum(axis=0)
        second[small] += r[small] - steps[0] + np.einsum("ij,ij->j", steps, steps)
    return first, second
