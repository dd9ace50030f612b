"""Turn the tables that users hold into polars frames, without needing pyarrow."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard, Union

import numpy as np
import polars as pl

from tidygene.errors import ArgumentError, DataError, listing, quote

if TYPE_CHECKING:
    import pandas as pd


class ArrowTable(Protocol):
    """A table that offers Arrow's PyCapsule interface, such as pyarrow's or DuckDB's."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


Table: TypeAlias = Union[pl.DataFrame, pl.LazyFrame, "pd.DataFrame", ArrowTable]

_SINGLE_COLUMNS = ("Series", "ChunkedArray")


def to_polars(table: Table, what: str = "data") -> pl.DataFrame:
    """``table`` as a polars DataFrame. ``what`` is the argument's name, for messages.

    From pandas, NaN becomes null and a categorical becomes an Enum in the same order. The index
    becomes the first columns, unless it is unnamed integers, which only number the rows.
    """
    if isinstance(table, pl.DataFrame):
        return table
    if isinstance(table, pl.LazyFrame):
        with reading(f"The lazy query given as {what}"):
            return table.collect()
    if is_pandas(table):
        return _from_pandas(table, what)
    if hasattr(table, "__arrow_c_stream__") and type(table).__name__ not in _SINGLE_COLUMNS:
        return _from_arrow(table, what)
    raise _not_a_table(table, what)


@contextmanager
def reading(what: str = "The lazy query given as data") -> Iterator[None]:
    """Report the failure of a user's lazy query as ours."""
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"{what} failed.\n{error}") from error
    except pl.exceptions.PanicException as error:
        raise DataError(f"{what} failed. If a file was rewritten, scan it again.") from error


def is_pandas(table: object) -> TypeGuard[pd.DataFrame]:
    """Whether this is a pandas DataFrame, without paying for the import when it is not."""
    return "pandas" in sys.modules and isinstance(table, sys.modules["pandas"].DataFrame)


def frame_of(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """A frame of these columns. Given a list, polars would rename one whose name is empty."""
    return pl.DataFrame({column.name: column for column in columns})


def _not_a_table(table: object, what: str) -> ArgumentError:
    remedy = ""
    if isinstance(table, str | PathLike):
        remedy = "\nRead the file first, with pl.read_csv or pl.read_parquet."
    elif isinstance(table, dict | list | np.ndarray):
        remedy = "\nMake one with pl.DataFrame(...)."
    elif hasattr(table, "obs_names"):
        remedy = "\nMake one with tg.from_anndata or tg.pseudobulk."
    return ArgumentError(
        f"{what} must be a polars DataFrame or LazyFrame, a pandas DataFrame or an Arrow table, "
        f"not {type(table).__name__}.{remedy}"
    )


def _check_names(names: Sequence[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"{what} has more than one column named {listing(repeated)}.\n"
            "Give each column, and each level of a pandas index, a name of its own."
        )


def _from_arrow(table: Any, what: str) -> pl.DataFrame:
    _check_names(getattr(table, "column_names", []), what)
    try:
        frame = pl.DataFrame(table)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise DataError(f"{what} cannot be read as an Arrow table.\n{error}") from error
    if not hasattr(table, "unify_dictionaries"):
        return frame
    return frame_of(
        _keep_order(frame.to_series(place).alias(""), table.select([place])).alias(name)
        for place, name in enumerate(table.column_names)
    )


def _keep_order(column: pl.Series, source: Any) -> pl.Series:
    """polars forgets the order of a pyarrow dictionary, which sets a factor's baseline."""
    if column.is_empty() or not getattr(source.schema[0].type, "ordered", False):
        return column
    levels = pl.Series(source.unify_dictionaries().column(0).chunk(0).dictionary)
    return column.cast(pl.String).cast(pl.Enum(levels.drop_nulls().cast(pl.String)))


def _from_pandas(table: pd.DataFrame, what: str) -> pl.DataFrame:
    columns = [from_pandas_column(_label(name), column) for name, column in table.items()]
    columns = [*_index_columns(table, columns), *columns]
    _check_names([column.name for column in columns], what)
    return frame_of(columns)


def _label(name: object) -> str:
    if isinstance(name, tuple):
        return "_".join(str(part) for part in name if part != "")
    return str(name)


def _index_columns(table: pd.DataFrame, columns: Sequence[pl.Series]) -> list[pl.Series]:
    existing = {column.name: column for column in columns}
    levels = []
    for position, name in enumerate(table.index.names):
        level = table.index.get_level_values(position)
        if name is None and (level.dtype.kind in "iu" or level.empty):
            continue
        if name is None:
            name = "index" if table.index.nlevels == 1 else f"level_{position}"
            while name in existing:
                name = f"_{name}"
        column = from_pandas_column(_label(name), level)
        # set_index(drop=False) leaves the same values in both places.
        if column.name not in existing or column.to_list() != existing[column.name].to_list():
            levels.append(column)
    return levels


def from_pandas_column(name: str, column: pd.Series[Any] | pd.Index[Any]) -> pl.Series:
    """A copy of a pandas column or index, with every kind of missing value as null."""
    import pandas as pd

    dtype, array = column.dtype, column.array
    if isinstance(array, pd.Categorical):
        return _from_categorical(name, array)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return _from_arrow_array(name, array)
    if isinstance(dtype, pd.SparseDtype):
        return from_pandas_column(name, pd.Series(np.asarray(array)))
    if dtype.kind in "biuf":
        return _from_numbers(name, column)
    if dtype.kind in "mM":
        return _from_times(name, pd.Index(column))
    return _from_objects(name, column.to_numpy(dtype=object))


def _from_arrow_array(name: str, array: Any) -> pl.Series:
    import pyarrow  # type: ignore[import-not-found, import-untyped, unused-ignore]

    return _from_arrow(pyarrow.table({name: pyarrow.array(array)}), name).to_series()


def _from_categorical(name: str, array: pd.Categorical) -> pl.Series:
    levels = [str(level) for level in array.categories]
    if len(set(levels)) < len(levels):
        raise DataError(
            f"The categories of {quote(name)} mix numbers and text that read the same: "
            f"{listing(list(array.categories), 12)}.\nConvert the column with astype(str)."
        )
    # pandas codes a missing value as -1.
    choices = pl.Series([None, *levels], dtype=pl.Enum(levels))
    return choices.gather(array.codes.astype(int) + 1).alias(name)


def _from_numbers(name: str, column: pd.Series[Any] | pd.Index[Any]) -> pl.Series:
    dtype = np.dtype(getattr(column.dtype, "numpy_dtype", column.dtype))  # type: ignore[arg-type]
    if isinstance(column.dtype, np.dtype):
        return pl.Series(name, column.to_numpy(copy=True), nan_to_null=True)
    filled = column.to_numpy(dtype=dtype, na_value=dtype.type(0), copy=True)
    return pl.Series(name, filled, nan_to_null=True).scatter(np.flatnonzero(column.isna()), None)


def _from_times(name: str, times: Any) -> pl.Series:
    zone = getattr(times, "tz", None)
    if times.unit == "s":  # polars has no such unit
        times = times.as_unit("ms")
    if zone is None:
        return pl.Series(name, times.to_numpy(copy=True))
    utc = pl.Series(times.tz_convert(None).to_numpy(copy=True)).dt.replace_time_zone("UTC")
    return utc.dt.convert_time_zone(getattr(zone, "key", getattr(zone, "zone", "UTC"))).alias(name)


def _from_objects(name: str, objects: np.ndarray[Any, Any]) -> pl.Series:
    import pandas as pd

    kind = pd.api.types.infer_dtype(objects, skipna=False)
    if kind != "string":
        objects = np.where(pd.isna(objects), None, objects)  # type: ignore[call-overload]
        kind = pd.api.types.infer_dtype(objects, skipna=True)
    values = objects.tolist()
    if kind in ("string", "empty"):
        return pl.Series(name, values, pl.String)
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return pl.Series(name, objects.astype(float), nan_to_null=True)
    if kind in ("integer", "boolean", "date", "datetime", "time", "timedelta", "bytes"):
        try:
            return pl.Series(name, values)
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            pass
    # Text loses nothing that a reader could see, and an unused column must not stop an analysis.
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)
