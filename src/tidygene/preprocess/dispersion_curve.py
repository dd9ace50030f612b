"""The variance-stabilising transformation of Anders and Huber (2010), on arrays."""

from typing import NamedTuple

import numpy as np
from scipy import special

from tidygene.engine.arrays import BoolArray, FloatArray

_CURVE_COUNTS = 100_000  # about how many counts the curve is estimated from
_FEWEST_GENES, _FEWEST_CANDIDATES = 1000, 100
_LEAST_MEAN = 5
_LOG_LIMITS, _BISECTIONS = np.log([1e-4, 30]), 8
_LEAST_DISPERSION = 1e-4
# A gene this many times above the curve, which is often a changed one, does not shape it.
_OUTLYING = 15


class DispersionCurve(NamedTuple):
    """A gene's dispersion, as ``asymptote + extra_poisson / mean``."""

    asymptote: float
    extra_poisson: float

    def stabilize(self, normalized: FloatArray) -> FloatArray:
        """The integral of 1/√variance, scaled to approach log₂ of the normalised count."""
        roots = np.sqrt(normalized + (1 + self.extra_poisson) / self.asymptote)
        roots += np.sqrt(normalized)
        stabilized: FloatArray = 2 * np.log2(roots / 2)
        return stabilized


def curve_genes(means: FloatArray, squares: FloatArray, samples: int) -> BoolArray:
    """Genes spread evenly over the ranks of the mean, with enough reads to show a dispersion.

    Their sums of ``squares`` break ties, so that the order of the genes does not matter.
    """
    candidates = np.flatnonzero(means > _LEAST_MEAN)
    if len(candidates) < _FEWEST_CANDIDATES:
        candidates = np.flatnonzero(means > 0)
    ranked = candidates[np.lexsort((squares[candidates], means[candidates]))]
    count = min(max(_CURVE_COUNTS // samples, _FEWEST_GENES), len(ranked))
    chosen = np.zeros(len(means), bool)
    chosen[ranked[np.linspace(0, len(ranked) - 1, count).round().astype(int)]] = True
    return chosen


def dispersions(counts: FloatArray, fitted: FloatArray, leverages: FloatArray) -> FloatArray:
    """Each gene's dispersion at given means, by Cox and Reid's (1987) adjusted likelihood.

    Arrays are samples × genes. The peak is found to within 3%, which is ample for a curve, and is
    NaN for a gene that varies no more than Poisson counts do.
    """
    low, high = (np.full(counts.shape[1], limit) for limit in _LOG_LIMITS)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        size = np.exp(-middle)
        total = fitted + size
        of_size = special.digamma(counts + size) - special.digamma(size)
        of_size += (fitted - counts) / total - np.log(total / size)
        rises = (leverages * fitted / total).sum(axis=0) / 2 > size * of_size.sum(axis=0)
        low, high = np.where(rises, middle, low), np.where(rises, high, middle)
    return np.where(low > _LOG_LIMITS[0], np.exp((low + high) / 2), np.nan)


def fit_curve(means: FloatArray, estimates: FloatArray) -> DispersionCurve:
    """Gamma regression of the dispersions on 1/mean, with neither coefficient negative."""
    known = ~np.isnan(estimates)
    if not known.any():
        return DispersionCurve(_LEAST_DISPERSION, 0)
    inverse_means, estimates = 1 / means[known], estimates[known]
    asymptote, slope = np.median(estimates), 1.0
    for _ in range(50):
        fitted = asymptote + slope * inverse_means
        weights = (estimates < _OUTLYING * fitted) / fitted**2
        x, y = (np.average(values, weights=weights) for values in (inverse_means, estimates))
        spread = (weights * (inverse_means - x) ** 2).sum()
        covariance = (weights * (inverse_means - x) * (estimates - y)).sum()
        slope = np.clip(covariance / spread if spread > 0 else 0, 0, (y - _LEAST_DISPERSION) / x)
        asymptote = y - slope * x
        if np.allclose(asymptote + slope * inverse_means, fitted, rtol=1e-10, atol=0):
            break
    return DispersionCurve(float(asymptote), float(slope))
