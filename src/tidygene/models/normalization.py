"""Normalisation factors for library sizes."""

from functools import partial
from typing import Literal, get_args

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.execution.batches import GeneBatch
from tidygene.execution.by_sample import SampleValues
from tidygene.execution.passes import Passes

Normalization = Literal["tmm", "rle", "upperquartile", "total"]
NORMALIZATIONS = (*get_args(Normalization), None)


def norm_factors(
    passes: Passes, method: Normalization, used: BoolArray, sizes: FloatArray
) -> FloatArray:
    """Each sample's factor, in any unit, from the ``used`` genes, whose sums are ``sizes``.

    A factor is NaN or 0 where the counts are too sparse for the method.
    """
    if method == "total":
        return np.ones(len(sizes))
    samples = SampleValues(passes, _adjusted_counts, used)
    if method == "rle":
        return samples.map(partial(_median_ratio, passes.map(_log_means)[used])) / sizes
    quartiles = samples.map(_upper_quartile) / sizes
    if method == "upperquartile":
        return quartiles
    if np.median(quartiles) > 0:
        distance = abs(quartiles - quartiles.mean())
    else:
        distance = -samples.map(lambda counts: float(np.sqrt(counts).sum()))
    # With two samples the distances tie; the deeper one wins, whatever their order.
    nearest = np.flatnonzero(distance <= distance.min() + 1e-12 * abs(distance).max())
    return samples.map(partial(_tmm, samples.of(int(nearest[sizes[nearest].argmax()]))))


def _adjusted_counts(batch: GeneBatch) -> FloatArray:
    """The counts with any offset divided out, so that what it explains is not normalised twice."""
    return batch.measured if batch.offset is None else batch.measured / batch.relative_exposure()


def _log_means(batch: GeneBatch) -> FloatArray:
    """Each gene's mean log count, which is −∞ if it has a zero."""
    return np.asarray(np.log(_adjusted_counts(batch)).mean(axis=0))


def _upper_quartile(counts: FloatArray) -> float:
    """What ``np.quantile`` gives, from one partition where that makes several."""
    position = 0.75 * (len(counts) - 1)
    below = int(position)
    parted = np.partition(counts, below)
    above = parted[below + 1 :].min(initial=np.inf) if position > below else parted[below]
    return float(parted[below] + (position - below) * (above - parted[below]))


def _median_ratio(log_means: FloatArray, counts: FloatArray) -> float:
    """The median ratio to the geometric mean (Anders and Huber 2010), of genes with no zero."""
    full = np.isfinite(log_means)
    return float(np.median(counts[full] / np.exp(log_means[full]))) if full.any() else np.nan


def _tmm(reference: FloatArray, counts: FloatArray) -> float:
    """The trimmed, weighted mean of log ratios (Robinson and Oshlack 2010)."""
    size, reference_size = counts.sum(), reference.sum()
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
