"""A mixed model's kernels: what it computes from one batch of genes.

The variances are searched for once. Every later kernel is given them, as each gene's ``root`` Λ.
With voom it is also given the ``pilot_root`` of the unweighted fit that the weights come from.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tidygene.design.contrasts import Contrast, contrast_rows
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine import triangular
from tidygene.engine.arrays import FloatArray, IntArray, for_each_gene, of_genes
from tidygene.engine.random_effects.likelihood import ProfiledLikelihood
from tidygene.engine.status import Status
from tidygene.execution.batches import GeneBatch
from tidygene.models.linear import sample_weights
from tidygene.models.linear.kernels import LinearModel, broom_columns
from tidygene.models.linear.least_squares import (
    LeastSquares,
    Observations,
    gene_status,
    least_squares,
    log_precision,
)
from tidygene.models.linear.response import LogCpm
from tidygene.models.mixed.comparison import MixedComparison, by_likelihood, by_wald
from tidygene.models.mixed.estimation import Estimate, StandardEffects, estimate_variances
from tidygene.models.mixed.residuals import contrast_residuals
from tidygene.models.mixed.solution import Effects, Solution
from tidygene.models.mixed.structure import RandomStructure
from tidygene.results.inference import Test
from tidygene.results.tables import Columns


class MixedSummary(NamedTuple):
    """What a mixed fit keeps of each gene. Genes are on the last axis."""

    coefficients: Effects
    root: FloatArray
    covariance: FloatArray
    """Effects × effects: that of the random effects, in the units of the response."""
    contributions: FloatArray
    """The variance that each effect, and lastly the residual, adds to a typical observation."""
    residual_variance: FloatArray
    """σ², which is that of an observation of weight 1."""
    residual_variance_df: FloatArray
    nobs: IntArray
    rank: IntArray
    mean: FloatArray
    status: IntArray


@dataclass(frozen=True)
class BatchFit:
    """A batch of genes, fitted by least squares and ready for the random terms."""

    batch: GeneBatch
    data: Observations
    least_squares: LeastSquares
    effects: StandardEffects

    def likelihood(self, reml: bool = True) -> ProfiledLikelihood:
        """Give the deviance as a function of the variances."""
        fit, nobs = self.least_squares, self.data.counts()
        return ProfiledLikelihood.of(
            self.effects.design, fit.factorization, fit.residuals, nobs, reml
        )

    def solution(self, root: FloatArray) -> Solution:
        """Solve the model at given variances."""
        return Solution.at(self.least_squares, self.likelihood(), root)

    def of_design(self, design: Design) -> "BatchFit":
        """Fit other fixed effects to the same genes."""
        basis = design.basis(self.batch.gene_specific)
        if basis is self.least_squares.factorization.basis:
            return self
        return replace(self, least_squares=least_squares(basis, self.data))


@dataclass(frozen=True)
class MixedModel:
    """A linear model with random terms."""

    fixed: LinearModel
    random: RandomStructure
    pilot: "MixedModel | None" = None
    """For voom, the model without its weights, at whose fitted values the trend is read."""

    def prepare(self, batch: GeneBatch, pilot_root: FloatArray | None = None) -> BatchFit:
        """Weigh the observations, and fit the fixed effects alone."""
        fixed = self.fixed
        if self.pilot and pilot_root is not None and isinstance(fixed.response, LogCpm):
            pilot = partial(self.pilot.pilot_values, pilot_root)
            fixed = replace(fixed, response=replace(fixed.response, pilot=pilot))
        return self._prepare(batch, fixed.observe(batch))

    def _prepare(self, batch: GeneBatch, data: Observations) -> BatchFit:
        basis = self.fixed.design.basis(batch.gene_specific)
        columns = self.random.columns(batch.gene_specific)
        effects = StandardEffects.of(columns, data.precision(), basis.rank)
        return BatchFit(batch, data, least_squares(basis, data), effects)

    def _search(self, fit: BatchFit) -> tuple[Estimate, Solution]:
        likelihood = fit.likelihood()
        status = gene_status(fit.least_squares, fit.data, likelihood.rss)
        status[self.fixed.response.all_zero(fit.batch)] = Status.ALL_ZERO
        estimate = estimate_variances(likelihood, status, likelihood.df)
        return estimate, Solution.at(fit.least_squares, likelihood, estimate.root)

    def summarize(self, batch: GeneBatch, pilot_root: FloatArray) -> MixedSummary:
        """Estimate each gene's variances, and its coefficients given those."""
        fit = self.prepare(batch, pilot_root)
        (root, _, status), solution = self._search(fit)
        coefficients = solution.effects(None)
        coefficients.estimate[:, status == Status.ALL_ZERO] = np.nan
        variance = _residual_variance(solution, status)
        covariance, contributions = fit.effects.describe(root, fit.data.precision())
        return MixedSummary(
            coefficients=coefficients,
            root=root,
            covariance=covariance * variance,
            contributions=contributions * variance,
            residual_variance=variance,
            residual_variance_df=solution.uncertainty.df_of_residual_variance(),
            nobs=fit.data.counts(),
            rank=for_each_gene(fit.least_squares.factorization.rank, len(status)),
            mean=fit.data.means(),
            status=status,
        )

    def pilot_fit(self, response: LogCpm, batch: GeneBatch) -> tuple[FloatArray, ...]:
        """Give the points of voom's trend, with the residual σ, and then the genes' roots."""
        fit = self.prepare(batch)
        (root, _, status), solution = self._search(fit)
        sigma = np.sqrt(_residual_variance(solution, status))
        return response.mean_log_count(batch, fit.data.means()), sigma, root

    def trend_points(self, response: LogCpm, batch: GeneBatch) -> tuple[FloatArray, FloatArray]:
        """Give each gene's mean log₂ count, and its residual σ or NaN."""
        log_count, sigma, _ = self.pilot_fit(response, batch)
        return log_count, sigma

    def pilot_values(self, root: FloatArray, batch: GeneBatch, data: Observations) -> FloatArray:
        """Give the fitted values, random effects included, of log CPM without voom's weights."""
        solution = self._prepare(batch, self.fixed.with_noise(data)).solution(root)
        return solution.fitted_values()[0]

    def estimates(
        self, contrasts: list[Contrast], batch: GeneBatch, pilot_root: FloatArray, root: FloatArray
    ) -> Effects:
        """Estimate contrasts, each with its own variance and df."""
        rows = contrast_rows(self.fixed.design, contrasts, batch.gene_specific)
        effects = self.prepare(batch, pilot_root).solution(root).effects(rows)
        effects.estimate[:] += self.fixed.offsets(contrasts, batch)
        effects.estimate[:, self.fixed.response.all_zero(batch)] = np.nan
        return effects

    def residuals(
        self, contrast: Contrast, batch: GeneBatch, pilot_root: FloatArray, root: FloatArray
    ) -> FloatArray:
        """Give the residuals from which the contrast's own variance is estimated."""
        rows = contrast_rows(self.fixed.design, [contrast], batch.gene_specific)
        return contrast_residuals(self.prepare(batch, pilot_root).solution(root), root, rows)

    def compare(
        self,
        hypotheses: list[Hypothesis],
        test: Test,
        batch: GeneBatch,
        pilot_root: FloatArray,
        root: FloatArray,
        status: IntArray,
    ) -> MixedComparison:
        """Compare nested models, giving arrays of hypotheses × genes."""
        fit = self.prepare(batch, pilot_root)
        full, comparisons = fit.solution(root), []
        for hypothesis in hypotheses:
            larger, smaller = fit.of_design(hypothesis.larger), fit.of_design(hypothesis.smaller)
            is_log_cpm = self.fixed.response.is_log_cpm
            row = hypothesis.contrast(batch.gene_specific) if is_log_cpm else None
            solution = full if larger is fit else larger.solution(root)
            comparison = by_wald(solution, smaller.least_squares, full.uncertainty, row)
            if test in ("lrt", "score"):
                pair = larger.likelihood(reml=False), smaller.likelihood(reml=False)
                residual_df = solution.likelihood.df
                comparison = by_likelihood(comparison, *pair, test, status, residual_df)
            comparisons.append(comparison)
        return MixedComparison(*map(np.array, zip(*comparisons, strict=True)))

    def overall(
        self, hypothesis: Hypothesis, batch: GeneBatch, pilot_root: FloatArray, root: FloatArray
    ) -> tuple[MixedComparison, FloatArray]:
        """Test all terms together, and give the REML log-likelihood."""
        fit = self.prepare(batch, pilot_root)
        solution, smaller = fit.solution(root), fit.of_design(hypothesis.smaller)
        comparison = by_wald(solution, smaller.least_squares, solution.uncertainty, None)
        deviance = solution.equations.log_determinant + self._log_determinant(fit)
        deviance += solution.likelihood.df * (1 + np.log(2 * np.pi * solution.residual_variance))
        return comparison, (log_precision(fit.data) - deviance) / 2

    def _log_determinant(self, fit: BatchFit) -> FloatArray:
        """Give log|X′WX| for the design's own columns, less those that depend on earlier ones."""
        design, factors = self.fixed.design, fit.least_squares.factorization
        basis, genes = factors.basis, fit.data.y.shape[1]
        to_coefficients = np.delete(basis.coefficients, basis.aliased, axis=0)
        total = factors.log_determinant() - 2 * np.linalg.slogdet(to_coefficients)[1]
        if basis.specific_norms is not None:
            total = total + 2 * np.log(basis.specific_norms).sum(axis=0)
        total = for_each_gene(total, genes)
        # Where a gene lacks rank, the determinant depends on which columns are left out.
        lacking = np.flatnonzero(for_each_gene(factors.rank, genes) < basis.rank)
        if len(lacking):
            columns = design.rows(design.sample_values(fit.batch.gene_specific), design.samples)
            columns = of_genes(columns, lacking) * np.sqrt(of_genes(fit.data.precision(), lacking))
            floor = triangular.DEPENDENT * (columns**2).sum(axis=1)
            pivots = triangular.from_columns(columns, floor)[1]
            total[lacking] = np.log(np.where(pivots > 0, pivots, 1)).sum(axis=0)
        return total

    def diagnostics(
        self,
        weighted: bool,
        batch: GeneBatch,
        pilot_root: FloatArray,
        root: FloatArray,
        variance: FloatArray,
    ) -> Columns:
        """Give broom's columns, which count the random effects as fitted, and ``.fixed``."""
        fit = self.prepare(batch, pilot_root)
        data, solution = fit.data, fit.solution(root)
        fitted, random_part = solution.fitted_values()
        scaled = (data.y - fitted) * np.sqrt(data.precision())
        rank = fit.least_squares.factorization.rank
        columns = broom_columns(data, fitted, scaled, solution.leverages(), variance, rank)
        columns[".fixed"] = columns[".fitted"] - random_part
        if weighted:
            columns[".weight"] = for_each_gene(data.precision(), len(variance))
        return columns

    def separate(self, names: Sequence[str], batch: GeneBatch) -> tuple[LeastSquares, FloatArray]:
        """Give the fit of the fixed effects, and the random effects that involve some variables."""
        solution = self._search(self.prepare(batch))[1]
        involved = [not each.variables.isdisjoint(names) for each in self.random.components()]
        part = solution.random_part(involved) if any(involved) else np.zeros(batch.y.shape)
        return solution.fixed_fit(solution.random_part()), part

    def weight_evidence(self, batch: GeneBatch, pilot_root: FloatArray) -> FloatArray:
        """Sum what these genes say about the samples' weights, which scale the residuals alone."""
        fit = self.prepare(batch, pilot_root)
        estimate, solution = self._search(fit)
        data = fit.data
        residuals = data.filled(data.y - solution.fitted_values()[0])
        used = (estimate.status == Status.OK) & (solution.likelihood.df >= 2)
        precision = np.where(used, 1 / solution.residual_variance, 0)
        leverages = np.where(used, solution.leverages(), 0)
        return sample_weights.sum_evidence(residuals**2, data.precision(), leverages, precision)


def _residual_variance(solution: Solution, status: IntArray) -> FloatArray:
    """Give σ², which is 0 where the residuals are only rounding error, and NaN without any."""
    exact = np.isin(status, [Status.CONSTANT, Status.PERFECT_FIT])
    unknown = np.isin(status, [Status.NO_DATA, Status.NO_RESIDUAL_DF, Status.ALL_ZERO])
    return np.select([unknown, exact], [np.nan, 0], solution.residual_variance)
