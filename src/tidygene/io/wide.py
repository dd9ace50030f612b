"""A genes × samples table and its sample sheet, as one long frame."""

from __future__ import annotations

import re
from collections.abc import Sequence

import polars as pl

from tidygene.arguments import Names, as_names, as_optional_names, check_single_names
from tidygene.data.convert import Table, frame_of, is_pandas, to_polars
from tidygene.data.keyed_tables import (
    NAMELESS,
    check_no_gaps,
    check_present,
    check_unique,
    with_keys,
)
from tidygene.data.roles import pick, with_plain_names
from tidygene.data.sheet import read_sheet
from tidygene.data.summary_rows import refuse_summary_rows
from tidygene.data.text import is_text, not_numeric
from tidygene.errors import DataError, listing, quote
from tidygene.io.long import (
    check_distinct_names,
    check_size,
    lengthen,
)
from tidygene.io.matching import guess_samples, is_named_as_sample, match_samples

_TOTAL = r"(?i)^\s*((grand |sub)?totals?|sum)\s*:?\s*$"
_SHIFTED = (
    "R's write.table puts no header over the IDs, so truncate_ragged_lines=True gives each "
    "sample's name to the column before its own. For such a file, take the names from "
    "read_csv(..., n_rows=0).columns, and then read it with has_header=False, skip_lines=1, "
    'new_columns=["gene", *names].'
)


def from_wide(
    values: Table,
    samples: Table | None = None,
    *,
    by: str | Sequence[str] = "gene",
    sample: str = "sample",
    value: str = "expression",
    annotations: Names = None,
) -> pl.DataFrame:
    """Turn a genes × samples table into a long frame, with the sample sheet matched by name.

    Args:
        values: A row for each gene and a column for each sample. Other columns, such as a symbol
            or a length, are kept as gene annotation.
        samples: A row for each sample, in any order. Rows with no column are ignored, and a sample
            with no row is an error. Without a sheet, the numeric columns are the samples.
        by: The column, or columns, of ``values`` naming a gene. IDs in a pandas index, or in a
            first column with a blank header, take this name.
        sample: The column of ``samples`` that holds the names of the sample columns. A pandas
            index or a first column with a blank header serves here too.
        value: The name to give the measurements.
        annotations: Numeric columns that describe genes. Usual ones, such as ``Length``, are
            recognised without it.

    Returns:
        The keys, the value, the sheet's columns and the annotation. Rows go gene by gene, with
        genes and samples in the order of ``values``: the layout that the models read fastest.

    Example:
        >>> counts = pl.DataFrame({"gene": ["Nrl", "Rho"], "a": [5, 80], "b": [0, 3]})
        >>> sheet = pl.DataFrame({"sample": ["b", "a"], "genotype": ["KO", "WT"]})
        >>> from_wide(counts, sheet, value="count").head(3).rows()
        [('Nrl', 'a', 5, 'WT'), ('Nrl', 'b', 0, 'KO'), ('Rho', 'a', 80, 'WT')]
    """
    check_single_names(sample=sample, value=value)
    keys, declared = as_names("by", by), as_optional_names("annotations", annotations)
    sheet = None if samples is None else read_sheet(samples, "samples", [sample])
    table = to_polars(values, "values")
    if not table.is_empty():
        names = None if sheet is None else sheet[sample]
        _check_not_shifted(table, keys, names, has_index=is_pandas(values))
    table = with_keys(table, values, "values", "by", keys)
    check_present("annotations", declared, table.columns, "values")
    if sheet is None:
        rest = [column for column in table if column.name not in (*keys, *declared)]
        measured = guess_samples(rest, trust_numbers=annotations is not None)
        sheet = frame_of([pl.Series(sample, measured, pl.String)])
    else:
        rows = match_samples(table.get_columns(), sheet[sample], {*keys, *declared})
        measured, sheet = list(rows), sheet[list(rows.values())]
    is_measured = set(measured)
    genes = frame_of(column for column in table if column.name not in is_measured)
    _check_sides(genes, sheet, keys)
    check_distinct_names(
        {"value=": [value], "values": genes.columns, "the samples": sheet.columns},
        "Rename or drop one of them.",
    )
    flat = _flatten(pick(table, measured)).alias(value)
    return lengthen(genes, sheet, flat, [*keys, sample])


def _check_not_shifted(
    table: pl.DataFrame, keys: list[str], samples: pl.Series | None, *, has_index: bool
) -> None:
    """IDs under a sample's name mean that every sample has its neighbour's values."""
    ids = [table[key] for key in keys if key in table.columns]
    first = table.to_series()
    if keys[0] not in table.columns and not NAMELESS.fullmatch(first.name):
        like_ids = is_text(first) or (first.dtype.is_integer() and not has_index)
        ids += [first] if like_ids and first.is_unique().all() else []
    for column in ids:
        if is_named_as_sample(column.name, table, samples):
            raise DataError(
                f"The column {quote(column.name)} of values is named like a sample, but seems to "
                f"hold the gene IDs: {listing(column.head(3).to_list())}. If the header is right, "
                f"rename it.\n{_SHIFTED}"
            )


def _check_sides(genes: pl.DataFrame, sheet: pl.DataFrame, keys: list[str]) -> None:
    """Refuse a table with no sample, with rows that are not one gene each, or too large."""
    if sheet.is_empty():
        raise DataError(
            f"values has no numeric column to take as a sample, among {listing(genes.columns)}.\n"
            "Check the separator and the header that the file was read with."
        )
    ids = pick(genes, keys)
    for column in ids:
        refuse_summary_rows(column, "values")
    check_no_gaps(ids, "values")
    check_unique(
        ids,
        "values",
        "Name a unique ID, or several columns, in by=. Or combine those rows first, "
        "as group_by(...).sum() does for counts.",
    )
    # A spreadsheet's row of totals would pass for a gene, and double every library size.
    if isinstance(last := ids[-1, 0], str) and re.match(_TOTAL, last):
        raise DataError(
            f"The last row of values is {quote(last)}, which looks like a total, not a gene.\n"
            "Remove it with head(-1)."
        )
    check_size(genes.height, sheet.height, "Filter the genes first.")


def _flatten(matrix: pl.DataFrame) -> pl.Series:
    """The measurements row by row, in a type that holds every column."""
    observed = [column for column in matrix if column.count()]
    if wrong := [column for column in observed if not column.dtype.is_numeric()]:
        raise not_numeric(wrong[0])
    dtypes = {column.dtype for column in observed}
    if len(dtypes) == 1:
        dtype = dtypes.pop()
    elif dtypes and all(dtype.is_integer() for dtype in dtypes):
        fits = all(c.cast(pl.Int64, strict=False).count() == c.count() for c in observed)
        dtype = pl.Int64() if fits else pl.Float64()
    else:
        dtype = pl.Float64()
    matrix = with_plain_names(matrix).cast(dtype)
    # numpy transposes four times as fast, but has no nulls and fewer types.
    has_nulls = any(column.has_nulls() for column in matrix)
    if dtype in (pl.Float64, pl.Float32, pl.Int64, pl.Int32) and not has_nulls:
        return pl.Series(matrix.to_numpy(order="c").ravel())
    return matrix.select(pl.concat_arr(pl.all()).explode()).to_series()
