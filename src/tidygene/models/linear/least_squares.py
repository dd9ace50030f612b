"""Weighted least squares for a batch of genes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tidygene.engine.arrays import EPSILON, FloatArray, IntArray, apply, dot, for_each_gene
from tidygene.engine.basis import Basis
from tidygene.engine.solver import Factorization, factorize
from tidygene.engine.status import Status

_CLOSE_FIT = 0.01
"""Below this ratio of residual to explained sum of squares, subtracting would lose two digits."""


@dataclass(frozen=True)
class Observations:
    """The response and weights of a batch of genes, ready for any linear model."""

    y: FloatArray
    """Samples × genes, less any offset. NaN where not observed."""
    weights: FloatArray | None
    """They are 0 where a gene is not observed. None stands for weights that are all 1."""
    offset: FloatArray | None = None
    sums: FloatArray | None = None
    """Each gene's sum of the response, if that is known already."""

    def precision(self) -> FloatArray:
        """Give the weights as an array, even if all are 1."""
        return np.ones((len(self.y), 1)) if self.weights is None else self.weights

    def counts(self) -> IntArray:
        """Count each gene's observed samples."""
        return for_each_gene((self.precision() > 0).sum(axis=0), self.y.shape[1])

    def filled(self, values: FloatArray) -> FloatArray:
        """Set the values that are not observed to 0, in place, and give them back."""
        if self.weights is not None and not self.weights.all():
            np.copyto(values, 0, where=self.weights == 0)
        return values

    def means(self) -> FloatArray:
        """Give each gene's unweighted mean response."""
        y = self.y if self.offset is None else self.y + self.offset
        sums: FloatArray = y.sum(axis=0) if self.sums is None else self.sums
        if np.isnan(sums).any():
            sums = self.filled(y.copy()).sum(axis=0)
        return sums / self.counts()


@dataclass
class LeastSquares:
    """One model, fitted to a batch of genes."""

    factorization: Factorization
    parameters: FloatArray
    shift: FloatArray
    """What was taken off each gene first, so that a large mean costs no accuracy."""
    y: FloatArray
    """The response less the shift."""
    explained: FloatArray
    """The sum of squares that the model explains."""
    _residuals: FloatArray | None = None

    @property
    def residuals(self) -> FloatArray:
        """The residuals of ``y``, which are formed when first needed."""
        if self._residuals is None:
            self._residuals = self.factorization.residuals(self.y, self.parameters)
        return self._residuals

    def rss(self) -> FloatArray:
        """Give each gene's residual sum of squares."""
        factors = self.factorization
        if factors.delicate or factors.weights is not None or factors.basis.columns.shape[2] > 1:
            return self.squares(self.residuals)
        # On one well-conditioned design, only a gene that is fitted closely needs its residuals.
        rss = self.squares(self.y) - self.explained
        close = np.flatnonzero(rss <= _CLOSE_FIT * self.explained)
        rss[close] = self.squares(factors.residuals(self.y[:, close], self.parameters[:, close]))
        return rss

    def squares(self, values: FloatArray) -> FloatArray:
        """Give each gene's weighted sum of squares of ``values``."""
        return dot(self.factorization.weigh(values), values)

    def whitened_residuals(self) -> FloatArray:
        """Give residuals whose plain sum of squares is the RSS. They are 0 where not observed."""
        weights = self.factorization.weights
        return self.residuals if weights is None else self.residuals * np.sqrt(weights)

    def leverages(self) -> FloatArray:
        """Give the diagonal of each gene's hat matrix."""
        return self.factorization.leverages()

    def unscaled_variances(self, contrasts: FloatArray) -> FloatArray:
        """Give the variances over σ² of contrasts of the parameters, or NaN if not estimable."""
        return self.factorization.variances(contrasts, self.factorization.basis.drops)

    def estimates(self, contrasts: FloatArray | None) -> "Estimates":
        """Estimate contrasts (contrasts × coefficients × genes), or else every coefficient."""
        basis = self.factorization.basis
        translated = basis.translate(contrasts)
        variance = self.unscaled_variances(translated)
        estimate = apply(translated, self.parameters)
        if basis.constant is not None:
            share = basis.constant[:, None]
            estimate += (share if contrasts is None else apply(contrasts, share)) * self.shift
        np.copyto(estimate, np.nan, where=np.isnan(variance))
        return Estimates(estimate, for_each_gene(variance, len(self.shift)))


class Estimates(NamedTuple):
    """Estimates as contrasts × genes, with NaN for those that a gene cannot estimate."""

    estimate: FloatArray
    unscaled_variance: FloatArray


class LinearSummary(NamedTuple):
    """What a linear fit keeps of each gene."""

    estimate: FloatArray
    unscaled_variance: FloatArray
    rss: FloatArray
    nobs: IntArray
    rank: IntArray
    mean: FloatArray
    status: IntArray


def least_squares(basis: Basis, data: Observations) -> LeastSquares:
    """Fit each gene on its observed samples."""
    shift = np.zeros(data.y.shape[1])
    if basis.constant is not None:
        # A value of the gene's own, unlike its mean, leaves exact zeros when it is constant.
        shift = data.y[0].copy()
        if data.weights is not None and np.isnan(shift).any():
            shift = np.nan_to_num(np.fmax.reduce(data.y, axis=0))
    y, factorization = data.filled(data.y - shift), factorize(basis, data.weights)
    parameters, explained = factorization.estimate(y)
    return LeastSquares(factorization, parameters, shift, y, explained)


def summarize(fit: LeastSquares, data: Observations) -> LinearSummary:
    """Keep each gene's coefficients, residual sum of squares and status."""
    rss = fit.rss()
    status, rank = gene_status(fit, data, rss), for_each_gene(fit.factorization.rank, len(rss))
    rss[status != Status.OK] = 0
    return LinearSummary(*fit.estimates(None), rss, data.counts(), rank, data.means(), status)


def gene_status(fit: LeastSquares, data: Observations, rss: FloatArray) -> IntArray:
    """Tell which genes have residuals that are more than rounding error, and why others do not."""
    nobs, rank = data.counts(), fit.factorization.rank
    rounding = (4 * EPSILON * fit.shift) ** 2 * data.precision().sum(axis=0)
    total = rss + fit.explained
    exact = (rss <= 1e-22 * total + rounding) | (nobs <= rank)
    status = np.zeros(len(rss), np.uint8)
    if exact.any():
        status[exact] = Status.PERFECT_FIT
        status[total <= rounding] = Status.CONSTANT
        status[nobs <= rank] = Status.NO_RESIDUAL_DF
        status[nobs == 0] = Status.NO_DATA
    return status


def log_precision(data: Observations) -> FloatArray:
    """Give the sum of each gene's log weights, which enters its likelihood."""
    weights = data.precision()
    total = np.log(np.where(weights > 0, weights, 1)).sum(axis=0)
    return for_each_gene(total, data.y.shape[1])


def fitted_values(fit: LeastSquares) -> FloatArray:
    """Give Xβ at every sample, observed or not, without the offset."""
    return fit.factorization.basis.expand(fit.parameters) + fit.shift


def centred_effect(fit: LeastSquares, data: Observations, rows: FloatArray) -> FloatArray:
    """``rows`` (samples × p × genes) times the coefficients, centred on each gene's samples.

    NaN for a gene whose observed samples do not determine that.
    """
    factors, basis = fit.factorization, fit.factorization.basis
    to_coefficients = replace(basis, aliased=basis.aliased[:0]).translate(None)

    def effect(parameters: FloatArray) -> FloatArray:
        values = data.filled(apply(rows, apply(to_coefficients, parameters)))
        return data.filled(values - values.sum(axis=0) / data.counts())

    # The effect is determined if it ignores a generic direction that the gene's data cannot see.
    generic = for_each_gene(np.sin(1.0 + np.arange(basis.rank)[:, None] ** 2), len(fit.shift))
    unseen = generic - factors.regress(basis.expand(generic))[0]
    size = np.abs(effect(generic)).max(axis=0)
    determined = np.abs(effect(unseen)).max(axis=0) <= 1e-7 * size + 1e-12
    return np.where(determined, effect(fit.parameters), np.nan)
