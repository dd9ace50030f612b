"""Number the distinct values of key columns, without hashing where their order gives them away."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from operator import or_
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.roles import with_plain_names
from tidygene.engine.arrays import IntArray
from tidygene.parallel import on_threads

_GLANCE = 1_024
_SHORTEST_CHUNK, _LONGEST_PIECE = 10_000, 500_000


@dataclass(frozen=True)
class Key:
    """Distinct values, numbered in order of first appearance.

    They come in ``runs`` (aabbcc), in a ``cycle`` (abcabc), or ``scattered``.
    """

    form: Literal["runs", "cycle", "scattered"]
    first: IntArray
    """The first row of each value."""
    rows: int
    scattered: IntArray | None = None
    values: pl.DataFrame | None = None
    """The distinct values, if they had to be gathered anyway."""

    def __len__(self) -> int:
        return len(self.first)

    def codes(self) -> IntArray:
        """Each row's number."""
        if self.scattered is not None:
            return self.scattered
        return self.by_row(np.arange(len(self), dtype=np.uint32))

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Give each row its entry of ``values``, which has one for each distinct value."""
        if self.scattered is not None:
            return values[self.scattered]
        if self.form == "runs":
            return values.repeat(self.sizes())
        return np.tile(values, -(-self.rows // len(self)))[: self.rows]

    def distinct(self, keys: pl.DataFrame) -> pl.DataFrame:
        """The first row of each value, of the frame that was encoded."""
        return keys[self.first] if self.values is None else self.values

    def sizes(self) -> IntArray:
        """How many rows each value has."""
        if self.form == "runs":
            return np.diff(self.first, append=self.rows)
        if self.form == "cycle":
            return (self.rows - self.first - 1) // len(self) + 1
        return np.bincount(self.codes())

    def repeats(self, times: int) -> bool:
        """Whether every value has one run of this length."""
        return self.form == "runs" and bool((self.sizes() == times).all())

    def determines(self, column: pl.Series) -> bool:
        """Whether the column is the same in all rows of each value."""
        if self.form == "cycle":
            return _has_period(column, len(self))
        if self.form == "runs":
            # Every change of value must be at the start of a run. Counting spares finding them.
            starts = self.first[1:]
            at_starts = _differs(column.gather(starts), column.gather(starts - 1)).sum()
            return sum(_differs(*pair).sum() for pair in _lagged(column, 1)) == at_starts
        return column.gather(self.first).gather(self.codes()).equals(column)


def encode(keys: pl.DataFrame) -> Key:
    """Number the distinct rows of a frame. One with no columns has a single value."""
    columns, rows = keys.get_columns(), keys.height
    if not columns or rows == 1:
        return Key("runs", np.zeros(1, np.int64), rows)
    head = [column.head(_GLANCE) for column in columns]
    if 3 * len(_changes(head)) < 2 * len(head[0]) - 1:
        starts = np.append(0, _changes(columns))
        heads = keys[starts]
        if _all_distinct(heads):
            return Key("runs", starts, rows, values=heads)
        of_runs = encode(heads) if len(starts) < rows else _hash(heads)
        codes = of_runs.codes().repeat(np.diff(starts, append=rows))
        return Key("scattered", starts[of_runs.first], rows, codes)
    period = _first_repeat(columns)
    if all(_has_period(column, period) for column in columns) and _all_distinct(keys.head(period)):
        return Key("cycle", np.arange(period), rows, values=keys.head(period))
    return _hash(keys)


def positions_in(known: pl.DataFrame, keys: pl.DataFrame) -> IntArray:
    """Where each row of ``keys`` is among the distinct rows of ``known``; −1 if it is not."""
    if not keys.width:
        return np.full(keys.height, known.height - 1)
    known, keys = with_plain_names(known), with_plain_names(keys)
    joined = keys.join(known.with_row_index(), on=keys.columns, how="left", maintain_order="left")
    return joined["index"].cast(pl.Int64).fill_null(-1).to_numpy()


def rank_within(codes: IntArray) -> IntArray:
    """For each element, how many earlier ones are equal to it."""
    order = np.argsort(codes, kind="stable")
    starts = np.append(0, np.flatnonzero(np.diff(codes[order])) + 1)
    ranks = np.empty(len(codes), np.int64)
    ranks[order] = np.arange(len(codes)) - starts.repeat(np.diff(starts, append=len(codes)))
    return ranks


def _lagged(column: pl.Series, lag: int) -> Iterator[tuple[pl.Series, pl.Series]]:
    """Give rows beside those ``lag`` earlier, in pieces that each lie in one chunk.

    polars would copy the whole column twice to line up its chunks.
    """
    rows = len(column)
    if column.n_chunks() > rows // _SHORTEST_CHUNK + 1:
        column = column.rechunk()
    ends = [0, *accumulate(column.chunk_lengths())]
    cuts = {*ends, *(end + lag for end in ends), *range(0, rows, _LONGEST_PIECE)}
    edges = sorted(cut for cut in cuts if lag <= cut <= rows)
    for start, stop in pairwise(edges):
        yield column.slice(start, stop - start), column.slice(start - lag, stop - start)


def _differs(a: pl.Series, b: pl.Series) -> pl.Series:
    return a.ne_missing(b) if a.has_nulls() or b.has_nulls() else a != b


def _changes(columns: list[pl.Series]) -> IntArray:
    """The rows that differ from the row before."""
    if len(columns[0]) < 2:
        return np.zeros(0, np.int64)
    differs = (pl.concat(_differs(*pair) for pair in _lagged(column, 1)) for column in columns)
    rows: IntArray = reduce(or_, differs).arg_true().to_numpy()
    return rows + np.int64(1)


def _has_period(column: pl.Series, period: int) -> bool:
    # A glance rejects most columns that lack it.
    glance = column.slice(0, period + _GLANCE)
    if not all(now.equals(before) for now, before in _lagged(glance, period)):
        return False
    pairs = list(_lagged(column, period))
    return all(
        on_threads(lambda pair: pair[0].equals(pair[1]), pairs, len(column) > _LONGEST_PIECE)
    )


def _first_repeat(columns: list[pl.Series]) -> int:
    """The next row that equals the first, or the number of rows."""
    start, size = 1, _GLANCE
    while start < len(columns[0]):
        differs = reduce(or_, (_differs(c.slice(start, size), c.slice(0, 1)) for c in columns))
        if not differs.all():
            return start + int((~differs).arg_true()[0])
        start, size = start + size, 4 * size
    return len(columns[0])


def _all_distinct(keys: pl.DataFrame) -> bool:
    """Never wrongly True. Two hashes that collide only cost the slower way."""
    hashes = np.sort((keys.hash_rows() if keys.width > 1 else keys.to_series().hash()).to_numpy())
    return bool((hashes[1:] != hashes[:-1]).all())


def _hash(keys: pl.DataFrame) -> Key:
    keys = with_plain_names(keys)
    first_rows = keys.with_row_index().select(pl.col("index").first().over(keys.columns))
    first_row = first_rows.to_series().to_numpy()
    first = np.flatnonzero(first_row == np.arange(keys.height, dtype=first_row.dtype))
    numbers = np.empty(keys.height, np.uint32)
    numbers[first] = np.arange(len(first))
    return Key("scattered", first, keys.height, numbers.take(first_row))
