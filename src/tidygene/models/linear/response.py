"""What a linear model is fitted to: the response as it was measured, or voom's log₂ CPM.

voom gives log counts precision weights from their mean-variance trend (Law et al. 2014).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.lowess import Curve, lowess
from tidygene.errors import DesignError
from tidygene.execution.batches import GeneBatch
from tidygene.formula.parse import Formula
from tidygene.models.libraries import FEWEST_TO_POOL, Libraries
from tidygene.models.linear.least_squares import Observations
from tidygene.results.protocol import Description
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class Response:
    """The response as it was measured, less any offset."""

    is_log_cpm: ClassVar[bool] = False
    """If so, every value has a weight, and an estimate is a log₂ fold change."""

    def values(self, batch: GeneBatch, fitted: FloatArray | None = None) -> FloatArray:
        """Put the response, or else a column of ``.fitted``, on the scale that is modelled."""
        values = batch.y if fitted is None else fitted
        return values if batch.offset is None else values - batch.offset

    def observe(self, batch: GeneBatch) -> Observations:
        """Give the values with their weights, which are zero where nothing was observed."""
        weights = batch.weights
        if weights is None and batch.observed is not None:
            weights = batch.observed.astype(np.float64)
        return Observations(self.values(batch), weights, batch.offset, sums=batch.sums)

    def all_zero(self, batch: GeneBatch) -> BoolArray:
        """Find the genes that have no reads."""
        return np.zeros(batch.y.shape[1], bool)

    def title(self, formula: Formula) -> str:
        """Name the values, for an axis."""
        return formula.response.label + (" less offset" if formula.offsets else "")

    def library(self) -> FloatArray | None:
        """Give the samples' effective library sizes, if the response is made from counts."""
        return None

    def sample_columns(self) -> Columns:
        """Give what was estimated for each sample."""
        return {}

    @classmethod
    def describe(cls, strata: Sequence[Self]) -> Description:
        """Sum up the strata's responses for a printed fit."""
        return Description("linear model", {})


@dataclass(frozen=True)
class LogCpm(Response):
    """Counts as log₂((count + ½)/(library + 1)·10⁶), with weights once there is a trend."""

    is_log_cpm: ClassVar[bool] = True

    libraries: Libraries
    trend: Curve | None = None
    """The root of σ against the mean log₂ count."""
    pilot: Callable[[GeneBatch, Observations], FloatArray] | None = None
    """Gives the fitted values, before any weights, at which the trend is read."""
    trend_points: Callable[[GeneBatch], tuple[FloatArray, FloatArray]] | None = None
    """The kernel that gave the points which the trend was fitted to."""

    def log_millions(self, batch: GeneBatch) -> FloatArray:
        """Give what separates each log₂ count from its log₂ CPM."""
        # One read is added to each library: in proportion, so that an offset can have any unit.
        library = self.libraries.exposure() * (1 + 1 / self.libraries.effective())
        if self.libraries.method is None:
            library = np.full(library.shape, 1e6)  # so that log CPM is the log count
        return np.log2(batch.exposure(library) / 1e6)

    def mean_log_count(self, batch: GeneBatch, mean_log_cpm: FloatArray) -> FloatArray:
        """Give each gene's mean log₂ count, which is where it lies on the trend."""
        shift = self.log_millions(batch)
        observed = True if batch.observed is None or shift.shape[1] == 1 else batch.observed
        mean: FloatArray = mean_log_cpm + shift.mean(axis=0, where=observed)
        return mean

    def values(self, batch: GeneBatch, fitted: FloatArray | None = None) -> FloatArray:
        if fitted is not None:
            return fitted
        y = batch.y + 0.5
        np.log2(y, out=y)
        y -= self.log_millions(batch)
        return y

    def observe(self, batch: GeneBatch) -> Observations:
        data = replace(super().observe(batch), offset=None, sums=None)
        if self.trend is None or self.pilot is None:
            return data
        log_count = self.pilot(batch, data) + self.log_millions(batch)
        # A gene's samples lie close together on the trend, which spares the interpolation searches.
        root = np.ascontiguousarray(self.trend(log_count.T).T)
        root *= root
        root *= root
        return replace(data, weights=data.filled(np.reciprocal(root, out=root)))

    def all_zero(self, batch: GeneBatch) -> BoolArray:
        empty: BoolArray = np.fmax.reduce(batch.y, axis=0) == 0
        return empty

    def title(self, formula: Formula) -> str:
        return "log2 CPM"

    def library(self) -> FloatArray:
        return self.libraries.exposure()

    def sample_columns(self) -> Columns:
        return self.libraries.columns()

    @classmethod
    def describe(cls, strata: Sequence[Self]) -> Description:
        facts = {
            "Normalisation": [Libraries.describe([each.libraries for each in strata])],
            "Weights": ["from the counts' mean-variance trend"],
        }
        return Description("voom linear model of log2 CPM", facts)


def mean_variance_trend(log_count: FloatArray, sigma: FloatArray, span: float | None) -> Curve:
    """Smooth √σ against mean log₂ count. The span narrows as genes grow many, unless given."""
    used = ~np.isnan(sigma)
    if used.sum() < FEWEST_TO_POOL:
        raise DesignError(
            f"voom's trend needs {FEWEST_TO_POOL} genes with counts and replication, and there "
            f"are {used.sum()}. Try tg.glm_nb, with a known dispersion if there are no "
            'replicates, or dispersion="per_gene" for a few genes.'
        )
    log_count, sigma = log_count[used], sigma[used]
    if span is None:
        span = min(0.3 + 0.7 * (50 / len(sigma)) ** (1 / 3), 1)
    root = np.sqrt(sigma)
    curve = lowess(log_count, root, span)
    # A local line through few genes can dip to zero, which would be an infinite weight.
    return Curve(curve.x, np.maximum(curve.y, root.min() / 2))
