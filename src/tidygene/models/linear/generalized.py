"""Generalised least squares, for samples that share one correlation within blocks.

With weights W, the covariance is W^(−½)·R·W^(−½), where R has ρ between the samples of a block.
That is 1 − ρ times the covariance of a mixed model with Γ = ρ/(1 − ρ), whose Z has the blocks'
indicators over the roots of the weights. So ``engine.random_effects`` does the work.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tidygene.engine.arrays import FloatArray, dot, reciprocal
from tidygene.engine.groups import Groups
from tidygene.engine.random_effects.design import GroupedColumns, RandomDesign, arrange
from tidygene.engine.random_effects.equations import (
    Equations,
    column_sums,
    contrast_sums,
    cross_products,
    factor,
)
from tidygene.engine.solver import Factorization, factorize
from tidygene.models.linear.least_squares import LeastSquares


def block_design(blocks: Groups, fixed: Factorization) -> RandomDesign:
    """Give the Z that stands for the blocks, under the weights of a least-squares fit."""
    values = reciprocal(np.sqrt(fixed.weigh(np.ones((len(blocks.index), 1)))))
    return arrange([GroupedColumns(blocks.index[:, None], values[None])], fixed.basis.rank)


def root_and_sign(correlation: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Express each correlation's Γ as the equations take it."""
    ratio = correlation / (1 - correlation)
    return np.sqrt(abs(ratio))[:, None, None], np.where(ratio < 0, -1.0, 1.0)


@dataclass(frozen=True)
class Correlation:
    """Samples of one block share this correlation."""

    blocks: Groups
    value: float

    def sizes(self, weights: FloatArray) -> FloatArray:
        """Count the samples that each gene has in each block."""
        return self.blocks.sums((weights > 0).astype(np.float64))

    def whiten(self, arrays: list[FloatArray], weights: FloatArray) -> list[FloatArray]:
        """Multiply each samples × genes array by the inverse root of the covariance."""
        sizes = np.maximum(self.sizes(weights), 1)
        pull = (1 - np.sqrt((1 - self.value) / (1 + (sizes - 1) * self.value))) / sizes
        scale, observed = np.sqrt(weights / (1 - self.value)), weights > 0
        scaled = [array * scale for array in arrays]
        return [a - (self.blocks.sums(a) * pull)[self.blocks.index] * observed for a in scaled]

    def log_determinant(self, weights: FloatArray) -> FloatArray:
        """Give the log determinant of each gene's correlation matrix."""
        others = np.maximum(self.sizes(weights) - 1, 0)
        total: FloatArray = (others * np.log1p(-self.value) + np.log1p(others * self.value)).sum(0)
        return total

    def refit(self, fit: LeastSquares, weights: FloatArray) -> "GeneralizedLeastSquares":
        """Correct a fit that took the samples as independent."""
        fixed = fit.factorization
        design = block_design(self.blocks, fixed)
        equations = factor(cross_products(design, fixed), *root_and_sign(np.array([self.value])))
        effects = equations.solve(column_sums(design, fixed, [fit.residuals]))[0]
        change = fixed.estimate(design.expand(np.ascontiguousarray(effects[:, :, 0].T)))[0]
        (residuals,) = self.whiten([fit.residuals + fixed.basis.expand(change)], weights)
        return GeneralizedLeastSquares(
            fixed,
            fit.parameters - change,
            fit.shift,
            fit.y,
            fit.explained,
            residuals,
            correlation=self,
            equations=equations,
        )


@dataclass
class GeneralizedLeastSquares(LeastSquares):
    """A fit whose residuals are whitened. Its factorization is that of independent samples."""

    correlation: Correlation = field(kw_only=True)
    equations: Equations = field(kw_only=True)

    def rss(self) -> FloatArray:
        return self.squares(self.residuals)

    def squares(self, values: FloatArray) -> FloatArray:
        return dot(values, values)

    def whitened_residuals(self) -> FloatArray:
        return self.residuals

    def unscaled_variances(self, contrasts: FloatArray) -> FloatArray:
        sums = contrast_sums(self.equations.products.design, self.factorization, contrasts)
        added = np.einsum("grk,grk->kg", sums, self.equations.solve(sums)[0])
        variances: FloatArray = super().unscaled_variances(contrasts) + added
        return variances * (1 - self.correlation.value)

    def leverages(self) -> FloatArray:
        """Give those of the whitened design."""
        fixed = self.factorization
        weights = fixed.weigh(np.ones((len(self.y), 1)))
        columns = self.correlation.whiten(list(fixed.orthonormal_columns()), weights)
        whitened = replace(
            fixed.basis, groups=None, columns=np.stack(np.broadcast_arrays(*columns))
        )
        return factorize(whitened, np.ones((len(self.y), 1))).leverages()
