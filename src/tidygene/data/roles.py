"""Which columns play which part, and the checks that need only their names and nulls."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from tidygene.arguments import Names, as_names
from tidygene.data.convert import frame_of
from tidygene.engine.arrays import IntArray
from tidygene.errors import ArgumentError, DataError, counted, listing, quote, suggestion

GROUP = "tidygene group"
"""The key that numbers an expression's groups, whose own keys it cannot see."""


@dataclass(frozen=True)
class Roles:
    """The columns that an analysis reads."""

    by: tuple[str, ...]
    sample: tuple[str, ...]
    within: tuple[str, ...]
    measures: tuple[str, ...]
    """Numbers for each gene and sample: the response's columns, and weights."""
    covariates: tuple[str, ...] = ()
    discrete: frozenset[str] = frozenset()
    """The covariates that are factors whatever their dtype."""

    @classmethod
    def of(cls, by: Names, sample: Names, within: Names, measures: Sequence[str]) -> "Roles":
        """Check a user's arguments, and take the roles from them."""
        given = {"by": by, "sample": sample, "within": within}
        keys = [() if names is None else tuple(as_names(k, names)) for k, names in given.items()]
        counts = Counter([*keys[0], *keys[1], *keys[2], *dict.fromkeys(measures)])
        if twice := [name for name, count in counts.items() if count > 1]:
            raise ArgumentError(
                f"{listing(twice)} is given twice among by, sample, within and the response. "
                "Each needs a column of its own."
            )
        return cls(keys[0], keys[1], keys[2], tuple(dict.fromkeys(measures)))

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that together name a row."""
        return (*self.within, *self.by, *self.sample)

    @property
    def columns(self) -> list[str]:
        """Every column that has a role, once each."""
        return list(dict.fromkeys((*self.keys, *self.measures, *self.covariates)))

    def gene_specific(self, samples: pl.DataFrame) -> list[str]:
        """Give the covariates that are not in a stratum's table of samples."""
        return [name for name in self.covariates if name not in samples]


def check_columns(schema: Mapping[str, pl.DataType], names: Sequence[str]) -> None:
    """Refuse a name that is not a column that polars can compare."""
    for name in names:
        if name not in schema:
            raise DataError(f"The data have no column {quote(name)}. {suggestion(name, schema)}")
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise DataError(f"Polars takes the column name {quote(name)} for a pattern. Rename it.")
        if schema[name] == pl.Object:
            raise DataError(f"The column {quote(name)} holds Python objects. Convert it to text.")


def matching(query: pl.LazyFrame, keys: Iterable[pl.Series]) -> pl.LazyFrame:
    """Keep the rows that have one of each key's values. polars skips row groups that have none."""
    for key in keys:
        query = query.filter(pl.col(key.name).is_in(key.unique().implode()))
    return query


def pick(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """These columns, or as many empty rows if there are none."""
    if not names:
        return pl.DataFrame(height=frame.height)
    return pl.DataFrame({name: frame.get_column(name) for name in names})


def with_plain_names(frame: pl.DataFrame) -> pl.DataFrame:
    """Columns named by position, as polars takes a name such as ``*`` for a pattern."""
    return frame_of(column.alias(str(i)) for i, column in enumerate(frame))


def with_gaps(*tables: pl.DataFrame) -> str:
    """The columns that have a null or NaN, for a message."""
    columns = (c.fill_nan(None) if c.dtype.is_float() else c for table in tables for c in table)
    return listing(dict.fromkeys(column.name for column in columns if column.has_nulls()))


def list_keys(keys: pl.DataFrame, most: int = 5) -> str:
    """Some rows of keys, for a message."""
    shown = listing(keys.head(most).rows(), most)
    return shown if keys.height <= most else f"{shown} and {keys.height - most:,} more"


def usable_rows(frame: pl.DataFrame, roles: Roles) -> pl.Series | None:
    """The rows that are not null throughout (None for all). Their keys must not be null."""
    usable = None
    if all(column.has_nulls() for column in frame):
        usable = ~frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
    for name in roles.keys:
        column = frame.get_column(name)
        if column.has_nulls() or column.dtype.is_float():
            gaps = column.fill_nan(None).is_null() if column.dtype.is_float() else column.is_null()
            rows = (gaps if usable is None else gaps & usable).arg_true()
            if len(rows):
                raise DataError(
                    f"The key {quote(name)} is null in {counted(len(rows), 'row')}, such as "
                    f"{frame.row(rows[0], named=True)}. Fill it in, or drop those rows."
                )
    return usable


def key_order(keys: pl.DataFrame) -> IntArray:
    """Give the order that sorts genes or samples by their keys, whatever order their rows had."""
    return keys.select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()
