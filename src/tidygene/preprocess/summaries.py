"""Reduce each sample to a few numbers, for the charts that are drawn before a fit."""

import numpy as np
import polars as pl

from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.execution.by_sample import SampleValues
from tidygene.execution.passes import Passes
from tidygene.models.analysis import Analysis
from tidygene.models.libraries import Absent, Libraries, each_with_libraries
from tidygene.preprocess.samples import SampleColumns, sample_table
from tidygene.preprocess.spread import GeneSpread, as_measured, each_with_spread

_QUANTILES = {"p5": 0.05, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95}


def total_counts(analysis: Analysis, absent: Absent) -> pl.DataFrame:
    """Give each sample's keys and ``library_size``, after the checks that counts always get."""

    def sizes(_passes: Passes, _design: Design, libraries: Libraries) -> SampleColumns:
        return {"library_size": libraries.sizes}

    found = each_with_libraries(analysis, sizes, None, absent, warns_of_design=False)
    return sample_table(analysis.dataset, found)


def percentiles(analysis: Analysis) -> pl.DataFrame:
    """Give each sample's keys, ``p5``, ``p25``, ``p50``, ``p75``, ``p95`` and share ``missing``."""

    def summarize(passes: Passes, _design: Design, _spread: GeneSpread) -> SampleColumns:
        numbers = SampleValues(passes, as_measured).map(_percentiles)
        return dict(zip([*_QUANTILES, "missing"], numbers.T, strict=True))

    if_unlogged = "The boxes will show little but the largest genes."
    found = each_with_spread(analysis, summarize, if_unlogged)
    return sample_table(analysis.dataset, found)


def _percentiles(values: FloatArray) -> FloatArray:
    missing = np.isnan(values)
    observed = np.array([np.nan]) if missing.all() else np.sort(values[~missing])
    return np.append(np.quantile(observed, list(_QUANTILES.values())), missing.mean())
