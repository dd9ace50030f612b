"""Principal components of a samples × genes matrix, with or without missing values."""

from typing import NamedTuple

import numpy as np

from tidygene.engine.arrays import FloatArray, matmul
from tidygene.parallel import on_threads

_BLOCK_CELLS, _STRIP = 250_000, 128
_ROUNDING = 1e-10  # an eigenvalue this small beside the largest is zero
_FILLING_RANK, _FILLING_STEPS, _FILLING_TOLERANCE = 5, 100, 1e-4


class Components(NamedTuple):
    """The leading principal components."""

    scores: FloatArray
    """Samples × components."""
    shares: FloatArray
    """Each component's share of the genes' total variance."""


def row_products(rows: FloatArray) -> FloatArray:
    """Give the inner product of each pair of rows."""
    step = max(_BLOCK_CELLS // len(rows), len(rows))
    blocks = [rows[:, start : start + step] for start in range(0, rows.shape[1], step)]
    upper = np.triu(np.sum(on_threads(_upper_products, blocks), axis=0))
    products: FloatArray = upper + np.triu(upper, 1).T
    return products


def _upper_products(rows: FloatArray) -> FloatArray:
    """Give the inner products on and above the diagonal, from strips that fit the cache."""
    products, width = np.zeros((len(rows), len(rows))), _BLOCK_CELLS // min(len(rows), 1000)
    for start in range(0, rows.shape[1], width):
        part = rows[:, start : start + width]
        for top in range(0, len(rows), _STRIP):
            products[top : top + _STRIP, top:] += matmul(part[top : top + _STRIP], part[top:].T)
    return products


def singular_vectors(matrix: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    """Up to ``count`` left singular vectors, as columns, and all the squared singular values.

    Directions in which the matrix does not vary are left out.
    """
    is_tall = len(matrix) > matrix.shape[1]
    squares, vectors = np.linalg.eigh(row_products(matrix.T if is_tall else matrix))
    squares = squares[squares > _ROUNDING * squares[-1]][::-1]
    vectors = vectors[:, ::-1][:, : min(count, len(squares))]
    if is_tall:
        vectors = matmul(matrix, vectors) / np.sqrt(squares[:count])
    return vectors, squares


def with_fixed_signs(scores: FloatArray) -> FloatArray:
    """Each column, turned so that its farthest sample is positive. Of a tie, the first is."""
    sizes = abs(scores)
    farthest = (sizes >= (1 - 1e-8) * sizes.max(axis=0)).argmax(axis=0)
    turned: FloatArray = scores * np.sign(scores[farthest, np.arange(scores.shape[1])])
    return turned


def centred_and_filled(values: FloatArray) -> FloatArray:
    """Each gene less its mean, with missing values predicted from the leading components.

    This is Josse and Husson's (2012) regularised iterative PCA. Filling in the gene's mean would
    instead pull a sample with many gaps towards the middle.
    """
    missing = np.isnan(values)
    centred: FloatArray = np.nan_to_num(values - np.nanmean(values, axis=0))
    rank = min(_FILLING_RANK, (min(values.shape) - 1) // 2)
    if not rank or not missing.any():
        return centred
    for _ in range(_FILLING_STEPS):
        vectors, squares = singular_vectors(centred, rank)
        noise = squares[rank:].sum() / (min(len(values) - 1, values.shape[1]) - rank)
        shrinkage = 1 - noise / squares[:rank]
        predicted = matmul(vectors * shrinkage, matmul(vectors.T, centred))[missing]
        change = ((predicted - centred[missing]) ** 2).sum()
        centred[missing] = predicted
        centred -= centred.mean(axis=0)
        if change < _FILLING_TOLERANCE**2 * squares.sum():
            break
    return centred


def principal_components(values: FloatArray, count: int) -> Components:
    """Up to ``count`` components of genes that each have two different values or more."""
    vectors, squares = singular_vectors(centred_and_filled(values), count)
    # Predicted values have no noise, so the total comes from the observed ones.
    total = max((len(values) - 1) * np.nanvar(values, axis=0, ddof=1).sum(), squares.sum())
    return Components(with_fixed_signs(vectors) * np.sqrt(squares[:count]), squares[:count] / total)
