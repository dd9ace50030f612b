"""A negative binomial model's kernels: what it computes from one chunk of genes."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from tidygene.design.contrasts import Contrast, contrast_rows
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, apply, for_each_gene
from tidygene.engine.basis import Basis
from tidygene.engine.solver import factorize
from tidygene.engine.status import Status
from tidygene.execution.batches import GeneBatch
from tidygene.models.counts import quasi, statistics
from tidygene.models.counts.dispersion import adjusted_likelihood, fit_with_dispersion
from tidygene.models.counts.negative_binomial import unit_deviances, working_weights
from tidygene.models.counts.newton import (
    Constraint,
    Counts,
    Regression,
    fit_counts,
    without_dropped,
)
from tidygene.results.inference import Test
from tidygene.results.tables import Columns

Mode = Literal["shared", "per_gene", "known"]


class CountSummary(NamedTuple):
    """What a count fit keeps of each gene."""

    parameters: FloatArray
    dispersion: FloatArray
    nobs: IntArray
    rank: IntArray
    status: IntArray


class Effects(NamedTuple):
    """Contrasts × genes."""

    estimate: FloatArray
    """NaN where it is infinite or not estimable."""
    unscaled_variance: FloatArray
    log2_fold_change: FloatArray
    """NaN where it is not estimable."""
    roots: list[FloatArray]
    """For each null value, the signed root of the likelihood ratio statistic."""


class CountComparison(NamedTuple):
    """Hypotheses × genes."""

    chi_square: FloatArray
    df: IntArray
    rank: IntArray
    """Of the larger model."""
    converged: BoolArray
    log2_fold_change: FloatArray


@dataclass(frozen=True)
class CountModel:
    """A design, and the samples' exposures. Kernels restart from the parameters that were kept."""

    design: Design
    exposure: FloatArray
    """Samples × 1: the effective library sizes, or ones. Any offset multiplies them."""
    mode: Mode
    normalized: bool

    def counts(self, batch: GeneBatch) -> Counts:
        """The counts and exposures that the likelihood sees."""
        exposure = batch.exposure(self.exposure)
        if batch.observed is None:
            return Counts(batch.y, exposure)
        return Counts(np.where(batch.observed, batch.y, 0), exposure * batch.observed)

    def abundance(self, batch: GeneBatch) -> FloatArray:
        """Each gene's log₂ CPM or, with no library sizes, its log₂ mean count."""
        counts = self.counts(batch)
        if self.normalized and batch.offset is not None:
            library = self.exposure * batch.relative_exposure()
            counts = Counts(counts.y, library * (counts.exposure > 0))
        elif not self.normalized and batch.offset is None:
            counts = Counts(counts.y, counts.exposure * 1e6)
        return statistics.abundance(counts)

    def refit(
        self,
        batch: GeneBatch,
        dispersion: FloatArray,
        start: FloatArray | None,
        settled: BoolArray | None = None,
    ) -> Regression:
        """The full model at known dispersions. ``settled`` genes are at their maximum already."""
        counts = self.counts(batch)
        basis = without_dropped(self.design.basis(batch.gene_specific), counts)
        return fit_counts(basis, counts, dispersion, start, settled=settled)

    def _fit(
        self,
        basis: Basis,
        counts: Counts,
        dispersion: FloatArray,
        constraint: Constraint | None = None,
    ) -> Regression:
        basis = without_dropped(basis, counts)
        if self.mode == "per_gene":
            return fit_with_dispersion(basis, counts, constraint)
        return fit_counts(basis, counts, dispersion, constraint=constraint)

    def _misfit(self, fit: Regression) -> FloatArray:
        """−2 log-likelihood, up to a constant. Deviances at two dispersions are not comparable."""
        return -2 * fit.log_likelihood() if self.mode == "per_gene" else fit.deviance()

    def summarize(self, batch: GeneBatch, dispersion: FloatArray) -> CountSummary:
        """Fit each gene."""
        return self._summary(
            self._fit(self.design.basis(batch.gene_specific), self.counts(batch), dispersion)
        )

    def _summary(self, fit: Regression) -> CountSummary:
        genes = fit.mean.shape[1]
        nobs = for_each_gene((fit.counts.exposure > 0).sum(axis=0), genes)
        rank = for_each_gene(factorize(fit.basis, fit.counts.observed()).rank, genes)
        status = np.zeros(genes, np.uint8)
        status[fit.separated()] = Status.SEPARATED
        status[~fit.converged] = Status.NOT_CONVERGED
        if self.mode != "known":
            status[nobs <= rank] = Status.NO_RESIDUAL_DF
        status[~fit.counts.y.any(axis=0)] = Status.ALL_ZERO
        status[nobs == 0] = Status.NO_DATA
        return CountSummary(fit.parameters, fit.dispersion, nobs, rank, status)

    def quasi(
        self,
        moments: quasi.DevianceMoments,
        scale: float,
        batch: GeneBatch,
        dispersion: FloatArray,
        start: FloatArray | None = None,
        settled: BoolArray | None = None,
    ) -> tuple[CountSummary, quasi.QuasiVariances]:
        """Fit each gene, and find its quasi-likelihood variance."""
        fit = self.refit(batch, dispersion, start, settled)
        return self._summary(fit), quasi.quasi_variances(fit, moments, scale)

    def profile(
        self, batch: GeneBatch, dispersion: FloatArray, start: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Each gene's adjusted likelihood, and its parameters."""
        fit = self.refit(batch, dispersion, start)
        return adjusted_likelihood(fit), fit.parameters

    def effects(
        self,
        contrasts: list[Contrast],
        nulls: list[float],
        batch: GeneBatch,
        dispersion: FloatArray,
        start: FloatArray,
        settled: BoolArray,
    ) -> Effects:
        """Estimate contrasts, and test each against these null values by the likelihood."""
        fit = self.refit(batch, dispersion, start, settled)
        rows = fit.basis.translate(contrast_rows(self.design, contrasts, batch.gene_specific))
        variance = fit.information().variances(rows)
        estimate = apply(rows, fit.parameters) + 0 * variance
        fold_change = statistics.log2_fold_changes(fit, rows)
        misfit = self._misfit(fit) if nulls else np.zeros(1)
        roots = [np.empty(estimate.shape) for _ in nulls]
        for value, root in zip(nulls, roots, strict=True):
            for i, row in enumerate(np.nan_to_num(rows)):
                held = self._fit(fit.basis, fit.counts, dispersion, Constraint(row, value))
                side = np.where(np.isnan(estimate[i]), fold_change[i], estimate[i] - value)
                rise = self._misfit(held) - misfit
                # Taking the root of a tiny difference would magnify its rounding error.
                if (tiny := rise < 1e-5).any():
                    rise = np.where(tiny, statistics.rise_from_slope(fit, held), rise)
                root[i] = np.where(held.converged, np.sign(side) * np.sqrt(rise), np.nan)
        return Effects(estimate, for_each_gene(variance, len(dispersion)), fold_change, roots)

    def compare(
        self,
        hypotheses: list[Hypothesis],
        test: Test,
        batch: GeneBatch,
        dispersion: FloatArray,
        start: FloatArray,
        settled: BoolArray,
    ) -> CountComparison:
        """Compare nested models. With a dispersion for each gene, each model has its own."""
        counts, genes = self.counts(batch), batch.y.shape[1]
        full = cache(lambda: self.refit(batch, dispersion, start, settled))
        rows = []
        for hypothesis in hypotheses:
            larger, smaller = (
                full()
                if design is self.design
                else self._fit(design.basis(batch.gene_specific), counts, dispersion)
                for design in (hypothesis.larger, hypothesis.smaller)
            )
            rank, fewer = (
                for_each_gene(factorize(fit.basis, counts.observed()).rank, genes)
                for fit in (larger, smaller)
            )
            if test == "wald":
                chi_square = statistics.wald(larger, smaller.basis, rank - fewer)
            elif test == "score":
                chi_square = statistics.score(larger.basis, smaller)
            else:
                chi_square = self._misfit(smaller) - self._misfit(larger)
            fold_change = np.full(genes, np.nan)
            if (row := hypothesis.contrast) is not None:
                fold_change = statistics.log2_fold_changes(larger, larger.basis.translate(row))[0]
            rows.append(
                (chi_square, rank - fewer, rank, larger.converged & smaller.converged, fold_change)
            )
        return CountComparison(*map(np.array, zip(*rows, strict=True)))

    def goodness(
        self, batch: GeneBatch, dispersion: FloatArray, start: FloatArray, settled: BoolArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each gene's log-likelihood and deviance."""
        fit = self.refit(batch, dispersion, start, settled)
        return fit.log_likelihood(), fit.deviance()

    def diagnostics(
        self,
        batch: GeneBatch,
        dispersion: FloatArray,
        start: FloatArray,
        variance: FloatArray,
        prior_variance: FloatArray,
    ) -> Columns:
        """broom's columns, null where a gene is not observed.

        Cook's distance is scaled by the prior's variance, since an outlier inflates the gene's own.
        """
        fit = self.refit(batch, dispersion, start)
        y, mean, information = fit.counts.y, fit.mean, fit.information()
        hat = np.minimum(information.leverages(), 1)
        spare = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
        residuals = np.sign(y - mean) * np.sqrt(unit_deviances(y, mean, dispersion))
        pearson = np.where(mean > 0, (y / mean - 1) ** 2 * working_weights(mean, dispersion), 0)
        columns = {
            ".fitted": mean,
            ".resid": residuals,
            ".hat": hat,
            ".std_resid": residuals / np.sqrt(spare * variance),
            ".cooksd": pearson * hat / (spare**2 * prior_variance * information.rank),
        }
        return {name: np.where(fit.counts.exposure > 0, c, np.nan) for name, c in columns.items()}
