"""The chart of variance against the mean, for counts."""

from functools import partial

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.models.counts.kernels import CountModel, CountSummary
from tidygene.results.scatter import Scatter


def mean_variance(
    passes: Passes, model: CountModel, summary: CountSummary, shared_dispersion: float | None
) -> Scatter:
    """Set each gene's variance about its fitted means against its mean count."""
    mean, squares = passes.map(partial(_moments, model), summary.dispersion, summary.parameters)
    variance = squares / (summary.nobs - summary.rank)
    # A perfect fit leaves rounding error, which would stretch a log scale by many decades.
    variance[variance < 1e-6 * mean] = np.nan
    x, fitted = np.where(np.isfinite(variance) & (mean > 0), mean, np.nan), {}
    if shared_dispersion is not None:
        fitted["shared dispersion"] = (x, x + shared_dispersion * x**2)
    titles = "Mean count", "Variance about the fitted means"
    return Scatter(*titles, mean, variance, fitted, {"Poisson": (x, x)}, log_axes=True)


def _moments(
    model: CountModel, batch: GeneBatch, dispersion: FloatArray, start: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Give each gene's mean count, and its sum of squared residuals."""
    fit = model.refit(batch, dispersion, start)
    mean = fit.likelihood.y.sum(axis=0) / (fit.likelihood.exposure > 0).sum(axis=0)
    return mean, ((fit.likelihood.y - fit.mean) ** 2).sum(axis=0)
