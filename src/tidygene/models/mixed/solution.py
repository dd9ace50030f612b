"""What follows from each gene's variances: estimates, tests with their df, and random effects.

For a hypothesis L of q rows, let C = LΦL′ be the covariance of its estimate, C₀ the same matrix
of least squares with σ² = 1, and Mᵢ = C⁻¹·∂C/∂θᵢ. The Wald statistic over q is referred to F on q
and ν = 2q / Σ Wᵢⱼ·tr(MᵢMⱼ) df, where W is the inverse of the expected information on all the
variance parameters θ, including those at zero. For q = 1 that is Kenward and Roger's (1997) df.

The hypothesis has a variance of its own, v = (det C / det C₀)^(1/q), on those ν df. It takes the
place of a linear model's residual variance: the statistic is a sum of squares over q·v, and it is
v that is moderated.

C takes the variances as known. Estimating them adds about Λ = Σ Wᵢⱼ·(EᵢJ)′Z′PZ(EⱼJ) to the true
covariance, and takes as much from its estimate (Kackar and Harville 1984). Λ is zero in a balanced
design, and a few df cover it in any other, but a prior's added df would not. So the variance that
is moderated is v·max(1, (1 + 2·tr(C⁻¹Λ)/q)/1.05), which is v itself unless donors are very few.

ν does not depend on how θ is expressed. With θ = (log σ², γ), M is the identity for log σ², and
∂C/∂γᵢ = σ²J′EᵢJ, where J = a − N(N + Γ⁻¹)⁻¹a, in the notation of ``engine.random_effects``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray, dot, for_each_gene
from tidygene.engine.random_effects.equations import (
    Equations,
    column_sums,
    contrast_sums,
    dense_columns,
    factor,
)
from tidygene.engine.random_effects.likelihood import (
    Precision,
    ProfiledLikelihood,
    information,
    patterns,
    times_patterns,
)
from tidygene.engine.random_effects.stacks import genes_first, inner, invert, product
from tidygene.models.linear.least_squares import LeastSquares, fitted_values

_NEGLIGIBLE = 1.05


class Effects(NamedTuple):
    """Estimates of contrasts, as contrasts × genes. They are NaN where not estimable."""

    estimate: FloatArray
    unscaled_variance: FloatArray
    """This is C₀, the variance that least squares would give the estimate if σ² were 1."""
    variance: FloatArray
    """This is the hypothesis's own variance v, so that the squared standard error is v·C₀."""
    variance_to_moderate: FloatArray
    df: FloatArray


class JointTest(NamedTuple):
    """The test of a hypothesis of several rows, for each gene."""

    rank: IntArray
    """This is q, the number of rows that the gene can estimate."""
    sum_of_squares: FloatArray
    """The Wald statistic times v."""
    variance: FloatArray
    """This is the hypothesis's own variance v."""
    variance_to_moderate: FloatArray
    df: FloatArray


@dataclass(frozen=True)
class Solution:
    """The mixed model of a batch of genes, at given variances."""

    least_squares: LeastSquares
    likelihood: ProfiledLikelihood
    equations: Equations
    random_effects: FloatArray
    """Genes × random effects × 1: the best linear unbiased predictions û."""
    rss: FloatArray
    """This is y′Py, the residual sum of squares of generalised least squares."""

    @classmethod
    def at(cls, fit: LeastSquares, likelihood: ProfiledLikelihood, root: FloatArray) -> "Solution":
        """Solve at Γ = ΛΛ′, given Λ as effects × effects × genes."""
        equations = factor(likelihood.products, genes_first(root))
        effects = equations.solve(likelihood.sums)[0]
        rss = likelihood.rss - inner(likelihood.sums, effects)
        return cls(fit, likelihood, equations, effects, rss)

    @property
    def residual_variance(self) -> FloatArray:
        """The estimate of σ²."""
        return self.rss / self.likelihood.df

    @cached_property
    def _precision(self) -> Precision:
        return Precision.of(self.equations)

    @cached_property
    def uncertainty(self) -> "Uncertainty":
        """How well the variances are known."""
        single, double = self._precision.traces()
        df = self.likelihood.df
        inverse = invert(information(single, double, df), np.zeros((1, single.shape[1])))[0]
        return Uncertainty(self.residual_variance, df, single / df[:, None], inverse)

    def effects(self, contrasts: FloatArray | None) -> Effects:
        """Estimate contrasts of the coefficients (k × p × genes), or each coefficient if None."""
        return self.effects_and_slopes(contrasts)[0]

    def effects_and_slopes(self, contrasts: FloatArray | None) -> tuple[Effects, FloatArray]:
        """Give also the slope of log v in each γᵢ, with σ² profiled out: parameters × k × genes."""
        fixed = self.least_squares.factorization
        estimate, unscaled = self.least_squares.estimates(contrasts)
        sums = contrast_sums(self.likelihood.design, fixed, fixed.basis.translate(contrasts))
        solved, scores = self.equations.solve(sums)
        covariance = unscaled + np.einsum("grk,grk->kg", sums, solved)
        changes = [
            sum(np.einsum("grk,grk->kg", scores[:, a.rows], scores[:, b.rows]) for a, b in pattern)
            for pattern in patterns(self.likelihood.design)
        ]
        known = self.uncertainty
        centred = np.array(changes) / covariance - known.traces.T[:, None]
        spread = np.einsum("ikg,gij,jkg->kg", centred, known.inverse_information, centred)
        variance = known.variance * covariance / unscaled
        added = self._added_variances(scores, scores, known).T / covariance
        effects = Effects(
            estimate=estimate - product(sums.mT, self.random_effects)[:, :, 0].T,
            unscaled_variance=unscaled,
            variance=variance,
            variance_to_moderate=variance * _allowance(added),
            df=1 / (1 / known.df + spread),
        )
        return effects, centred

    def test(
        self, directions: FloatArray, y: FloatArray, known: "Uncertainty | None" = None
    ) -> JointTest:
        """Test that the mean of ``y`` is orthogonal to some directions in the span of X.

        The ``directions`` (q × samples × genes) are orthonormal under the weights, or zero. If this
        solution is of a submodel, what is ``known`` of the variances comes from the full model.
        """
        fixed, known = self.least_squares.factorization, known or self.uncertainty
        genes, identity = len(self.rss), np.eye(len(directions))
        used = for_each_gene(np.count_nonzero(directions, axis=1) > 0, genes).T
        sums = column_sums(self.likelihood.design, fixed, directions)
        estimate = np.array([dot(fixed.weigh(e), y) for e in directions]).T[:, :, None]
        estimate = estimate - product(sums.mT, self.random_effects)
        solved, scores = self.equations.solve(sums)
        inverse, pivots = invert(identity + product(sums.mT, solved))
        centred = []
        for pattern, trace in zip(patterns(self.likelihood.design), known.traces.T, strict=True):
            parts = [product(scores[:, a.rows].mT, scores[:, b.rows]) for a, b in pattern]
            of_scale = identity * (trace[:, None] * used)[:, None]
            centred.append(product(inverse, sum(parts[1:], parts[0])) - of_scale)
        products = np.einsum("igab,jgba->gij", centred, centred)
        rank = used.sum(axis=1)
        inflation = np.exp(np.log(pivots).sum(axis=1) / rank)
        added = self._added_variances(scores, product(scores, inverse), known).sum(axis=1) / rank
        return JointTest(
            rank=rank,
            sum_of_squares=inner(estimate, product(inverse, estimate)) * inflation,
            variance=known.variance * inflation,
            variance_to_moderate=known.variance * inflation * _allowance(added),
            df=1 / (1 / known.df + inner(known.inverse_information, products) / rank),
        )

    def _added_variances(
        self, scores: FloatArray, others: FloatArray, known: "Uncertainty"
    ) -> FloatArray:
        """Give Λ between each column of J in ``scores`` and that in ``others``, as genes × k."""
        moved = times_patterns(self.likelihood.design, scores)
        pulled = self._precision.times(moved.reshape(*scores.shape[:2], -1)).reshape(moved.shape)
        added = np.zeros((len(scores), scores.shape[2]))
        for i, pattern in enumerate(patterns(self.likelihood.design)):
            for a, b in pattern:
                forms = np.einsum("grk,grkj->gkj", others[:, b.rows], pulled[:, a.rows])
                added += np.einsum("gkj,gj->gk", forms, known.inverse_information[:, i])
        return 2 * added

    def random_part(self, effects: Sequence[bool] | None = None) -> FloatArray:
        """Give Zû as samples × genes, with all the effects or only those that are marked."""
        design = self.likelihood.design
        if effects is not None:
            design = replace(design, effects=list(compress(design.effects, effects)))
        return design.expand(np.ascontiguousarray(self.random_effects[:, :, 0].T))

    def fixed_fit(self, random_part: FloatArray) -> LeastSquares:
        """Give the fixed effects, which are those of least squares on y − Zû."""
        fit = self.least_squares
        taken, _ = fit.factorization.estimate(random_part)
        y, parameters = fit.y - random_part, fit.parameters - taken
        return LeastSquares(fit.factorization, parameters, fit.shift, y, fit.explained)

    def fitted_values(self) -> tuple[FloatArray, FloatArray]:
        """Give Xβ + Zû and Zû at every sample, observed or not, without any offset."""
        random_part = self.random_part()
        return fitted_values(self.fixed_fit(random_part)) + random_part, random_part

    def leverages(self) -> FloatArray:
        """Give the slope of each fitted value, random effects included, in its own observation."""
        fixed, equations = self.least_squares.factorization, self.equations
        design, genes = self.likelihood.design, len(self.rss)
        columns = [for_each_gene(column, genes).T for column in dense_columns(design, fixed)]
        dense = np.stack(columns, axis=2)
        total = np.zeros(dense.shape[:2])
        absorbed = [effect for effect in design.effects if effect.absorbed]
        each = np.arange(genes)[:, None]
        for a in absorbed:
            rows = a.rows.start + a.position.T
            dense -= a.values.T[:, :, None] * equations.block_slopes[each, rows]
            for b in absorbed:
                columns_of_b = b.columns.start + b.position.T // design.groups
                total += (
                    a.values.T * b.values.T * equations.block_inverses[each, rows, columns_of_b]
                )
        total += np.einsum("gnt,gnt->gn", product(dense, equations.dense_inverse), dense)
        # X is among the dense columns only if some effects are absorbed.
        return fixed.weigh(total.T) + (0 if absorbed else fixed.leverages())


def _allowance(added: FloatArray) -> FloatArray:
    """Give the factor for v, from the share that estimating the variances adds to C."""
    return np.maximum((1 + 2 * added) / _NEGLIGIBLE, 1)


class Uncertainty(NamedTuple):
    """What a gene's df depend on, whatever the hypothesis."""

    variance: FloatArray
    """The estimate of σ²."""
    df: FloatArray
    """This is d, the residual df of the fixed effects alone."""
    traces: FloatArray
    """Genes × parameters: tr(PGᵢ)/d."""
    inverse_information: FloatArray
    """Genes × parameters × parameters: half of the part of W that is between the γᵢ."""

    def df_of_residual_variance(self) -> FloatArray:
        """Give the df that the estimate of σ² is worth, by the formula for ν."""
        spread = np.einsum("gi,gij,gj->g", self.traces, self.inverse_information, self.traces)
        df: FloatArray = 1 / (1 / self.df + spread)
        return df
