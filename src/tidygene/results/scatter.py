"""What a family gives to the charts that have a point for each gene."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.engine.status import Status
from tidygene.results.moderation import Variances

ScatterKind = Literal["mean_variance", "weighted_mean_variance", "dispersion", "shrinkage"]
Line = tuple[FloatArray, FloatArray]
"""The x and y of points on a curve, in any order and number. NaN is skipped."""


@dataclass(frozen=True)
class Scatter:
    """A point for each gene of a stratum, with the curves that the model draws through them."""

    x_title: str
    y_title: str
    x: FloatArray
    y: FloatArray
    fitted: Mapping[str, Line] = field(default_factory=dict)
    references: Mapping[str, Line] = field(default_factory=dict)
    """Curves to compare with, which were not estimated."""
    log_axes: bool = False


def root_sigma(variances: Variances, x: FloatArray, x_title: str, y_title: str) -> Scatter:
    """Set the fourth root of each gene's own variance against ``x``, with any prior as a curve."""
    y, prior = _own(variances) ** 0.25, variances.prior
    if prior is None:
        return Scatter(x_title, y_title, x, y)
    curve = (x, np.where(np.isnan(y), np.nan, prior.variance**0.25))
    return Scatter(x_title, y_title, x, y, {"prior": curve})


def shrinkage(variances: Variances) -> Scatter | None:
    """Set each gene's moderated sigma against its own, if there is a prior."""
    if (prior := variances.prior) is None:
        return None
    own, moderated = np.sqrt(_own(variances)), np.sqrt(variances.scale().variance)
    typical = np.where((own > 0) & (moderated > 0), np.sqrt(np.nanmedian(prior.variance)), np.nan)
    fitted = {"prior" if prior.covariate is None else "median prior": (own, typical)}
    diagonal = {"no shrinkage": (moderated, moderated)}
    titles = "The gene's own sigma", "Moderated sigma"
    return Scatter(*titles, own, moderated, fitted, diagonal, log_axes=True)


def _own(variances: Variances) -> FloatArray:
    return np.where(variances.status == Status.ALL_ZERO, np.nan, variances.estimate)
