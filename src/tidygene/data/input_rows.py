"""The way back from a fit to its input's rows, with all their columns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
import polars as pl

from tidygene.data.changes import FileStamps, changed_query
from tidygene.data.convert import reading
from tidygene.data.memory import InMemoryPart
from tidygene.data.roles import key_order, pick
from tidygene.data.stratum import Part
from tidygene.engine.arrays import BoolArray, IntArray

RowsPiece = TypeVar("RowsPiece")


class InputRows(Protocol):
    """An input whose parts locate their rows a piece at a time."""

    def at(self, numbers: IntArray, located: pl.DataFrame) -> pl.DataFrame:
        """Give the rows with these ascending numbers, of which parts have read ``located``."""

    def of_genes(self, chosen: Iterable[tuple[Part, BoolArray]]) -> pl.DataFrame:
        """Give the rows, in their order, of the genes that are chosen in each part."""

    def in_batches(self, pieces: Iterable[RowsPiece]) -> Iterator[Iterable[RowsPiece]]:
        """Group the pieces whose rows can be in memory together."""


@dataclass(frozen=True)
class ScannedRows:
    """Rows that are too many to keep, so that each part reads its own."""

    columns: list[str]

    def at(self, numbers: IntArray, located: pl.DataFrame) -> pl.DataFrame:
        return pick(located, self.columns)

    def of_genes(self, chosen: Iterable[tuple[Part, BoolArray]]) -> pl.DataFrame:
        numbers, frames = [], []
        with reading():
            for part, mask in chosen:
                for located in part.locate():
                    kept = mask[located.genes.start - part.genes.start :][located.gene]
                    numbers.append(located.row[kept])
                    frames.append(pick(located.frame, self.columns).filter(kept))
        return pl.concat(frames)[np.argsort(np.concatenate(numbers), kind="stable")]

    def in_batches(self, pieces: Iterable[RowsPiece]) -> Iterator[Iterable[RowsPiece]]:
        return ([piece] for piece in pieces)


@dataclass(frozen=True)
class FrameRows:
    """The rows of a frame."""

    frame: pl.DataFrame

    def at(self, numbers: IntArray, located: pl.DataFrame) -> pl.DataFrame:
        whole = self._whole()
        return whole if len(numbers) == whole.height else whole[numbers]

    def of_genes(self, chosen: Iterable[tuple[Part, BoolArray]]) -> pl.DataFrame:
        wanted = np.zeros(self.frame.height, bool)
        for part, mask in chosen:
            assert isinstance(part, InMemoryPart) and part.layout is not None
            rows = part.rows
            place = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
            wanted[place] = part.layout.gene.by_row(mask)
        return self._whole().filter(pl.Series(wanted))

    def _whole(self) -> pl.DataFrame:
        return self.frame

    def in_batches(self, pieces: Iterable[RowsPiece]) -> Iterator[Iterable[RowsPiece]]:
        yield pieces


@dataclass(frozen=True)
class CollectedRows(FrameRows):
    """The rows of a short lazy query, of which ``frame`` has only the columns that were used."""

    query: pl.LazyFrame
    files: FileStamps

    def _whole(self) -> pl.DataFrame:
        self.files.check()
        with reading():
            whole = self.query.collect()
        used = pick(whole, self.frame.columns)
        if not used.equals(self.frame):
            # A join may give its rows in another order each time.
            before, now = key_order(self.frame), key_order(used)
            if not used[now].equals(self.frame[before]):
                raise changed_query()
            whole = whole[now[np.argsort(before)]]
        return whole
