"""A sample sheet: a table with a row for each sample, matched to the data by name."""

from collections.abc import Sequence
from typing import TypeVar

import polars as pl

from tidygene.data.convert import Table, to_polars
from tidygene.data.keyed_tables import check_no_gaps, check_unique, with_keys
from tidygene.data.roles import Roles, list_keys, pick
from tidygene.data.sample_names import as_integer, hints, labels_of
from tidygene.errors import ArgumentError, DataError, counted, listing

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


def read_sheet(sheet: Table, what: str, keys: Sequence[str]) -> pl.DataFrame:
    """Give the sheet with its samples' names under ``keys``. ``what`` is the argument's name."""
    return with_keys(to_polars(sheet, what), sheet, what, "sample", keys)


def sheet_for(sheet: Table, roles: Roles, schema: pl.Schema) -> pl.DataFrame:
    """Read the ``sheet=`` of an analysis, whose data have this schema."""
    if not roles.sample:
        raise ArgumentError('sheet= is matched by name, so it needs sample=, as in sample="id".')
    table = read_sheet(sheet, "sheet", roles.sample)
    if both := [n for n in table.columns if n in schema and n not in roles.within + roles.sample]:
        raise DataError(
            f"The data and the sample sheet both have the column {listing(both)}.\n"
            "Rename or drop one of them. If it tells a sample's rows apart, as a cell type "
            "does, name it in within=."
        )
    return table


def matched_rows(sheet: pl.DataFrame, samples: pl.DataFrame) -> pl.DataFrame:
    """Put the sheet's other columns beside the data's distinct ``samples``.

    Rows are matched on the columns that both have, and never approximately: that is how samples
    get swapped. Rows of the sheet that no sample needs are ignored.
    """
    keys = [name for name in samples.columns if name in sheet]
    check_no_gaps(pick(sheet, keys), "the sample sheet")
    ours, theirs = _comparable(samples, sheet, keys), _comparable(sheet, samples, keys)
    needed = set(ours)
    used = pick(sheet, keys).filter(pl.Series([label in needed for label in theirs]))
    check_unique(used, "the sample sheet", "Keep one row for each sample.")
    row_of = {label: row for row, label in enumerate(theirs)}
    if strays := [row for row, label in enumerate(ours) if label not in row_of]:
        unused = [" ".join(label) for label in row_of if label not in needed]
        raise _no_sheet_row(pick(samples, keys)[strays].unique(maintain_order=True), unused)
    if len(needed) < pick(samples, keys).n_unique() or len(needed) < used.height:
        raise DataError(
            f"Several names in {listing(keys)} match the same number, as 7 and 007 do.\n"
            "Read it as text in both the data and the sheet, with read_csv(schema_overrides=)."
        )
    others = pick(sheet, [name for name in sheet.columns if name not in keys])
    return samples.hstack(others[[row_of[label] for label in ours]])


def joined(table: Frame, matched: pl.DataFrame) -> Frame:
    """Repeat the result of `matched_rows` beside each row of the data."""
    keys = [name for name in table.collect_schema() if name in matched]
    other = matched.lazy() if isinstance(table, pl.LazyFrame) else matched
    return table.join(other, on=keys, how="left", maintain_order="left")


def with_row_columns(table: Frame, sheet: pl.DataFrame | None, roles: Roles) -> Frame:
    """Join those columns of the sheet that each row needs, such as its stratum or its weight."""
    schema = table.collect_schema()
    needed: list[str] = [name for name in roles.columns if name not in schema]
    if sheet is None or not needed:
        return table
    keys: list[str] = [name for name in (*roles.within, *roles.sample) if name in schema]
    samples = table.lazy().select(keys).unique(maintain_order=True).drop_nulls().collect()
    return joined(table, pick(matched_rows(sheet, samples), [*keys, *needed]))


def _comparable(table: pl.DataFrame, other: pl.DataFrame, keys: list[str]) -> list[tuple[str, ...]]:
    """Give each row's keys as text, with 007 as 7 if the other table's key is a number."""
    columns = []
    for name in keys:
        labels = labels_of(table[name])
        columns.append(map(as_integer, labels) if other[name].dtype.is_numeric() else labels)
    return list(zip(*columns, strict=True))


def _no_sheet_row(strays: pl.DataFrame, unused: Sequence[str]) -> DataError:
    names = [" ".join(map(str, row)) for row in strays.rows()]
    lines = [
        f"The sample sheet's {listing(strays.columns)} has no row for "
        f"{counted(strays.height, 'sample')} of the data: {list_keys(strays)}.",
        *hints(names, unused),
        "Make the names agree or add the rows. To leave a sample out, filter out its rows of data.",
    ]
    return DataError("\n".join(lines))
