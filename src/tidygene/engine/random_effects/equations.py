"""The mixed model equations: a ridge regression on Z, once the fixed effects are removed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import FloatArray, IntArray, apply
from tidygene.engine.random_effects.design import RandomDesign
from tidygene.engine.random_effects.stacks import (
    block_product,
    from_directions,
    genes_first,
    inner,
    invert,
    product,
    select,
)
from tidygene.engine.solver import Factorization


@dataclass(frozen=True)
class CrossProducts:
    """N, in parts. Zₐ stands for the km absorbed columns of Z, and T for the t dense columns.

    T holds the other columns of Z, less their regression on X. If any effects are absorbed, these
    are followed by an orthonormal basis of X, to be fitted without a penalty.
    """

    design: RandomDesign
    blocks: FloatArray
    """Genes × km × k: the diagonal blocks of Zₐ′WZₐ, stored as ``block_product`` takes them."""
    cross: FloatArray
    """Genes × km × t: Zₐ′WT."""
    dense: FloatArray
    """Genes × t × t: T′WT."""

    def of_genes(self, genes: IntArray) -> "CrossProducts":
        """Keep some of the genes."""
        return replace(
            self,
            blocks=select(self.blocks, genes),
            cross=select(self.cross, genes),
            dense=select(self.dense, genes),
        )


def cross_products(design: RandomDesign, fixed: Factorization, reml: bool = True) -> CrossProducts:
    """Sum over the samples, once for all values of Γ.

    Unless for ``reml``, the fixed effects are ignored, so that Z′WZ takes the place of N.
    """
    absorbed, width = design.absorbed, design.dense_width
    columns = chain(design.columns(absorbed=True), dense_columns(design, fixed, reml))
    blocks, cross = np.split(column_sums(design, fixed, columns), [design.block_width], axis=2)
    dense = np.tile(np.eye(cross.shape[2]), (len(cross), 1, 1))
    dense[:, :width, :width] = cross[:, absorbed:, :width]
    return CrossProducts(
        design, blocks[:, :absorbed].copy("K"), cross[:, :absorbed].copy("K"), dense
    )


def dense_columns(
    design: RandomDesign, fixed: Factorization, reml: bool = True
) -> Iterator[FloatArray]:
    """Give the columns of T, each as samples × genes."""
    for column in design.columns(absorbed=False):
        yield fixed.regress_column(column)[1] if reml else column
    if reml and design.absorbed:
        yield from fixed.orthonormal_columns()


def contrast_sums(design: RandomDesign, fixed: Factorization, contrasts: FloatArray) -> FloatArray:
    """Give a = Z′Wh for contrasts of parameters (k × parameters × genes), as genes × effects × k.

    Least squares estimates a contrast c as h′Wy, with h = X(X′WX)⁻c. The loop is over the contrasts
    or over the columns of Z, whichever the design has few of.
    """
    basis, contrasts = fixed.basis, np.nan_to_num(contrasts)
    if design.absorbed:
        return column_sums(design, fixed, (basis.expand(fixed.solve(row)) for row in contrasts))
    sums = [apply(contrasts, fixed.regress_column(z)[0]).T for z in design.columns(absorbed=False)]
    return np.stack(np.broadcast_arrays(*sums), axis=1)


def column_sums(
    design: RandomDesign, fixed: Factorization, columns: Iterable[FloatArray]
) -> FloatArray:
    """Give Z′Wv for each column v (samples × genes), as genes × random effects × columns."""
    sums = np.array(np.broadcast_arrays(*(design.project(fixed.weigh(v)) for v in columns)))
    # Stored a column at a time, because numpy is slow where the innermost axis is short.
    return genes_first(sums).mT


@dataclass(frozen=True)
class Equations:
    """N + Γ⁻¹ for each gene, factored so that a singular Γ is no special case."""

    products: CrossProducts
    block_inverses: FloatArray
    """Genes × km × k: the blocks of Ω = (Zₐ′WZₐ + Γₐ⁻¹)⁻¹."""
    block_slopes: FloatArray
    """Genes × km × t: ΩZₐ′WT, the ridge regression of T on the absorbed effects."""
    remainder: FloatArray
    """Genes × t × t: S, which is T′WT less what that regression explains."""
    dense_inverse: FloatArray
    """Genes × t × t: the inverse of S plus the dense effects' penalty."""
    log_determinant: FloatArray
    """log|I + ΓN|, for each gene."""

    def solve(self, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give u = (N + Γ⁻¹)⁻¹g and g − Nu, for vectors g (genes × random effects × any)."""
        products = self.products
        absorbed, width = products.design.absorbed, products.design.dense_width
        of_blocks, _, of_dense = self._eliminate(sums)
        of_blocks -= product(self.block_slopes, of_dense)
        left = sums[:, :absorbed] - block_product(products.blocks, of_blocks)
        left -= product(products.cross, of_dense)
        if not width:
            return of_blocks, left
        fitted = product(products.cross[:, :, :width].mT, of_blocks)
        fitted += product(products.dense[:, :width], of_dense)
        effects = np.concatenate([of_blocks, of_dense[:, :width]], axis=1)
        return effects, np.concatenate([left, sums[:, absorbed:] - fitted], axis=1)

    def explained(self, sums: FloatArray) -> FloatArray:
        """Give g′(N + Γ⁻¹)⁻¹g, for one vector g of each gene (genes × random effects × 1)."""
        of_blocks, left, of_dense = self._eliminate(sums)
        return inner(sums[:, : self.products.design.absorbed], of_blocks) + inner(left, of_dense)

    def _eliminate(self, sums: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Give the absorbed effects if fitted alone, T's sums after that, and T's solution."""
        design = self.products.design
        absorbed = sums[:, : design.absorbed]
        left = -product(self.block_slopes.mT, absorbed)
        left[:, : design.dense_width] += sums[:, design.absorbed :]
        return block_product(self.block_inverses, absorbed), left, product(self.dense_inverse, left)


def factor(products: CrossProducts, root: FloatArray, sign: FloatArray | None = None) -> Equations:
    """Factor the equations at Γ = ΛΛ′, given Λ as ``root`` (genes × effects × effects).

    A ``sign`` of −1 makes a gene's Γ negative, as for blocks whose correlation is below zero.
    """
    design = products.design
    groups, width, dense = design.groups, design.block_width, products.dense.shape[1]
    genes = max(len(root), len(products.dense))
    penalty = np.ones((1, 1, 1)) if sign is None else sign[:, None, None]

    # (A + Γ⁻¹)⁻¹ is Λ(Λ′AΛ + I)⁻¹Λ′, which exists where Γ⁻¹ does not.
    block_root = design.block_of(root)
    scaled = _sandwich(block_root.mT, products.blocks).reshape(genes, width, groups, width)
    scaled = scaled.swapaxes(1, 2) + (penalty * np.eye(width))[:, None]
    inverses, block_pivots = invert(scaled.reshape(genes * groups, width, width))
    inverses = inverses.reshape(genes, groups, width, width).swapaxes(1, 2)
    block_inverses = _sandwich(block_root, inverses.reshape(genes, design.absorbed, width))
    block_slopes = block_product(block_inverses, products.cross)
    remainder = product(products.cross.mT, block_slopes)
    np.subtract(products.dense, remainder, out=remainder)

    # The same identity serves the dense effects. The fixed ones have no penalty, and Λ = I.
    scaled = np.array(remainder.transpose(1, 2, 0), order="C")
    for side in (scaled, scaled.swapaxes(0, 1)):
        _multiply_dense_rows(design, root.mT, side)
    penalised = np.arange(design.dense_width)
    scaled[penalised, penalised] += penalty[:, 0, 0]
    directions, pivots = triangular.from_gram(scaled, np.full((dense, 1), -np.inf))
    _multiply_dense_rows(design, root, directions)
    inverse = from_directions(directions, 1 / pivots)
    log_determinant = np.log(abs(block_pivots)).reshape(genes, groups * width).sum(axis=1)
    log_determinant += np.log(abs(pivots)).sum(axis=0)
    return Equations(products, block_inverses, block_slopes, remainder, inverse, log_determinant)


def _sandwich(outer: FloatArray, blocks: FloatArray) -> FloatArray:
    """Give RAR′ for each block A, where R (genes × k × k) is the same for all of a gene's."""
    rows, width = blocks.shape[1:]
    if width <= 1:
        return blocks * outer**2 if width else np.zeros((max(len(outer), len(blocks)), 0, 0))
    right = product(blocks, outer.mT)
    return product(outer, right.reshape(len(right), width, rows)).reshape(len(right), rows, width)


def _multiply_dense_rows(design: RandomDesign, matrix: FloatArray, rows: FloatArray) -> None:
    """Multiply, in place, the dense effects' rows (t × any × genes) by a matrix between effects."""
    for term in {effect.term for effect in design.effects if not effect.absorbed}:
        members = [(a, e.columns) for a, e in enumerate(design.effects) if e.term == term]
        others = [
            [rows[columns] * matrix[:, a, b] for b, columns in members if b != a]
            for a, _ in members
        ]
        for (a, columns), parts in zip(members, others, strict=True):
            rows[columns] *= np.ascontiguousarray(matrix[:, a, a])
            for part in parts:
                rows[columns] += part
