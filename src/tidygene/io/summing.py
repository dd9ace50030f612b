"""Sum a cells × genes matrix over groups of cells, a block at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tidygene.data.scales import refuse_logs
from tidygene.errors import DataError

# A block's copies then take some tens of megabytes, whatever the size of the matrix.
_BLOCK_VALUES = 1_000_000
_REMEDY = 'Sums need raw counts: name their layer, as in layer="counts", or use raw.to_adata().'


def is_sparse(matrix: Any) -> bool:
    """scipy's test, without its narrowing to a base class that has no attributes."""
    return sparse.issparse(matrix)


def in_memory(matrix: Any) -> Any:
    """A numpy or scipy matrix, from one that may be on disk or in dask."""
    for load in ("to_memory", "compute"):
        if hasattr(matrix, load):
            return getattr(matrix, load)()
    return matrix if is_sparse(matrix) else np.asarray(matrix)


def sum_cells(
    matrix: Any, groups: NDArray[np.intp], what: str
) -> NDArray[np.int64] | NDArray[np.float64]:
    """Totals (groups × genes) of the counts, given each cell's group as 0, 1, 2, ...

    They are integers if every count is whole. Summing hides what gives log-transformed or
    normalised values away, so these are refused here and not left to the models.
    """
    totals = np.zeros((groups.max() + 1, matrix.shape[1]))
    depths = np.zeros(matrix.shape[0])
    largest, whole = 0.0, True
    for cells, genes, block in _blocks(matrix):
        stored = block.data if is_sparse(block) else block
        _check_values(stored, what)
        largest = max(largest, stored.max(initial=0))
        whole = whole and bool((stored == np.rint(stored)).all())
        depths[cells] += block @ np.ones(block.shape[1])
        present, sums = _sum_block(block, groups[cells])
        totals[present, genes] += sums
    if whole:
        return totals.astype(np.int64)
    _check_estimated_counts(largest, depths[depths > 0], what)
    return totals


def _blocks(matrix: Any) -> Iterator[tuple[slice, slice, Any]]:
    """Float64 pieces, cut the way that the matrix is stored. Float32 cannot count past 2²⁴."""
    if is_sparse(matrix) and matrix.format not in ("csr", "csc"):
        matrix = matrix.tocsr()
    by_gene = getattr(matrix, "format", None) == "csc"
    length = matrix.shape[by_gene]
    stored = matrix.nnz if is_sparse(matrix) else matrix.shape[0] * matrix.shape[1]
    step = max(1, _BLOCK_VALUES * length // max(stored, 1))
    for start in range(0, length, step):
        part = slice(start, min(start + step, length))
        cells, genes = (slice(None), part) if by_gene else (part, slice(None))
        block = in_memory(matrix[cells, genes])
        if is_sparse(block):
            # scipy's own astype sorts the indices first, which costs more than the sums.
            parts = (block.data.astype(np.float64), block.indices, block.indptr)
            yield cells, genes, type(block)(parts, shape=block.shape)
        else:
            yield cells, genes, block.astype(np.float64)


def _sum_block(block: Any, groups: NDArray[np.intp]) -> tuple[NDArray[np.intp], Any]:
    present, codes = np.unique(groups, return_inverse=True)
    membership = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    if not is_sparse(block):
        return present, membership @ block
    return present, (membership.asformat(block.format) @ block).toarray()


def _check_values(stored: NDArray[np.float64], what: str) -> None:
    if not np.isfinite(stored).all():
        raise DataError(f"{what} has missing or infinite values.\n{_REMEDY}")
    if (smallest := stored.min(initial=0)) < 0:
        raise DataError(f"{what} has negative values, such as {smallest:.3g}.\n{_REMEDY}")


def _check_estimated_counts(largest: float, depths: NDArray[np.float64], what: str) -> None:
    refuse_logs(largest, what, _REMEDY)
    if len(depths) > 1 and np.allclose(depths, depths[0], rtol=1e-4):
        raise DataError(
            f"{what} looks normalised: its values are fractional and every cell's sum to "
            f"{depths[0]:,.0f}.\n{_REMEDY}"
        )
