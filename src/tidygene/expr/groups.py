"""Sets of groups, and how they are split until the groups of each can share a design."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl

from tidygene.data.convert import frame_of
from tidygene.data.keys import Key, encode
from tidygene.data.roles import GROUP, pick
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.expr.levels import GroupLevels
from tidygene.formula.syntax import Atom
from tidygene.parallel import on_threads


@dataclass(frozen=True)
class GroupSet:
    """Some of the groups that polars handed over in one call. Each has at least one row."""

    batch: pl.DataFrame
    """The rows of all the groups of that call, one group after another, with their numbers."""
    starts: IntArray
    """The first row in ``batch`` of each group of this set, ascending."""
    sizes: IntArray
    shared: pl.DataFrame = field(default_factory=pl.DataFrame)
    """One group's rows of the covariates that are known to be the same in every group."""
    levels: Mapping[Atom, GroupLevels] = field(default_factory=dict)

    @classmethod
    def of(cls, structs: pl.Series) -> "GroupSet":
        """Take all the groups of a column that has, for each, a struct of lists of its values."""
        lists = structs.struct.unnest()
        sizes = lists.to_series().list.len().fill_null(0).to_numpy().astype(np.int64)
        columns = [column.explode(empty_as_null=False, keep_nulls=False) for column in lists]
        numbers = pl.Series(GROUP, np.arange(len(sizes), dtype=np.uint32).repeat(sizes))
        sizes = sizes[sizes > 0]
        return cls(frame_of([*columns, numbers]), sizes.cumsum() - sizes, sizes)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The rows of these groups, less the shared columns. Consecutive ones are not copied."""
        starts, sizes = self.starts, self.sizes
        batch = pick(self.batch, [name for name in self.batch.columns if name not in self.shared])
        if starts[-1] + sizes[-1] - starts[0] == sizes.sum():
            return batch.slice(starts[0], sizes.sum())
        rows: IntArray = np.arange(sizes.sum()) + (starts - self.first_rows).repeat(sizes)
        return batch[rows]

    def column(self, name: str) -> pl.Series:
        """Give a column for all these groups or, if they share it, for one."""
        return (self.shared if name in self.shared else self.rows).get_column(name)

    def with_shared(self, covariates: Sequence[str]) -> "GroupSet":
        """Find the covariates that every group has in the same order, as after a join."""
        rows, size = self.rows, int(self.sizes[0])
        if (self.sizes != size).any():
            return self
        position, columns = Key("cycle", np.arange(size), rows.height), pick(rows, covariates)
        repeats = on_threads(position.determines, columns.get_columns(), rows.height > 100_000)
        shared = list(compress(covariates, repeats))
        # A gap in one covariate takes its row out of the others' means, for that group alone.
        if not has_values(pick(rows, [name for name in covariates if name not in shared])).all():
            return self
        return GroupSet(rows, self.first_rows, self.sizes, pick(rows.head(size), shared))

    def has_values(self, names: Sequence[str]) -> BoolArray:
        """Find the rows that have no null or NaN in these columns."""
        present = has_values(pick(self.rows, [name for name in names if name not in self.shared]))
        in_shared = has_values(pick(self.shared, [name for name in names if name in self.shared]))
        return present if in_shared.all() else present & np.tile(in_shared, len(self.sizes))

    @property
    def first_rows(self) -> IntArray:
        """The first row in ``rows`` of each group."""
        return np.append(0, self.sizes[:-1].cumsum())

    def have_any(self, flags: BoolArray) -> BoolArray:
        """Find the groups that have a row with the flag."""
        return np.logical_or.reduceat(flags, self.first_rows)

    def by_size(self) -> list["GroupSet"]:
        """Split into sets whose largest group has under twice the rows of the smallest.

        If many groups are of one size they are set apart, since they may well share all their
        covariates.
        """
        sizes, counts = np.unique(self.sizes, return_counts=True)
        is_usual = (self.sizes == sizes[counts.argmax()]) & (3 * counts.max() > len(self.sizes))
        return self.split([np.where(is_usual, -1, np.log2(sizes[-1] / self.sizes).astype(int))])

    def by_baseline(self) -> list["GroupSet"]:
        """Split into sets with the same baseline of every factor."""
        return self.split(key for levels in self.levels.values() for key in levels.baseline_keys())

    def by_levels(self, factors: Collection[Atom]) -> list["GroupSet"]:
        """Split into sets that have the same levels of these factors."""
        return self.split(key for atom in factors for key in self.levels[atom].observed)

    def by_values(self, names: Collection[str]) -> list["GroupSet"]:
        """Split into sets that have the same rows of these columns, in any order."""
        columns = pick(self.rows, [name for name in names if name not in self.shared])
        if not columns.width:
            return [self]
        hashes = columns.hash_rows().to_numpy()
        return self.split([np.add.reduceat(hashes, self.first_rows)])

    def split(self, keys: Iterable[IntArray]) -> list["GroupSet"]:
        """Split into sets that agree on every key. A key has a value for each group."""
        varying = [key for key in keys if (key != key[0]).any()]
        if not varying:
            return [self]
        return [self.subset(chosen) for chosen in positions_of_each(pl.DataFrame(varying))]

    def subset(self, chosen: IntArray) -> "GroupSet":
        """The groups at these positions."""
        levels = {
            atom: replace(each, observed=each.observed[:, chosen])
            for atom, each in self.levels.items()
        }
        return replace(self, starts=self.starts[chosen], sizes=self.sizes[chosen], levels=levels)


def has_values(columns: pl.DataFrame) -> BoolArray:
    """Find the rows of a frame that have no null or NaN."""
    present = np.ones(columns.height, bool)
    for column in columns:
        if column.has_nulls():
            present &= column.is_not_null().to_numpy()
        if column.dtype.is_float() and math.isnan(column.sum()):
            present &= column.is_not_nan().fill_null(False).to_numpy()
    return present


def positions_of_each(keys: pl.DataFrame) -> list[IntArray]:
    """The positions of each distinct row, ascending."""
    key = encode(keys)
    return np.split(np.argsort(key.codes(), kind="stable"), key.sizes().cumsum()[:-1])
