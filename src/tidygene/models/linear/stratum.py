"""One stratum of a linear fit."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from tidygene.design import nesting
from tidygene.design.contrasts import Contrast
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError
from tidygene.models.linear.comparison import LinearComparison
from tidygene.models.linear.gaussian import GaussianStratumFit
from tidygene.models.linear.least_squares import LinearSummary
from tidygene.models.linear.log_odds import log_odds
from tidygene.results import inference
from tidygene.results.inference import Options, Test
from tidygene.results.moderation import Variances
from tidygene.results.protocol import (
    BROOM_DIAGNOSTICS,
    Diagnostics,
    Residuals,
    ResultSchema,
)
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class LinearStratumFit(GaussianStratumFit):
    """Least squares for each gene, and the prior once moderated."""

    schema = ResultSchema(
        tests=("rss", "rss_reduced"),
        glance=("r_squared", "adj_r_squared", "sigma"),
        carried_by_effects=("sigma", "df_residual", "std_unscaled", "conf_level"),
        carried_by_anova=("sigma", "mean_expression"),
    )

    summary: LinearSummary

    def gene_variances(self) -> Variances:
        if self.moderated is not None:
            return self.moderated
        df = (self.summary.nobs - self.summary.rank).astype(np.float64)
        return Variances(self.summary.rss / df, df, self.summary.status)

    def moderate(self, covariate: FloatArray | None, robust: bool) -> Self:
        return replace(self, moderated=self.gene_variances().moderate(covariate, robust))

    def carried(self) -> Columns:
        variances, mean = self.gene_variances(), self.summary.mean
        sigma = np.sqrt(variances.estimate)
        return {"sigma": sigma, "df_residual": variances.df, "mean_expression": mean}

    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        summary, scale = self.summary, self.gene_variances().scale()
        estimate, variance = summary.estimate, summary.unscaled_variance
        rows = self._coefficient_positions(contrasts)
        if rows is None:
            estimate, variance = self.passes.map(partial(self.model.estimates, contrasts))
        elif rows != list(range(len(estimate))):
            estimate, variance = estimate[rows], variance[rows]
        columns = self._effect_columns(estimate, variance, scale, options)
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
        pairs = [self.model.pair(hypothesis) for hypothesis in hypotheses]
        comparison = self.passes.map(partial(self.model.compare, pairs))
        columns = self._test(comparison, test)
        exact = self.summary.rss == 0
        rss = np.where(exact & (comparison.rss < 1e-20 * comparison.gain), 0, comparison.rss)
        rss = np.where(self.summary.nobs > 0, rss, np.nan)
        columns |= {"rss": rss, "rss_reduced": rss + comparison.gain}
        return columns | self._fold_change_column(comparison.estimate)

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
        weighted = self.has_weights()
        names = (*BROOM_DIAGNOSTICS, ".weight") if weighted else BROOM_DIAGNOSTICS
        return Diagnostics(names, partial(self.model.diagnostics, weighted))

    def residuals(self, contrast: Contrast) -> Residuals:
        return Residuals(self.gene_variances(), self.model.residuals)

    def prior_row(self) -> dict[str, Any]:
        row, correlation = super().prior_row(), self.model.correlation
        return row if correlation is None else row | {"correlation": correlation.value}
