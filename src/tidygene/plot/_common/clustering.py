"""Order genes or samples so that similar ones are side by side."""

import numpy as np

from tidygene.engine.arrays import FloatArray


def similar_together(matrix: FloatArray) -> list[int]:
    """Order the columns by average linkage. A missing value counts as zero, the mean."""
    from scipy.cluster import hierarchy  # slow to import, and only needed here

    if matrix.shape[1] < 3:
        return list(range(matrix.shape[1]))
    return list(hierarchy.leaves_list(hierarchy.linkage(np.nan_to_num(matrix.T), "average")))
