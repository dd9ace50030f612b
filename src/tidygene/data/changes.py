"""Notice data that change while a fit, which reads them again, is in use."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from zlib import crc32

import numpy as np

from tidygene.data.stratum import GeneValues
from tidygene.engine.arrays import FloatArray, dot, matmul
from tidygene.errors import DataError
from tidygene.formula.values import Factor, Variable

ROUNDING = 1e-12
"""The relative difference between two checksums of the same values."""

QUERY_ROUNDING = 1e-6
"""The same for a query that may sum in parallel, in single precision."""

_MISSING = -np.pi
"""Stands for a missing value in a checksum. Any number that data seldom hold would do."""


def changed_query() -> DataError:
    """The error for a query that gives other rows than before."""
    return DataError(
        "The lazy query no longer gives the rows that it gave when the model was fitted. "
        "Leave what it reads as it is while the fit is in use, or build the query anew and fit "
        "again."
    )


def changed_array() -> DataError:
    """The error for a frame whose memory has been written to."""
    return DataError(
        "The data have changed since the model was fitted. A frame that is made from a NumPy array "
        "can share its memory: leave the array as it is while the fit is in use, make the frame "
        "from a copy, or fit again."
    )


@dataclass(frozen=True)
class FileStamps:
    """The size and modification time of each file, when a query was first read."""

    stamps: Mapping[str, tuple[int, int] | None] = field(default_factory=dict)

    @classmethod
    def of(cls, paths: Iterable[str]) -> "FileStamps":
        """Note the files as they are now."""
        return cls({path: _stamp(path) for path in paths})

    def check(self) -> bool:
        """Refuse files of another size, and say whether all have their old modification time.

        polars keeps a Parquet file's first footer, and panics if that no longer fits the file.
        """
        untouched = True
        for path, before in self.stamps.items():
            if before is not None and (now := _stamp(path)) != before:
                if now is None or now[0] != before[0]:
                    raise changed_query()
                untouched = False
        return untouched


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:  # the file is remote, or has been removed
        return None
    return status.st_size, status.st_mtime_ns


def checksums_by_sample(values: GeneValues) -> FloatArray:
    """Columns × genes: sums with a weight for each sample, so that moving a value changes one."""
    sums = []
    for column in (*values.measures.values(), *values.gene_specific.values()):
        numbers = _finite_numbers(column) if isinstance(column, Factor) else column
        numbers = numbers.astype(np.float64, copy=False)
        weights = _sample_weights(len(numbers))
        total = matmul(weights, numbers)
        if not np.isfinite(total).all():
            total = matmul(weights, _finite_numbers(numbers))
        sums.append(total)
    return np.vstack(sums)


def checksums_in_any_order(values: GeneValues) -> FloatArray:
    """Columns × genes: products with the first column, which stay the same if whole rows move."""
    columns = (*values.measures.values(), *values.gene_specific.values())
    numbers = [_finite_numbers(column) for column in columns]
    return np.array([dot(numbers[0], column) for column in numbers])


def _finite_numbers(column: Variable) -> FloatArray:
    if isinstance(column, Factor):
        # Codes depend on which levels were read together, so each level's name stands for it.
        numbers = [crc32(repr(level).encode()) / 2**32 for level in column.levels]
        return np.array([*numbers, _MISSING])[column.codes]
    return np.where(np.isfinite(column), column, _MISSING)


@lru_cache(maxsize=8)
def _sample_weights(samples: int) -> FloatArray:
    return np.random.default_rng(0).uniform(1, 2, (1, samples))


def checksums_agree(before: FloatArray, now: FloatArray, rounding: float) -> bool:
    """Compare checksums of columns × genes."""
    size = np.abs(now)
    # The mean size allows for a sum whose terms cancel.
    return not (np.abs(now - before) > rounding * (size + size.mean(axis=1, keepdims=True))).any()
