"""The negative binomial likelihood, with a log link: mean μ and variance μ + φμ².

These functions are the inner loop of every count model, so they work in place where they can.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, of_genes
from tidygene.engine.newton import GlmFit
from tidygene.engine.special import log_gamma_remainder

# This stands for φ = 0 in formulas that divide by φ. They then give the Poisson's values exactly.
_POISSON = 1e-100
# Added to a count or a mean, this turns 0·log 0 and 0/0 into 0, and changes nothing else.
_TINY = 1e-200


@dataclass(frozen=True)
class NegativeBinomial:
    """Some genes' counts and their dispersions, as a `newton.Likelihood`."""

    y: FloatArray
    """The counts, as samples × genes; 0 where they are not observed."""
    exposure: FloatArray
    """What multiplies a gene's rate in each sample; 0 where the count is not observed."""
    dispersion: FloatArray
    """Each gene's φ, or one for all."""

    def of_genes(self, genes: IntArray) -> Self:
        return type(self)(*(of_genes(a, genes) for a in (self.y, self.exposure, self.dispersion)))

    def at(self, dispersion: FloatArray | float) -> Self:
        """The same counts at another dispersion."""
        return replace(self, dispersion=np.atleast_1d(dispersion))

    def padded(self, reads: float) -> Self:
        """With ``reads`` added at the mean library size, so that no estimate is infinite."""
        mean = self.exposure.sum(axis=0) / np.maximum((self.exposure > 0).sum(axis=0), 1)
        added = reads * self.exposure / np.where(mean > 0, mean, 1)
        return replace(self, y=self.y + added, exposure=self.exposure + 2 * added)

    def observed(self) -> FloatArray | None:
        return None if self.exposure.all() else (self.exposure > 0).astype(np.float64)

    def rough_predictor(self) -> FloatArray:
        return np.log((self.y + 0.5) / np.where(self.exposure > 0, self.exposure, 1))

    def mean(self, predictor: FloatArray) -> FloatArray:
        mean = np.clip(predictor, -300, 300)
        np.exp(mean, out=mean)
        mean *= self.exposure
        return mean

    def derivatives(self, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The slopes (y − μ)/(1 + φμ), and the curvatures μ(1 + φy)/(1 + φμ)²."""
        inflation = self._inflation(mean)
        slope = self.y - mean
        slope /= inflation
        curvature = self._inflation(self.y)
        curvature *= mean
        curvature /= inflation
        curvature /= inflation
        return slope, curvature

    def _inflation(self, mean: FloatArray) -> FloatArray:
        """1 + φμ: the variance over the Poisson's. It is a new array, which may be overwritten."""
        inflation = self.dispersion * mean
        inflation += 1
        return inflation

    def weights(self, mean: FloatArray) -> FloatArray:
        inflation = self._inflation(mean)
        return np.divide(mean, inflation, out=inflation)

    def bounds(self) -> FloatArray:
        return np.where(self.y == 0, -1.0, 0.0)

    def flattens(self, mean: FloatArray) -> BoolArray:
        return self.dispersion * mean < 1

    def pearson_squares(self, mean: FloatArray) -> FloatArray:
        """Each count's squared distance from ``mean``, over its variance. 0 where both are 0."""
        variance = self._inflation(mean)
        variance *= mean
        variance += _TINY
        return np.divide((self.y - mean) ** 2, variance, out=variance)

    def deviances(self, mean: FloatArray) -> FloatArray:
        y, size = self.y, 1 / np.maximum(self.dispersion, _POISSON)
        deviances = np.log((y + _TINY) / (mean + _TINY))
        deviances *= y
        second = log_ratio(y, mean, size)
        second *= y + size
        deviances -= second
        deviances *= 2
        # Only rounding makes one negative.
        return np.abs(deviances, out=deviances)

    def log_densities(self, mean: FloatArray) -> FloatArray:
        # The saturated density is written with remainders, so that no two large terms cancel.
        y, size = self.y, 1 / np.maximum(self.dispersion, _POISSON)
        positive = np.where(y > 0, y, 1)
        poisson = -0.5 * np.log(2 * np.pi * positive) - log_gamma_remainder(positive)
        excess = log_gamma_remainder(y + size) - log_gamma_remainder(size) - np.log1p(y / size) / 2
        densities: FloatArray = poisson * (y > 0) + excess - self.deviances(mean) / 2
        return densities


Regression = GlmFit[NegativeBinomial]


def log_ratio(y: FloatArray, mean: FloatArray, size: FloatArray) -> FloatArray:
    """log((y + θ)/(μ + θ)) for θ = 1/φ, accurate both where the ratio is near 1 and near 0."""
    excess = y - mean
    excess /= mean + size
    if excess.min(initial=0) > -0.9999:
        return np.log1p(excess, out=excess)
    near_one = np.log1p(np.maximum(excess, -0.5))
    return np.where(excess > -0.5, near_one, np.log((y + size) / (mean + size)))
