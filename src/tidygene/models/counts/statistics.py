"""What is read from negative binomial fits: abundance, fold changes, Wald and score statistics."""

from functools import lru_cache

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray, apply, dot
from tidygene.engine.basis import Basis, build_basis
from tidygene.engine.newton import Glm
from tidygene.engine.solver import factorize
from tidygene.models.counts.negative_binomial import NegativeBinomial, Regression


@lru_cache(maxsize=8)
def _intercept(samples: int) -> Basis:
    return build_basis(np.ones((1, samples)))


def abundance(counts: NegativeBinomial) -> FloatArray:
    """Each gene's log₂ CPM, from an intercept-only fit with two reads added."""
    basis, padded = _intercept(len(counts.y)), counts.padded(2)
    rate = padded.y.sum(axis=0) / padded.exposure.sum(axis=0)
    start = np.nan_to_num(np.log(rate))[None] / basis.coefficients
    log_rate = basis.coefficients[0] * Glm(basis, padded).fit(start).parameters[0]
    return np.where(np.isnan(rate), np.nan, (log_rate + np.log(1e6)) / np.log(2))


def padded_fit(fit: Regression) -> Regression:
    """A refit with an eighth of a read added to each count, so that every estimate is finite."""
    return Glm(fit.basis, fit.likelihood.padded(0.125)).fit(fit.parameters)


def log2_fold_changes(padded: Regression, contrasts: FloatArray) -> FloatArray:
    """The contrasts of a padded fit on the log₂ scale, or NaN where they are not estimable."""
    design_variances = factorize(padded.basis, padded.likelihood.observed()).variances(contrasts)
    changes = apply(contrasts, padded.parameters) / np.log(2)
    return np.where(np.isnan(design_variances), np.nan, changes)


def rise_from_slope(best: Regression, held: Regression) -> FloatArray:
    """The likelihood ratio statistic of two close fits: the score at one, times the way between."""
    scores = held.likelihood.derivatives(held.mean)[0]
    way = best.basis.expand(best.parameters - held.parameters)
    return abs(dot(scores, np.where(best.mean > 0, way, 0)))


def matching_interval(
    estimate: FloatArray, std_error: FloatArray, statistic: FloatArray, quantile: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """An interval that excludes zero just when ``statistic`` is larger in size than ``quantile``.

    The end away from zero is Wald's. Towards zero, the standard error moves linearly from its value
    at the estimate to the one that the test implies at zero, which is estimate over statistic.
    Beyond zero it is Wald's again. Where there is no statistic, the whole interval is Wald's.
    """
    size, far = abs(estimate), quantile * std_error
    strength = np.where(np.isnan(statistic), size / std_error, statistic * np.sign(estimate))
    short_of_zero = 1 / ((1 - quantile / strength) / far + 1 / size)
    near = np.where(strength > quantile, short_of_zero, size + (quantile - strength) * std_error)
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
    gradient = larger.project(smaller.likelihood.derivatives(smaller.mean)[0])
    information = factorize(larger, smaller.likelihood.weights(smaller.mean))
    return dot(gradient, information.solve(gradient))
