"""Long frames from an AnnData: as it stands, or with its cells summed into samples.

anndata itself is never imported. Whoever has such an object has the package.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.arguments import Names, as_names, as_optional_names, check_count, check_single_names
from tidygene.data.convert import frame_of, from_pandas_column
from tidygene.data.keyed_tables import check_no_gaps, check_present, check_unique
from tidygene.data.roles import list_keys, pick, with_plain_names
from tidygene.errors import ArgumentError, DataError, counted, listing, quote, suggestion, warn
from tidygene.io.conditions import warn_of_conditions
from tidygene.io.long import (
    check_distinct_names,
    check_size,
    lengthen,
)
from tidygene.io.summing import in_memory, is_sparse, sum_cells

if TYPE_CHECKING:
    from anndata import AnnData  # type: ignore[import-untyped, import-not-found, unused-ignore]

_RENAME = "Rename one of them, or list only the columns to keep in obs= and var=."


def from_anndata(
    adata: AnnData,
    *,
    layer: str | None = None,
    obs: Names = None,
    var: Names = None,
    by: str = "gene",
    sample: str = "sample",
    value: str = "expression",
) -> pl.DataFrame:
    """Turn an AnnData into a long frame with a row for each gene and observation, zeros included.

    This suits bulk samples, or a few genes of many cells. To compare conditions in single-cell
    data, use `pseudobulk`: cells from one donor are not replicates.

    Args:
        adata: Dense or sparse, in memory or backed.
        layer: The layer to read, in place of ``X``.
        obs: The columns of ``adata.obs`` to keep. By default, all. Categories keep their order.
        var: The columns of ``adata.var`` to keep. By default, none.
        by: A column of ``adata.var`` with gene IDs, or else the name to give ``var_names``.
        sample: A column of ``adata.obs`` with unique IDs, or else the name to give ``obs_names``.
        value: The name to give the measurements.

    Example:
        >>> from anndata import AnnData
        >>> adata = AnnData(np.array([[5, 80], [0, 3]]), obs={"genotype": ["WT", "KO"]})
        >>> adata.obs_names, adata.var_names = ["a", "b"], ["Nrl", "Rho"]
        >>> from_anndata(adata).head(3).rows()
        [('Nrl', 'a', 5, 'WT'), ('Nrl', 'b', 0, 'KO'), ('Rho', 'a', 80, 'WT')]
    """
    check_single_names(by=by, sample=sample, value=value)
    matrix, _ = _matrix(adata, layer)
    check_size(adata.n_vars, adata.n_obs, "Sum the cells with tg.pseudobulk, or select genes.")
    genes = _genes(adata, by, var)
    kept = _column_names(adata.obs) if obs is None else as_optional_names("obs", obs)
    samples = _with_ids(adata.obs, "obs", sample, kept)
    check_unique(
        pick(samples, [sample]),
        "adata.obs",
        "Sum each sample's cells with tg.pseudobulk. To keep cells apart, give a new name, as in "
        'sample="cell", after adata.obs_names_make_unique() if their names repeat.',
    )
    check_distinct_names(
        {"value=": [value], "adata.var": genes.columns, "adata.obs": samples.columns}, _RENAME
    )
    matrix = in_memory(matrix)
    dense = matrix.toarray(order="F") if is_sparse(matrix) else np.array(matrix, order="F")
    flat = pl.Series(value, dense.ravel(order="F"), nan_to_null=True)
    return lengthen(genes, samples, flat, [by, sample])


def pseudobulk(
    adata: AnnData,
    *,
    sample: str | Sequence[str] = "sample",
    within: Names = None,
    layer: str | None = None,
    obs: Names = None,
    var: Names = None,
    by: str = "gene",
    value: str = "count",
    min_cells: int = 1,
) -> pl.DataFrame:
    """Sum the raw counts of cells into samples, without ever making the matrix dense.

    Args:
        adata: Dense or sparse, in memory or backed.
        sample: The column of ``adata.obs`` naming a cell's sample. Several, such as
            ``["donor", "condition"]``, are kept and also joined by ``_`` into a column ``sample``.
        within: The columns naming strata, such as cell types, that are summed separately.
        layer: The layer that holds raw counts, in place of ``X``.
        obs: The columns of ``adata.obs`` to keep. By default, all on which the cells of each sum
            agree, with a warning if one that looks like a condition is summed over. A column
            named here must agree. Categories keep their order.
        var: The columns of ``adata.var`` to keep. By default, none.
        by: A column of ``adata.var`` with gene IDs, or else the name to give ``var_names``.
        value: The name to give the sums.
        min_cells: Leave a sample out of a stratum in which it has fewer cells, with a warning.

    Returns:
        A row for each stratum, gene and sample, in that order, with ``n_cells``. A sample has no
        rows in a stratum where it has no cells.

    Example:
        >>> from anndata import AnnData
        >>> adata = AnnData(np.array([[1], [2], [7]]), obs={"donor": ["a", "a", "b"]})
        >>> adata.var_names = ["Rho"]
        >>> pseudobulk(adata, sample="donor").to_dict(as_series=False)
        {'gene': ['Rho', 'Rho'], 'donor': ['a', 'b'], 'count': [3, 7], 'n_cells': [2, 1]}
    """
    check_single_names(by=by, value=value)
    check_count("min_cells", min_cells, 0)
    matrix, what = _matrix(adata, layer)
    genes = _genes(adata, by, var)
    strata, parts = as_optional_names("within", within), as_names("sample", sample)
    samples, groups, varying = _group_cells(adata.obs, strata, parts, obs)
    sizes = pl.Series("n_cells", np.bincount(groups))
    key = [_joined(samples, parts)] if len(parts) > 1 else []
    made = {"value=": [value], "the cell counts": [sizes.name], "sample=": [k.name for k in key]}
    check_distinct_names(
        {**made, "adata.var": genes.columns, "adata.obs": samples.columns}, _RENAME
    )
    samples = frame_of([*key, sizes, *samples])
    check_size(genes.height, samples.height, "Check that sample= names samples and not cells.")
    kept = np.flatnonzero(sizes >= min_cells)
    if not len(kept):
        most = sizes.to_numpy().max()
        raise DataError(f"No sample has min_cells={min_cells} cells: the most is {most:,}.")
    totals = sum_cells(matrix, groups, what)
    first = [*strata, by, key[0].name if key else parts[0]]
    warn_of_conditions(varying, parts)
    if (small := pick(samples, [*strata, first[-1]]).filter(sizes < min_cells)).height:
        warn(
            f"Left out {counted(small.height, 'sum')} of fewer than min_cells={min_cells} cells: "
            f"{list_keys(small)}."
        )
    members = _split(kept, samples, strata)
    flat = pl.Series(value, np.concatenate([totals[rows].T.ravel() for rows in members]))
    return lengthen(genes, samples, flat, first, members)


def _matrix(adata: AnnData, layer: str | None) -> tuple[Any, str]:
    """The chosen matrix, and what to call it in a message."""
    if not all(hasattr(adata, part) for part in ("obs", "var", "layers", "n_obs")):
        raise ArgumentError(f"adata must be an AnnData, not {type(adata).__name__}.")
    layers = [name for name in adata.layers if name is not None]
    if layer is not None and layer not in layers:
        raise ArgumentError(f"adata has no layer {quote(layer)}. {suggestion(layer, layers)}")
    matrix = adata.X if layer is None else adata.layers[layer]
    what = "adata.X" if layer is None else f"The layer {quote(layer)}"
    if matrix is None:
        raise DataError(f"adata has no X. Give layer= one of its layers: {listing(layers)}.")
    if not adata.n_obs or not adata.n_vars:
        raise DataError(f"adata is empty: its shape is {adata.shape}.")
    if matrix.dtype.kind not in "biuf":
        raise DataError(f"{what} must be numeric, but it is {matrix.dtype}.")
    return matrix, what


def _column_names(table: Any) -> list[str]:
    return [str(name) for name in table.columns]


def _columns(table: Any, what: str, argument: str, names: Sequence[str]) -> list[pl.Series]:
    """Some columns of ``obs`` or ``var``. The others, which may be many, are never converted."""
    known = _column_names(table)
    check_present(argument, names, known, f"adata.{what}")
    if repeated := [name for name in names if known.count(name) > 1]:
        raise DataError(f"adata.{what} has more than one column named {quote(repeated[0])}.")
    return [from_pandas_column(name, table.iloc[:, known.index(name)]) for name in names]


def _with_ids(table: Any, what: str, key: str, names: Sequence[str]) -> pl.DataFrame:
    """Some columns of ``obs`` or ``var``, after the IDs: the column ``key``, or else the index."""
    if key in _column_names(table):
        ids = _columns(table, what, what, [key])
    else:
        _check_not_misspelt(table, what, key)
        ids = [from_pandas_column(key, table.index)]
    check_no_gaps(frame_of(ids), f"adata.{what}")
    return frame_of(ids + _columns(table, what, what, [n for n in names if n != key]))


def _check_not_misspelt(table: Any, what: str, key: str) -> None:
    """A new name goes to the index, which would then pass for the column that was meant."""
    argument, default = ("by", "gene") if what == "var" else ("sample", "sample")
    if key in (default, table.index.name):
        return
    if near := [name for name in _column_names(table) if _stem(name) == _stem(key)]:
        raise ArgumentError(
            f"adata.{what} has no column {quote(key)}, which {argument}= names. Did you mean "
            f"{quote(near[0])}? To use {what}_names, give a name unlike any column's."
        )


def _stem(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()).removesuffix("s")


def _genes(adata: AnnData, by: str, var: Names) -> pl.DataFrame:
    genes = _with_ids(adata.var, "var", by, as_optional_names("var", var))
    check_unique(
        pick(genes, [by]),
        "adata.var",
        "Call adata.var_names_make_unique(), or name a column of unique IDs in by=.",
    )
    return genes


def _group_cells(
    table: Any, strata: list[str], parts: list[str], obs: Names
) -> tuple[pl.DataFrame, NDArray[np.intp], list[pl.Series]]:
    """A row for each sum, by stratum and sample; each cell's row; and the columns that vary."""
    if len(parts) == 1 and parts[0] in strata:
        raise ArgumentError(f"{quote(parts[0])} cannot be both sample= and within=.")
    sample_keys = [name for name in parts if name not in strata]
    keys = frame_of(
        _columns(table, "obs", "within", strata) + _columns(table, "obs", "sample", sample_keys)
    )
    check_no_gaps(keys, "adata.obs", "cell")
    ranks = with_plain_names(keys).select(pl.struct(pl.all()).rank("dense")).to_series()
    groups = ranks.to_numpy().astype(np.intp) - 1
    first_cells = np.unique(groups, return_index=True)[1]
    wanted = _column_names(table) if obs is None else as_optional_names("obs", obs)
    shared, varying = [], []
    for column in _columns(table, "obs", "obs", [n for n in wanted if n not in keys.columns]):
        plain = column.alias("")
        differs = plain.ne_missing(plain.gather(first_cells[groups]))
        if not differs.any():
            shared.append(column)
        elif obs is None:
            varying.append(column)
        else:
            cell = differs.arg_true()[0]
            raise DataError(
                f"The cells of {quote(keys.row(cell))} differ in {quote(column.name)}: "
                f"{listing([column[int(first_cells[groups[cell]])], column[cell]])}.\n"
                "Add it to sample= in order to sum them separately, or leave it out of obs=."
            )
    return frame_of([*keys, *shared])[first_cells], groups, varying


def _joined(samples: pl.DataFrame, parts: list[str]) -> pl.Series:
    """One name for a sample that several columns define, as the models take one column."""
    columns = with_plain_names(pick(samples, parts))
    name = pl.concat_str(pl.all().cast(pl.String), separator="_").alias("sample")
    check_unique(
        columns.unique().select(name),
        f'joining {listing(parts)} with "_"',
        "Add a column of unique sample names to adata.obs, and name it in sample=.",
    )
    return columns.select(name).to_series()


def _split(
    rows: NDArray[np.intp], samples: pl.DataFrame, strata: list[str]
) -> list[NDArray[np.intp]]:
    """The rows of each stratum, which are consecutive."""
    if not strata:
        return [rows]
    runs = with_plain_names(pick(samples, strata))[rows].select(pl.struct(pl.all()).rle_id())
    return np.split(rows, np.flatnonzero(np.diff(runs.to_series().to_numpy())) + 1)
