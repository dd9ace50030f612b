"""What a model family gives the shared code: the one protocol behind every verb and chart."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from tidygene.data.roles import Roles
from tidygene.data.stratum import StratumData
from tidygene.design.contrasts import Contrast
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.status import Status
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.results.inference import Options, Test, of_chosen
from tidygene.results.moderation import Variances
from tidygene.results.scatter import Scatter, ScatterKind, shrinkage
from tidygene.results.tables import Columns


class GeneSummary(Protocol):
    """What every family keeps of each gene, beside whatever else it needs."""

    @property
    def nobs(self) -> IntArray:
        """How many samples each gene was observed in."""

    @property
    def rank(self) -> IntArray:
        """How many coefficients those samples can estimate."""


class ResultSchema(NamedTuple):
    """The columns that a family adds to the common ones. Expressions must know them beforehand."""

    effects: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()
    glance: tuple[str, ...] = ()
    carried_by_effects: tuple[str, ...] = ()
    """Further columns that estimates hold until they are moderated. Empty if they cannot be."""
    carried_by_anova: tuple[str, ...] = ()
    """The same for F-tests."""


class Description(NamedTuple):
    """How a fit prints, apart from what all fits have in common."""

    title: str
    facts: Mapping[str, Iterable[str]]
    """The lines under each heading. A heading with none is not shown."""


class Display(NamedTuple):
    """How charts show a gene's values, on a scale where samples are comparable."""

    title: str
    kernel: Callable[..., FloatArray]
    """``kernel(batch)`` gives the response there, and ``kernel(batch, fitted)`` fitted values."""
    of_predictions: Callable[[GeneBatch, FloatArray], FloatArray] | None = None
    """Converts estimates of ``predict``, points × genes, unless they are like ``.fitted``."""
    library: FloatArray | None = None
    """For counts, what multiplies a gene's rate in each sample besides any offset: samples × 1."""


class Diagnostics(NamedTuple):
    """How ``augment`` gets its columns."""

    names: Sequence[str]
    kernel: Callable[..., Columns]
    """``kernel(batch, *arrays)`` gives each column as samples × genes."""
    arrays: Sequence[NDArray[Any]] = ()
    """Each has a last axis of genes."""


class Residuals(NamedTuple):
    """The noise that an effect is tested against, which shows how genes move together."""

    variances: Variances
    """Each gene's estimate of the size of that noise, with any prior."""
    kernel: Callable[..., FloatArray]
    """``kernel(batch, *arrays)`` gives weighted residuals, in any scale, as rows × genes.

    A row means the same in every gene, usually one sample, and is 0 where a gene lacks it.
    """
    arrays: Sequence[NDArray[Any]] = ()
    """Each has a last axis of genes."""


PREDICTED = ("estimate", "std_error", "df", "conf_low", "conf_high", "status")
BROOM_DIAGNOSTICS = (".fitted", ".resid", ".hat", ".std_resid", ".cooksd")


@dataclass(frozen=True)
class StratumFit(ABC):
    """One family's model, fitted to the genes of one stratum.

    A method computes by mapping a kernel with ``passes``, and so works alike on frames, files and
    executors. It gives columns of labels × genes, or of one value for each gene; any of them, the
    degrees of freedom included, may differ by label.
    """

    schema: ClassVar[ResultSchema] = ResultSchema()

    passes: Passes
    design: Design
    summary: GeneSummary

    @property
    def data(self) -> StratumData:
        """The stratum's genes and samples."""
        return self.passes.data

    @abstractmethod
    def gene_variances(self) -> Variances:
        """Give the variance that each gene is tested against, with its df and any prior."""

    @abstractmethod
    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        """Estimate and test each contrast, for ``tidy`` and the verbs like it."""

    @abstractmethod
    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        """Compare each pair of nested models, for ``anova`` and the verbs like it."""

    @abstractmethod
    def glance(self) -> Columns:
        """Give each gene's measures of fit."""

    @abstractmethod
    def diagnostics(self) -> Diagnostics:
        """Say how to compute fitted values and residuals, for ``augment`` and charts."""

    @abstractmethod
    def display(self) -> Display:
        """Say how charts show the response."""

    @classmethod
    @abstractmethod
    def describe(cls, strata: Sequence[Self], roles: Roles) -> Description:
        """Sum up what was done, over all the fitted strata."""

    def predictions(
        self, points: list[Contrast], chosen: BoolArray | None, conf_level: float
    ) -> Columns:
        """Give the `PREDICTED` columns at each point, for the chosen genes (None for all).

        This computes every gene, so a family overrides it if it can compute those alone.
        """
        columns = self.effects(points, Options(conf_level))
        return {name: of_chosen(columns[name], chosen) for name in PREDICTED}

    def passes_of(self, chosen: BoolArray | None) -> Passes:
        """Give the passes over the chosen genes, or over all for None."""
        return self.passes if chosen is None else self.passes.only(chosen)

    def status(self) -> IntArray:
        """Give each gene's status, which counts a coefficient that it cannot estimate."""
        status = self.gene_variances().scale().status
        lacks_rank = (status == Status.OK) & (self.summary.rank < len(self.design.labels))
        return np.where(lacks_rank, int(Status.NOT_ESTIMABLE), status)

    def residuals(self, contrast: Contrast) -> Residuals:
        """Say how to compute the residuals behind a contrast's test, for ``gene_sets``."""
        raise NotImplementedError(f"{type(self).__name__} gives no residuals for gene sets.")

    def prior_row(self) -> dict[str, Any]:
        """Give what the genes share, as a row of ``prior``."""
        return self.gene_variances().prior_row()

    def sample_columns(self) -> Columns:
        """Give what was estimated for each sample, such as its ``weight``, for ``samples``."""
        return {}

    def scatter(self, kind: ScatterKind) -> Scatter | None:
        """Give a chart its point for each gene, or None if the family has no such chart."""
        return shrinkage(self.gene_variances()) if kind == "shrinkage" else None

    def carried(self) -> Columns:
        """Give the schema's carried columns, apart from those that `effects` gives."""
        return {}

    def is_small_for_chi_square(self, hypotheses: list[Hypothesis]) -> bool:
        """Say whether there are so few residual df that chi-square tests deserve a warning."""
        return False
