"""What the strata of linear models have in common, with or without random terms."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from tidygene.data.roles import Roles, pick
from tidygene.design.contrasts import Contrast
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.status import Status
from tidygene.errors import how_many, listing, quote, span
from tidygene.models.linear.charts import mean_variance
from tidygene.models.linear.kernels import LinearModel
from tidygene.results import inference
from tidygene.results.inference import Options, Scale
from tidygene.results.moderation import Variances, describe_priors
from tidygene.results.protocol import (
    Description,
    Display,
    GeneSummary,
    StratumFit,
)
from tidygene.results.scatter import Scatter, ScatterKind
from tidygene.results.tables import Columns


class GaussianSummary(GeneSummary, Protocol):
    """What both kinds of linear fit keep of each gene."""

    @property
    def mean(self) -> FloatArray:
        """Each gene's mean response."""

    @property
    def status(self) -> IntArray:
        """Each gene's status, before any moderation."""


@dataclass(frozen=True)
class GaussianStratumFit(StratumFit):
    """A fit of a response with normal errors, or of voom's log CPM, which can be moderated."""

    summary: GaussianSummary
    model: LinearModel
    """The fixed effects, the response and its weights."""
    moderated: Variances | None = None

    @abstractmethod
    def moderate(self, covariate: FloatArray | None, robust: bool) -> Self:
        """Give the same fit with a prior, which has a trend on any covariate."""

    def has_weights(self) -> bool:
        """Say whether the observations differ in precision."""
        model, given = self.model, self.passes.reader.weights is not None
        return given or model.response.is_log_cpm or model.sample_weights is not None

    def _effect_columns(
        self, estimate: FloatArray, variance: FloatArray, scale: Scale, options: Options
    ) -> Columns:
        """Test estimates with these unscaled variances, as the columns of ``tidy``."""
        columns = inference.effect_columns(
            estimate, variance, scale, options.conf_level, options.threshold
        )
        columns["mean_expression"], columns["nobs"] = self.summary.mean, self.summary.nobs
        columns["status"] = inference.unless_estimable(scale.status, ~(variance > 0))
        if self.model.response.is_log_cpm:
            columns["log2_fold_change"] = estimate
            columns["log2_conf_low"] = columns["conf_low"]
            columns["log2_conf_high"] = columns["conf_high"]
        if options.unscaled:
            columns["std_unscaled"] = np.sqrt(variance)
        return columns

    def _coefficient_positions(self, contrasts: list[Contrast]) -> list[int] | None:
        """Find the contrasts among the coefficients, which the fit keeps. None if any is not."""
        labels = [contrast.coefficient for contrast in contrasts]
        return None if None in labels else [self.design.labels.index(str(each)) for each in labels]

    def _fold_change_column(self, estimate: FloatArray) -> Columns:
        """Give a test of log CPM the estimate of its one coefficient, if it has one."""
        if not self.model.response.is_log_cpm:
            return {}
        no_reads = self.summary.status == Status.ALL_ZERO
        return {"log2_fold_change": np.where(no_reads, np.nan, estimate)}

    def display(self) -> Display:
        response = self.model.response
        return Display(
            response.title(self.design.formula), response.values, library=response.library()
        )

    def scatter(self, kind: ScatterKind) -> Scatter | None:
        if kind not in ("mean_variance", "weighted_mean_variance"):
            return super().scatter(kind)
        return mean_variance(self, self.model.response, self.summary.mean, kind != "mean_variance")

    def sample_columns(self) -> Columns:
        columns, weights = self.model.response.sample_columns(), self.model.sample_weights
        return columns if weights is None else columns | {"weight": weights}

    @classmethod
    def describe(cls, strata: Sequence[Self], roles: Roles) -> Description:
        responses = [stratum.model.response for stratum in strata]
        title, facts = responses[0].describe(responses)
        prior = list(describe_priors([stratum.gene_variances() for stratum in strata]))
        if not prior and roles.by:
            prior = ["none; moderate() lets genes share what they know of their variance"]
        weights = [*facts.get("Weights", ()), *_describe_weights(strata, roles)]
        facts = {**facts, "Weights": weights, "Block": _describe_block(strata, roles)}
        suffix = ", moderated" if strata[0].moderated else ""
        return Description(title + suffix, {**facts, "Prior": prior})


def _describe_weights(strata: Sequence[GaussianStratumFit], roles: Roles) -> Iterator[str]:
    if (column := strata[0].passes.reader.weights) is not None:
        yield f"from the column {quote(column)}"
    weighted = [(w, s.data) for s in strata if (w := s.model.sample_weights) is not None]
    if weighted:
        weights, data = min(weighted, key=lambda pair: pair[0].min())
        lowest = pick(data.samples, roles.sample).row(int(weights.argmin()))
        lowest = (*(key[0] for key in data.key), *lowest)
        extent = span(np.concatenate([w for w, _ in weighted]))
        yield f"sample weights of {extent}; lowest for {quote(lowest)}"


def _describe_block(strata: Sequence[GaussianStratumFit], roles: Roles) -> Iterator[str]:
    if found := [stratum.model.correlation for stratum in strata if stratum.model.correlation]:
        # A block is the one covariate that is not in the formula.
        names = [n for n in roles.covariates if n not in strata[0].design.formula.covariates]
        blocks = how_many([len(correlation.blocks) for correlation in found], "block")
        yield f"{listing(names)}: {blocks}, correlation {span(c.value for c in found)}"
