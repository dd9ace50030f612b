"""The log odds that a gene differs: Smyth's (2004) B statistic."""

import numpy as np
from scipy import special

from tidygene.engine.arrays import FloatArray
from tidygene.engine.prior import Prior
from tidygene.engine.tails import f_tail

_DIFFERING = 0.01
_EFFECT_LIMITS = np.array([0.1, 4])


def log_odds(t: FloatArray, unscaled_variance: FloatArray, prior: Prior) -> FloatArray:
    """Compute each gene's log odds from one contrast's moderated t statistics."""
    if np.isnan(t).all():
        return t
    ratio = 1 + _effect_variance(t, unscaled_variance, prior) / unscaled_variance
    df, square = prior.total_df, t**2
    kernel = np.where(
        prior.df > 1e6,
        square * (1 - 1 / ratio) / 2,
        (1 + df) / 2 * np.log((square + df) / (square / ratio + df)),
    )
    odds: FloatArray = np.log(_DIFFERING / (1 - _DIFFERING)) - np.log(ratio) / 2 + kernel
    return odds


def _effect_variance(t: FloatArray, unscaled_variance: FloatArray, prior: Prior) -> float:
    """Find the variance of true effects that puts the largest |t| at their expected quantiles."""
    known = ~np.isnan(t)
    t, variance, df = abs(t[known]), unscaled_variance[known], prior.total_df[known]
    p = f_tail(t**2, 1, df)
    top = np.lexsort((-t, p))[: int(np.ceil(_DIFFERING / 2 * len(t)))]
    share, largest = max(len(top) / len(t), _DIFFERING), df.max()
    p = p[top]
    t = np.where((df[top] < largest) & (p > 0), -special.stdtrit(largest, p / 2), t[top])
    target = ((np.arange(len(top)) + 0.5) / len(known.nonzero()[0]) - (1 - share) * p) / share
    quantile = special.stdtrit(largest, target / 2)
    effect = np.where(target > p, variance[top] * ((t / quantile) ** 2 - 1), 0)
    return float(np.clip(effect, *(_EFFECT_LIMITS**2 / np.nanmedian(prior.variance))).mean())
