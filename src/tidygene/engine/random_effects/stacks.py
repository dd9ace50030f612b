"""Products and inverses of stacks of small matrices, with one matrix for each gene or group."""

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import ONE_THREAD, FloatArray, IntArray, matmul

# OpenBLAS takes a lock for each product of two matrices, on which threads queue if these are small.
# It takes none for a matrix times a vector, so a result this thin is made a vector at a time.
_THIN = 5


def product(a: FloatArray, b: FloatArray) -> FloatArray:
    """Multiply each gene's matrices (genes × i × j and genes × j × k), on this thread."""
    rows, columns = a.shape[1], b.shape[2]
    if rows * a.shape[2] * columns > ONE_THREAD:
        genes = max(len(a), len(b))
        return np.stack([matmul(a[gene % len(a)], b[gene % len(b)]) for gene in range(genes)])
    if a.shape[2] == 0:
        return np.zeros((max(len(a), len(b)), rows, columns))
    if min(rows, columns) > _THIN:
        return a @ b
    if rows <= columns:
        return (a[:, :, None] @ b[:, None])[:, :, 0]
    return (a[:, None] @ b.mT[..., None])[..., 0].mT


def inner(a: FloatArray, b: FloatArray) -> FloatArray:
    """Sum the elementwise product of each gene's two matrices."""
    total: FloatArray = np.einsum("gij,gij->g", a, b)
    return total


def block_product(blocks: FloatArray, matrix: FloatArray) -> FloatArray:
    """Multiply a block-diagonal matrix, of m blocks that are k × k, by a matrix of km rows.

    Row ``a * m + j`` of either argument belongs to row ``a`` of block ``j``. The blocks are stored
    without the zeros between them, as genes × km × k.
    """
    genes, rows, width = blocks.shape
    if width <= 1:
        return blocks * matrix if width else np.zeros((max(genes, len(matrix)), *matrix.shape[1:]))
    left = blocks.reshape(genes, width, rows // width, width)
    right = matrix.reshape(len(matrix), width, rows // width, matrix.shape[2])
    result = left[..., 0, None] * right[:, None, 0]
    for b in range(1, width):
        result += left[..., b, None] * right[:, None, b]
    return result.reshape(len(result), rows, matrix.shape[2])


def invert(matrices: FloatArray, floor: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
    """Give the inverses of symmetric matrices (count × k × k), and their pivots (count × k).

    A pivot up to its ``floor`` (count × k) is set to 0, and the inverse is then a generalised one.
    """
    width = matrices.shape[1]
    floor = np.full((1, width), -np.inf) if floor is None else floor
    if width == 1:
        pivots = np.where(matrices[:, 0] > floor, matrices[:, 0], 0)
        return _reciprocal(pivots)[:, None], pivots
    genes_last = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    directions, pivots = triangular.from_gram(genes_last, floor.T)
    return from_directions(directions, _reciprocal(pivots)), pivots.T


def from_directions(directions: FloatArray, inverse_pivots: FloatArray) -> FloatArray:
    """Give U·diag(1/d)·U′ with genes first, from the solver's factors, which have genes last."""
    if len(directions) <= _THIN:
        return genes_first(np.einsum("ikg,jkg->ijg", directions, directions * inverse_pivots))
    transposed = genes_first(directions.swapaxes(0, 1))
    return product(transposed.mT, transposed * inverse_pivots.T[:, :, None])


def genes_first(array: FloatArray) -> FloatArray:
    """Copy an array whose last axis is genes into one whose first is."""
    return np.ascontiguousarray(np.moveaxis(array, -1, 0))


def select(stack: FloatArray, genes: IntArray) -> FloatArray:
    """Take some genes' matrices. A matrix that is shared belongs to all."""
    return stack if len(stack) == 1 else stack[genes]


def _reciprocal(pivots: FloatArray) -> FloatArray:
    inverse: FloatArray = np.divide(1.0, pivots, out=np.zeros(pivots.shape), where=pivots != 0)
    return inverse
