"""A linear model's kernels: what it computes from one batch of genes."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tidygene.design.contrasts import Contrast, contrast_offsets, contrast_rows
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import FloatArray, IntArray, for_each_gene
from tidygene.engine.groups import Groups
from tidygene.engine.status import Status
from tidygene.execution.batches import GeneBatch
from tidygene.models.linear import correlation, sample_weights
from tidygene.models.linear.comparison import LinearComparison, NestedPair, compare
from tidygene.models.linear.generalized import Correlation
from tidygene.models.linear.least_squares import (
    Estimates,
    LeastSquares,
    LinearSummary,
    Observations,
    fitted_values,
    least_squares,
    log_precision,
    summarize,
)
from tidygene.models.linear.response import LogCpm, Response
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class LinearModel:
    """A design, and all that has been learnt from the genes together."""

    design: Design
    response: Response = field(default_factory=Response)
    sample_weights: FloatArray | None = None
    correlation: Correlation | None = None

    def observe(self, batch: GeneBatch) -> Observations:
        """Give the response and weights that least squares sees."""
        return self.with_noise(self.response.observe(batch))

    def with_noise(self, data: Observations) -> Observations:
        """Multiply the samples' weights into those of some observations."""
        if self.sample_weights is None:
            return data
        return replace(data, weights=data.precision() * self.sample_weights[:, None])

    def _fit(
        self, batch: GeneBatch, data: Observations, design: Design | None = None
    ) -> LeastSquares:
        fit = least_squares((design or self.design).basis(batch.gene_specific), data)
        return fit if self.correlation is None else self.correlation.refit(fit, data.precision())

    def pilot_values(self, batch: GeneBatch, data: Observations) -> FloatArray:
        """Give the fitted values of log CPM that have no voom weights yet."""
        return fitted_values(self._fit(batch, self.with_noise(data)))

    def summarize(self, batch: GeneBatch) -> LinearSummary:
        """Fit each gene."""
        data = self.observe(batch)
        summary = summarize(self._fit(batch, data), data)
        # The log CPM of zeros varies with library size alone, which is no evidence.
        empty = np.flatnonzero(self.response.all_zero(batch))
        summary.status[empty], summary.rss[empty] = Status.ALL_ZERO, 0
        summary.estimate[:, empty] = np.nan
        return summary

    def mean_and_sigma(self, response: LogCpm, batch: GeneBatch) -> tuple[FloatArray, FloatArray]:
        """Give the points of voom's trend: each gene's mean log₂ count, and its σ or NaN."""
        summary = self.summarize(batch)
        sigma = np.sqrt(summary.rss / (summary.nobs - summary.rank))
        sigma[summary.status == Status.ALL_ZERO] = np.nan
        return response.mean_log_count(batch, summary.mean), sigma

    def estimates(self, contrasts: list[Contrast], batch: GeneBatch) -> Estimates:
        """Estimate contrasts, using each gene's own covariance."""
        fit = self._fit(batch, self.observe(batch))
        estimates = fit.estimates(contrast_rows(self.design, contrasts, batch.gene_specific))
        estimates.estimate[:] += self.offsets(contrasts, batch)
        estimates.estimate[:, self.response.all_zero(batch)] = np.nan
        return estimates

    def offsets(self, contrasts: list[Contrast], batch: GeneBatch) -> FloatArray:
        """Give what the offset adds to each contrast. For log CPM it is part of the library."""
        if self.response.is_log_cpm:
            return np.zeros((len(contrasts), 1))
        return contrast_offsets(self.design, contrasts, batch.gene_specific)

    def compare(self, pairs: list[NestedPair], batch: GeneBatch) -> LinearComparison:
        """Compare nested models, giving arrays of hypotheses × genes."""
        return self._compare(pairs, batch, self.observe(batch))

    def pair(self, hypothesis: Hypothesis) -> NestedPair:
        """Prepare a hypothesis for `compare`. With correlated samples, both models are fitted."""
        if self.correlation is not None:
            return NestedPair(hypothesis)
        return NestedPair.within(self.design, hypothesis)

    def _compare(
        self, pairs: list[NestedPair], batch: GeneBatch, data: Observations
    ) -> LinearComparison:
        fit = partial(self._fit, batch, data)
        return compare(self.design, pairs, fit, batch.gene_specific, self.response.is_log_cpm)

    def overall(self, test: Hypothesis, batch: GeneBatch) -> tuple[LinearComparison, FloatArray]:
        """Test all terms together, and give the part of the likelihood that is due to weights."""
        data = self.observe(batch)
        total = log_precision(data)
        if self.correlation is not None:
            total = total - self.correlation.log_determinant(data.precision())
        return self._compare([NestedPair(test)], batch, data), total

    def residuals(self, batch: GeneBatch) -> FloatArray:
        """Give the weighted or whitened residuals, which are 0 where a gene is not observed."""
        return self._fit(batch, self.observe(batch)).whitened_residuals()

    def diagnostics(self, weighted: bool, batch: GeneBatch) -> Columns:
        """Give broom's columns, which are NaN where a gene is not observed."""
        data = self.observe(batch)
        fit = self._fit(batch, data)
        summary = summarize(fit, data)
        variance = np.where(summary.rss > 0, summary.rss / (summary.nobs - summary.rank), np.nan)
        fitted, whitened = fitted_values(fit), fit.whitened_residuals()
        columns = broom_columns(data, fitted, whitened, fit.leverages(), variance, summary.rank)
        if not self.correlation:
            columns[".resid"] = np.where(np.isnan(data.y), np.nan, fit.residuals)
        if weighted:
            columns[".weight"] = for_each_gene(data.precision(), len(summary.rss))
        return columns

    def correlations(self, blocks: Groups, batch: GeneBatch) -> FloatArray:
        """Estimate each gene's own correlation within blocks."""
        basis = self.design.basis(batch.gene_specific)
        each = correlation.gene_correlations(basis, self.observe(batch), blocks)
        return np.where(self.response.all_zero(batch), np.nan, each)

    def correlation_scores(self, shared: Correlation, batch: GeneBatch) -> FloatArray:
        """Measure how far each gene's own correlation is from the shared one."""
        basis = self.design.basis(batch.gene_specific)
        each = correlation.scores(basis, self.observe(batch), shared)
        return np.where(self.response.all_zero(batch), np.nan, each)

    def weight_evidence(self, batch: GeneBatch) -> FloatArray:
        """Sum what these genes say about the samples' weights."""
        data, empty = self.observe(batch), self.response.all_zero(batch)
        if empty.any():
            data = replace(data, y=data.y * ~empty)
        return sample_weights.evidence(self.design.basis(batch.gene_specific), data)


def broom_columns(
    data: Observations,
    fitted: FloatArray,
    whitened_residuals: FloatArray,
    leverages: FloatArray,
    variance: FloatArray,
    rank: IntArray,
) -> Columns:
    """Give the fitted values with any offset, and the diagnostics, or NaN where not observed."""
    hat = np.minimum(for_each_gene(leverages, len(variance)), 1)
    spare = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
    standardized = whitened_residuals / np.sqrt(spare * variance)
    columns = {
        ".fitted": fitted if data.offset is None else fitted + data.offset,
        ".resid": data.y - fitted,
        ".hat": hat,
        ".std_resid": standardized,
        ".cooksd": standardized**2 * hat / (spare * rank),
    }
    if data.weights is None or data.weights.all():
        return columns
    return {name: np.where(data.weights > 0, column, np.nan) for name, column in columns.items()}
