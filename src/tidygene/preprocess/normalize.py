"""Give the samples' log intensities the same distribution, or the same median."""

import tempfile
from concurrent.futures import Executor
from functools import partial
from typing import Literal, Unpack, get_args, overload

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_choice, check_flags
from tidygene.data.convert import Table
from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.errors import DesignError
from tidygene.execution import rows
from tidygene.execution.batches import GeneBatch
from tidygene.execution.by_sample import SampleValues
from tidygene.execution.passes import Passes
from tidygene.formula.parse import response_only
from tidygene.parallel import working
from tidygene.preprocess.samples import LayoutArguments, read_by_sample
from tidygene.preprocess.spread import GeneSpread, as_measured, each_with_spread

Method = Literal["quantile", "median"]


@overload
def normalize(
    data: Table,
    value: str,
    method: Method = "quantile",
    *,
    lazy: Literal[False] = False,
    **options: Unpack[LayoutArguments],
) -> pl.DataFrame: ...
@overload
def normalize(
    data: Table,
    value: str,
    method: Method = "quantile",
    *,
    lazy: Literal[True],
    **options: Unpack[LayoutArguments],
) -> pl.LazyFrame: ...
@working("normalize")
def normalize(
    data: Table,
    value: str,
    method: Method = "quantile",
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    executor: Executor | None = None,
    lazy: bool = False,
) -> pl.DataFrame | pl.LazyFrame:
    """The rows with a ``normalized`` column, in which the samples' log intensities are comparable.

    Both methods assume that most genes do not change. A missing value stays missing.

    Args:
        data: A long table, as `lm` takes.
        value: The column of log intensities.
        method: ``"quantile"`` gives every sample the samples' mean distribution, as limma's
            ``normalizeQuantiles`` does. ``"median"`` only shifts each to their mean median.
        by: The column, or columns, naming a gene.
        sample: The column naming a sample.
        within: Strata, each of which is normalised on its own.
        sheet: A table of the samples' variables, as in `lm`.
        executor: As in `lm`.
        lazy: Give a LazyFrame that is made a part at a time, to sink data too large for memory.

    Examples:
        >>> import tidygene as tg
        >>> arrays = tg.normalize(tg.datasets.leukemia(), "expression", by="gene", sample="sample")
        >>> arrays.columns[-1]
        'normalized'
    """
    check_choice("method", method, get_args(Method))
    check_flags(lazy=lazy)
    formula = response_only(value)
    analysis = read_by_sample("normalize", data, formula, by, sample, within, sheet, executor)
    analysis.dataset.check_unused(["normalized"])

    def job(passes: Passes, _: Design, spread: GeneSpread) -> rows.RowJob:
        if (spread.nobs > 0).sum() < 2:
            raise DesignError("Normalising needs many genes, but fewer than two have a value.")
        return _by_quantiles(passes, lazy) if method == "quantile" else _by_medians(passes)

    jobs = each_with_spread(analysis, job, "Normalising is meant for log values.")
    return rows.with_columns(analysis.dataset, jobs, ["normalized"], lazy)


def _by_medians(passes: Passes) -> rows.RowJob:
    medians = SampleValues(passes, as_measured).map(_median)
    return passes, partial(_shifted, (np.nanmean(medians) - medians)[:, None]), []


def _median(values: FloatArray) -> float:
    observed = values[~np.isnan(values)]
    return float(np.median(observed)) if len(observed) else np.nan


def _shifted(shifts: FloatArray, batch: GeneBatch) -> dict[str, FloatArray]:
    return {"normalized": batch.y + shifts}


def _by_quantiles(passes: Passes, on_disk: bool) -> rows.RowJob:
    """Average the samples' quantiles, and find where each value lies among them (Bolstad 2003)."""
    shape = passes.data.samples.height, passes.data.genes.height
    places = _temporary_array(shape) if on_disk else np.empty(shape)
    total, samples = np.zeros(places.shape[1]), 0
    for quantiles in SampleValues(passes, as_measured).each(_rank, places):
        if quantiles is not None:
            total += quantiles
            samples += 1
    return passes, partial(_at_places, total / samples), [places]


def _temporary_array(shape: tuple[int, int]) -> FloatArray:
    """Make an array in an unnamed file, which lasts as long as the array does."""
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.float64, "w+", shape=shape))


def _rank(values: FloatArray, places: FloatArray) -> FloatArray | None:
    """Give one sample's quantiles, one for each gene, and fill in its values' places among them.

    A sample with missing values is stretched over all the places. Tied values share their mean.
    """
    genes, observed = len(values), np.flatnonzero(~np.isnan(values))
    places[:] = np.nan
    if not len(observed):
        return None
    order = observed[np.argsort(values[observed])]
    ordered = values[order]
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
    ties = np.diff(ends, prepend=-1)
    ranks = np.repeat(ends - (ties - 1) / 2, ties)
    places[order] = (genes - 1) * (ranks / (len(order) - 1) if len(order) > 1 else 0.5)
    return _interpolated(ordered, np.linspace(0, len(order) - 1, genes))


def _interpolated(values: FloatArray, places: FloatArray) -> FloatArray:
    """Read values at fractional positions, or NaN at NaN, without the search of ``np.interp``."""
    below = np.fmin(places, len(values) - 1).astype(np.intp)
    steps = np.diff(values, append=values[-1])
    interpolated: FloatArray = values.take(below) + (places - below) * steps.take(below)
    return interpolated


def _at_places(quantiles: FloatArray, _: GeneBatch, places: FloatArray) -> dict[str, FloatArray]:
    return {"normalized": _interpolated(quantiles, places)}
