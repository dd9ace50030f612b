"""From polars columns to numbers and factors."""

import re
from functools import lru_cache
from typing import Any

import polars as pl
from numpy.typing import NDArray

from tidygene.data import text
from tidygene.errors import DataError, quote
from tidygene.formula.values import Factor, Variable, array_of, sorted_levels, with_array

_STARTS_AS_NUMBER = re.compile(r"\s*[<>+−-]?\.?\d")


def is_factor(column: pl.Series) -> bool:
    """Whether a covariate is a factor by its dtype."""
    return text.is_text(column) or column.dtype == pl.Boolean


def measure(column: pl.Series) -> NDArray[Any]:
    """A response or weight as numbers, with NaN for null. Not a copy, where that can be helped."""
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise text.not_numeric(column)
    if column.dtype not in (pl.Int64, pl.Int32, pl.UInt32) or column.has_nulls():
        column = column.cast(pl.Float64)
    return column.to_numpy()


def covariate(column: pl.Series, discrete: bool) -> Variable:
    """A covariate as a flat factor or as numbers. Dates count in days, and times in seconds."""
    dtype = column.dtype
    if dtype.is_nested() or dtype == pl.Binary:
        raise DataError(f"The column {quote(column.name)} is {dtype}, which no model can use.")
    if discrete or is_factor(column):
        return _factor(column, discrete)
    if dtype == pl.Time:
        column = column.to_physical() / 1e9
    elif isinstance(dtype, pl.Datetime | pl.Duration):
        column = column.to_physical() / {"ms": 1e3, "us": 1e6, "ns": 1e9}[dtype.time_unit]
    return column.cast(pl.Float64).to_numpy()


def _factor(column: pl.Series, declared: bool) -> Factor:
    is_enum = isinstance(column.dtype, pl.Enum)
    if isinstance(column.dtype, pl.Enum):
        levels = column.dtype.categories.to_list()
    elif text.is_text(column):
        column = column.cast(pl.String)
        levels = sorted_levels(set(column.unique().to_list()) - {None})
        mostly_unique = 2 * len(levels) > len(column) - column.null_count()
        check_text(column.name, tuple(levels), declared, mostly_unique)
        column = column.cast(pl.Enum(levels))
    else:
        if column.dtype in (pl.Float16, pl.Float32, pl.Decimal):
            # Through text, so that 0.1 is not 0.10000000149. Long IDs would run together.
            floats = column.cast(pl.String).cast(pl.Float64)
            column = floats if floats.n_unique() == column.n_unique() else column
        if column.dtype.is_float():
            column = column.fill_nan(None)
        levels = column.unique().drop_nulls().sort().to_list()
        column = column.rank("dense").cast(pl.Int32) - 1 if levels else column.cast(pl.Int32)
    codes = column.to_physical().cast(pl.Int32)
    codes = codes.fill_null(-1) if codes.has_nulls() else codes
    return Factor(codes.to_numpy(), tuple(levels), has_positions=is_enum)


@lru_cache(maxsize=64)
def check_text(name: str, levels: tuple[str, ...], declared: bool, mostly_unique: bool) -> None:
    """Refuse text that was probably not meant as these levels."""
    if not declared and any(map(_STARTS_AS_NUMBER.match, levels)):
        column = pl.Series(name, levels)
        text.check_not_numbers(column)
        text.check_not_measurements(column, mostly_unique)
    text.check_levels(name, levels)


def shared_covariate(column: pl.Series, discrete: bool) -> Variable:
    """A column with a row for each sample, as a covariate (samples × 1) that all genes share."""
    flat = covariate(column, discrete)
    return with_array(flat, array_of(flat)[:, None])
