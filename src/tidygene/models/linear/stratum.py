"""One stratum of a linear fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidygene.design import nesting
from tidygene.design.contrasts import Contrast
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.prior import Prior
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.least_squares import LinearComparison, LinearSummary
from tidygene.models.linear.log_odds import log_odds
from tidygene.results import inference
from tidygene.results.inference import Options, Scale, Test
from tidygene.results.protocol import StratumFit
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class LinearStratumFit(StratumFit):
    """Least squares for each gene, and the prior once moderated."""

    model: LinearModel
    summary: LinearSummary
    moderated: bool = False
    prior: Prior | None = None

    def residual_df(self) -> FloatArray:
        """Of each gene."""
        return (self.summary.nobs - self.summary.rank).astype(np.float64)

    def variances(self) -> FloatArray:
        """Each gene's own; NaN without residual df."""
        return self.summary.rss / self.residual_df()

    def scale(self) -> Scale:
        """What each gene is tested against."""
        if self.moderated:
            return Scale.moderated(self.prior, self.summary.status)
        return Scale.of(self.variances(), self.residual_df(), self.summary.status)

    def status(self) -> IntArray:
        return self.gene_status(self.scale().status, self.summary.rank)

    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        summary, scale = self.summary, self.scale()
        estimate, variance = summary.estimate, summary.unscaled_variance
        labels = [contrast.coefficient for contrast in contrasts]
        if None in labels:
            estimate, variance = self.passes.map(partial(self.model.estimates, contrasts))
            estimate[:, summary.status == Status.ALL_ZERO] = np.nan
        elif labels != self.design.labels:
            rows = [self.design.labels.index(str(label)) for label in labels]
            estimate, variance = estimate[rows], variance[rows]
        columns = inference.effect_columns(
            estimate, variance, scale, options.conf_level, options.threshold
        )
        columns["mean_expression"], columns["nobs"] = summary.mean, summary.nobs
        columns["status"] = inference.unless_estimable(scale.status, ~(variance > 0))
        if self.model.voom is not None:
            columns["log2_fold_change"] = estimate
        if options.unscaled:
            columns["std_unscaled"] = np.sqrt(variance)
        if options.log_odds:
            if not self.moderated:
                raise ArgumentError("log_odds needs a prior. Call moderate() on the fit first.")
            t, prior = estimate / columns["std_error"], self.prior
            odds = (
                t
                if prior is None
                else [log_odds(*row, prior) for row in zip(t, variance, strict=True)]
            )
            columns["log_odds"] = np.array(odds)
        return columns

    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        comparison, estimates = self.passes.map(partial(self.model.compare, hypotheses))
        columns = self._test(comparison, test)
        exact = self.summary.rss == 0
        rss = np.where(exact & (comparison.rss < 1e-20 * comparison.gain), 0, comparison.rss)
        rss = np.where(self.summary.nobs > 0, rss, np.nan)
        columns |= {"rss": rss, "rss_reduced": rss + comparison.gain}
        if self.model.voom is not None:
            columns["log2_fold_change"] = np.where(
                self.summary.status == Status.ALL_ZERO, np.nan, estimates
            )
        return columns

    def _test(self, comparison: LinearComparison, test: Test) -> Columns:
        scale, nobs = self.scale(), self.summary.nobs
        df, gain, rss = comparison
        chi_square = gain / scale.variance
        # Given a moderated variance, the three chi-square tests coincide.
        if test == "lrt" and not self.moderated:
            chi_square = 0 * chi_square + nobs * np.log1p(gain / rss)
        elif test == "score" and not self.moderated:
            chi_square = 0 * chi_square + nobs * gain / (rss + gain)
        df_residual = scale.df if self.moderated else self.residual_df()
        columns = inference.test_columns(test, chi_square, df, df_residual)
        return columns | {"status": inference.unless_estimable(scale.status, df == 0)}

    def glance(self) -> Columns:
        summary, hypothesis = self.summary, nesting.overall(self.design)
        comparison, log_precision = self.passes.map(partial(self.model.overall, hypothesis))
        test, df, nobs = self._test(comparison, "anova"), self.residual_df(), summary.nobs
        varies = ~np.isin(summary.status, [Status.CONSTANT, Status.ALL_ZERO, Status.NO_DATA])
        r_squared = np.where(varies, comparison.gain / (comparison.gain + summary.rss), np.nan)
        spread = np.log(2 * np.pi * np.where(summary.rss > 0, summary.rss, np.nan) / nobs)
        columns = {
            "r_squared": r_squared,
            "adj_r_squared": 1
            - (1 - r_squared) * (df + comparison.df) / np.where(df > 0, df, np.nan),
            "sigma": np.sqrt(self.variances()),
            **{name: test[name] for name in ("statistic", "p_value", "df")},
            **inference.criteria((log_precision - nobs * (spread + 1)) / 2, summary.rank + 1, nobs),
            "deviance": np.where(nobs > 0, summary.rss, np.nan),
            "df_residual": nobs - summary.rank,
            "nobs": nobs,
            "mean_expression": summary.mean,
            "status": self.status(),
        }
        return columns | (
            inference.prior_columns(self.prior, self.scale()) if self.moderated else {}
        )

    def diagnostics(self) -> tuple[Callable[..., Columns], list[NDArray[Any]]]:
        return partial(self.model.diagnostics, self.has_weights()), []

    def prior_row(self) -> dict[str, Any]:
        row = inference.prior_row(self.prior)
        return row | (
            {"correlation": self.model.correlation.value} if self.model.correlation else {}
        )

    def sample_weights(self) -> FloatArray | None:
        return self.model.sample_weights

    def has_weights(self) -> bool:
        given = self.passes.reader.weights is not None
        return given or self.model.voom is not None or self.model.sample_weights is not None
