"""The negative binomial distribution: mean μ and variance μ + φμ²."""

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.engine.special import log_gamma_remainder

POISSON = 1e-100
"""Stands for φ = 0 in formulas that divide by φ. They then give the Poisson's values exactly."""


def log_ratio(y: FloatArray, mean: FloatArray, size: FloatArray) -> FloatArray:
    """log((y + θ)/(μ + θ)), accurate both where the ratio is near 1 and where it is near 0."""
    excess = y - mean
    excess /= mean + size
    if excess.min(initial=0) > -0.9999:
        return np.log1p(excess, out=excess)
    near_one = np.log1p(np.maximum(excess, -0.5))
    return np.where(excess > -0.5, near_one, np.log((y + size) / (mean + size)))


def unit_deviances(y: FloatArray, mean: FloatArray, dispersion: FloatArray) -> FloatArray:
    """Twice the log-likelihood that each count loses at ``mean``. 0 where both are 0."""
    size = 1 / np.maximum(dispersion, POISSON)
    # The clamps turn 0·log 0 into 0, and keep a ratio that rounds to zero finite.
    first = np.maximum(y, 1e-200) / np.maximum(mean, 1e-200)
    np.log(first, out=first)
    first *= y
    second = log_ratio(y, mean, size)
    second *= y + size
    first -= second
    first *= 2
    deviances: FloatArray = np.maximum(first, 0, out=first)
    return deviances


def pearson_squares(y: FloatArray, mean: FloatArray, dispersion: FloatArray) -> FloatArray:
    """Each count's squared distance from ``mean``, over its variance. 0 where both are 0."""
    return (y - mean) ** 2 / np.maximum(mean * (1 + dispersion * mean), 1e-200)


def saturated_log_density(y: FloatArray, dispersion: FloatArray) -> FloatArray:
    """The log probability of each count at μ = y, which is 0 for a count of 0."""
    size = 1 / np.maximum(dispersion, POISSON)
    positive = np.where(y > 0, y, 1)
    poisson = -0.5 * np.log(2 * np.pi * positive) - log_gamma_remainder(positive)
    excess = log_gamma_remainder(y + size) - log_gamma_remainder(size) - 0.5 * np.log1p(y / size)
    density: FloatArray = poisson * (y > 0) + excess
    return density


def log_density(y: FloatArray, mean: FloatArray, dispersion: FloatArray) -> FloatArray:
    """Accurate at any count and any dispersion, since no two large terms cancel."""
    return saturated_log_density(y, dispersion) - unit_deviances(y, mean, dispersion) / 2


def working_weights(mean: FloatArray, dispersion: FloatArray) -> FloatArray:
    """Each count's expected information about log μ."""
    return mean / (1 + dispersion * mean)
