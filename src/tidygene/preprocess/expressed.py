"""Which genes have enough reads to test (Chen, Lun and Smyth 2016)."""

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray


def is_expressed(
    counts: FloatArray, sizes: FloatArray, leverages: FloatArray, min_count: float, min_total: float
) -> BoolArray:
    """One over the largest leverage is the size of the smallest group, in any design."""
    group = 1 / leverages.max(axis=0)
    needed = np.minimum(group, 10 + 0.7 * (group - 10))
    enough = (counts / sizes * 1e6 >= min_count / np.median(sizes) * 1e6).sum(axis=0)
    kept: BoolArray = (enough >= needed - 1e-9) & (counts.sum(axis=0) >= min_total - 1e-9)
    return kept
