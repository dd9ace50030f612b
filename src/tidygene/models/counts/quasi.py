"""Quasi-likelihood variances from bias-adjusted deviances (Lund et al. 2012; Chen et al. 2025)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from tidygene.engine.arrays import FloatArray, IntArray, dot, reciprocal
from tidygene.engine.lowess import lowess
from tidygene.engine.prior import informative
from tidygene.models.counts.negative_binomial import NegativeBinomial, Regression

_LOG_MEANS = np.arange(-14, 19, 0.125)
_SUMMED = 64  # counts below this are summed one by one, and the smooth rest is integrated
_NODES, _WEIGHTS = special.roots_legendre(48)
_USUAL_PEARSON_RATIO = 1.25
_MOST_RELATIVE_LEVERAGE = 4


class QuasiVariances(NamedTuple):
    """Each gene's s², and its adjusted residual df."""

    variance: FloatArray
    df: FloatArray
    pearson_ratio: FloatArray
    """The Pearson sum over the deviance, neither bias-adjusted; 1 if tails are not guarded."""


@dataclass(frozen=True)
class DevianceMoments:
    """What makes a count's deviance most like a chi-square, tabulated on a grid of log μ.

    With the deviance's mean E and variance V, it is multiplied by 2E/V, and has 2E²/V df.
    """

    dispersion: float
    multiplier: FloatArray
    df: FloatArray

    @classmethod
    def at(cls, dispersion: float) -> "DevianceMoments":
        """Tabulate the moments under the negative binomial with this dispersion."""
        mean, phi = np.exp(_LOG_MEANS), np.array([dispersion])
        spread = np.sqrt(mean + phi * mean**2)
        low = np.log(np.maximum(mean - 7 * spread, _SUMMED - 0.5))
        high = np.log(np.maximum(mean + 8 * spread + 25 * phi * mean, 2 * _SUMMED))
        large = np.exp((low + high) / 2 + (high - low) / 2 * _NODES[:, None])
        small = np.arange(float(_SUMMED))[:, None]
        y = np.vstack([np.broadcast_to(small, (_SUMMED, len(mean))), large])
        counts = NegativeBinomial(y, np.ones(1), phi)
        deviance, mass = counts.deviances(mean), np.exp(counts.log_densities(mean))
        mass[_SUMMED:] *= large * _WEIGHTS[:, None] * (high - low) / 2
        mass /= mass.sum(axis=0)
        expected = dot(mass, deviance)
        multiplier = 2 * expected / dot(mass, (deviance - expected) ** 2)
        return cls(dispersion, multiplier, multiplier * expected)

    def __call__(self, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Interpolate the multiplier and the df at these means."""
        position = np.log(mean)
        position -= _LOG_MEANS[0]
        position *= 1 / (_LOG_MEANS[1] - _LOG_MEANS[0])
        np.clip(position, 0, len(_LOG_MEANS) - 1.000001, out=position)
        node = position.astype(np.intp)
        position -= node

        def interpolate(table: FloatArray) -> FloatArray:
            values: FloatArray = np.diff(table).take(node)
            values *= position
            values += table.take(node)
            return values

        return interpolate(self.multiplier), interpolate(self.df)


def abundant_genes(genes: int, df_residual: int) -> int:
    """How many of the most abundant genes set the shared dispersion."""
    share = 0.02 + 0.98 * (20 / (genes * np.sqrt(df_residual))) ** (1 / 3)
    return min(int(np.ceil(share * genes)), genes)


def quasi_variances(
    model: Regression, moments: DevianceMoments, scale: float, heavy_tails: bool
) -> QuasiVariances:
    """Each gene's s², if counts are ``scale`` times as variable as the negative binomial says."""
    counts = model.likelihood.at(moments.dispersion / scale)
    leverages = replace(model, likelihood=counts).information().leverages()
    counted = (leverages < 1 - 1e-4) & (model.mean > 0)
    multiplier, df = moments(model.mean / scale)
    if not counted.all():
        multiplier, df, leverages = multiplier * counted, df * counted, leverages * counted
    deviances = counts.deviances(model.mean)
    deviance, total_df = dot(deviances, multiplier), df.sum(axis=0) - dot(leverages, df)
    # Equal counts leave a deviance of rounding error alone.
    exact = deviance < 1e-12 * (1 + counts.y.max(axis=0) * 0.01)
    ratio = np.ones(len(deviance))
    if heavy_tails:
        squares = counts.pearson_squares(model.mean)
        pearson = np.fmax(squares.sum(axis=0), _sum_by_influence(squares, leverages))
        ratio = np.where(exact, 1, pearson / deviances.sum(axis=0))
    return QuasiVariances(np.where(exact, 0, deviance / total_df), total_df, ratio)


def _sum_by_influence(squares: FloatArray, leverages: FloatArray) -> FloatArray:
    """Each gene's sum of squares, with weights of mean 1 that grow as the squared leverage.

    A group's mean is as noisy as its own samples are, so the spread within a small group must not
    be diluted by a large one. The cap keeps a batch of two samples from deciding alone.
    """
    used = (leverages > 0).sum(axis=0)
    harmonic_mean = used / reciprocal(leverages).sum(axis=0)
    weights = np.minimum(leverages / harmonic_mean, _MOST_RELATIVE_LEVERAGE) ** 2
    total: FloatArray = dot(weights, squares) * used / weights.sum(axis=0)
    return total


def tail_factors(pearson_ratio: FloatArray, df: IntArray, prior_df: FloatArray) -> FloatArray:
    """By how much each gene's posterior variance understates the noise of a few very high counts.

    The deviance grows only in proportion to such a count, but the variance of a fitted mean grows
    with its square, as the Pearson sum does. Only the gene's own share of the posterior is raised.
    """
    excess = np.maximum(pearson_ratio / _USUAL_PEARSON_RATIO - 1, 0)
    return 1 + excess * df / (df + prior_df)


def variance_scale(variances: QuasiVariances, abundance: FloatArray) -> float:
    """The fourth power of the 90% quantile of the trend in s²^¼, and at least 1."""
    used = informative(variances.variance, variances.df)
    if not used.any():
        return 1
    trend = lowess(abundance[used], np.sqrt(np.sqrt(variances.variance[used])), 0.5, binned=True)
    return max(float(np.quantile(trend(abundance[used]), 0.9)), 1) ** 4
