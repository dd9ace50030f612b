"""A linear model's kernels: what it computes from one chunk of genes."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tidygene.design.contrasts import Contrast, contrast_rows
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import FloatArray, for_each_gene
from tidygene.engine.groups import Groups
from tidygene.engine.lowess import Curve
from tidygene.engine.status import Status
from tidygene.execution.batches import GeneBatch
from tidygene.models.linear import correlation, least_squares, sample_weights
from tidygene.models.linear import voom_weights as voom
from tidygene.models.linear.least_squares import (
    Correlation,
    Estimates,
    LinearComparison,
    LinearSummary,
    Observations,
)
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class Voom:
    """How counts become log CPM with weights."""

    library: FloatArray
    """Samples × 1: the library sizes with one read added. Any offset multiplies them."""
    trend: Curve | None = None
    pilot: "LinearModel | None" = None
    """The model whose fitted values the trend is read at."""

    def padded(self, batch: GeneBatch) -> FloatArray:
        """The library size that each count is divided by."""
        return batch.exposure(self.library)


@dataclass(frozen=True)
class LinearModel:
    """A design, and all that has been learnt from the genes together."""

    design: Design
    voom: Voom | None = None
    sample_weights: FloatArray | None = None
    correlation: Correlation | None = None

    def observe(self, batch: GeneBatch) -> Observations:
        """The response and weights that least squares sees."""
        weights = batch.weights
        if weights is None and batch.observed is not None:
            weights = batch.observed.astype(np.float64)
        if self.voom is None:
            y = batch.y if batch.offset is None else batch.y - batch.offset
            return self._with_noise(Observations(y, weights, batch.offset, sums=batch.sums))
        library = self.voom.padded(batch)
        data = Observations(voom.voom_log_cpm(batch.y, library), weights)
        if self.voom.trend is not None and self.voom.pilot is not None:
            basis = self.design.basis(batch.gene_specific)
            pilot = least_squares.least_squares(basis, self.voom.pilot._with_noise(data))
            log_count = least_squares.fitted_values(basis, pilot) + voom.log_millions(library)
            data = replace(
                data, weights=data.filled(voom.precision_weights(self.voom.trend, log_count))
            )
        return self._with_noise(data)

    def _with_noise(self, data: Observations) -> Observations:
        if self.sample_weights is not None:
            data = sample_weights.weighted(data, self.sample_weights)
        return replace(data, correlation=self.correlation) if self.correlation else data

    def summarize(self, batch: GeneBatch) -> LinearSummary:
        """Fit each gene."""
        data = self.observe(batch)
        summary = least_squares.summarize(
            least_squares.least_squares(self.design.basis(batch.gene_specific), data), data
        )
        if self.voom is not None:
            # The log CPM of zeros varies with library size alone, which is no evidence.
            empty = np.fmax.reduce(batch.y, axis=0) == 0
            summary.status[empty], summary.rss[empty] = Status.ALL_ZERO, 0
            summary.estimate[:, empty] = np.nan
        return summary

    def mean_and_sigma(self, batch: GeneBatch) -> tuple[FloatArray, FloatArray]:
        """For voom's trend: each gene's mean log₂ count, and its σ or NaN."""
        assert self.voom is not None
        summary = self.summarize(batch)
        shift = voom.log_millions(self.voom.padded(batch))
        mean_shift = shift.mean(
            axis=0, where=True if batch.observed is None or shift.shape[1] == 1 else batch.observed
        )
        sigma = np.sqrt(summary.rss / (summary.nobs - summary.rank))
        return summary.mean + mean_shift, np.where(summary.status == Status.ALL_ZERO, np.nan, sigma)

    def estimates(self, contrasts: list[Contrast], batch: GeneBatch) -> Estimates:
        """Of contrasts, each gene with its own covariance."""
        fit = least_squares.least_squares(
            self.design.basis(batch.gene_specific), self.observe(batch)
        )
        return fit.estimates(contrast_rows(self.design, contrasts, batch.gene_specific))

    def compare(
        self, hypotheses: list[Hypothesis], batch: GeneBatch
    ) -> tuple[LinearComparison, FloatArray]:
        """Hypotheses × genes; and for voom, the estimate wherever one coefficient is tested."""
        return self._compare(hypotheses, batch, self.observe(batch))

    def _compare(
        self, hypotheses: list[Hypothesis], batch: GeneBatch, data: Observations
    ) -> tuple[LinearComparison, FloatArray]:
        full = cache(
            lambda: least_squares.least_squares(self.design.basis(batch.gene_specific), data)
        )
        comparisons, estimates = [], np.full((len(hypotheses), batch.y.shape[1]), np.nan)
        for i, hypothesis in enumerate(hypotheses):
            larger, smaller = (
                full()
                if design is self.design
                else least_squares.least_squares(design.basis(batch.gene_specific), data)
                for design in (hypothesis.larger, hypothesis.smaller)
            )
            comparisons.append(least_squares.compare(larger, smaller))
            if self.voom is not None and (row := hypothesis.contrast) is not None:
                estimates[i] = larger.estimates(row).estimate[0]
        return LinearComparison(*map(np.array, zip(*comparisons, strict=True))), estimates

    def overall(
        self, hypothesis: Hypothesis, batch: GeneBatch
    ) -> tuple[LinearComparison, FloatArray]:
        """The test of all terms, and the part of the likelihood that is due to weights."""
        data = self.observe(batch)
        return self._compare([hypothesis], batch, data)[0], least_squares.log_precision(data)

    def diagnostics(self, weighted: bool, batch: GeneBatch) -> Columns:
        """broom's columns, null where a gene is not observed."""
        data, basis = self.observe(batch), self.design.basis(batch.gene_specific)
        fit = least_squares.least_squares(basis, data)
        summary, factors = least_squares.summarize(fit, data), fit.factorization
        fitted = least_squares.fitted_values(basis, fit)
        residuals = data.y - fitted if self.correlation else fit.residuals
        hat = np.minimum(for_each_gene(factors.leverages(), len(summary.rss)), 1)
        variance = np.where(summary.rss > 0, summary.rss / (summary.nobs - summary.rank), np.nan)
        spare = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
        root_weights = 1 if factors.weights is None else np.sqrt(factors.weights)
        standardized = fit.residuals * root_weights / np.sqrt(spare * variance)
        columns = {
            ".fitted": fitted if data.offset is None else fitted + data.offset,
            ".resid": residuals,
            ".hat": hat,
            ".std_resid": standardized,
            ".cooksd": standardized**2 * hat / (spare * summary.rank),
        }
        if batch.observed is not None:
            columns = {name: np.where(batch.observed, c, np.nan) for name, c in columns.items()}
        if weighted:
            columns[".weight"] = for_each_gene(data.precision(), len(summary.rss))
        return columns

    def correlations(self, blocks: Groups, batch: GeneBatch) -> FloatArray:
        """Each gene's own correlation within blocks."""
        each = correlation.gene_correlations(
            self.design.basis(batch.gene_specific), self.observe(batch), blocks
        )
        return (
            each
            if self.voom is None
            else np.where(np.fmax.reduce(batch.y, axis=0) > 0, each, np.nan)
        )

    def weight_evidence(self, batch: GeneBatch) -> FloatArray:
        """What these genes say about the samples' weights."""
        data = self.observe(batch)
        if self.voom is not None:
            data = replace(data, y=data.y * (np.fmax.reduce(batch.y, axis=0) > 0))
        return sample_weights.evidence(self.design.basis(batch.gene_specific), data)
