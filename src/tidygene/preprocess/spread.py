"""Measure how much each gene varies, and hold some genes' values in memory."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tidygene.data.roles import key_order
from tidygene.data.scales import looks_unlogged, warn_of_unlogged
from tidygene.data.stratum import Unfitted
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, dot
from tidygene.errors import DesignError
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.models.analysis import Analysis
from tidygene.parallel import Result

LogValues = Callable[[GeneBatch], FloatArray]
"""Gives a batch's values on a log scale, as samples × genes that are NaN where missing."""


def as_measured(batch: GeneBatch) -> FloatArray:
    """Give the response less any offset: the `LogValues` of values that are logs already."""
    return batch.y if batch.offset is None else batch.y - batch.offset


class GeneSpread(NamedTuple):
    """Each gene's observed values, summed up."""

    nobs: IntArray
    mean: FloatArray
    squares: FloatArray
    """The sum of squares about the mean."""

    @classmethod
    def of(cls, passes: Passes, scale: LogValues) -> "GeneSpread":
        """Make one pass over the genes."""
        return passes.map(partial(_spread, scale))

    def sigma(self) -> FloatArray:
        """Give the standard deviations."""
        return np.sqrt(self.squares / self.nobs)

    def varies(self) -> BoolArray:
        """Find the genes that vary by more than rounding error, of which there must be some."""
        varies = self.sigma() > 1e-13 * abs(self.mean)
        if not varies.any():
            raise DesignError("No gene varies between samples, so they cannot be compared.")
        return varies


def _spread(scale: LogValues, batch: GeneBatch) -> GeneSpread:
    values = scale(batch)
    missing = np.isnan(values)
    nobs = len(values) - missing.sum(axis=0)
    deviations = np.where(missing, 0, values)
    mean = deviations.sum(axis=0) / nobs
    deviations -= mean
    deviations[missing] = 0
    return GeneSpread(nobs, mean, dot(deviations, deviations))


def each_with_spread(
    analysis: Analysis, job: Callable[[Passes, Design, GeneSpread], Result], if_unlogged: str
) -> list[Result | Unfitted]:
    """Run a job on each stratum of log values, given how much its genes vary.

    If any stratum's values look like raw counts or intensities, warn once of this consequence.
    """
    spreads = []

    def with_spread(passes: Passes, design: Design) -> Result:
        spread = GeneSpread.of(passes, as_measured)
        spreads.append(spread)
        return job(passes, design, spread)

    results = analysis.each_stratum(with_spread, warns_of_design=False)
    if any(looks_unlogged(spread.mean, spread.sigma()) for spread in spreads):
        remedy = 'For intensities, take pl.col("intensity").log(2). For counts, use tg.vst first.'
        warn_of_unlogged(if_unlogged, remedy)
    return results


def values_in_key_order(
    passes: Passes, scale: LogValues, chosen: BoolArray
) -> tuple[FloatArray, IntArray]:
    """Give the chosen genes as samples × genes, and those samples' positions in the stratum.

    Genes and samples are sorted by their keys, so that signs and random draws do not depend on
    the order of the input's rows. A sample that has no value for these genes is left out.
    """
    values = passes.map(partial(_of_genes, scale), chosen)
    genes = key_order(passes.data.genes.filter(chosen))
    samples = key_order(passes.sample_names)
    samples = samples[np.isnan(values).sum(axis=1)[samples] < values.shape[1]]
    return values[samples].take(genes, axis=1), samples


def _of_genes(scale: LogValues, batch: GeneBatch, chosen: BoolArray) -> FloatArray:
    return scale(batch).compress(chosen, axis=1)


def at_samples(values: FloatArray, positions: IntArray, passes: Passes) -> FloatArray:
    """Put rows from `values_in_key_order` back in the stratum's order, with NaN for the rest."""
    placed = np.full((passes.data.samples.height, values.shape[1]), np.nan)
    placed[positions] = values
    return placed
