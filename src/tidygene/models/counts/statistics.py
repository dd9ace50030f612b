"""What is read from negative binomial fits: abundance, fold changes, Wald and score statistics."""

from functools import lru_cache

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray, apply, dot
from tidygene.engine.basis import Basis, build_basis
from tidygene.engine.solver import factorize
from tidygene.models.counts.negative_binomial import working_weights
from tidygene.models.counts.newton import Counts, Regression, fit_counts


@lru_cache(maxsize=8)
def _intercept(samples: int) -> Basis:
    return build_basis(np.ones((1, samples)))


def abundance(counts: Counts) -> FloatArray:
    """log₂ CPM, from an intercept-only fit with two reads added and φ = 0.05."""
    basis, padded = _intercept(len(counts.y)), counts.padded(2)
    rate = padded.y.sum(axis=0) / padded.exposure.sum(axis=0)
    start = np.nan_to_num(np.log(rate))[None] / basis.coefficients
    fit = fit_counts(basis, padded, np.array([0.05]), start)
    log_rate = basis.coefficients[0] * fit.parameters[0] + 0 * rate  # NaN with no data
    log_cpm: FloatArray = (log_rate + np.log(1e6)) / np.log(2)
    return log_cpm


def log2_fold_changes(fit: Regression, contrasts: FloatArray) -> FloatArray:
    """Contrasts of a refit with an eighth of a read added, so that they are finite."""
    padded = fit_counts(fit.basis, fit.counts.padded(0.125), fit.dispersion, fit.parameters)
    known = factorize(fit.basis, fit.counts.observed()).variances(contrasts)
    changes: FloatArray = apply(contrasts, padded.parameters) / np.log(2) + 0 * known
    return changes


def rise_from_slope(best: Regression, held: Regression) -> FloatArray:
    """The likelihood ratio statistic of two close fits: the score at one, times the way between."""
    scores = (held.counts.y - held.mean) / (1 + held.dispersion * held.mean)
    way = best.basis.expand(best.parameters - held.parameters)
    return abs(dot(scores, np.where(best.mean > 0, way, 0)))


def matching_interval(
    estimate: FloatArray, std_error: FloatArray, statistic: FloatArray, quantile: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """An interval that excludes zero just when ``statistic`` is larger in size than ``quantile``.

    The end away from zero is Wald's. Towards zero, the standard error moves linearly from its value
    at the estimate to the one that the test implies at zero, which is estimate over statistic.
    """
    size, strength, far = abs(estimate), abs(statistic), quantile * std_error
    shortfall = quantile / strength
    near = np.where(shortfall < 1, 1 / ((1 - shortfall) / far + 1 / size), size * shortfall)
    # Next to zero, estimate over statistic is rounding error over rounding error.
    near = np.where(strength > 0.1, near, far)
    positive = estimate > 0
    return estimate - np.where(positive, near, far), estimate + np.where(positive, far, near)


def wald(larger: Regression, smaller: Basis, df: IntArray) -> FloatArray:
    """The distance from the fitted log means to the smaller model. NaN if it is infinite."""
    information = larger.information()
    nested = factorize(smaller, information.weights)
    residuals = nested.regress(larger.basis.expand(larger.parameters))[1]
    finite = information.rank - nested.rank == df
    return np.where(finite, dot(nested.weigh(residuals), residuals), np.nan)


def score(larger: Basis, smaller: Regression) -> FloatArray:
    """The squared length of the larger model's score at the smaller model's fit."""
    mean, dispersion = smaller.mean, smaller.dispersion
    gradient = larger.project((smaller.counts.y - mean) / (1 + dispersion * mean))
    return dot(gradient, factorize(larger, working_weights(mean, dispersion)).solve(gradient))
