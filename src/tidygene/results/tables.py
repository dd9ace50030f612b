"""From arrays of terms × genes to tidy frames."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.convert import frame_of
from tidygene.data.stratum import StratumData
from tidygene.engine.adjust import Adjustment, adjust
from tidygene.errors import DataError, listing
from tidygene.parallel import on_threads
from tidygene.results.glossary import COLUMNS, STATUS

Columns = dict[str, NDArray[Any]]
"""A table's columns in order. Each is terms × genes, or has one value for each gene."""

_STATUSES = pl.Series("status", STATUS.categories, STATUS)
WORTH_THREADS = 20_000


def series(name: str, values: NDArray[Any]) -> pl.Series:
    """Turn a flat array into the column of this name. NaN becomes null."""
    assert name in COLUMNS, name
    if name == "status":
        if not values.any():
            return _STATUSES.new_from_index(0, len(values))
        return _STATUSES.gather(values.astype(np.uint32))
    if values.dtype.kind != "f":
        return pl.Series(name, values.astype(np.int64, copy=False))
    return pl.Series(name, values, nan_to_null=bool(np.isnan(values.min(initial=0))))


def keyed(keys: Sequence[pl.Series], columns: Sequence[pl.Series]) -> pl.DataFrame:
    """Put the user's columns before ours, and refuse a name that is in both."""
    if clashes := [key.name for key in keys if key.name in {column.name for column in columns}]:
        raise DataError(
            f"The column {listing(clashes)} has the name of a result column. "
            "Rename it before fitting."
        )
    return frame_of([*keys, *columns])


def stratum_keys(data: StratumData, rows: int) -> list[pl.Series]:
    """Repeat the stratum's ``within`` columns for a table of this many rows."""
    return [column.new_from_index(0, rows) for column in data.key]


def gene_table(
    data: StratumData,
    labels: Sequence[str] | None,
    columns: Columns,
    method: Adjustment | Literal[False] | None = False,
) -> pl.DataFrame:
    """Make a row for each gene, or each gene and label, and adjust each label's p-values."""
    genes, terms = data.genes.height, len(labels) if labels else 1
    adjusts = method is not False and "p_value" in columns
    adjusted = np.empty((genes, terms * adjusts))
    keys: list[pl.Series] = []
    built: dict[str, pl.Series] = {}

    def build(part: int | str) -> None:
        if isinstance(part, int):
            adjusted[:, part] = adjust(columns["p_value"][part], method or None)
        elif part == "keys":
            keys.extend(data.genes[np.arange(genes, dtype=np.uint32).repeat(terms)])
        elif part == "term":
            index = np.tile(np.arange(terms, dtype=np.uint32), genes)
            built[part] = pl.Series(part, labels, pl.String).gather(index)
        else:
            built[part] = series(part, _by_gene(columns[part], terms, genes))

    names = [*(["term"] if labels else []), *columns]
    parts: list[int | str] = [*range(terms * adjusts), "keys", *names]
    on_threads(build, parts, genes * terms > WORTH_THREADS)
    if adjusts:
        names.insert(names.index("p_value") + 1, "p_adjusted")
        built["p_adjusted"] = series("p_adjusted", adjusted.reshape(-1))
    return keyed([*stratum_keys(data, genes * terms), *keys], [built[name] for name in names])


def _by_gene(values: NDArray[Any], terms: int, genes: int) -> NDArray[Any]:
    values = np.broadcast_to(values, (terms, genes))
    if terms > 8 or terms == 1:
        return np.ascontiguousarray(values.T).reshape(-1)
    # numpy is slow to transpose when the inner loop would be this short.
    flat = np.empty(genes * terms, values.dtype)
    for term in range(terms):
        flat[term::terms] = values[term]
    return flat


def stratum_row(data: StratumData, values: Mapping[str, Any]) -> pl.DataFrame:
    """Make one row for a stratum. NaN becomes null."""
    columns = [
        pl.Series(name, [value], pl.String)
        if name == "estimator"
        else series(name, np.array([value]))
        for name, value in values.items()
    ]
    return keyed(stratum_keys(data, 1), columns)


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack the strata's tables. A stratum that lacks a column has nulls in it."""
    if len(tables) == 1:
        return tables[0]
    widest = max(tables, key=lambda table: table.width)
    return pl.concat([widest.clear(), *tables], how="diagonal_relaxed")
