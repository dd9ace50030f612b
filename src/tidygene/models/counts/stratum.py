"""One stratum of a negative binomial fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from tidygene.data.roles import Roles
from tidygene.design import nesting
from tidygene.design.contrasts import Contrast
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.status import Status
from tidygene.engine.tails import t_quantile
from tidygene.errors import ArgumentError, span
from tidygene.execution.batches import GeneBatch
from tidygene.models.counts import charts, statistics
from tidygene.models.counts.kernels import CountModel, CountSummary
from tidygene.models.counts.shared import Shared
from tidygene.models.libraries import Libraries
from tidygene.parallel import Result
from tidygene.results import inference
from tidygene.results.inference import Options, Scale, Test, of_chosen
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
from tidygene.results.scatter import Scatter, ScatterKind, root_sigma
from tidygene.results.tables import Columns

_UNFITTED = [Status.ALL_ZERO, Status.NO_DATA, Status.NOT_CONVERGED]


def _statuses(scale: Scale, estimate: FloatArray) -> IntArray:
    """Each estimate's status. Separation need not touch all, and the others are as good as any."""
    tested = (scale.status == Status.OK) | (scale.status == Status.SEPARATED)
    return np.where(tested, np.isnan(estimate) * int(Status.SEPARATED), scale.status)


def _small_sample(chi_square: FloatArray, nobs: IntArray, df_residual: FloatArray) -> FloatArray:
    """A likelihood ratio statistic as F times its df, which is exact in the Gaussian limit."""
    return np.expm1(chi_square / nobs) * df_residual


@dataclass(frozen=True)
class CountStratumFit(StratumFit):
    """A negative binomial regression for each gene."""

    schema = ResultSchema(
        effects=("log2_fold_change", "log2_conf_low", "log2_conf_high"),
        tests=("log2_fold_change",),
        glance=("dispersion", "theta"),
    )

    summary: CountSummary
    model: CountModel
    libraries: Libraries
    abundance: FloatArray
    shared: Shared | None = None

    def _estimates(self) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Give what later passes start from: dispersions, parameters, and which fits are sound."""
        return self.summary.dispersion, self.summary.parameters, self.summary.status == Status.OK

    def _map(self, kernel: Callable[..., Result], chosen: BoolArray | None = None) -> Result:
        estimates = (of_chosen(array, chosen) for array in self._estimates())
        return self.passes_of(chosen).map(kernel, *estimates)

    def gene_variances(self) -> Variances:
        """Give the quasi-likelihood variances or, without a shared dispersion, ones."""
        status = self.summary.status
        if self.shared is not None:
            own = self.shared.variances
            return Variances(own.variance, own.df, status, moderated=True, prior=self.shared.prior)
        df = np.full(len(status), np.inf)
        if self.model.mode == "per_gene":
            df[:] = self.summary.nobs - self.summary.rank
        return Variances(np.ones(len(status)), df, status)

    def scale(self) -> Scale:
        """Give what each gene is tested against, after the guard against heavy tails."""
        scale = self.gene_variances().scale()
        if self.shared is None:
            return scale
        return scale._replace(variance=scale.variance * self.shared.tail_factor)

    def _if_fitted(self, values: FloatArray) -> FloatArray:
        return np.where(np.isin(self.summary.status, _UNFITTED), np.nan, values)

    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        if options.log_odds:
            raise ArgumentError(
                "log_odds is for moderated linear fits, such as voom(...).moderate()."
            )
        scale, threshold, mode = self.scale(), options.threshold * np.log(2), self.model.mode
        # Intervals match the test of zero, whatever the threshold.
        nulls = [] if mode == "known" else [0.0, threshold, -threshold] if threshold else [0.0]
        effects = self._map(partial(self.model.effects, contrasts, nulls))
        inestimable = np.isnan(effects.log2_fold_change)
        roots = [np.where(inestimable, np.nan, r) / np.sqrt(scale.variance) for r in effects.roots]
        variance, nobs = scale.variance, self.summary.nobs
        if mode == "per_gene":
            roots = [np.sign(r) * np.sqrt(_small_sample(r * r, nobs, scale.df)) for r in roots]
            variance = variance * nobs / scale.df  # as maximum likelihood underestimates it
        estimate = self._if_fitted(effects.estimate)
        fold_change = self._if_fitted(effects.log2_fold_change)
        columns = inference.effect_columns(
            estimate,
            effects.unscaled_variance,
            scale,
            options.conf_level,
            threshold,
            (roots[1 if threshold else 0], roots[-1]) if roots else None,
        )
        against_zero = roots[0] if roots else estimate / columns["std_error"]
        quantile = t_quantile(options.conf_level, scale.df)
        if mode == "per_gene":
            columns["conf_low"], columns["conf_high"] = statistics.matching_interval(
                estimate, np.sqrt(effects.unscaled_variance * variance), against_zero, quantile
            )
        low, high = statistics.matching_interval(
            fold_change, np.sqrt(effects.log2_unscaled_variance * variance), against_zero, quantile
        )
        status = _statuses(scale, effects.estimate)
        if roots:
            tested = np.isin(status, [Status.OK, Status.SEPARATED])
            status[tested & np.isnan(columns["p_value"])] = Status.NOT_CONVERGED
        return columns | {
            "mean_expression": self.abundance,
            "nobs": self.summary.nobs,
            "status": inference.unless_estimable(status, inestimable),
            "log2_fold_change": fold_change,
            "log2_conf_low": low,
            "log2_conf_high": high,
        }

    def predictions(
        self, points: list[Contrast], chosen: BoolArray | None, conf_level: float
    ) -> Columns:
        estimate, variance, inestimable = self._map(partial(self.model.log2_cpm, points), chosen)
        scale = self.scale().of_chosen(chosen)
        columns = inference.prediction_columns(estimate, variance, scale, conf_level)
        if self.model.mode == "per_gene":  # Maximum likelihood underestimates the variance.
            wider = np.sqrt(of_chosen(self.summary.nobs, chosen) / scale.df)
            for end in ("conf_low", "conf_high"):
                columns[end] = estimate + (columns[end] - estimate) * wider
        columns["estimate"] = np.where(np.isin(scale.status, _UNFITTED), np.nan, estimate)
        columns["status"] = inference.unless_estimable(_statuses(scale, estimate), inestimable)
        return columns

    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        comparison = self._map(partial(self.model.compare, hypotheses, test))
        scale, nobs = self.scale(), self.summary.nobs
        chi_square = np.where(comparison.converged, comparison.chi_square, np.nan) / scale.variance
        df_residual = scale.df
        if self.model.mode == "per_gene":
            df_residual = (nobs - comparison.larger_rank).astype(np.float64)
            if test == "anova":
                chi_square = _small_sample(chi_square, nobs, df_residual)
        stuck = ~comparison.converged & ~np.isnan(scale.variance)
        status = np.where(stuck, int(Status.NOT_CONVERGED), scale.status)
        return inference.test_columns(test, chi_square, comparison.df, df_residual) | {
            "status": inference.unless_estimable(status, comparison.df == 0),
            "log2_fold_change": self._if_fitted(comparison.log2_fold_change),
        }

    def glance(self) -> Columns:
        summary, shared = self.summary, self.shared
        log_likelihood, deviance = map(self._if_fitted, self._map(self.model.goodness))
        test = self.tests([nesting.overall(self.design)], "anova")
        dispersion = summary.dispersion if shared is None else np.array([shared.dispersion])
        estimated = self.model.mode == "per_gene"
        if estimated:
            dispersion = dispersion * self.scale().variance
        columns = {
            "dispersion": dispersion,
            "theta": 1 / dispersion,
            **{name: test[name] for name in ("statistic", "p_value", "df")},
            **inference.criteria(log_likelihood, summary.rank + estimated, summary.nobs),
            "deviance": deviance,
            "df_residual": summary.nobs - summary.rank,
            "nobs": summary.nobs,
            "mean_expression": self.abundance,
            "status": self.status(),
        }
        if shared is not None:
            columns["sigma_quasi"] = self._if_fitted(np.sqrt(shared.variances.variance))
            columns |= self.gene_variances().glance_columns()
            columns["tail_factor"] = self._if_fitted(shared.tail_factor)
        return columns

    def diagnostics(self) -> Diagnostics:
        variance = prior_variance = self.scale().variance
        if self.shared is not None:
            variance = variance / self.shared.tail_factor
            # An outlier raises its gene's abundance too, and so moves it along the prior's trend.
            typical = np.nanmedian(self.shared.prior.variance)
            prior_variance = np.where(np.isnan(variance), np.nan, typical)
        arrays = [variance, prior_variance, self.summary.dispersion, self.summary.parameters]
        return Diagnostics(BROOM_DIAGNOSTICS, self.model.diagnostics, arrays)

    def residuals(self, contrast: Contrast) -> Residuals:
        return Residuals(self.gene_variances(), self.model.residuals, self._estimates())

    def display(self) -> Display:
        scaled = "normalised " if self.libraries.method is not None else ""
        kernel = partial(_log_counts, self.model.exposure)
        predicted = partial(_log_cpm_as_counts, self.model)
        return Display(f"log2({scaled}count + 0.5)", kernel, predicted, self.model.exposure)

    def scatter(self, kind: ScatterKind) -> Scatter | None:
        if kind == "shrinkage":
            return super().scatter(kind)
        if kind != "dispersion":
            dispersion = None if self.shared is None else self.shared.dispersion
            return charts.mean_variance(self.passes, self.model, self.summary, dispersion)
        if self.shared is None:
            root = np.sqrt(self.summary.dispersion * self.scale().variance)
            return Scatter("Mean log2 CPM", "√dispersion", self.abundance, root)
        y_title = "Fourth root of the quasi-likelihood variance"
        return root_sigma(self.gene_variances(), self.abundance, "Mean log2 CPM", y_title)

    def sample_columns(self) -> Columns:
        return self.libraries.columns()

    @classmethod
    def describe(cls, strata: Sequence[Self], roles: Roles) -> Description:
        facts = {
            "Normalisation": [Libraries.describe([stratum.libraries for stratum in strata])],
            "Dispersion": [_describe_dispersion(strata)],
            "Prior": describe_priors([stratum.gene_variances() for stratum in strata]),
        }
        return Description("negative binomial regression", facts)

    def prior_row(self) -> dict[str, Any]:
        if self.shared is None:
            return super().prior_row()
        shared = {"dispersion": self.shared.dispersion, "quasi_scale": float(self.shared.scale)}
        return super().prior_row() | shared

    def is_small_for_chi_square(self, hypotheses: list[Hypothesis]) -> bool:
        df = (self.summary.nobs - self.summary.rank)[self.summary.nobs > self.summary.rank]
        return self.model.mode == "per_gene" and len(df) > 0 and bool(np.median(df) < 10)


def _log_counts(
    library: FloatArray, batch: GeneBatch, fitted: FloatArray | None = None
) -> FloatArray:
    exposure, counts = batch.exposure(library), batch.y if fitted is None else fitted
    # With the half added after scaling, equal rates stay equal whatever the library.
    logged: FloatArray = np.log2(counts / exposure * exposure.mean(axis=0) + 0.5)
    return logged


def _log_cpm_as_counts(model: CountModel, batch: GeneBatch, log2_cpm: FloatArray) -> FloatArray:
    logged: FloatArray = np.log2(2**log2_cpm * model.cpm_library(batch).mean(axis=0) / 1e6 + 0.5)
    return logged


def _describe_dispersion(strata: Sequence[CountStratumFit]) -> str:
    if shared := [s.shared.dispersion for s in strata if s.shared is not None]:
        return f"{span(shared)}, shared, with a quasi-likelihood variance for each gene"
    if strata[0].model.mode == "known":
        return f"known: {span(np.concatenate([s.summary.dispersion for s in strata]))}"
    values = np.concatenate([s.summary.dispersion[s.summary.status == Status.OK] for s in strata])
    typical = f"; median {np.median(values):.3g}" if len(values) else ""
    return f"by maximum likelihood for each gene{typical}"
