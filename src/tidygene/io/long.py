"""Lay a matrix out as a long frame, and check the keys and names that go into one."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.convert import frame_of
from tidygene.data.roles import pick, with_plain_names
from tidygene.errors import ArgumentError, DataError, counted, listing, quote, suggestion

# A gene, a sample and a value take 40 bytes a row, so this is 20 GB before any covariate.
MAX_ROWS = 500_000_000


def check_present(argument: str, names: Sequence[str], known: Sequence[str], what: str) -> None:
    """Refuse a name that is not one of the ``known`` columns of ``what``."""
    for name in names:
        if name not in known:
            raise ArgumentError(
                f"{what} has no column {quote(name)}, which {argument}= names. "
                f"{suggestion(name, known)}"
            )


def check_distinct_names(sources: Mapping[str, Sequence[str]], remedy: str) -> None:
    """Refuse a name that two sources both want for a column of the result."""
    owners: dict[str, str] = {}
    for source, names in sources.items():
        for name in names:
            if owners.setdefault(name, source) != source:
                raise DataError(
                    f"The result would have two columns named {quote(name)}: one from "
                    f"{owners[name]} and one from {source}.\n{remedy}"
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


def check_size(genes: int, samples: int, remedy: str) -> None:
    """Refuse, before any of it is allocated, a long frame that is too large to hold."""
    if genes * samples > MAX_ROWS:
        raise DataError(
            f"{counted(genes, 'gene')} × {counted(samples, 'sample')} would make "
            f"{genes * samples:,} rows, and the limit is {MAX_ROWS:,}.\n{remedy}"
        )


def lengthen(
    genes: pl.DataFrame,
    samples: pl.DataFrame,
    values: pl.Series,
    first: Sequence[str],
    strata: Sequence[NDArray[np.intp]] | None = None,
) -> pl.DataFrame:
    """A row for each stratum, gene and sample, in that order, which is that of ``values``.

    ``strata`` holds each one's rows of ``samples``; by default there is one, with them all.
    The columns are those named in ``first``, the values, the samples' and then the genes'.
    """
    strata = [np.arange(samples.height)] if strata is None else strata
    each_gene = np.arange(genes.height, dtype=np.uint32)
    gene_columns = _gather(genes, [np.repeat(each_gene, len(rows)) for rows in strata])
    sample_columns = _gather(samples, [np.tile(r.astype(np.uint32), genes.height) for r in strata])
    long = frame_of([values, *sample_columns, *gene_columns])
    return pick(long, list(dict.fromkeys([*first, *long.columns]))).rechunk()


def _gather(frame: pl.DataFrame, rows: Sequence[NDArray[np.uint32]]) -> pl.DataFrame:
    return frame.rechunk()[pl.Series(rows[0] if len(rows) == 1 else np.concatenate(rows))]
