"""Lay a matrix out as a long frame, and check the keys and names that go into one."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.convert import frame_of
from tidygene.data.roles import pick
from tidygene.errors import DataError, counted, quote

# A gene, a sample and a value take 40 bytes a row, so this is 20 GB before any covariate.
MAX_ROWS = 500_000_000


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
