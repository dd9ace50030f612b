"""A design matrix, re-expressed in columns that are quick and safe to solve with."""

from dataclasses import dataclass, replace

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    apply,
    apply_transposed,
    matmul,
    of_genes,
)
from tidygene.engine.groups import Groups

ESTIMABLE = 1e-7
"""The largest cosine that a contrast may have with a null vector."""


@dataclass(frozen=True, eq=False)
class Basis:
    """The span of a design with p coefficients, as m group indicators and r further columns.

    A large factor, such as donors, is *absorbed*: its indicators are never formed, and their part
    of every Gram matrix is diagonal. The other columns are orthonormal, apart from those that
    each gene has for itself. A fit is m + r *parameters* on this basis.
    """

    groups: Groups | None
    columns: FloatArray
    """The r further columns, as r × samples × genes."""
    coefficients: FloatArray
    """p × (m + r): from parameters to one solution for the coefficients."""
    null: FloatArray
    """p × aliased: the dependencies among the design's shared columns."""
    aliased: IntArray
    """The columns that depend on earlier ones."""
    norms: FloatArray
    """The lengths of the design's p columns."""
    constant: FloatArray | None
    """Coefficients that give a column of ones, if there are such."""
    drops: bool
    """Whether to report what is left once dependent columns are dropped, as R does."""
    gene_specific: IntArray
    """Which of the r columns each gene has for itself."""
    specific_norms: FloatArray | None = None
    """The lengths of those columns in each gene, once they are filled in."""

    @property
    def absorbed(self) -> int:
        """The number of absorbed groups, m."""
        return 0 if self.groups is None else len(self.groups)

    @property
    def rank(self) -> int:
        """The rank for a gene with no missing value."""
        return self.absorbed + len(self.columns)

    def with_specific_columns(self, gene_specific: FloatArray) -> "Basis":
        """Fill in the columns that differ by gene (columns × samples × genes)."""
        norms = np.sqrt(np.einsum("ing,ing->ig", gene_specific, gene_specific))
        norms[norms == 0] = 1
        columns = self.columns.repeat(gene_specific.shape[2], axis=2)
        columns[self.gene_specific] = gene_specific / norms[:, None]
        return replace(self, columns=columns, specific_norms=norms)

    def of_genes(self, genes: IntArray) -> "Basis":
        """The basis of some of the genes."""
        if self.specific_norms is None:
            return self
        return replace(
            self,
            columns=of_genes(self.columns, genes),
            specific_norms=of_genes(self.specific_norms, genes),
        )

    def project(self, values: FloatArray) -> FloatArray:
        """Each column's inner product with values (samples × genes), as parameters × genes."""
        products = apply(self.columns, values)
        if self.groups is None:
            return products
        return np.concatenate([self.groups.sums(values), products])

    def expand(self, parameters: FloatArray) -> FloatArray:
        """The linear predictor (samples × genes) at these parameters (parameters × genes)."""
        values = apply_transposed(self.columns, parameters[self.absorbed :])
        if self.groups is not None:
            values += parameters[self.groups.index]
        return values

    def translate(self, contrasts: FloatArray | None) -> FloatArray:
        """Turn contrasts of coefficients (k × p × genes) into contrasts of parameters.

        None stands for each coefficient in turn. A contrast is estimable if it is orthogonal to
        the design's null vectors; one that is not becomes NaN.
        """
        if contrasts is None:
            translated = self.coefficients[:, :, None]
            overlap, size = self.null[:, :, None], 1 / self.norms[:, None]
            untouched = ~np.isin(np.arange(len(self.norms)), self.aliased)[:, None]
        else:
            translated = np.einsum("kpg,pq->kqg", contrasts, self.coefficients)
            overlap = np.einsum("kpg,pq->kqg", contrasts, self.null)
            size = np.linalg.norm(contrasts / self.norms[:, None], axis=1)
            untouched = (contrasts[:, self.aliased] != 0).sum(axis=1) == 0
        if len(self.aliased):
            lengths = np.linalg.norm(self.null * self.norms[:, None], axis=0)
            known = (abs(overlap) / lengths[:, None]).max(axis=1) <= ESTIMABLE * size
            translated = np.where((known | (self.drops & untouched))[:, None], translated, np.nan)
        if self.specific_norms is not None:
            scale = np.ones((self.rank, self.specific_norms.shape[1]))
            scale[self.absorbed + self.gene_specific] = self.specific_norms
            translated = translated / scale
        return translated


def build_basis(
    matrix: FloatArray,
    gene_specific: BoolArray | None = None,
    groups: Groups | None = None,
    drops: bool = False,
) -> Basis:
    """Factor a design (p × samples) once for all genes.

    The ``gene_specific`` rows are zero, and stand for columns that differ by gene. The indicators
    of ``groups`` must lie in the span of the others.
    """
    width, samples = matrix.shape
    gene_specific = np.zeros(width, bool) if gene_specific is None else gene_specific
    squares = (matrix**2).sum(axis=1)
    norms = np.where(squares > 0, np.sqrt(squares), 1)
    floor = triangular.DEPENDENT * squares[:, None]
    directions, pivots, orthogonal = (
        part[..., 0] for part in triangular.from_columns(matrix[:, :, None], floor)
    )
    kept = pivots > 0
    lengths = np.sqrt(pivots[kept])
    orthonormal, inverse = orthogonal[kept] / lengths[:, None], directions[:, kept] / lengths
    constant = np.round(inverse @ orthonormal.sum(axis=1), 6)
    has_constant = bool(np.allclose(constant @ matrix, 1, rtol=0, atol=1e-12))

    if drops:
        # Which column R drops depends on their order, so the columns stay as they are.
        groups, used = None, kept | gene_specific
        columns, coefficients = (matrix / norms[:, None])[used], np.diag(1 / norms)[:, used]
        positions = np.flatnonzero(gene_specific[used])
        has_constant &= not constant[1:].any()
    else:
        columns, coefficients = orthonormal, inverse
        if groups is not None:
            columns = _within_groups(matrix, groups, floor)
            overlap = np.vstack([groups.sums(orthonormal.T), matmul(columns, orthonormal.T)])
            coefficients = matmul(inverse, overlap.T)
        positions = len(columns) + np.arange(gene_specific.sum())
        columns = np.vstack([columns, np.zeros((len(positions), samples))])
        coefficients = np.hstack([coefficients, np.eye(width)[:, gene_specific]])
    aliased = np.flatnonzero(~kept & ~gene_specific)
    return Basis(
        groups=groups,
        columns=columns[:, :, None],
        coefficients=coefficients,
        null=directions[:, aliased],
        aliased=aliased,
        norms=norms,
        constant=constant if has_constant else None,
        drops=drops,
        gene_specific=positions,
    )


def _within_groups(matrix: FloatArray, groups: Groups, floor: FloatArray) -> FloatArray:
    """An orthonormal basis of what the design adds to the groups' indicators."""
    centred = matrix - (groups.sums(matrix.T) / groups.sizes())[groups.index].T
    varies = (centred**2).sum(axis=1) > floor[:, 0]
    _, pivots, orthogonal = triangular.from_columns(centred[varies, :, None], floor[varies])
    kept = pivots[:, 0] > 0
    orthonormal: FloatArray = orthogonal[kept, :, 0] / np.sqrt(pivots[kept])
    return orthonormal
