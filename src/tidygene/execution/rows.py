"""Put values for each gene and sample beside the input rows that they belong to."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

from tidygene.data.dataset import Dataset, reading
from tidygene.data.stratum import Located, StratumData
from tidygene.engine.arrays import BoolArray
from tidygene.execution.passes import Passes
from tidygene.results.protocol import Unfitted

RowJob = tuple[Passes, Callable[..., dict[str, NDArray[Any]]], Sequence[NDArray[Any]]]
"""A stratum's kernel, which gives columns of samples × genes, and its arrays for each gene."""


def _located(data: StratumData) -> Iterator[Located]:
    with reading():
        for part in data.parts:
            yield from part.locate()


def _pieces(
    jobs: Sequence[RowJob | Unfitted], names: Sequence[str]
) -> Iterator[tuple[NDArray[Any], pl.DataFrame, pl.DataFrame]]:
    """For each part: its rows' numbers, any columns that had to be read, and the new columns."""
    for job in jobs:
        data = job.data if isinstance(job, Unfitted) else job[0].data
        for located in _located(data):
            if isinstance(job, Unfitted):
                added = [pl.Series(n, dtype=pl.Float64).clear(len(located.row)) for n in names]
            else:
                passes, kernel, arrays = job
                matrices = passes.map_located(kernel, located, *arrays)
                added = located.columns({name: matrices[name] for name in names}, data.sheet.kept)
            yield located.row, located.frame, pl.DataFrame(added)


def beside_input(
    dataset: Dataset, jobs: Sequence[RowJob | Unfitted], names: Sequence[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The input's rows in their order, and the new columns. An unfitted stratum gets nulls."""
    numbers, frames, columns = zip(*_pieces(jobs, names), strict=True)
    rows, frame, added = np.concatenate(numbers), pl.concat(frames), pl.concat(columns)
    if (rows[1:] < rows[:-1]).any():
        order = np.argsort(rows)
        rows, frame, added = rows[order], frame[order], added[order]
    return (frame if dataset.held is None else dataset.rows(rows)), added


def beside_input_lazily(
    dataset: Dataset, jobs: Sequence[RowJob | Unfitted], names: Sequence[str]
) -> pl.LazyFrame:
    """The same in one frame, made a part at a time as the query runs."""
    if dataset.held is not None:
        return pl.DataFrame.hstack(*beside_input(dataset, jobs, names)).lazy()

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for _numbers, frame, added in _pieces(jobs, names):
            frame = frame.hstack(added)
            if rows is not None:
                frame = frame.head(rows)
                rows -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if columns is None else frame[columns]
            if rows == 0:
                return

    schema: dict[str, Any] = {**dataset.source.collect_schema(), **dict.fromkeys(names, pl.Float64)}
    return register_io_source(source, schema=schema)


def rows_of_genes(dataset: Dataset, chosen: Sequence[BoolArray | None]) -> pl.DataFrame:
    """The input's rows, in their order, for the chosen genes of each stratum (None for all)."""
    numbers, frames = [], []
    for data, mask in zip(dataset.strata, chosen, strict=True):
        for located in _located(data):
            kept = np.ones(len(located.row), bool)
            if mask is not None:
                kept = mask[located.genes.start : located.genes.stop][located.gene]
            numbers.append(located.row[kept])
            frames.append(located.frame.filter(kept))
    rows = np.concatenate(numbers)
    if dataset.held is None:
        return pl.concat(frames)[np.argsort(rows)]
    return dataset.rows(np.sort(rows))
