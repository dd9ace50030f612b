"""The profiled deviance of a mixed model, and its derivatives in the variance parameters.

The notation is this package's. A *parameter* γᵢ is an entry of Γ: the variance
of one effect, or the covariance of two, relative to σ². V is linear in them, with ∂V/∂γᵢ = Gᵢ =
ZEᵢZ′ for a matrix Eᵢ of zeros and ones. With ρ = y′Py and s = Z′Py, the REML deviance has

    the gradient    tr(PGᵢ) − d·s′Eᵢs/ρ,
    the Hessian     −tr(PGᵢPGⱼ) + 2d·s′Eᵢ(Z′PZ)Eⱼs/ρ − d·(s′Eᵢs)(s′Eⱼs)/ρ²,

and twice the expected information, after allowing for σ², is tr(PGᵢPGⱼ) − tr(PGᵢ)·tr(PGⱼ)/d.
For maximum likelihood, V⁻¹ replaces P in the traces, and the number of samples replaces d.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from tidygene.engine.arrays import EPSILON, FloatArray, IntArray, dot, matmul
from tidygene.engine.random_effects.design import Effect, RandomDesign
from tidygene.engine.random_effects.equations import (
    CrossProducts,
    Equations,
    cross_products,
    factor,
)
from tidygene.engine.random_effects.stacks import block_product, genes_first, inner, product
from tidygene.engine.solver import Factorization

_MOST_TO_ROTATE = 120
"""With more groups, an eigendecomposition would cost more than it saves."""


def parameters(design: RandomDesign) -> list[tuple[int, int]]:
    """List the pairs of effects that have a parameter: all variances, then the covariances."""
    effects = design.effects
    pairs = combinations_with_replacement(range(len(effects)), 2)
    within_terms = [(a, b) for a, b in pairs if effects[a].term == effects[b].term]
    return sorted(within_terms, key=lambda pair: pair[0] != pair[1])


def patterns(design: RandomDesign) -> list[list[tuple[Effect, Effect]]]:
    """Give each Eᵢ, as the pairs of effects between which it has an identity matrix."""
    effects = design.effects
    return [
        [(effects[row], effects[column]) for row, column in sorted({(a, b), (b, a)})]
        for a, b in parameters(design)
    ]


@dataclass(frozen=True)
class Precision:
    """Z′PZ, whose part between absorbed effects is kept as blocks less a matrix of low rank.

    With F = Z′Vₐ⁻¹T, where Vₐ has the absorbed effects only, Z′PZ is Z′Vₐ⁻¹Z − FCF′, and C is the
    equations' ``dense_inverse``.
    """

    design: RandomDesign
    blocks: FloatArray
    """Genes × km × k: the blocks of Zₐ′Vₐ⁻¹Zₐ."""
    left: FloatArray
    """Genes × km × t: the absorbed rows of FC."""
    right: FloatArray
    """Genes × km × t: the absorbed rows of F."""
    between: FloatArray
    """Genes × km × dense effects: the part of Z′PZ between the absorbed and the dense effects."""
    dense: FloatArray
    """The part of Z′PZ among the dense effects."""

    @classmethod
    def of(cls, equations: Equations) -> "Precision":
        """Compute it at the Γ for which the equations were factored."""
        products, remainder = equations.products, equations.remainder
        design, width = products.design, products.design.dense_width
        identity = np.eye(design.block_width).repeat(design.groups, axis=0)
        unexplained = identity - block_product(products.blocks, equations.block_inverses)
        right = block_product(unexplained, products.cross)
        left = product(right, equations.dense_inverse)
        kept = product(equations.dense_inverse, remainder[:, :, :width])
        np.subtract(np.eye(*kept.shape[1:]), kept, out=kept)
        blocks = block_product(unexplained, products.blocks)
        between, dense = product(right, kept), product(remainder[:, :width], kept)
        return cls(design, blocks, left, right, between, dense)

    def times(self, vectors: FloatArray) -> FloatArray:
        """Give Z′PZv for the columns of v (genes × random effects × any)."""
        absorbed, dense = np.split(vectors, [self.design.absorbed], axis=1)
        result = block_product(self.blocks, absorbed)
        result -= product(self.left, product(self.right.mT, absorbed))
        if not self.design.dense_width:
            return result
        result += product(self.between, dense)
        of_dense = product(self.between.mT, absorbed) + product(self.dense, dense)
        return np.concatenate([result, of_dense], axis=1)

    def traces(self) -> tuple[FloatArray, FloatArray]:
        """Give tr(PGᵢ) as genes × parameters, and tr(PGᵢPGⱼ) as genes × parameters × parameters."""
        pairs = patterns(self.design)
        genes, count = len(self.dense), len(pairs)
        low_rank = self._low_rank_blocks()
        diagonal, crossed = self.blocks - low_rank, self.blocks - 2 * low_rank
        single, double = np.zeros((genes, count)), np.zeros((genes, count, count))
        overlaps = {}
        for i, pattern in enumerate(pairs):
            for a, b in pattern:
                part = (diagonal if a.absorbed else self.dense)[:, a.rows_in_part, b.columns]
                width = part.shape[2]
                single[:, i] += np.einsum("gaja->g", part.reshape(genes, width, -1, width))
            if pattern[0][0].absorbed:
                parts = [
                    product(self.right[:, a.rows].mT, self.left[:, b.rows]) for a, b in pattern
                ]
                overlaps[i] = sum(parts[1:], parts[0])

        # The parameters of absorbed effects come first, as the rows of ``between`` do.
        order = sorted(range(count), key=lambda i: i not in overlaps)
        for i, j in combinations_with_replacement(order, 2):
            if j in overlaps:
                first, second, total = self.blocks, crossed, inner(overlaps[i], overlaps[j].mT)
            else:
                first = second = self.between if i in overlaps else self.dense
                total = np.zeros(genes)
            for a, b in pairs[i]:
                for c, d in pairs[j]:
                    total += inner(
                        first[:, b.rows_in_part, c.columns], second[:, a.rows_in_part, d.columns]
                    )
            double[:, i, j] = double[:, j, i] = total
        return single, double

    def _low_rank_blocks(self) -> FloatArray:
        """Give the diagonal blocks of FCF′."""
        design = self.design
        shape = (len(self.left), design.block_width, design.groups, self.left.shape[2])
        blocks: FloatArray = np.einsum(
            "gajt,gbjt->gajb", self.left.reshape(shape), self.right.reshape(shape)
        )
        return blocks.reshape(len(blocks), design.absorbed, design.block_width)


def information(single: FloatArray, double: FloatArray, df: FloatArray) -> FloatArray:
    """Give twice the expected information on γ, allowing for σ², from ``Precision.traces``."""
    return double - single[:, :, None] * single[:, None] / df[:, None, None]


def times_patterns(design: RandomDesign, vectors: FloatArray) -> FloatArray:
    """Give Eᵢv for each parameter: from genes × random effects × any, to a further last axis."""
    pairs = patterns(design)
    genes, rows, columns = vectors.shape
    result = np.zeros((genes, columns, len(pairs), rows)).transpose(0, 3, 1, 2)
    for i, pattern in enumerate(pairs):
        for a, b in pattern:
            result[:, a.rows, :, i] = vectors[:, b.rows]
    return result


class Derivatives(NamedTuple):
    """Each gene's deviance at one Γ, with what Newton's method needs there."""

    deviance: FloatArray
    rounding: FloatArray
    """The size of the rounding error in the deviance."""
    gradient: FloatArray
    hessian: FloatArray
    expected_hessian: FloatArray


@dataclass(frozen=True)
class ProfiledLikelihood:
    """The deviance of a batch of genes as a function of Γ, with β and σ² profiled out."""

    products: CrossProducts
    sums: FloatArray
    """Genes × random effects × 1: g."""
    rss: FloatArray
    df: FloatArray
    """The residual df of least squares for REML, or the number of samples."""
    marginal: CrossProducts | None = None
    """For maximum likelihood, the cross products that ignore the fixed effects."""

    @classmethod
    def of(
        cls,
        design: RandomDesign,
        fixed: Factorization,
        residuals: FloatArray,
        nobs: IntArray,
        reml: bool = True,
    ) -> "ProfiledLikelihood":
        """Reduce genes' least-squares fits to what their REML, or their plain likelihood, needs."""
        weighted = fixed.weigh(residuals)
        return cls(
            products=cross_products(design, fixed),
            sums=genes_first(design.project(weighted))[:, :, None],
            rss=dot(weighted, residuals),
            df=(nobs - fixed.rank if reml else nobs).astype(np.float64),
            marginal=None if reml else cross_products(design, fixed, reml=False),
        )

    @property
    def design(self) -> RandomDesign:
        """The layout of the random effects."""
        return self.products.design

    def of_genes(self, genes: IntArray) -> "ProfiledLikelihood":
        """Keep some of the genes."""
        return replace(
            self,
            products=self.products.of_genes(genes),
            sums=self.sums[genes],
            rss=self.rss[genes],
            df=self.df[genes],
            marginal=self.marginal and self.marginal.of_genes(genes),
        )

    def simplified(self) -> "ProfiledLikelihood":
        """Give the same deviance without the dense columns of X, where that is quick to arrange.

        One absorbed effect has the same Γ in any orthonormal basis. If all genes share N, its
        eigenvectors are a basis in which the absorbed part is diagonal with X already removed.
        """
        products, design = self.products, self.design
        groups, width = design.groups, design.dense_width
        if len(products.dense) > 1 or design.block_width != 1 or groups > _MOST_TO_ROTATE:
            return self
        between, fixed = np.split(products.cross[0], [width], axis=1)
        sizes, axes = np.linalg.eigh(np.diag(products.blocks[0, :, 0]) - matmul(fixed, fixed.T))
        sums = self.sums.copy()
        sums[:, :groups, 0] = matmul(sums[:, :groups, 0], axes)
        blocks, dense = np.maximum(sizes, 0)[None, :, None], products.dense[:, :width, :width]
        products = CrossProducts(design, blocks, matmul(axes.T, between)[None], dense)
        return replace(self, products=products, sums=sums)

    def deviance(self, root: FloatArray, sign: FloatArray | None = None) -> FloatArray:
        """Evaluate it at the Γ that ``root`` and ``sign`` stand for, as in `factor`."""
        determinant, misfit = self.deviance_parts(root, sign)
        return determinant + misfit

    def deviance_parts(
        self, root: FloatArray, sign: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Give log|I + ΓN|, which grows with Γ, and d·log(y′Py), which falls."""
        equations = factor(self.products, root, sign)
        of_determinant = equations if self.marginal is None else factor(self.marginal, root, sign)
        rss = self.rss - equations.explained(self.sums)
        return of_determinant.log_determinant, self.df * np.log(rss)

    def derivatives(self, root: FloatArray, sign: FloatArray | None = None) -> Derivatives:
        """Evaluate it with its first two derivatives, given each gene's own Γ."""
        equations = of_determinant = factor(self.products, root, sign)
        precision = of_traces = Precision.of(equations)
        if self.marginal is not None:
            of_determinant = factor(self.marginal, root, sign)
            of_traces = Precision.of(of_determinant)
        single, double = of_traces.traces()
        effects, scores = equations.solve(self.sums)
        rss = self.rss - inner(self.sums, effects)
        moved = times_patterns(self.design, scores)[:, :, 0]
        shares = product(scores.mT, moved) / rss[:, None, None]
        curvature = 2 * product(moved.mT, precision.times(moved)) / rss[:, None, None]
        curvature -= shares * shares.mT
        return Derivatives(
            deviance=of_determinant.log_determinant + self.df * np.log(rss),
            rounding=32 * EPSILON * self.df * (self.rss / rss + inner(root, root)),
            gradient=single - self.df[:, None] * shares[:, 0],
            hessian=self.df[:, None, None] * curvature - double,
            expected_hessian=information(single, double, self.df),
        )
