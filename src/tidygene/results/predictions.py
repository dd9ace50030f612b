"""The table of ``predict``: each gene's fitted mean at some points of the design."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np
import polars as pl

from tidygene.arguments import as_names
from tidygene.data.convert import Table, frame_of, to_polars
from tidygene.data.dataset import Dataset
from tidygene.data.keys import positions_in
from tidygene.data.roles import check_columns, list_keys, pick, with_plain_names
from tidygene.data.stratum import Unfitted
from tidygene.data.text import is_text
from tidygene.data.variables import covariate
from tidygene.design import factors
from tidygene.design.contrasts import Contrast, Point, contrast_rows
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DataError, LevelError, listing, quote, suggestion
from tidygene.execution.batches import GeneBatch
from tidygene.formula.values import Factor
from tidygene.results import questions, tables
from tidygene.results.by_level import cell_columns
from tidygene.results.estimates import with_null_rows
from tidygene.results.inference import Options
from tidygene.results.protocol import PREDICTED, StratumFit


@dataclass(frozen=True)
class _Grid:
    """The points at which one stratum is predicted."""

    table: pl.DataFrame
    """Their variables, as the result shows them."""
    points: list[Contrast]
    known: BoolArray
    """Which of them have only levels that the stratum has."""
    factors: Sequence[str] = ()
    """The factors whose cells the points are, if the user named them."""


def prediction_table(
    dataset: Dataset,
    strata: Sequence[StratumFit | Unfitted],
    points: str | Sequence[str] | Table,
    genes: Any,
    options: Options,
) -> pl.DataFrame:
    """Give a row for each of the genes and each point."""
    designs = [stratum.design for stratum in strata if isinstance(stratum, StratumFit)]
    schema = dataset.source.collect_schema()
    if isinstance(points, str | list | tuple):
        names = as_names("points", points)
        grids = questions.in_each(designs, partial(_grid_of_cells, names, schema))
    else:
        grids = list(_grids_of_frame(to_polars(cast(Table, points), "points"), designs, schema))
    usual, remaining = next(filter(None, grids)), iter(grids)
    tasks = [
        (stratum, next(remaining) if isinstance(stratum, StratumFit) else None, chosen)
        for stratum, chosen in zip(strata, _chosen_genes(dataset, genes), strict=True)
    ]
    tasks = [task for task in tasks if task[2] is None or task[2].any()]
    return tables.stack(dataset.each(lambda task: _table(*task, usual, options.conf_level), tasks))


def _table(
    stratum: StratumFit | Unfitted,
    grid: _Grid | None,
    chosen: BoolArray | None,
    usual: _Grid,
    conf_level: float,
) -> pl.DataFrame:
    """One stratum's rows. If it has no points of its own, it gets nulls at the ``usual`` ones."""
    genes = stratum.data.genes if chosen is None else stratum.data.genes.filter(chosen)
    if isinstance(stratum, StratumFit) and grid is not None and grid.known.any():
        points = list(compress(grid.points, grid.known))
        columns = stratum.predictions(points, chosen, conf_level)
        columns = with_null_rows(columns, grid.known, genes.height)
        if grid.factors:
            kernel = partial(_cell_sizes, stratum.design, grid.factors)
            columns["nobs"] = stratum.passes_of(chosen).map(kernel)
    else:
        status = Status.NO_DESIGN if isinstance(stratum, Unfitted) else Status.NOT_ESTIMABLE
        columns = dict.fromkeys(PREDICTED, np.array([np.nan])) | {"status": np.array([status])}
    places = (grid or usual).table
    gene, point = np.indices((genes.height, places.height), np.uint32).reshape(2, -1)
    shape = places.height, genes.height
    results = [tables.series(n, np.broadcast_to(c, shape).T.ravel()) for n, c in columns.items()]
    keys = [*tables.stratum_keys(stratum.data, len(gene)), *genes[gene], *places[point]]
    return tables.keyed(keys, results)


def _cell_sizes(design: Design, names: Sequence[str], batch: GeneBatch) -> IntArray:
    """Count each gene's observations in each cell of the factors: cells × genes."""
    cell, cells, genes = np.zeros((1, 1), np.int64), 1, batch.y.shape[1]
    for name in names:
        coding = factors.find_factor(design, name)
        value = cast(Factor, design.value(coding.atom, batch.gene_specific))
        cell = cell * len(coding.levels) + value.recoded(coding.levels).codes
        cells *= len(coding.levels)
    places = (cell * genes + np.arange(genes))[~np.isnan(batch.y)]
    return np.bincount(places, minlength=cells * genes).reshape(cells, genes)


def _grid_of_cells(names: list[str], schema: pl.Schema, design: Design) -> _Grid:
    cells = factors.cells(design, names)
    table = frame_of(cell_columns(design, names, cells, schema))
    return _Grid(table, list(map(Contrast.at, cells)), np.ones(len(cells), bool), names)


def _grids_of_frame(
    frame: pl.DataFrame, designs: Sequence[Design], schema: pl.Schema
) -> Iterable[_Grid]:
    """The same points for every stratum. A level that none of them has is an error."""
    if frame.is_empty():
        raise ArgumentError("points has no rows. Give one for each point to predict at.")
    columns = [[(c.name, value) for value in _values(c, designs[0], schema)] for c in frame]
    rows: list[Point] = list(zip(*columns, strict=True))
    points = list(map(Contrast.at, rows))
    known = [_has_levels(design, points) for design in designs]
    for i in np.flatnonzero(~np.any(known, axis=0)):
        contrast_rows(designs[0], [points[i]], designs[0].probe)  # whose error names the level
    return (_Grid(frame, points, each) for each in known)


def _has_levels(design: Design, points: list[Contrast]) -> BoolArray:
    """Which points the design has the levels of. Usually it has all, which one call shows."""
    try:
        contrast_rows(design, points, design.probe)
    except LevelError:
        if len(points) == 1:
            return np.zeros(1, bool)
        half = len(points) // 2
        return np.append(_has_levels(design, points[:half]), _has_levels(design, points[half:]))
    return np.ones(len(points), bool)


def _values(column: pl.Series, design: Design, schema: pl.Schema) -> list[Any]:
    """A column of points, read as the fit read its own: dates count in days, for example."""
    if column.has_nulls():
        raise DataError(
            f"points has a null in {quote(column.name)}. Give a value in every row, or leave the "
            "column out to average over it."
        )
    fitted = {**design.probe, **design.shared}.get(column.name)
    if fitted is None or is_text(column):
        return column.to_list()
    if column.dtype.is_temporal():
        if not (dtype := schema[column.name]).is_temporal():
            raise DataError(f"points has {column.dtype} in {quote(column.name)}, not {dtype}.")
        column = column.cast(dtype)
    variable = covariate(column, discrete=isinstance(fitted, Factor))
    if isinstance(variable, Factor):
        return [(*variable.levels, np.nan)[code] for code in variable.codes]
    return list(variable.tolist())


def _chosen_genes(dataset: Dataset, genes: Any) -> Sequence[BoolArray | None]:
    """For each stratum, a mask of the genes that were asked for, or None for all."""
    if genes is None:
        return [None] * len(dataset.strata)
    asked = _gene_keys(genes, dataset.roles.by)
    masks, found = [], np.zeros(asked.height, bool)
    for data in dataset.strata:
        places = positions_in(_as_text(asked), _as_text(pick(data.genes, asked.columns)))
        found[places[places >= 0]] = True
        masks.append(places >= 0)
    if not found.all():
        unknown, ids = asked.filter(~found), dataset.strata[0].genes[asked.columns[0]]
        offer = suggestion(unknown[0, 0], ids.cast(pl.String))
        raise DataError(f"The fit has no gene {list_keys(unknown)}. {offer}")
    return masks


def _gene_keys(genes: Any, by: Sequence[str]) -> pl.DataFrame:
    """The distinct keys of one gene, a list of genes, or a table that has the key columns."""
    if not by:
        raise ArgumentError("The fit is one model, with no by=, so leave out genes=.")
    if isinstance(genes, pl.LazyFrame) or hasattr(genes, "columns"):
        table = to_polars(genes, "genes")
        shared = [name for name in by if name in table.columns]
        check_columns(table.schema, shared or by)
        keys = pick(table, shared)
    else:
        listed = [genes] if isinstance(genes, str) or not isinstance(genes, Iterable) else genes
        rows = [gene if isinstance(gene, tuple) else (gene,) for gene in listed]
        if any(len(row) != len(by) for row in rows):
            raise ArgumentError(
                f"A gene is named by {listing(by)}. Give a list with a tuple of those for each "
                "gene, or a table with some of those columns."
            )
        keys = frame_of(pl.Series(n, [r[i] for r in rows], strict=False) for i, n in enumerate(by))
    if keys.is_empty():
        raise ArgumentError("genes= names no gene. Check any filter that chose them.")
    return keys.filter(with_plain_names(keys).select(pl.struct(pl.all()).is_first_distinct())[:, 0])


def _as_text(keys: pl.DataFrame) -> pl.DataFrame:
    """Keys as text, so that ``7157`` and ``"7157"`` name the same gene."""
    return with_plain_names(keys).cast(pl.String)
