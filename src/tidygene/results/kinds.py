"""The two kinds of fit."""

from dataclasses import replace
from typing import NoReturn

import numpy as np

from tidygene.arguments import check_choice
from tidygene.data.roles import list_keys
from tidygene.data.scales import looks_unlogged, warn_of_unlogged
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.prior import FEWEST_FOR_PRIOR, estimate_prior
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DataError, DesignError, counted, quote
from tidygene.execution.batches import GeneBatch
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.parallel import working
from tidygene.results.fit import Fit
from tidygene.results.glossary import REASONS
from tidygene.results.protocol import Unfitted


def cannot_moderate(status: IntArray) -> DesignError:
    """The error for moderation with nothing to go on, from the statuses of the genes."""
    if (status == Status.NO_DATA).all():
        return DesignError(
            "There is nothing to moderate: the response is null or NaN, or has no weight, in every "
            "row. Check the join or the cast that made it."
        )
    unusable = np.bincount(status, minlength=len(Status))
    unusable[[Status.OK, Status.NOT_ESTIMABLE]] = 0
    causes = [
        f"{counted(int(unusable[code]), 'gene')} with the status {code.name.lower()}. "
        f"{REASONS[code]}"
        for code in Status
        if unusable[code]
    ]
    if len(status) >= FEWEST_FOR_PRIOR and unusable.sum() == len(status):
        return DesignError("\n".join(["No gene has a variance to moderate:", *causes]))
    return DesignError(
        f"moderate needs more genes: at least {FEWEST_FOR_PRIOR} in a stratum that have replicates "
        f"and vary, out of the {counted(len(status), 'gene')} here. Use the unmoderated tests, or "
        "fit more genes with by=." + "".join(f"\n{cause}" for cause in causes)
    )


def _smallest(batch: GeneBatch) -> FloatArray:
    smallest: FloatArray = np.fmin.reduce(batch.y, axis=0)
    return smallest


def _is_unlogged(stratum: LinearStratumFit) -> bool:
    if not looks_unlogged(stratum.summary.mean, np.sqrt(stratum.variances())):
        return False
    return not (stratum.passes.map(_smallest) < 0).any()


class CountFit(Fit[CountStratumFit]):
    """What `tg.glm_nb` returns."""

    def moderate(self, **_: object) -> NoReturn:
        """Always an error: a shared dispersion is moderated already."""
        raise ArgumentError(
            'A glm_nb fit is moderated already, under dispersion="shared". Call its verbs as it is.'
        )


class LinearFit(Fit[LinearStratumFit]):
    """What `tg.lm` and `tg.voom` return."""

    @working("moderate")
    def moderate(self, *, trend: bool | str = False, robust: bool = False) -> "LinearFit":
        """The same fit with limma's empirical Bayes statistics, for every verb.

        Args:
            trend: Let the prior variance depend on mean expression (True), or on a column that
                has one value for each gene, such as a peptide count.
            robust: Keep outlying variances from distorting the prior, and shrink them less.
        """
        if not isinstance(trend, bool | str):
            raise ArgumentError(
                f"trend must be True, False or the name of a column, not {trend!r}."
            )
        check_choice("robust", robust, (False, True))
        strata = self._dataset.each(
            lambda s: s if isinstance(s, Unfitted) else self._moderated(s, trend, robust),
            self._strata,
        )
        fit = LinearFit(self._dataset, strata)
        if all(stratum.prior is None for stratum in fit._fitted):
            raise cannot_moderate(np.concatenate([s.summary.status for s in fit._fitted]))
        if any(map(_is_unlogged, fit._fitted)):
            warn_of_unlogged("Differences in depth or loading will then pass for effects.")
        return fit

    def _moderated(
        self, stratum: LinearStratumFit, trend: bool | str, robust: bool
    ) -> LinearStratumFit:
        covariate = None if trend is False else self._covariate(stratum, trend)
        prior = estimate_prior(stratum.variances(), stratum.residual_df(), covariate, robust)
        return replace(stratum, moderated=True, prior=prior)

    def _covariate(self, stratum: LinearStratumFit, trend: bool | str) -> FloatArray:
        if not isinstance(trend, str):
            return stratum.summary.mean
        values = self._dataset.gene_values(stratum.data, trend, "The trend's column")
        lacking = ~np.isfinite(values) & (stratum.summary.nobs > 0)
        if lacking.any():
            raise DataError(
                f"{quote(trend)} is null or infinite for {counted(int(lacking.sum()), 'gene')}: "
                f"{list_keys(stratum.data.genes.filter(lacking))}. Fill it in, or drop those genes."
            )
        return values
