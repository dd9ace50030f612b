"""Normalisation factors for library sizes."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray

Normalization = Literal["tmm", "rle", "upperquartile", "total"]
NORMALIZATIONS = (*get_args(Normalization), None)

EachSample = Callable[[Callable[[int, FloatArray], float]], FloatArray]
"""Applies a function to the index and counts of each sample, without genes that are all zero."""


def norm_factors(
    method: Normalization,
    sizes: FloatArray,
    each_sample: EachSample,
    counts_of: Callable[[int], FloatArray],
    log_means: FloatArray,
) -> FloatArray:
    """Factors, in any unit. NaN or 0 where the counts are too sparse for the method.

    ``log_means`` holds each gene's mean log count, which is −∞ if it has a zero.
    """
    if method == "total":
        return np.ones(len(sizes))
    if method == "rle":
        factors = each_sample(partial(_median_ratio, log_means)) / sizes
    else:
        factors = each_sample(lambda _, counts: _upper_quartile(counts)) / sizes
    if method == "tmm":
        if np.median(factors) > 0:
            distance = abs(factors - factors.mean())
        else:
            distance = -each_sample(lambda _, counts: float(np.sqrt(counts).sum()))
        # With two samples the distances tie; the deeper one wins, whatever their order.
        nearest = np.flatnonzero(distance <= distance.min() + 1e-12 * abs(distance).max())
        chosen = int(nearest[sizes[nearest].argmax()])
        reference = counts_of(chosen)
        factors = each_sample(lambda j, counts: _tmm(counts, sizes[j], reference, sizes[chosen]))
    return factors


def _upper_quartile(counts: FloatArray) -> float:
    position = 0.75 * (len(counts) - 1)
    below = int(position)
    parted = np.partition(counts, below)
    above = parted[below + 1 :].min(initial=np.inf) if position > below else parted[below]
    return float(parted[below] + (position - below) * (above - parted[below]))


def _median_ratio(log_means: FloatArray, _: int, counts: FloatArray) -> float:
    """Anders and Huber (2010), over the genes that have no zero."""
    full = np.isfinite(log_means)
    return float(np.median(counts[full] / np.exp(log_means[full]))) if full.any() else np.nan


def _tmm(counts: FloatArray, size: float, reference: FloatArray, reference_size: float) -> float:
    """The trimmed, weighted mean of log ratios (Robinson and Oshlack 2010)."""
    both = np.flatnonzero(counts * reference)
    if not len(both):
        return 1
    if len(both) < len(counts):
        counts, reference = counts.take(both), reference.take(both)
    share, reference_share = counts / size, reference / reference_size
    ratio = np.log2(share / reference_share)
    level = np.log2(share) + np.log2(reference_share)
    kept = np.flatnonzero(_middle(ratio, 0.3) & _middle(level, 0.05))
    weights = 1 / (1 / counts.take(kept) - 1 / size + 1 / reference.take(kept) - 1 / reference_size)
    mean = (weights * ratio.take(kept)).sum() / weights.sum()
    return float(2**mean) if np.isfinite(mean) else 1


def _middle(values: FloatArray, trim: float) -> BoolArray:
    """The values whose average rank is not within ``trim`` of either end."""
    ordered = np.sort(values)
    first = int(len(values) * trim) + 1
    last = len(values) + 1 - first
    ends = ordered[[first - 1, last - 1]]
    ranks = (ordered.searchsorted(ends, "left") + ordered.searchsorted(ends, "right") + 1) / 2
    above = values >= ends[0] if ranks[0] >= first else values > ends[0]
    below = values <= ends[1] if ranks[1] <= last else values < ends[1]
    middle: BoolArray = above & below
    return middle
