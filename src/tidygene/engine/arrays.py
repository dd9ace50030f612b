"""Array types, and the products that the kernels share."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]

EPSILON = float(np.finfo(np.float64).eps)

# BLAS keeps a product of fewer multiplications on the calling thread. Tiling to this size leaves
# threading to us without touching the process's BLAS settings.
ONE_THREAD, _ONE_THREAD_DOT = 400_000, 10_000

# ``@`` keeps other threads waiting unless its result has more entries than this. ``dot`` does not.
_HOLDS_GIL = 500


def matmul(a: FloatArray, b: FloatArray) -> FloatArray:
    """``a @ b`` for two matrices, on this thread."""
    (rows, inner), genes = a.shape, b.shape[1]
    if inner == 1:  # numpy's ``@`` is ten times slower than broadcasting for an outer product.
        return a * b
    most = ONE_THREAD if rows * genes > 1 else _ONE_THREAD_DOT
    if rows * inner * genes <= most:
        return a @ b if rows * genes > _HOLDS_GIL else np.dot(a, b)
    width = min(max(most // (rows * inner), 32), genes)
    height = min(max(most // (inner * width), 8), rows)
    depth = most // (height * width)
    out = np.empty((rows, genes))
    for (i, h), (j, w) in product(_tiles(rows, height), _tiles(genes, width)):
        # Tiles of one shape are stacked, so that one call multiplies them all.
        left = a[i].reshape(-1, 1, h, inner)
        right = b[:, j].reshape(inner, -1, w).swapaxes(0, 1)
        tiles = out[i, j].reshape(len(left), h, len(right), w).swapaxes(1, 2)
        np.matmul(left[..., :depth], right[:, :depth], out=tiles)
        for k in range(depth, inner, depth):
            tiles += left[..., k : k + depth] @ right[:, k : k + depth]
    return out


def _tiles(length: int, size: int) -> list[tuple[slice, int]]:
    """Divide an axis into a stretch of whole tiles and any remainder, each with its tile size."""
    whole, rest = length - length % size, length % size
    return [(slice(whole), size), (slice(whole, None), rest)] if rest else [(slice(whole), size)]


def apply(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Each gene's matrix (i × j × genes) times its vector (j × genes)."""
    if matrices.shape[2] == 1:
        return matmul(matrices[:, :, 0], vectors)
    result: FloatArray = np.einsum("ijg,jg->ig", matrices, vectors)
    return result


def apply_transposed(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Each gene's transposed matrix (j × i × genes) times its vector (j × genes)."""
    return apply(matrices.transpose(1, 0, 2), vectors)


def dot(a: FloatArray, b: FloatArray) -> FloatArray:
    """Each gene's inner product."""
    result: FloatArray = np.einsum("ig,ig->g", a, b)
    return result


def reciprocal(x: FloatArray) -> FloatArray:
    """1 / x, and 0 where x is 0: the pseudo-inverse of a diagonal."""
    inverse: FloatArray = np.divide(1.0, x, out=np.zeros(x.shape), where=x > 0)
    return inverse


def of_genes(array: NDArray[Any], genes: IntArray) -> NDArray[Any]:
    """Select genes along the last axis. An array that all genes share is returned as it is."""
    if array.shape[-1] == 1:
        return array
    return array.take(genes, axis=-1)


def for_each_gene(array: NDArray[Any], genes: int) -> NDArray[Any]:
    """Repeat an array that all genes share, so that its last axis has a place for each."""
    return array if array.shape[-1] == genes else array.repeat(genes, axis=-1)
