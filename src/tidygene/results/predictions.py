"""The table of ``predict``: each gene's fitted mean at some points of the design."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, cast

import numpy as np
import polars as pl

from tidygene.arguments import as_names
from tidygene.data.convert import Table, frame_of, to_polars
from tidygene.data.dataset import Dataset
from tidygene.data.key_labels import rows_named
from tidygene.data.stratum import Unfitted
from tidygene.data.text import is_text
from tidygene.data.variables import covariate
from tidygene.design import factors
from tidygene.design.contrasts import Contrast, contrast_rows
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.errors import ArgumentError, DataError, LevelError, quote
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
    schema = dataset.source.collect_schema()
    if isinstance(points, str | list | tuple):
        names = as_names("points", points)
        grids = questions.in_each_design(strata, partial(_grid_of_cells, names, schema))
    else:
        grids = _grids_of_frame(to_polars(cast(Table, points), "points"), strata, schema)
    usual = next(filter(None, grids))
    tasks = list(zip(strata, grids, _chosen_genes(dataset, genes), strict=True))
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
        status = questions.why_unanswered(stratum)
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
    frame: pl.DataFrame, strata: Sequence[StratumFit | Unfitted], schema: pl.Schema
) -> list[_Grid | None]:
    """Give every stratum the same points. A level that none of them has is an error."""
    if frame.is_empty():
        raise ArgumentError("points has no rows. Give one for each point to predict at.")
    first = next(stratum.design for stratum in strata if isinstance(stratum, StratumFit))
    columns = [[(c.name, value) for value in _values(c, first, schema)] for c in frame]
    points = [Contrast.at(row) for row in zip(*columns, strict=True)]
    grids = [
        None if isinstance(s, Unfitted) else _Grid(frame, points, _has_levels(s.design, points))
        for s in strata
    ]
    for i in np.flatnonzero(~np.any([grid.known for grid in grids if grid], axis=0)):
        contrast_rows(first, [points[i]], first.probe)  # whose error names the level
    return grids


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
    if not dataset.roles.by:
        raise ArgumentError("The fit is one model, with no by=, so leave out genes=.")
    known = pl.concat(data.genes for data in dataset.strata)
    chosen = np.zeros(known.height, bool)
    chosen[rows_named(known, genes, "gene", by_one_key=False)] = True
    return np.split(chosen, np.cumsum([data.genes.height for data in dataset.strata])[:-1])
