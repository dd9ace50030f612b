"""Write the keys of genes or samples as text, and find the ones that a user names.

Keys are compared as text, so that ``7157`` and ``"7157"`` name the same gene.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.convert import to_polars
from tidygene.data.keys import positions_in
from tidygene.data.roles import check_columns, pick
from tidygene.engine.arrays import IntArray
from tidygene.errors import ArgumentError, DataError, listing, suggestion


def labels_of_rows(keys: pl.DataFrame) -> pl.Series:
    """Write each row of some columns, of any dtype, as one label."""
    parts = pl.DataFrame({str(i): _as_text(column) for i, column in enumerate(keys)})
    return parts.select(pl.concat_str(pl.all().fill_null("null"), separator=" / ")).to_series()


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series(list(map(str, column.to_list())), dtype=pl.String)
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%F %T%.f" + ("%:z" if column.dtype.time_zone else ""))
    if column.dtype == pl.Time:
        return column.dt.to_string("%T%.f")
    return column.cast(pl.String)


def rows_named(known: pl.DataFrame, given: Any, noun: str, by_one_key: bool = True) -> IntArray:
    """Find the rows of ``known`` keys that a user names, in the user's order.

    ``given`` is one name, several, or a table with some of the keys. A name is a tuple of all the
    keys or, if ``by_one_key``, any one of them. So a symbol may stand for several genes.
    """
    if isinstance(given, pl.LazyFrame) or hasattr(given, "columns"):
        table = to_polars(given, f"{noun}s")
        shared = [name for name in known.columns if name in table.columns]
        check_columns(table.schema, shared or known.columns)
        keys, choices = pick(table, shared), [pick(known, shared)]
    else:
        keys, choices = _as_table(given, known.columns, noun, by_one_key), [known]
        if keys.width < known.width:
            choices += [key.to_frame() for key in known]
    if keys.is_empty():
        raise ArgumentError(f"{noun}s= names no {noun}s. Check any filter that chose them.")
    names = labels_of_rows(keys).unique(maintain_order=True)
    spellings = [labels_of_rows(choice) for choice in choices]
    order, unknown = np.full(known.height, len(names)), np.ones(len(names), bool)
    for spelling in spellings:
        # A value that two keys hold is read as the first.
        name = positions_in(names.to_frame(), spelling.to_frame())
        rows = np.flatnonzero((name >= 0) & unknown[name])
        order[rows] = np.minimum(order[rows], name[rows])
        unknown[name[rows]] = False
    if strays := names.filter(unknown).to_list():
        offer = suggestion(strays[0], pl.concat(spellings).unique().sort())
        raise DataError(f"The fit has no {noun} {listing(strays)}. {offer}")
    found = np.flatnonzero(order < len(names))
    return found[np.argsort(order[found], kind="stable")]


def _as_table(given: Any, keys: list[str], noun: str, by_one_key: bool) -> pl.DataFrame:
    """Make a row of each name, with a column for each of the keys that it has."""
    if isinstance(given, pl.Expr):
        raise ArgumentError(f"Give the {noun}s by name, or as a table that you have filtered.")
    if by_one_key and isinstance(given, tuple) and len(given) == len(keys) > 1:
        given = given if all(isinstance(name, tuple) for name in given) else [given]
    elif isinstance(given, str | bytes) or not isinstance(given, Iterable):
        given = [given]
    rows = [name if isinstance(name, tuple) else (name,) for name in given]
    widths = {len(row) for row in rows}
    if not (widths <= {len(keys)} or (by_one_key and widths == {1})):
        raise ArgumentError(
            f"A {noun} is named by {listing(keys)}. Give a list with a tuple of those for each"
            f"{', one of them for each' if by_one_key else ''}, or a table with some of them."
        )
    columns = enumerate(zip(*rows, strict=True))
    return pl.DataFrame({str(i): pl.Series(list(values), strict=False) for i, values in columns})
