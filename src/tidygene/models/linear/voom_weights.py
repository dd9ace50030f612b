"""Log counts with precision weights from their mean-variance trend (Law et al. 2014)."""

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.engine.lowess import Curve, lowess


def log_millions(library: FloatArray) -> FloatArray:
    """What separates a log₂ count from a log₂ CPM."""
    return np.log2(library / 1e6)


def voom_log_cpm(counts: FloatArray, library: FloatArray) -> FloatArray:
    """log₂((count + ½)/library·10⁶), for a library that has had its one read added."""
    y = counts + 0.5
    np.log2(y, out=y)
    y -= log_millions(library)
    return y


def mean_variance_trend(log_count: FloatArray, sigma: FloatArray, span: float | None) -> Curve:
    """√σ against mean log₂ count. The span narrows as genes grow many, unless it is given."""
    if span is None:
        span = min(0.3 + 0.7 * (50 / len(sigma)) ** (1 / 3), 1)
    root = np.sqrt(sigma)
    curve = lowess(log_count, root, span)
    # A local line through few genes can dip to zero, which would be an infinite weight.
    return Curve(curve.x, np.maximum(curve.y, root.min() / 2))


def precision_weights(trend: Curve, fitted_log_count: FloatArray) -> FloatArray:
    """The trend at each fitted log₂ count, to the power −4."""
    # A gene's samples lie close together on the trend, which lets the interpolation skip searches.
    root = np.ascontiguousarray(trend(fitted_log_count.T).T)
    root *= root
    root *= root
    return np.reciprocal(root, out=root)
