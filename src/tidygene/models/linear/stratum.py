"""One stratum of a linear fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from tidygene.data.roles import Roles, pick
from tidygene.design import nesting
from tidygene.design.contrasts import Contrast
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, how_many, listing, quote, span
from tidygene.models.linear.charts import mean_variance
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.least_squares import LinearComparison, LinearSummary
from tidygene.models.linear.log_odds import log_odds
from tidygene.results import inference
from tidygene.results.inference import Options, Test
from tidygene.results.moderation import Variances, describe_priors
from tidygene.results.protocol import (
    BROOM_DIAGNOSTICS,
    Description,
    Diagnostics,
    Display,
    Residuals,
    ResultSchema,
    StratumFit,
)
from tidygene.results.scatter import Scatter, ScatterKind
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class LinearStratumFit(StratumFit):
    """Least squares for each gene, and the prior once moderated."""

    schema = ResultSchema(
        tests=("rss", "rss_reduced"),
        glance=("r_squared", "adj_r_squared", "sigma"),
        carried_by_effects=("sigma", "df_residual", "std_unscaled", "conf_level"),
        carried_by_anova=("sigma", "mean_expression"),
    )

    summary: LinearSummary
    model: LinearModel
    moderated: Variances | None = None

    def gene_variances(self) -> Variances:
        if self.moderated is not None:
            return self.moderated
        df = (self.summary.nobs - self.summary.rank).astype(np.float64)
        return Variances(self.summary.rss / df, df, self.summary.status)

    def moderate(self, covariate: FloatArray | None, robust: bool) -> Self:
        """Give the same fit with a prior, which has a trend on any covariate."""
        return replace(self, moderated=self.gene_variances().moderate(covariate, robust))

    def carried(self) -> Columns:
        variances, mean = self.gene_variances(), self.summary.mean
        sigma = np.sqrt(variances.estimate)
        return {"sigma": sigma, "df_residual": variances.df, "mean_expression": mean}

    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        summary, scale = self.summary, self.gene_variances().scale()
        estimate, variance = summary.estimate, summary.unscaled_variance
        labels = [contrast.coefficient for contrast in contrasts]
        if None in labels:
            estimate, variance = self.passes.map(partial(self.model.estimates, contrasts))
        elif labels != self.design.labels:
            rows = [self.design.labels.index(str(label)) for label in labels]
            estimate, variance = estimate[rows], variance[rows]
        columns = inference.effect_columns(
            estimate, variance, scale, options.conf_level, options.threshold
        )
        columns["mean_expression"], columns["nobs"] = summary.mean, summary.nobs
        columns["status"] = inference.unless_estimable(scale.status, ~(variance > 0))
        if self.model.response.is_log_cpm:
            columns["log2_fold_change"] = estimate
            columns["log2_conf_low"] = columns["conf_low"]
            columns["log2_conf_high"] = columns["conf_high"]
        if options.unscaled:
            columns["std_unscaled"] = np.sqrt(variance)
        if options.log_odds:
            columns["log_odds"] = self._log_odds(estimate / columns["std_error"], variance)
        return columns

    def predictions(
        self, points: list[Contrast], chosen: BoolArray | None, conf_level: float
    ) -> Columns:
        estimate, variance = self.passes_of(chosen).map(partial(self.model.estimates, points))
        scale = self.gene_variances().scale().of_chosen(chosen)
        return inference.prediction_columns(estimate, variance, scale, conf_level)

    def _log_odds(self, t: FloatArray, unscaled_variance: FloatArray) -> FloatArray:
        if self.moderated is None:
            raise ArgumentError("log_odds needs a prior. Call moderate() on the fit first.")
        if (prior := self.moderated.prior) is None:
            return np.full(t.shape, np.nan)
        return np.array([log_odds(*row, prior) for row in zip(t, unscaled_variance, strict=True)])

    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        comparison = self.passes.map(partial(self.model.compare, hypotheses))
        columns = self._test(comparison, test)
        exact = self.summary.rss == 0
        rss = np.where(exact & (comparison.rss < 1e-20 * comparison.gain), 0, comparison.rss)
        rss = np.where(self.summary.nobs > 0, rss, np.nan)
        columns |= {"rss": rss, "rss_reduced": rss + comparison.gain}
        if self.model.response.is_log_cpm:
            empty = self.summary.status == Status.ALL_ZERO
            columns["log2_fold_change"] = np.where(empty, np.nan, comparison.estimate)
        return columns

    def _test(self, comparison: LinearComparison, test: Test) -> Columns:
        variances, nobs = self.gene_variances(), self.summary.nobs
        scale, (df, gain, rss, _) = variances.scale(), comparison
        chi_square = gain / scale.variance
        # Given a moderated variance, the three chi-square tests coincide.
        if test in ("lrt", "score") and not variances.moderated:
            per_sample = np.log1p(gain / rss) if test == "lrt" else gain / (rss + gain)
            chi_square = np.where(np.isnan(scale.variance), np.nan, nobs * per_sample)
        df_residual = scale.df if variances.moderated else variances.df
        columns = inference.test_columns(test, chi_square, df, df_residual)
        return columns | {"status": inference.unless_estimable(scale.status, df == 0)}

    def glance(self) -> Columns:
        summary, variances = self.summary, self.gene_variances()
        kernel = partial(self.model.overall, nesting.overall(self.design))
        comparison, log_precision = self.passes.map(kernel)
        test, df, nobs = self._test(comparison, "anova"), variances.df, summary.nobs
        varies = ~np.isin(summary.status, [Status.CONSTANT, Status.ALL_ZERO, Status.NO_DATA])
        r_squared = np.where(varies, comparison.gain / (comparison.gain + summary.rss), np.nan)
        unexplained = (1 - r_squared) * (df + comparison.df) / np.where(df > 0, df, np.nan)
        spread = np.log(2 * np.pi * np.where(summary.rss > 0, summary.rss, np.nan) / nobs)
        return {
            "r_squared": r_squared,
            "adj_r_squared": 1 - unexplained,
            "sigma": np.sqrt(variances.estimate),
            **{name: test[name] for name in ("statistic", "p_value", "df")},
            **inference.criteria((log_precision - nobs * (spread + 1)) / 2, summary.rank + 1, nobs),
            "deviance": np.where(nobs > 0, summary.rss, np.nan),
            "df_residual": nobs - summary.rank,
            "nobs": nobs,
            "mean_expression": summary.mean,
            "status": self.status(),
            **variances.glance_columns(),
        }

    def diagnostics(self) -> Diagnostics:
        model, given = self.model, self.passes.reader.weights is not None
        weighted = given or model.response.is_log_cpm or model.sample_weights is not None
        names = (*BROOM_DIAGNOSTICS, ".weight") if weighted else BROOM_DIAGNOSTICS
        return Diagnostics(names, partial(model.diagnostics, weighted))

    def residuals(self, contrast: Contrast) -> Residuals:
        return Residuals(self.gene_variances(), self.model.residuals)

    def display(self) -> Display:
        response = self.model.response
        return Display(response.title(self.design.formula), response.values)

    def scatter(self, kind: ScatterKind) -> Scatter | None:
        if kind not in ("mean_variance", "weighted_mean_variance"):
            return super().scatter(kind)
        return mean_variance(self, self.model.response, self.summary.mean, kind != "mean_variance")

    def prior_row(self) -> dict[str, Any]:
        row, correlation = super().prior_row(), self.model.correlation
        return row if correlation is None else row | {"correlation": correlation.value}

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


def _describe_weights(strata: Sequence[LinearStratumFit], roles: Roles) -> Iterator[str]:
    if (column := strata[0].passes.reader.weights) is not None:
        yield f"from the column {quote(column)}"
    weighted = [(w, s.data) for s in strata if (w := s.model.sample_weights) is not None]
    if weighted:
        weights, data = min(weighted, key=lambda pair: pair[0].min())
        lowest = pick(data.samples, roles.sample).row(int(weights.argmin()))
        lowest = (*(key[0] for key in data.key), *lowest)
        extent = span(np.concatenate([w for w, _ in weighted]))
        yield f"sample weights of {extent}; lowest for {quote(lowest)}"


def _describe_block(strata: Sequence[LinearStratumFit], roles: Roles) -> Iterator[str]:
    if found := [stratum.model.correlation for stratum in strata if stratum.model.correlation]:
        # A block is the one covariate that is not in the formula.
        names = [n for n in roles.covariates if n not in strata[0].design.formula.covariates]
        blocks = how_many([len(correlation.blocks) for correlation in found], "block")
        yield f"{listing(names)}: {blocks}, correlation {span(c.value for c in found)}"
