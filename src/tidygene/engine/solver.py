"""The one least-squares solver: for weights, missing values, blocks and the GLM's iterations."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    apply,
    apply_transposed,
    dot,
    for_each_gene,
    matmul,
    of_genes,
    reciprocal,
)
from tidygene.engine.basis import ESTIMABLE, Basis
from tidygene.engine.groups import Groups

# A Cholesky pivot this small, relative to its diagonal, has lost four digits: the gene goes to QR.
_DELICATE = 1e-4
# Next to the trace, a column this small on a gene's samples is the rounding error of a zero.
_NOISE = 1e-20


@dataclass(frozen=True)
class Factorization:
    """Each gene's X′WX, factored.

    The m absorbed groups are eliminated first, which leaves a matrix A for the r other columns.
    A triangular U then makes U′AU diagonal.
    """

    basis: Basis
    weights: FloatArray | None
    inverse_totals: FloatArray
    """m × genes: 1 over each group's weight, or 0."""
    group_means: FloatArray
    """r × m × genes: the weighted mean of each column in each group."""
    directions: FloatArray
    """r × r × genes: the unit upper triangular U that makes the columns orthogonal."""
    inverse_pivots: FloatArray
    """r × genes: 1 over each orthogonal column's squared length, or 0 if it is dependent."""
    delicate: bool
    """Whether any gene is ill-conditioned or lacks full rank."""

    @property
    def rank(self) -> IntArray:
        """The rank of each gene's design, over the samples in which it is observed."""
        rank: IntArray = (self.inverse_totals > 0).sum(0) + (self.inverse_pivots > 0).sum(0)
        return rank

    def log_determinant(self) -> FloatArray:
        """The log determinant of each gene's X′WX on the basis, over its independent columns."""
        inverses = np.concatenate([self.inverse_totals, self.inverse_pivots])
        total: FloatArray = -np.log(np.where(inverses > 0, inverses, 1)).sum(axis=0)
        return total

    def weigh(self, values: FloatArray) -> FloatArray:
        """Multiply values (samples × genes) by the weights, if there are any."""
        return values if self.weights is None else values * self.weights

    def solve(self, gradient: FloatArray) -> FloatArray:
        """Solve X′WX·θ = gradient (parameters × genes). Dependent directions get zero."""
        absorbed = self.basis.absorbed
        of_groups, rest = gradient[:absorbed], gradient[absorbed:]
        if absorbed:
            rest = rest - apply(self.group_means, of_groups)
        slopes = apply(
            self.directions, apply_transposed(self.directions, rest) * self.inverse_pivots
        )
        if not absorbed:
            return slopes
        levels = of_groups * self.inverse_totals - apply_transposed(self.group_means, slopes)
        return np.concatenate([levels, slopes])

    def regress(self, y: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The parameters, residuals and explained sum of squares of ``y`` (samples × genes)."""
        parameters, explained = self.estimate(y)
        return parameters, self.residuals(y, parameters), explained

    def estimate(self, y: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The parameters and explained sum of squares alone, which take half the work."""
        gradient = self.basis.project(self.weigh(y))
        parameters = self.solve(gradient)
        if self.delicate:
            # One refinement gives the normal equations the accuracy of QR (Björck 1987).
            parameters += self.solve(self.basis.project(self.weigh(self.residuals(y, parameters))))
        return parameters, dot(gradient, parameters)

    def residuals(self, y: FloatArray, parameters: FloatArray) -> FloatArray:
        """Take the fitted values from ``y``."""
        fitted = self.basis.expand(parameters)
        return np.subtract(y, fitted, out=fitted)

    def leaves_residuals(self, columns: FloatArray) -> BoolArray:
        """Tell which columns (samples × any) lie outside the span of the design."""
        residuals = self.regress(columns)[1]
        return dot(self.weigh(residuals), residuals) > 1e-16 * dot(columns, columns)

    def regress_column(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give the parameters and residuals of a column, which all genes may share."""
        genes = max(values.shape[1], self.inverse_pivots.shape[1], self.inverse_totals.shape[1])
        return self.regress(for_each_gene(values, genes))[:2]

    def orthonormal_columns(self) -> Iterator[FloatArray]:
        """Give a basis of each gene's design that is orthonormal under its weights.

        Each column is samples × genes, and is zero for a gene where it depends on earlier ones.
        """
        if (groups := self.basis.groups) is not None:
            for group, inverse in enumerate(self.inverse_totals):
                yield (groups.index == group)[:, None] * np.sqrt(inverse)
        for j, inverse in enumerate(self.inverse_pivots):
            yield self._orthogonal_column(j) * np.sqrt(inverse)

    def _orthogonal_column(self, j: int) -> FloatArray:
        direction = self.directions[: j + 1, j]
        column = apply_transposed(self.basis.columns[: j + 1], direction)
        if (groups := self.basis.groups) is not None:
            column -= apply_transposed(self.group_means[: j + 1], direction)[groups.index]
        return column

    def variances(self, contrasts: FloatArray, drops: bool = False) -> FloatArray:
        """The unscaled variances c′(X′WX)⁻c of contrasts (k × parameters × genes), as k × genes.

        NaN where the contrast lies outside the row space of the gene's observed design,
        unless it ``drops`` dependent columns and the contrast involves none of those.
        """
        absorbed = self.basis.absorbed
        of_groups = contrasts[:, :absorbed]
        slack = ESTIMABLE**2 * np.einsum("kpg,kpg->kg", contrasts, contrasts)
        variances, known = np.where(np.isnan(slack), np.nan, 0), np.True_
        if absorbed:
            squares = of_groups**2
            variances = apply(squares, self.inverse_totals)
            known = apply(squares, (self.inverse_totals == 0).astype(np.float64)) <= slack
        rest = self._within_groups(contrasts)
        squares = self._along_directions(rest) ** 2
        variances = variances + apply(squares, self.inverse_pivots)
        if self.delicate:
            dependent = self.inverse_pivots == 0
            lengths = np.einsum("ijg,ijg->jg", self.directions, self.directions)
            estimable = apply(squares, dependent / lengths) <= slack
            if drops:
                estimable |= apply(abs(rest), dependent.astype(np.float64)) == 0
            known = known & estimable
        return np.where(known, variances, np.nan)

    def covariance_roots(self, contrasts: FloatArray) -> FloatArray:
        """Give a vector for each estimable contrast. Their inner products are the covariances."""
        along = self._along_directions(self._within_groups(contrasts))
        roots: FloatArray = along * np.sqrt(self.inverse_pivots)
        if absorbed := self.basis.absorbed:
            of_groups = contrasts[:, :absorbed] * np.sqrt(self.inverse_totals)
            roots = np.concatenate([for_each_gene(of_groups, roots.shape[2]), roots], axis=1)
        return roots

    def _within_groups(self, contrasts: FloatArray) -> FloatArray:
        """Give the part of each contrast that is left once the absorbed groups are eliminated."""
        absorbed = self.basis.absorbed
        of_groups, rest = contrasts[:, :absorbed], contrasts[:, absorbed:]
        if not absorbed or not len(self.group_means):
            return rest
        return rest - np.stack([apply(of_groups, means) for means in self.group_means], axis=1)

    def _along_directions(self, contrasts: FloatArray) -> FloatArray:
        """Multiply contrasts by each gene's U: in one matrix product, if all genes share them."""
        width, _, genes = self.directions.shape
        if contrasts.shape[2] > 1:
            return np.asarray(np.einsum("kig,ijg->kjg", contrasts, self.directions))
        product = matmul(contrasts[:, :, 0], self.directions.reshape(width, width * genes))
        return product.reshape(len(contrasts), width, genes)

    def leverages(self) -> FloatArray:
        """The diagonal of each gene's hat matrix, samples × genes."""
        columns, groups = self.basis.columns, self.basis.groups
        total = np.zeros((columns.shape[1], self.inverse_pivots.shape[1]))
        if groups is not None:
            total += self.inverse_totals[groups.index]
        for j, inverse in enumerate(self.inverse_pivots):
            column = self._orthogonal_column(j)
            column *= column
            column *= inverse
            total += column
        return self.weigh(total)


def factorize(basis: Basis, weights: FloatArray | None) -> Factorization:
    """Factor X′WX for weights (samples × genes) that are 0 where a gene is not observed."""
    if weights is not None:
        return _factorize(basis, weights, weights)
    return _unweighted(basis) if basis.columns.shape[2] > 1 else _shared_unweighted(basis)


def _unweighted(basis: Basis) -> Factorization:
    return _factorize(basis, np.ones((basis.columns.shape[1], 1)), None)


# Every batch of complete genes needs the same factors, if the genes share their design.
_shared_unweighted = lru_cache(maxsize=8)(_unweighted)


def spans(basis: Basis, groups: Groups) -> bool:
    """Tell whether a design gives each group a mean of its own."""
    # A vector of unrelated values, one for each group, is in the span only if all indicators are.
    generic = np.sin(1.0 + groups.index[:, None] ** 2.0)
    return not factorize(basis, None).leaves_residuals(generic).any()


def gram_matrices(columns: FloatArray, weights: FloatArray) -> FloatArray:
    """The upper triangle of each gene's X′WX. For shared columns, a row is one matrix product."""
    width = len(columns)
    gram = np.zeros((width, width, max(columns.shape[2], weights.shape[1])))
    for i, column in enumerate(columns):
        if columns.shape[2] == 1:
            gram[i, i:] = apply(columns[i:] * column, weights)
        else:
            gram[i, i:] = apply(columns[i:], column * weights)
    return gram


def _factorize(basis: Basis, weights: FloatArray, kept: FloatArray | None) -> Factorization:
    columns, groups = basis.columns, basis.groups
    gram = gram_matrices(columns, weights)
    width, genes = gram.shape[1:]
    diagonal = gram[np.arange(width), np.arange(width)]
    trace = diagonal.sum(axis=0)
    inverse_totals, means = np.zeros((0, genes)), np.zeros((width, basis.absorbed, genes))
    if groups is not None:
        totals = for_each_gene(groups.sums(weights), genes)
        inverse_totals = reciprocal(totals)
        trace += totals.sum(axis=0) / len(weights)
        for i, column in enumerate(columns):
            sums = groups.sums(column * weights)
            means[i] = sums * inverse_totals
            gram[: i + 1, i] -= apply(means[: i + 1], sums)

    directions, pivots = triangular.from_gram(gram, _DELICATE * diagonal + 1e-10 * trace)
    delicate = np.flatnonzero(~pivots.all(axis=0))
    if len(delicate):
        centred = of_genes(columns, delicate)
        if groups is not None:
            centred = centred - means[:, :, delicate][:, groups.index]
        directions[:, :, delicate], pivots[:, delicate], _ = triangular.from_columns(
            centred * np.sqrt(of_genes(weights, delicate)),
            triangular.DEPENDENT * diagonal[:, delicate] + _NOISE * trace[delicate],
        )
    return Factorization(
        basis, kept, inverse_totals, means, directions, reciprocal(pivots), len(delicate) > 0
    )
