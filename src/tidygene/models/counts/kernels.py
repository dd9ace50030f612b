"""A negative binomial model's kernels: what it computes from one batch of genes."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from tidygene.design.contrasts import Contrast, contrast_rows
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, apply, for_each_gene
from tidygene.engine.newton import Constraint, Glm, without_dropped
from tidygene.engine.solver import factorize
from tidygene.engine.status import Status
from tidygene.execution.batches import GeneBatch
from tidygene.models.counts import statistics
from tidygene.models.counts.dispersion import fit_with_dispersion, resistant_dispersion
from tidygene.models.counts.negative_binomial import NegativeBinomial, Regression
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


class CountEffects(NamedTuple):
    """Estimates of contrasts, as contrasts × genes."""

    estimate: FloatArray
    """NaN where it is infinite or not estimable."""
    unscaled_variance: FloatArray
    log2_fold_change: FloatArray
    """NaN where it is not estimable."""
    log2_unscaled_variance: FloatArray
    roots: list[FloatArray]
    """For each null value, the signed root of the likelihood ratio statistic."""


class CountComparison(NamedTuple):
    """Comparisons of nested models, as hypotheses × genes."""

    chi_square: FloatArray
    df: IntArray
    larger_rank: IntArray
    converged: BoolArray
    log2_fold_change: FloatArray


@dataclass(frozen=True)
class CountModel:
    """A design and the samples' exposures, with the kernels that fit and test it.

    Fitted means are too large to keep. So a kernel restores them with `refit`, to which it passes
    the ``kept`` arrays: the genes' dispersions and parameters, and which of them are settled.
    """

    design: Design
    exposure: FloatArray
    """Samples × 1: the effective library sizes, or ones. Any offset multiplies them."""
    mode: Mode
    normalized: bool

    def _glm(
        self, design: Design, batch: GeneBatch, dispersion: FloatArray
    ) -> Glm[NegativeBinomial]:
        counts = _counts(batch, batch.exposure(self.exposure), dispersion)
        basis = design.basis(batch.gene_specific)
        return Glm(without_dropped(basis, counts.observed(), batch.y.shape[1]), counts)

    def _fit(self, glm: Glm[NegativeBinomial]) -> Regression:
        return fit_with_dispersion(glm) if self.mode == "per_gene" else glm.fit()

    def _constrained(self, fit: Regression, constraint: Constraint) -> Regression:
        if self.mode == "per_gene":
            return fit_with_dispersion(Glm(fit.basis, fit.likelihood, constraint=constraint))
        return fit.constrained(constraint)

    def _misfit(self, fit: Regression) -> FloatArray:
        """−2 log-likelihood, up to a constant. Deviances at two dispersions are not comparable."""
        return -2 * fit.log_likelihood() if self.mode == "per_gene" else fit.deviance()

    def cpm_library(self, batch: GeneBatch) -> FloatArray:
        """Give the sizes that CPM are per million of. With none, a CPM is a count."""
        if batch.offset is None:
            return self.exposure if self.normalized else self.exposure * 1e6
        if self.normalized:
            return self.exposure * batch.relative_exposure()
        return batch.exposure(self.exposure)

    def abundance(self, batch: GeneBatch) -> FloatArray:
        """Give each gene's log₂ CPM or, with no library sizes, its log₂ mean count."""
        return statistics.abundance(_counts(batch, self.cpm_library(batch), np.array([0.05])))

    def first_fit(self, batch: GeneBatch, dispersion: FloatArray) -> CountSummary:
        """Fit each gene at these dispersions or, if each is to have its own, at the best."""
        return self.summarize(self._fit(self._glm(self.design, batch, dispersion)))

    def refit(
        self,
        batch: GeneBatch,
        dispersion: FloatArray,
        start: FloatArray | None = None,
        settled: BoolArray | None = None,
    ) -> Regression:
        """Fit at known dispersions. The ``settled`` genes are at their maximum already."""
        return self._glm(self.design, batch, dispersion).fit(start, settled)

    def summarize(self, fit: Regression) -> CountSummary:
        """Reduce a fit to what is kept of it, from which it can be restored."""
        nobs = for_each_gene((fit.likelihood.exposure > 0).sum(axis=0), len(fit.converged))
        rank = _rank(fit)
        status = np.zeros(len(nobs), np.uint8)
        status[fit.separated()] = Status.SEPARATED
        status[~fit.converged] = Status.NOT_CONVERGED
        if self.mode != "known":
            status[nobs <= rank] = Status.NO_RESIDUAL_DF
        status[~fit.likelihood.y.any(axis=0)] = Status.ALL_ZERO
        status[nobs == 0] = Status.NO_DATA
        return CountSummary(fit.parameters, fit.likelihood.dispersion, nobs, rank, status)

    def effects(
        self, contrasts: list[Contrast], nulls: list[float], batch: GeneBatch, *kept: Any
    ) -> CountEffects:
        """Estimate contrasts, and test each against these null values by the likelihood."""
        fit = self.refit(batch, *kept)
        rows = fit.basis.translate(contrast_rows(self.design, contrasts, batch.gene_specific))
        variance = for_each_gene(fit.information().variances(rows), len(fit.converged))
        estimate = np.where(np.isnan(variance), np.nan, apply(rows, fit.parameters))
        padded = statistics.padded_fit(fit)
        fold_change = statistics.log2_fold_changes(padded, rows)
        log2_variance = padded.information().variances(rows) / np.log(2) ** 2
        misfit = self._misfit(fit) if nulls else np.zeros(1)
        roots = [np.empty(estimate.shape) for _ in nulls]
        for value, root in zip(nulls, roots, strict=True):
            side = np.sign(np.where(np.isnan(estimate), fold_change, estimate - value))
            for i, row in enumerate(np.nan_to_num(rows)):
                held = self._constrained(fit, Constraint(row, value))
                rise = self._misfit(held) - misfit
                # Taking the root of a tiny difference would magnify its rounding error.
                if (tiny := rise < 1e-5).any():
                    rise = np.where(tiny, statistics.rise_from_slope(fit, held), rise)
                root[i] = np.where(held.converged, side[i] * np.sqrt(rise), np.nan)
        return CountEffects(estimate, variance, fold_change, log2_variance, roots)

    def log2_cpm(
        self, points: list[Contrast], batch: GeneBatch, *kept: Any
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Give the fitted means at points, their unscaled variances, and which are not estimable.

        A mean is NaN also where it is zero, because all the counts that inform it are.
        """
        fit, genes = self.refit(batch, *kept), batch.y.shape[1]
        rows = fit.basis.translate(contrast_rows(self.design, points, batch.gene_specific))
        variance = for_each_gene(fit.information().variances(rows), genes)
        inestimable = np.isnan(factorize(fit.basis, fit.likelihood.observed()).variances(rows))
        # The exposure is a multiple of the library, by one factor in all of a gene's samples.
        ratios = np.where(
            np.isnan(batch.y), np.nan, fit.likelihood.exposure / self.cpm_library(batch)
        )
        log_cpm = apply(rows, fit.parameters) + np.log(1e6 * np.fmax.reduce(ratios, axis=0))
        estimate = np.where(np.isnan(variance), np.nan, log_cpm / np.log(2))
        return estimate, variance / np.log(2) ** 2, for_each_gene(inestimable, genes)

    def compare(
        self, hypotheses: list[Hypothesis], test: Test, batch: GeneBatch, *kept: Any
    ) -> CountComparison:
        """Compare nested models. With a dispersion for each gene, each model has its own."""
        full = self.refit(batch, *kept)

        def fit(design: Design) -> Regression:
            if design is self.design:
                return full
            return self._fit(self._glm(design, batch, full.likelihood.dispersion))

        rows = []
        for hypothesis in hypotheses:
            larger, smaller = fit(hypothesis.larger), fit(hypothesis.smaller)
            rank = _rank(larger)
            df = rank - _rank(smaller)
            if test == "wald":
                chi_square = statistics.wald(larger, smaller.basis, df)
            elif test == "score":
                chi_square = statistics.score(larger.basis, smaller)
            else:
                chi_square = self._misfit(smaller) - self._misfit(larger)
            fold_change = np.full(len(df), np.nan)
            if (row := hypothesis.contrast(batch.gene_specific)) is not None:
                padded = statistics.padded_fit(larger)
                fold_change = statistics.log2_fold_changes(padded, larger.basis.translate(row))[0]
            rows.append((chi_square, df, rank, larger.converged & smaller.converged, fold_change))
        return CountComparison(*map(np.array, zip(*rows, strict=True)))

    def goodness(self, batch: GeneBatch, *kept: Any) -> tuple[FloatArray, FloatArray]:
        """Give each gene's log-likelihood and deviance."""
        fit = self.refit(batch, *kept)
        return fit.log_likelihood(), fit.deviance()

    def residuals(self, batch: GeneBatch, *kept: Any) -> FloatArray:
        """Give the Pearson residuals, which are the weighted working residuals."""
        fit = self.refit(batch, *kept)
        squares = fit.likelihood.pearson_squares(fit.mean)
        residuals: FloatArray = np.copysign(np.sqrt(squares), fit.likelihood.y - fit.mean)
        return residuals

    def diagnostics(
        self, batch: GeneBatch, variance: FloatArray, prior_variance: FloatArray, *kept: Any
    ) -> Columns:
        """Give broom's columns, which are null where a gene is not observed.

        Cook's distance is scaled by the prior's variance, since an outlier inflates the gene's own.
        With a dispersion for each gene, it is taken at one that the outlier has no part in.
        """
        fit = self.refit(batch, *kept)
        counts, mean, information = fit.likelihood, fit.mean, fit.information()
        hat, spare, influence = _influence(fit)
        if self.mode == "per_gene":
            _, _, influence = _influence(self.refit(batch, resistant_dispersion(fit, influence)))
        residuals = np.sign(counts.y - mean) * np.sqrt(counts.deviances(mean))
        columns = {
            ".fitted": mean,
            ".resid": residuals,
            ".hat": hat,
            ".std_resid": residuals / np.sqrt(spare * variance),
            ".cooksd": influence / (prior_variance * information.rank),
        }
        return {name: np.where(counts.exposure > 0, c, np.nan) for name, c in columns.items()}


def _counts(batch: GeneBatch, exposure: FloatArray, dispersion: FloatArray) -> NegativeBinomial:
    """The likelihood of a batch, in which a count that is not observed has no exposure."""
    if batch.observed is None:
        return NegativeBinomial(batch.y, exposure, dispersion)
    y = np.where(batch.observed, batch.y, 0)
    return NegativeBinomial(y, exposure * batch.observed, dispersion)


def _influence(fit: Regression) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each count's leverage h, 1 − h (NaN if that is zero), and unscaled Cook's distance."""
    hat = np.minimum(fit.information().leverages(), 1)
    spare = np.where(hat < 1 - 1e-10, 1 - hat, np.nan)
    return hat, spare, fit.likelihood.pearson_squares(fit.mean) * hat / spare**2


def _rank(fit: Regression) -> IntArray:
    """How many coefficients each gene's observed samples can estimate."""
    rank = factorize(fit.basis, fit.likelihood.observed()).rank
    return for_each_gene(rank, len(fit.converged))
