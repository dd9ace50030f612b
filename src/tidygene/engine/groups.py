"""Sums over groups of samples."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from tidygene.engine.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Groups:
    """A partition of the samples, such as their donors."""

    index: IntArray
    """The group of each sample, from 0."""
    members: "csr_array[np.float64, tuple[int, int]]"
    """Groups × samples indicators."""

    @classmethod
    def of(cls, labels: IntArray) -> "Groups":
        """Group samples by an integer label."""
        index = np.unique(labels, return_inverse=True)[1]
        return cls(index, csr_array((np.ones(len(index)), (index, np.arange(len(index))))))

    def __len__(self) -> int:
        return int(self.members.shape[0])

    def sums(self, values: FloatArray) -> FloatArray:
        """Sum values (samples × genes) within each group, as groups × genes."""
        return np.asarray(self.members @ values)

    def sizes(self) -> FloatArray:
        """The number of samples in each group, as groups × 1."""
        return np.diff(self.members.indptr).astype(np.float64)[:, None]
