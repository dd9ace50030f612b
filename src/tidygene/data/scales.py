"""Tell whether values are counts, rates or logs, and refuse those on the wrong scale."""

import re

import numpy as np
import polars as pl

from tidygene.data.roles import GROUP, list_keys
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.errors import DataError, quote, warn

LARGEST_LOG = 30
"""No log of a count or an intensity is larger, so larger values are not logs."""

_FEWEST_TO_JUDGE = 20
_LARGEST_COUNT = 1e15
_RATE = re.compile(r"(?i)(^|[^a-z]|log)(fpkm|rpkm|tpm|cpm)s?($|[^a-z])")
_USE_COUNTS = "Use raw or estimated counts, or take logs and use tg.lm with moderate(trend=True)."
_MODEL_LOGS = (
    "For intensities, take a logarithm, as in log2(intensity) ~ group. For counts, use a count "
    "model (tg.voom or tg.glm_nb), or tg.log_cpm for plots."
)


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


def warn_of_unlogged(consequence: str, remedy: str = _MODEL_LOGS) -> None:
    """Point the user to a logarithm or, by default, a count model."""
    warn(
        "The response looks like raw counts or unlogged intensities: it is never negative, and "
        f"its spread grows with its mean over orders of magnitude. {consequence} {remedy}"
    )


def refuse_rate_by_name(name: str) -> None:
    """Refuse a column that is named for a rate, such as FPKM, whatever its values."""
    # tximport's "length_scaled_tpm" holds counts.
    if _RATE.search(name) and not re.search("(?i)count|scaled", name):
        raise DataError(
            f"The response {quote(name)} is named for a rate (FPKM, RPKM, TPM or CPM), not a "
            f"count. {_USE_COUNTS} If the column does hold counts, rename it."
        )


def refuse_huge(genes: pl.DataFrame, largest: FloatArray) -> None:
    """Refuse genes whose ``largest`` value is beyond any count."""
    if (huge := largest > _LARGEST_COUNT).any():
        where = f" in {list_keys(genes.filter(huge))}" if genes.columns not in ([], [GROUP]) else ""
        raise DataError(
            f"These are too large to be counts: they reach {largest.max():.3g}{where}. Check for "
            "a code that stands for a missing value, or for 2^x of values that were not logs."
        )


def refuse_logs(largest: float, subject: str, remedy: str) -> None:
    """Refuse fractional values whose ``largest`` is too small for estimated counts."""
    if largest <= LARGEST_LOG:
        raise DataError(
            f"These look like log values, not counts: {subject} is fractional, and never above "
            f"{largest:.3g}.\n{remedy}"
        )


def refuse_per_million(sums: FloatArray) -> None:
    """Refuse fractional values whose sum in each sample is that of CPM or TPM."""
    if np.allclose(sums, 1e6, rtol=0.05):
        raise DataError(
            "These look like CPM or TPM, not counts: they are fractional, and sum to about a "
            f"million in every sample. {_USE_COUNTS}"
        )


def tally_fractions(y: FloatArray) -> IntArray:
    """Count the arguments of `_like_thousands` in each sample, as 5 × samples × 1."""
    fraction, large = y % 1 > 0, y >= 100
    kinds = [fraction, fraction & (y < 1), fraction & (y < 10), large, fraction & large]
    return np.array([kind.sum(axis=1, keepdims=True) for kind in kinds])


def refuse_thousands_points(tallies: IntArray, samples: pl.DataFrame) -> None:
    """Judge samples in which no value reaches 1,000, singly and together, by their tallies."""
    spoilt = _like_thousands(*tallies)
    if spoilt.any() or _like_thousands(*tallies.sum(axis=1)):
        samples = samples.filter(spoilt) if spoilt.any() else samples
        raise DataError(
            "Counts seem to have been saved with thousands points, so that 1.520 was read as 1.52"
            f"{f', in {list_keys(samples)}' if samples.width else ''}: none reaches 1,000, the "
            "large ones are whole numbers, and the fractional ones are small. Read the column as "
            'text, remove the points with .str.replace_all(".", "", literal=True), and cast it.'
        )


def warn_of_thousands_points(counts: FloatArray) -> None:
    """Warn of a few genes' counts, which cannot prove what a whole sample's do."""
    if np.fmax.reduce(counts) < 1_000 and _like_thousands(*tally_fractions(counts[None])).any():
        warn(
            "Some counts may have been saved with thousands points, so that 1.520 was read as "
            "1.52. tg.library_sizes checks the whole study, and gives the remedy."
        )


def _like_thousands(
    fractions: IntArray,
    fractions_under_1: IntArray,
    fractions_under_10: IntArray,
    large: IntArray,
    large_fractions: IntArray,
) -> BoolArray:
    """Misread thousands lie mostly from 1 to 10. Estimated counts are fractional at any size."""
    from_1_to_10 = (fractions_under_1 == 0) & (fractions_under_10 > np.maximum(fractions / 2, 4))
    like: BoolArray = from_1_to_10 & (large >= 20) & (large_fractions < large / 10)
    return like
