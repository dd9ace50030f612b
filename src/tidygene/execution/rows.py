"""Put values for each gene and sample beside the input rows that they belong to."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from tidygene.data.convert import reading
from tidygene.data.dataset import Dataset
from tidygene.data.stratum import LocatedRows, Part, StratumData, Unfitted
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.execution.passes import Passes
from tidygene.parallel import on_threads

RowJob = tuple[Passes, Callable[..., dict[str, NDArray[Any]]], Sequence[NDArray[Any]]]
"""A stratum's kernel, which gives columns of samples × genes, and its arrays for each gene."""


class _Piece(NamedTuple):
    """Some input rows' numbers, whatever columns were read with them, and their new columns."""

    numbers: IntArray
    frame: pl.DataFrame
    added: pl.DataFrame


def with_columns(
    dataset: Dataset, jobs: Sequence[RowJob | Unfitted], names: Sequence[str], lazy: bool
) -> pl.DataFrame | pl.LazyFrame:
    """Give the input's rows with the columns that each stratum's kernel makes."""
    if lazy:
        return _beside_input_lazily(dataset, jobs, names)
    return pl.DataFrame.hstack(*beside_input(dataset, jobs, names))


def beside_input(
    dataset: Dataset, jobs: Sequence[RowJob | Unfitted], names: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Give the input's rows in their order, and the new columns. An unfitted stratum gets nulls."""
    return _in_input_order(dataset, _pieces(dataset, jobs, names))


def _beside_input_lazily(
    dataset: Dataset, jobs: Sequence[RowJob | Unfitted], names: Sequence[str]
) -> pl.LazyFrame:
    """Give the same in one frame, which is made a batch at a time as the query runs."""

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for pieces in dataset.rows.in_batches(_pieces(dataset, jobs, names)):
            frame = pl.DataFrame.hstack(*_in_input_order(dataset, pieces))
            if rows is not None:
                frame = frame.head(rows)
                rows -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if columns is None else frame[columns]
            if rows == 0:
                return

    schema: dict[str, Any] = {**dataset.table.collect_schema(), **dict.fromkeys(names, pl.Float64)}
    return register_io_source(source, schema=schema)


def _located(data: StratumData) -> Iterator[tuple[Part, LocatedRows]]:
    with reading():
        yield from ((part, located) for part in data.parts for located in part.locate())


def _pieces(
    dataset: Dataset, jobs: Sequence[RowJob | Unfitted], names: Sequence[str]
) -> Iterator[_Piece]:
    for data, job in zip(dataset.strata, jobs, strict=True):
        for part, located in _located(data):
            if isinstance(job, Unfitted):
                added = [pl.Series(n, dtype=pl.Float64).clear(len(located.row)) for n in names]
            else:
                passes, kernel, arrays = job
                matrices = passes.map_located(kernel, part, located, arrays)
                added = _by_row({name: matrices[name] for name in names}, located, data.kept)
            yield _Piece(located.row, located.frame, pl.DataFrame(added))


def _by_row(
    matrices: Mapping[str, FloatArray], located: LocatedRows, kept: IntArray | None
) -> list[pl.Series]:
    """Take each row's value from matrices of kept samples × genes; null in other samples."""
    sample = located.sample.astype(np.intp)
    if kept is not None:
        position = np.full(max(sample.max(), kept.max()) + 1, -1)
        position[kept] = np.arange(len(kept))
        sample = position[sample]
    place, gaps = sample * len(located.genes) + located.gene, np.flatnonzero(sample < 0)

    def column(name: str) -> pl.Series:
        values = matrices[name].take(place)
        values[gaps] = np.nan
        return pl.Series(name, values, nan_to_null=bool(np.isnan(values.sum())))

    return on_threads(column, list(matrices))


def _in_input_order(
    dataset: Dataset, pieces: Iterable[_Piece]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    numbers, frames, columns = zip(*pieces, strict=True)
    rows, frame, added = np.concatenate(numbers), pl.concat(frames), pl.concat(columns)
    if (rows[1:] < rows[:-1]).any():
        order = np.argsort(rows, kind="stable")  # which merges the pieces' ascending runs
        rows, frame, added = rows[order], frame[order], added[order]
    return dataset.rows.at(rows, frame), added
