"""The chart of variance against the mean, for linear models."""

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.models.linear.response import LogCpm, Response
from tidygene.results.protocol import StratumFit
from tidygene.results.scatter import Scatter, root_sigma

_Y_TITLE = "√(residual standard deviation)"


def mean_variance(fit: StratumFit, response: Response, mean: FloatArray, weighted: bool) -> Scatter:
    """Give the points behind voom's weights or, after any weighting, those behind the prior."""
    if isinstance(response, LogCpm) and response.trend_points and response.trend and not weighted:
        log_count, sigma = fit.passes.map(response.trend_points)
        trend = {"voom trend": (response.trend.x, response.trend.y)}
        return Scatter("Mean log2 count", _Y_TITLE, log_count, np.sqrt(sigma), trend)
    variances = fit.gene_variances()
    covariate = None if variances.prior is None else variances.prior.covariate
    if covariate is not None and not np.array_equal(covariate, mean, equal_nan=True):
        return root_sigma(variances, covariate, "The trend's covariate", _Y_TITLE)
    x_title = "Mean log2 CPM" if response.is_log_cpm else "Mean expression"
    return root_sigma(variances, mean, x_title, _Y_TITLE)
