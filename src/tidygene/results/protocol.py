"""What the verbs need from one fitted stratum, whatever its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidygene.data.stratum import StratumData
from tidygene.design.contrasts import Contrast
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.status import Status
from tidygene.execution.passes import Passes
from tidygene.results.inference import Options, Test
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class Libraries:
    """The samples' library sizes, and how they were normalised."""

    method: str | None
    """A ``normalize`` method, ``"offset"``, or None."""
    sizes: FloatArray
    factors: FloatArray
    expressed: BoolArray
    """The genes that have any count."""
    normalized_on: int = 0
    """How many genes the factors were estimated from; 0 if the sizes were not normalised."""
    depth_left: float = 1
    """The ratio of the deepest sample to the shallowest, after an offset that stands alone."""

    def effective(self) -> FloatArray:
        """Samples × 1: size times factor."""
        return (self.sizes * self.factors)[:, None]

    def exposure(self) -> FloatArray:
        """Samples × 1: what multiplies a gene's rate, besides any offset."""
        return self.effective() if self.normalized_on else np.ones((len(self.sizes), 1))


@dataclass(frozen=True)
class Unfitted:
    """A stratum whose samples cannot support the model."""

    data: StratumData
    reason: str


@dataclass(frozen=True)
class StratumFit(ABC):
    """A fitted stratum. Its methods give columns of terms × genes."""

    passes: Passes
    design: Design
    libraries: Libraries | None

    @property
    def data(self) -> StratumData:
        """Its genes and samples."""
        return self.passes.data

    def gene_status(self, status: IntArray, rank: IntArray) -> IntArray:
        """A gene's status, counting a coefficient that it cannot estimate."""
        partial = (status == Status.OK) & (rank < len(self.design.labels))
        return np.where(partial, int(Status.NOT_ESTIMABLE), status)

    @abstractmethod
    def status(self) -> IntArray:
        """Of each gene."""

    @abstractmethod
    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        """For ``tidy`` and ``contrast``."""

    @abstractmethod
    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        """For the comparisons of nested models."""

    @abstractmethod
    def glance(self) -> Columns:
        """For ``glance``."""

    @abstractmethod
    def diagnostics(self) -> tuple[Callable[..., Columns], list[NDArray[Any]]]:
        """For ``augment``: a kernel that gives samples × genes, and its arrays for each gene."""

    @abstractmethod
    def prior_row(self) -> dict[str, Any]:
        """For ``prior``."""

    def sample_weights(self) -> FloatArray | None:
        """The samples' quality weights, if they were estimated."""
        return None

    def has_weights(self) -> bool:
        """Whether its observations differ in precision."""
        return False

    def is_small_for_chi_square(self) -> bool:
        """Whether its chi-square tests deserve a warning."""
        return False
