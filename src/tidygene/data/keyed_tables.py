"""Tables with a row for each gene or each sample, as users read them from files."""

import re
from collections.abc import Sequence

import polars as pl

from tidygene.data.convert import Table, frame_of, is_pandas, to_polars
from tidygene.data.roles import with_plain_names
from tidygene.data.text import is_text
from tidygene.errors import ArgumentError, DataError, counted, listing, quote, suggestion

NAMELESS = re.compile(r"(_duplicated_\d+|__UNNAMED__\d+|Unnamed: \d+)?")
"""What polars and pandas call a column whose header is blank."""


def with_keys(
    table: pl.DataFrame, source: Table, what: str, argument: str, keys: Sequence[str]
) -> pl.DataFrame:
    """Put a table's keys under their names, and drop the blanks that spreadsheets leave.

    ``table`` is ``source`` in polars. ``what`` and ``argument`` name it and its keys in messages.
    """
    if table.is_empty() and any("\r" in name for name in table.columns):
        raise DataError(f'{what} was read as one line.\nGive read_csv eol_char="\\r".')
    if len(keys) == 1 and keys[0] not in table.columns and table.width:
        table = _name_the_ids(table, source, keys[0], what, argument)
    check_present(argument, keys, table.columns, what)
    if is_blank(table[keys[0]]).any():
        blank = frame_of(is_blank(column).alias(column.name) for column in with_plain_names(table))
        table = table.filter(~blank.select(pl.all_horizontal(pl.all())).to_series())
    if table.is_empty():
        raise DataError(f"{what} has no rows.")
    return frame_of(c for c in table if c.count() or not NAMELESS.fullmatch(c.name))


def check_present(argument: str, names: Sequence[str], known: Sequence[str], what: str) -> None:
    """Refuse a name that is not one of the ``known`` columns of ``what``."""
    for name in names:
        if name not in known:
            raise ArgumentError(
                f"{what} has no column {quote(name)}, which {argument}= names. "
                f"{suggestion(name, known)}"
            )


def is_blank(column: pl.Series) -> pl.Series:
    """Where a column is null, NaN or only spaces."""
    column = column.alias("blank")  # polars would take a name such as ^a$ for a pattern
    if column.dtype.is_float():
        return column.is_null() | column.is_nan()
    if column.dtype == pl.String:
        return column.is_null() | (column.str.strip_chars() == "")
    return column.is_null()


def check_no_gaps(keys: pl.DataFrame, what: str, noun: str = "row") -> None:
    """Refuse a key that is null, NaN or blank."""
    for key in keys:
        gaps = is_blank(key)
        if gaps.any():
            raise DataError(
                f"{quote(key.name)} is missing for {counted(int(gaps.sum()), noun)} of {what}, "
                f"first at {noun} {gaps.arg_true()[0]:,} (counting from 0).\n"
                f"Fill it in, or remove those {noun}s."
            )


def check_unique(keys: pl.DataFrame, what: str, remedy: str) -> None:
    """Refuse keys that do not tell the rows apart."""
    numbered = with_plain_names(keys)
    repeated = numbered.filter(numbered.is_duplicated()).unique(maintain_order=True)
    if repeated.height:
        raise DataError(
            f"{what} has more than one row for {counted(repeated.height, 'value')} of "
            f"{listing(keys.columns)}: {listing(repeated.rows())}.\n{remedy}"
        )


def _name_the_ids(
    table: pl.DataFrame, source: Table, key: str, what: str, argument: str
) -> pl.DataFrame:
    """Give the name ``key`` to IDs in a pandas index or under a blank header."""
    first, *others = table.get_columns()
    is_index = is_pandas(source) and table.width == source.shape[1] + 1
    # R and pandas also write row numbers under a blank header, and those are not IDs.
    if is_index or (NAMELESS.fullmatch(first.name) and not _counts_rows(first)):
        return frame_of([first.alias(key), *others])
    remedy = suggestion(key, table.columns)
    if is_pandas(source) and table.width == source.shape[1]:
        # Unnamed integers are Entrez IDs, or else row numbers left over from a filter.
        numbered = type(source.index).__name__ == "RangeIndex"
        if argument == "by" and not numbered and not any(map(is_text, table)):
            return to_polars(source.rename_axis(index=key), what)
        remedy += f"\nIf the index holds the IDs, name it with rename_axis({key!r})."
    elif table.width == 1 and re.search(r"[,;\t|]", first.name):
        remedy = "Its only column holds whole lines: give read_csv the file's separator=."
    elif any(NAMELESS.fullmatch(column.name) for column in others):
        remedy += "\nIf there are lines above the header, give read_csv skip_lines=."
    raise ArgumentError(f"{what} has no column {quote(key)}, which {argument}= names. {remedy}")


def _counts_rows(column: pl.Series) -> bool:
    """Whether a column only numbers the rows, from 0 or from 1."""
    return column.to_list() in (list(range(len(column))), list(range(1, len(column) + 1)))
