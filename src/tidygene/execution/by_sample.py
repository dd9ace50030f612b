"""Read a stratum a sample at a time, for the statistics that need all of a sample's genes."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tidygene.data.lazy.survey import LARGE_PART_CELLS
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.parallel import Result, on_threads


class SampleValues:
    """Gives a kernel's values for the ``used`` genes, reading as many samples as fit in memory."""

    def __init__(
        self,
        passes: Passes,
        kernel: Callable[[GeneBatch], FloatArray],
        used: BoolArray | None = None,
    ) -> None:
        self.passes, self.kernel = passes, kernel
        self.used = np.ones(passes.data.genes.height, bool) if used is None else used
        self.step = max(LARGE_PART_CELLS // 2 // len(self.used), 1)
        self.loaded: dict[int, FloatArray] = {}

    def _load(self, start: int) -> FloatArray:
        if start not in self.loaded:
            self.loaded.clear()  # first, so that the next samples can take these ones' memory
            kernel = partial(_some_samples, self.kernel, slice(start, start + self.step))
            self.loaded[start] = self.passes.map(kernel, self.used)
        return self.loaded[start]

    def of(self, sample: int) -> FloatArray:
        """Give the values of one sample."""
        return np.array(self._load(sample - sample % self.step)[sample % self.step])

    def each(self, function: Callable[..., Result], *by_sample: FloatArray) -> Iterator[Result]:
        """Call ``function(values, *its row of each array)`` for each sample in turn."""
        for start in range(0, self.passes.data.samples.height, self.step):
            arrays = (array[start : start + self.step] for array in by_sample)
            yield from on_threads(
                lambda rows: function(*rows),
                list(zip(self._load(start), *arrays, strict=True)),
                len(self.used) > 5_000,
            )

    def map(self, function: Callable[[FloatArray], ArrayLike]) -> FloatArray:
        """Gather a function's numbers for each sample."""
        return np.array(list(self.each(function)))


def _some_samples(
    kernel: Callable[[GeneBatch], FloatArray], samples: slice, batch: GeneBatch, used: BoolArray
) -> FloatArray:
    values = kernel(batch)[samples]
    return values if used.all() else values.compress(used, axis=1)
