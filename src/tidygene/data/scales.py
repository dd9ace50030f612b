"""Tell from their numbers whether values are on a log scale."""

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.errors import warn

LARGEST_LOG = 30
"""No log of a count or an intensity is larger, so larger values are not logs."""

_FEWEST_TO_JUDGE = 20


def looks_unlogged(mean: FloatArray, sigma: FloatArray) -> bool:
    """Whether genes' standard deviations grow with their means, as raw counts' do.

    The tenth of genes with the largest means is compared with the tenth with the smallest.
    """
    if not (mean > LARGEST_LOG).any() or (mean < 0).any():
        return False
    varies = sigma > 0
    if varies.sum() < _FEWEST_TO_JUDGE:
        return False
    mean, sigma = mean[varies], sigma[varies]
    low, high = np.quantile(mean, [0.1, 0.9])
    weak, strong = mean <= low, mean >= high
    means_apart = np.median(mean[strong]) > 20 * np.median(mean[weak])
    return bool(means_apart and np.median(sigma[strong]) > 5 * np.median(sigma[weak]))


def warn_of_unlogged(consequence: str) -> None:
    """Point the user to a logarithm or a count model."""
    warn(
        "The response looks like raw counts or unlogged intensities: it is never negative, and "
        f"its spread grows with its mean over orders of magnitude. {consequence} For intensities, "
        "take a logarithm, as in log2(intensity) ~ group. For counts, use a count model "
        "(tg.voom or tg.glm_nb), or tg.log_cpm for plots."
    )
