"""Sets of groups, and how they are split until the groups of each can share a design."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from tidygene.data.keys import encode
from tidygene.data.roles import GROUP, pick
from tidygene.engine.arrays import IntArray
from tidygene.expr.levels import GroupLevels
from tidygene.formula.syntax import Atom


@dataclass(frozen=True)
class GroupSet:
    """Some of the groups that polars handed over in one call. Each has at least one row."""

    batch: pl.DataFrame
    """The rows of all the groups of that call, one group after another, with their numbers."""
    starts: IntArray
    """The first row in ``batch`` of each group of this set, ascending."""
    sizes: IntArray
    levels: Mapping[Atom, GroupLevels] = field(default_factory=dict)

    @classmethod
    def of(cls, lists: pl.Series) -> "GroupSet":
        """All the groups of a column that holds a list of rows for each."""
        sizes = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
        rows = lists.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        numbers = pl.Series(GROUP, np.arange(len(sizes), dtype=np.uint32).repeat(sizes))
        sizes = sizes[sizes > 0]
        return cls(rows.hstack([numbers]), sizes.cumsum() - sizes, sizes)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The rows of these groups. Those of consecutive groups are not copied."""
        starts, sizes = self.starts, self.sizes
        if starts[-1] + sizes[-1] - starts[0] == sizes.sum():
            return self.batch.slice(starts[0], sizes.sum())
        rows: IntArray = np.arange(sizes.sum()) + (starts - self.first_rows).repeat(sizes)
        return self.batch[rows]

    @property
    def first_rows(self) -> IntArray:
        """The first row in ``rows`` of each group."""
        return np.append(0, self.sizes[:-1].cumsum())

    def by_size(self) -> list["GroupSet"]:
        """Split into sets whose largest group has under twice the rows of the smallest."""
        return self.split([np.log2(self.sizes.max() / self.sizes).astype(int)])

    def by_baseline(self) -> list["GroupSet"]:
        """Split into sets with the same baseline of every factor."""
        return self.split(key for levels in self.levels.values() for key in levels.baseline_keys())

    def by_levels(self, factors: Collection[Atom]) -> list["GroupSet"]:
        """Split into sets that have the same levels of these factors."""
        return self.split(key for atom in factors for key in self.levels[atom].observed)

    def by_values(self, names: Collection[str]) -> list["GroupSet"]:
        """Split into sets that have the same rows of these columns, in any order."""
        hashes = pick(self.rows, list(names)).hash_rows().to_numpy()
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
        return GroupSet(self.batch, self.starts[chosen], self.sizes[chosen], levels)


def positions_of_each(keys: pl.DataFrame) -> list[IntArray]:
    """The positions of each distinct row, ascending."""
    key = encode(keys)
    return np.split(np.argsort(key.codes(), kind="stable"), key.sizes().cumsum()[:-1])
