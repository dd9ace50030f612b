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
# One spare group gives about 1 df. Far below that, the samples say nothing of a hypothesis's
# variance, so its standard error may be any number, even 0.
_FEWEST_FOR_TEST = 0.5


@dataclass(frozen=True, kw_only=True)
class MixedStratumFit(GaussianStratumFit):
    """Each gene's variances by REML. Once moderated, every hypothesis gets a prior of its own."""

    schema = ResultSchema(
        tests=("sum_of_squares", "sigma_term"),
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

    def status(self) -> IntArray:
        fewest = np.fmin.reduce(self.summary.coefficients.df, axis=0)
        return _unless_too_few_df(super().status(), fewest)

    def _scale(self, tested: Effects | MixedComparison, df: FloatArray) -> Scale:
        """Give what each hypothesis is tested against, as hypotheses × genes."""
        rows = [variances.scale() for variances in self._of_hypotheses(tested, df)]
        return Scale(*map(np.array, zip(*rows, strict=True)))

    def _of_hypotheses(self, tested: Effects | MixedComparison, df: FloatArray) -> list[Variances]:
        variance = tested.variance_to_moderate if self.moderated else tested.variance
        statuses = _unless_too_few_df(self.summary.status, df)
        rows = [_variances(*row) for row in zip(variance, df, statuses, strict=True)]
        if self.moderated:
            return [row.moderate(self.covariate, self.robust, unequal=True) for row in rows]
        return rows

    def _estimates(self, contrasts: list[Contrast]) -> Effects:
        summary, rows = self.summary, self._coefficient_positions(contrasts)
        if rows is None:
            kernel = partial(self.mixed.estimates, contrasts)
            return self.passes.map(kernel, self.pilot_root, summary.root)
        return Effects(*(array[rows] for array in summary.coefficients))

    def residuals(self, contrast: Contrast) -> Residuals:
        effects = self._estimates([contrast])
        (variances,) = self._of_hypotheses(effects, effects.df)
        kernel = partial(self.mixed.residuals, contrast)
        return Residuals(variances, kernel, (self.pilot_root, self.summary.root))

    def carried(self) -> Columns:
        return {"mean_expression": self.summary.mean}

    def effects(self, contrasts: list[Contrast], options: Options) -> Columns:
        if options.log_odds:
            raise ArgumentError("log_odds is for linear models without random terms.")
        effects = self._estimates(contrasts)
        scale = self._scale(effects, effects.df)
        columns = self._effect_columns(effects.estimate, effects.unscaled_variance, scale, options)
        if options.unscaled:
            columns["sigma_term"] = np.sqrt(effects.variance_to_moderate)
            columns["df_residual"] = scale.df
        return columns

    def predictions(
        self, points: list[Contrast], chosen: BoolArray | None, conf_level: float
    ) -> Columns:
        if self.moderated:  # Each point has a prior of its own, which takes all the genes.
            effects = self._estimates(points)
            scale = self._scale(effects, effects.df).of_chosen(chosen)
            effects = Effects._make(inference.of_chosen(array, chosen) for array in effects)
        else:
            *roots, status = (
                inference.of_chosen(array, chosen)
                for array in (self.pilot_root, self.summary.root, self.summary.status)
            )
            effects = self.passes_of(chosen).map(partial(self.mixed.estimates, points), *roots)
            status = _unless_too_few_df(status, effects.df)
            scale = _variances(effects.variance, effects.df, status).scale()
        return inference.prediction_columns(
            effects.estimate, effects.unscaled_variance, scale, conf_level
        )

    def tests(self, hypotheses: list[Hypothesis], test: Test) -> Columns:
        summary, kernel = self.summary, partial(self.mixed.compare, hypotheses, test)
        comparison = self.passes.map(kernel, self.pilot_root, summary.root, summary.status)
        columns = self._test(comparison, test)
        status = _unless_too_few_df(summary.status, comparison.variance_df)
        known = (status == Status.OK) & (comparison.df > 0)
        columns["sum_of_squares"] = np.where(known, comparison.sum_of_squares, np.nan)
        columns["sigma_term"] = np.where(known, np.sqrt(comparison.variance_to_moderate), np.nan)
        return columns | self._fold_change_column(comparison.estimate)

    def _test(self, comparison: MixedComparison, test: Test) -> Columns:
        # Likelihoods are compared as they are: there is no one variance in them to moderate.
        by_likelihood = test in ("lrt", "score")
        fit = replace(self, moderated=None) if by_likelihood else self
        scale = fit._scale(comparison, comparison.variance_df)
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
            "status": _unless_too_few_df(self.status(), comparison.variance_df),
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
            for i, component in enumerate(components):
                if (j := component.correlated_with) is not None:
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

    def is_small_for_chi_square(self, hypotheses: list[Hypothesis]) -> bool:
        usable = self.summary.status == Status.OK
        # A hypothesis has about the df of its terms' coefficients. A contrast may be of any term.
        dropped = {t for h in hypotheses for t in h.larger.terms if t not in h.smaller.terms}
        tested = [term in dropped if dropped else bool(term) for term in self.design.terms]
        df = self.summary.coefficients.df[tested][:, usable]
        return bool(((df < _FEWEST_FOR_CHI_SQUARE).sum(axis=1) > usable.sum() / 2).any())

    @classmethod
    def describe(cls, strata: Sequence[Self], roles: Roles) -> Description:
        title, facts = super().describe(strata, roles)
        prior = list(facts["Prior"])
        if strata[0].moderated:
            prior = ["one for each hypothesis; that of the residual variance has", *prior]
        facts = {"Random": list(_describe_components(strata)), **facts, "Prior": prior}
        return Description(title.replace("linear model", "linear mixed model"), facts)


def _unless_too_few_df(status: IntArray, df: FloatArray) -> IntArray:
    """Mark the hypotheses, of genes that are otherwise in order, that have next to no df."""
    too_few = (status == Status.OK) & (df < _FEWEST_FOR_TEST)
    return np.where(too_few, int(Status.TOO_FEW_GROUPS), status)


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
