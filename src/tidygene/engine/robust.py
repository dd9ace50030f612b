"""A prior that outlying variances do not distort (Phipson et al. 2016)."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.lowess import lowess
from tidygene.engine.tails import f_tail

_LOW, _HIGH = 0.05, 0.9
_NODES, _WEIGHTS = special.roots_legendre(48)
_LARGEST_DF = 1e7


def trimmed_mean(values: FloatArray, share: float) -> float:
    """The mean without ``share`` of the values at each end."""
    cut = int(len(values) * share)
    return float(np.sort(values)[cut : len(values) - cut].mean())


def root_or_end(function: Callable[[float], float], low: float, high: float) -> float:
    """Where a decreasing function is zero, or the end of the range that is nearer to that."""
    from scipy.optimize import brentq  # not at the top, as it would double our import time

    # brentq evaluates both ends again.
    function = cache(function)
    if function(low) <= 0:
        return low
    if function(high) >= 0:
        return high
    return float(brentq(function, low, high, xtol=1e-11))


def to_largest_df(s2: FloatArray, d: FloatArray, scale: FloatArray, df: float) -> FloatArray:
    """The variances that would be as extreme if every gene had the largest df."""
    fewer = np.flatnonzero(d < d.max())
    ratio, mapped = s2[fewer] / scale[fewer], s2.copy()
    # 1/F is an F too, which keeps the smaller tail on the accurate side.
    high = ratio > 1
    observed = np.where(high, df, d[fewer]), np.where(high, d[fewer], df)
    largest = np.where(high, df, d.max()), np.where(high, d.max(), df)
    tail = special.fdtr(*observed, np.where(high, 1 / ratio, ratio))
    quantile = special.fdtri(*largest, np.maximum(tail, 1e-100))
    mapped[fewer] = np.where(high, 1 / quantile, quantile) * scale[fewer]
    return mapped


def winsorized_moments(
    s2: FloatArray, d: float, covariate: FloatArray | None, used: BoolArray
) -> tuple[float, FloatArray]:
    """The prior's df, and its variance at every gene, that match log s²'s winsorised moments."""
    z = np.log(np.maximum(s2, 1e-12 * np.median(s2)))
    if covariate is None:
        centre = np.full(len(used), trimmed_mean(z, 1 - _HIGH))
    else:
        centre = lowess(covariate[used], z, 0.4, binned=True)(covariate)
    residuals = z - centre[used]
    residuals = np.clip(residuals, *np.quantile(residuals, [_LOW, _HIGH]))
    spread = residuals.var(ddof=1)

    def excess(log_df: float) -> float:
        return float(_log_f_moments(d, np.exp(log_df))[1] - spread)

    high = np.log(_LARGEST_DF)
    root = root_or_end(excess, np.log(0.05), high)
    df = float(np.exp(root)) if root < high else np.inf
    mean = _log_f_moments(d, min(df, _LARGEST_DF))[0]
    return df, np.exp(centre + residuals.mean() - mean)


def _log_f_moments(d: float, df: float) -> tuple[float, float]:
    """The mean and variance of log F(d, df), winsorised."""
    ends = np.log(special.fdtri(d, df, np.array([_LOW, _HIGH])))
    z = ends.mean() + np.ptp(ends) / 2 * _NODES
    log_density = d / 2 * z - (d + df) / 2 * np.logaddexp(0, z + np.log(d / df))
    mass = _WEIGHTS * np.exp(log_density - log_density.max())
    mass = np.append(mass * (_HIGH - _LOW) / mass.sum(), [_LOW, 1 - _HIGH])
    z = np.append(z, ends)
    mean = mass @ z
    return float(mean), float(mass @ (z - mean) ** 2)


def outlier_df(ratio: FloatArray, d: float, df: float) -> ArrayLike:
    """Each gene's prior df, from its s²/s₀²: lower, the more surely it is an outlier."""
    order = np.argsort(-ratio)
    ordered, genes = ratio[order], len(ratio)
    ordinary = np.minimum(f_tail(ordered, d, df) / ((np.arange(genes) + 0.5) / genes), 1)

    def beyond_median(log_df: float) -> float:
        return float(special.fdtrc(d, np.exp(log_df), ordered[0]) - 0.5)

    low, high = np.log(1e-3), np.log(min(df, _LARGEST_DF))
    if ordinary.min() == 1 or beyond_median(high) >= 0:
        return df
    if np.isinf(df):
        shrunk = np.where(ordinary < 1, np.maximum(ordinary * genes * d, 1e-3), np.inf)
    else:
        root = root_or_end(beyond_median, low, high)
        shrunk = ordinary * df + (1 - ordinary) * np.exp(root)
        # Monotone in s²: the most extreme genes share the least of their running means.
        running = shrunk.cumsum() / np.arange(1, genes + 1)
        shrunk[: running.argmin() + 1] = running.min()
    result = np.empty(genes)
    result[order] = np.maximum.accumulate(shrunk)
    return result
