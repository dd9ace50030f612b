"""Factor a Gram matrix A for all genes at once, from A itself or from the columns behind it.

Both give a unit upper triangular U and pivots d with U′AU = diag(d). A column that depends on
earlier ones gets the pivot 0, and its column of U is then a null vector of A.
"""

import numpy as np

from tidygene.engine.arrays import FloatArray, apply, apply_transposed, dot

DEPENDENT = 1e-14
"""The share of its squared norm that a column must keep to be independent, as in R's ``lm``."""


def from_gram(gram: FloatArray, floor: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Factor by Cholesky's method, which is quick, and accurate while no pivot is small.

    Reads the upper triangle of ``gram`` (r × r × genes). Pivots up to ``floor`` (r × genes) are 0.
    """
    directions = np.zeros(gram.shape)
    pivots, inverse = np.zeros(gram.shape[1:]), np.zeros(gram.shape[1:])
    for j in range(len(gram)):
        pivot = gram[j, j]
        if j:
            overlap = apply_transposed(directions[:j, :j], gram[:j, j])
            slopes = overlap * inverse[:j]
            pivot = pivot - dot(overlap, slopes)
            directions[:j, j] = -apply(directions[:j, :j], slopes)
        directions[j, j] = 1
        independent = pivot > floor[j]
        np.copyto(pivots[j], pivot, where=independent)
        np.divide(1, pivot, out=inverse[j], where=independent)
    return directions, pivots


def from_columns(
    columns: FloatArray, floor: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Factor by Gram–Schmidt done twice, which is accurate whatever the conditioning.

    ``columns`` is r × samples × genes. Also returns them made orthogonal.
    """
    width, _, genes = columns.shape
    orthogonal = np.array(columns, order="C")
    directions = np.zeros((width, width, genes))
    pivots, inverse = np.zeros((width, genes)), np.zeros((width, genes))
    for j, column in enumerate(orthogonal):
        if j and column.any():
            slopes = np.zeros((j, genes))
            for _ in range(2):
                step = apply(orthogonal[:j], column) * inverse[:j]
                column -= apply_transposed(orthogonal[:j], step)
                slopes += step
            directions[:j, j] = -apply(directions[:j, :j], slopes)
        directions[j, j] = 1
        pivot = dot(column, column)
        independent = pivot > floor[j]
        np.copyto(pivots[j], pivot, where=independent)
        np.divide(1, pivot, out=inverse[j], where=independent)
    return directions, pivots, orthogonal
