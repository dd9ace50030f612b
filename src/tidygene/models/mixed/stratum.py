"""One stratum of a mixed fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from tidygene.data.roles import Roles
from tidygene.design import nesting
from tidygene.design.contrasts import Contrast
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, how_many, quote
from tidygene.models.linear.gaussian import GaussianStratumFit
from tidygene.models.mixed.comparison import MixedComparison
from tidygene.models.mixed.kernels import MixedModel, MixedSummary
from tidygene.models.mixed.solution import Effects
from tidygene.results import inference
from tidygene.results.inference import Options, Scale, Test
from tidygene.results.moderation import Variances
from tidygene.results.protocol import (
    BROOM_DIAGNOSTICS,
    Description,
    Diagnostics,
    Residuals,
    ResultSchema,
)
from tidygene.results.tables import Columns

_FEWEST_FOR_CHI_SQUARE = 10


@dataclass(frozen=True, kw_only=True)
class MixedStratumFit(GaussianStratumFit):
    """Each gene's variances by REML. Once moderated, every hypothesis gets a prior of its own."""

    schema = ResultSchema(
        tests=("sigma_term",),
        glance=("sigma",),
        carried_by_effects=("sigma_term", "df_residual", "std_unscaled", "conf_level"),
        carried_by_anova=("mean_expression",),
    )

    summary: MixedSummary
    mixed: MixedModel
    pilot_root: FloatArray
    covariate: FloatArray | None = None
    """What the priors have a trend on."""
    robust: bool = False

    def moderate(self, covariate: FloatArray | None, robust: bool) -> Self:
        residual = replace(self, moderated=None).gene_variances()
        moderated = residual.moderate(covariate, robust, unequal=True)
        return replace(self, moderated=moderated, covariate=covariate, robust=robust)

    def gene_variances(self) -> Variances:
        summary = self.summary
        return self.moderated or _variances(
            summary.residual_variance, summary.residual_variance_df, summary.status
        )

    def scale(self, variance: FloatArray, df: FloatArray) -> Scale:
        """Give what hypotheses are tested against, from their variances (hypotheses × genes)."""
        rows = [self._of_hypothesis(*row).scale() for row in zip(variance, df, strict=True)]
        return Scale(*map(np.array, zip(*rows, strict=True)))

    def _of_hypothesis(self, variance: FloatArray, df: FloatArray) -> Variances:
        own = _variances(variance, df, self.summary.status)
        return own.moderate(self.covariate, self.robust, unequal=True) if self.moderated else own

    def _estimates(self, contrasts: list[Contrast]) -> Effects:
        summary, labels = self.summary, [contrast.coefficient for contrast in contrasts]
        if None in labels:
            kernel = partial(self.mixed.estimates, contrasts)
            return self.passes.map(kernel, self.pilot_root, summary.root)
        rows = [self.design.labels.index(str(label)) for label in labels]
        return Effects(*(array[rows] for array in summary.coefficients))

    def residuals(self, contrast: Contrast) -> Residuals:
        _, _, variance, df = self._estimates([contrast])
        kernel, arrays = (
            partial(self.mixed.residuals, contrast),
            (self.pilot_root, self.summary.root),
        )
        return Residuals(self._of_hypothesis(variance[0], df[0]), kernel, arrays)

    def carried(self) -> Columns:
        return {"mean_expression": self.summary.mean}

    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        if options.log_odds:
            raise ArgumentError("log_odds is for linear models without random terms.")
        estimate, unscaled, variance, df = self._estimates(contrasts)
        summary, scale = self.summary, self.scale(variance, df)
        columns = inference.effect_columns(
            estimate, unscaled, scale, options.conf_level, options.threshold
        )
        columns["mean_expression"], columns["nobs"] = summary.mean, summary.nobs
        columns["status"] = inference.unless_estimable(scale.status, ~(unscaled > 0))
        if self.model.response.is_log_cpm:
            columns["log2_fold_change"] = estimate
            columns["log2_conf_low"] = columns["conf_low"]
            columns["log2_conf_high"] = columns["conf_high"]
        if options.unscaled:
            columns["std_unscaled"] = np.sqrt(unscaled)
            columns["sigma_term"], columns["df_residual"] = np.sqrt(scale.variance), scale.df
        return columns

    def predictions(
        self, points: list[Contrast], chosen: BoolArray | None, conf_level: float
    ) -> Columns:
        if self.moderated:  # Each point has a prior of its own, which takes all the genes.
            return super().predictions(points, chosen, conf_level)
        *roots, status = (
            inference.of_chosen(array, chosen)
            for array in (self.pilot_root, self.summary.root, self.summary.status)
        )
        effects = self.passes_of(chosen).map(partial(self.mixed.estimates, points), *roots)
        scale = _variances(effects.variance, effects.df, status).scale()
        return inference.prediction_columns(
            effects.estimate, effects.unscaled_variance, scale, conf_level
        )

    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        summary, kernel = self.summary, partial(self.mixed.compare, hypotheses, test)
        comparison = self.passes.map(kernel, self.pilot_root, summary.root, summary.status)
        columns = self._test(comparison, test)
        columns["sigma_term"] = np.sqrt(np.where(summary.status, np.nan, comparison.variance))
        if self.model.response.is_log_cpm:
            empty = summary.status == Status.ALL_ZERO
            columns["log2_fold_change"] = np.where(empty, np.nan, comparison.estimate)
        return columns

    def _test(self, comparison: MixedComparison, test: Test) -> Columns:
        # Likelihoods are compared as they are: there is no one variance in them to moderate.
        by_likelihood = test in ("lrt", "score")
        fit = replace(self, moderated=None) if by_likelihood else self
        scale = fit.scale(comparison.variance, comparison.variance_df)
        chi_square, status = comparison.sum_of_squares / scale.variance, scale.status
        if by_likelihood:
            chi_square = comparison.chi_square
            failed = np.isnan(chi_square) & (status == Status.OK)
            status = np.where(failed, int(Status.NOT_CONVERGED), status)
        columns = inference.test_columns(test, chi_square, comparison.df, scale.df)
        return columns | {"status": inference.unless_estimable(status, comparison.df == 0)}

    def glance(self) -> Columns:
        summary, kernel = self.summary, partial(self.mixed.overall, nesting.overall(self.design))
        comparison, log_likelihood = self.passes.map(kernel, self.pilot_root, summary.root)
        test = self._test(MixedComparison._make(array[None] for array in comparison), "anova")
        log_likelihood = np.where(summary.status == Status.OK, log_likelihood, np.nan)
        parameters = summary.rank + self.mixed.random.parameter_count() + 1
        return {
            "sigma": np.sqrt(summary.residual_variance),
            **{name: test[name][0] for name in ("statistic", "p_value", "df")},
            **inference.criteria(log_likelihood, parameters, summary.nobs),
            "deviance": -2 * log_likelihood,
            "df_residual": summary.nobs - summary.rank,
            "nobs": summary.nobs,
            "mean_expression": summary.mean,
            "status": self.status(),
            **self.gene_variances().glance_columns(),
        }

    def variance_components(self) -> tuple[list[str], Columns]:
        """Give the components' labels, and their columns of components × genes."""
        summary, components = self.summary, self.mixed.random.components()
        # voom's weights have no unit that a reader knows, so its residual is a typical sample's.
        is_voom = self.model.response.is_log_cpm
        residual = summary.contributions[-1] if is_voom else summary.residual_variance
        variance = np.array([*np.einsum("iig->ig", summary.covariance), residual])
        columns = {
            "variance": variance,
            "share": summary.contributions / summary.contributions.sum(axis=0),
        }
        if any(component.correlated_with is not None for component in components):
            correlation = np.full(variance.shape, np.nan)
            for i, (_, _, j) in enumerate(components):
                if j is not None:
                    correlation[i] = summary.covariance[i, j] / np.sqrt(variance[i] * variance[j])
            columns["correlation"] = np.clip(correlation, -1, 1)
        known = summary.status == Status.OK
        columns = {name: np.where(known, column, np.nan) for name, column in columns.items()}
        labels = [*(component.label for component in components), "residual"]
        return labels, columns | {"status": summary.status}

    def diagnostics(self) -> Diagnostics:
        weighted, summary = self.has_weights(), self.summary
        names = (*BROOM_DIAGNOSTICS, ".fixed", *([".weight"] if weighted else []))
        variance = np.where(summary.status == Status.OK, summary.residual_variance, np.nan)
        arrays = (self.pilot_root, summary.root, variance)
        return Diagnostics(names, partial(self.mixed.diagnostics, weighted), arrays)

    def is_small_for_chi_square(self) -> bool:
        usable = self.summary.status == Status.OK
        df = self.summary.coefficients.df[list(map(bool, self.design.terms))][:, usable]
        return bool(((df < _FEWEST_FOR_CHI_SQUARE).sum(axis=1) > usable.sum() / 2).any())

    @classmethod
    def describe(cls, strata: Sequence[Self], roles: Roles) -> Description:
        title, facts = super().describe(strata, roles)
        prior = list(facts["Prior"])
        if strata[0].moderated:
            prior = ["one for each hypothesis; that of the residual variance has", *prior]
        facts = {"Random": list(_describe_components(strata)), **facts, "Prior": prior}
        return Description(title.replace("linear model", "linear mixed model"), facts)


def _variances(estimate: FloatArray, df: FloatArray, status: IntArray) -> Variances:
    """Give no df to a gene without variances of its own, so that it cannot borrow the prior's."""
    return Variances(estimate, np.where(status == Status.OK, df, np.nan), status)


def _describe_components(strata: Sequence[MixedStratumFit]) -> Iterator[str]:
    shares: dict[str, list[FloatArray]] = {}
    levels: dict[str, list[int]] = {}
    for stratum in strata:
        labels, columns = stratum.variance_components()
        for label, share in zip(labels[:-1], columns["share"], strict=False):
            shares.setdefault(label, []).append(share[~np.isnan(share)])
        for label, count in stratum.mixed.random.level_counts().items():
            levels.setdefault(label, []).extend([] if count is None else [count])
    for label, parts in shares.items():
        share = np.concatenate(parts)
        facts = [how_many(levels[label], "level")] if levels.get(label) else []
        if len(share):
            facts.append(f"median share of variance {np.median(share):.0%}")
            facts.append(f"zero in {(share == 0).mean():.0%} of genes")
        yield f"{quote(label)}: {', '.join(facts) or 'not estimated'}"
