"""The variances that genes are tested against, and their moderation for verbs and expressions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.prior import FEWEST_FOR_PRIOR, Prior, estimate_prior
from tidygene.engine.status import Status
from tidygene.errors import DesignError, among, counted, span
from tidygene.results.glossary import REASONS
from tidygene.results.inference import Scale
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class Variances:
    """An estimate of variance for each gene, and what they have in common once moderated."""

    estimate: FloatArray
    """The gene's own."""
    df: FloatArray
    status: IntArray
    moderated: bool = False
    prior: Prior | None = None
    """None before moderation, and after it if there were too few genes."""

    def moderate(
        self, covariate: FloatArray | None, robust: bool, unequal: bool = False
    ) -> "Variances":
        """Estimate the prior from all genes. The arguments are those of `estimate_prior`."""
        prior = estimate_prior(self.estimate, self.df, covariate, robust, unequal)
        return replace(self, moderated=True, prior=prior)

    def scale(self) -> Scale:
        """Give the variance and df that each gene is tested against."""
        variance, df, status = self.estimate, self.df, self.status
        if self.moderated:
            # A prior lends a variance to genes that have none of their own, unless df are NaN.
            borrows = (status == Status.NO_RESIDUAL_DF) | (status == Status.PERFECT_FIT)
            status = np.where(borrows & ~np.isnan(df), int(Status.OK), status)
            if self.prior is None:
                status = np.where(status == Status.OK, int(Status.TOO_FEW_GENES), status)
            else:
                variance, df = self.prior.posterior_variance, self.prior.total_df
        if not status.any():
            return Scale(variance, df, status)
        testable = (status == Status.OK) | (status == Status.SEPARATED)
        return Scale(np.where(testable, variance, np.nan), np.where(testable, df, np.nan), status)

    def glance_columns(self) -> Columns:
        """Give what ``glance`` shows of moderation."""
        if not self.moderated:
            return {}
        unknown = np.array([np.nan])
        return {
            "sigma_moderated": np.sqrt(self.scale().variance),
            "sigma_prior": unknown if self.prior is None else np.sqrt(self.prior.variance),
            "df_prior": unknown if self.prior is None else self.prior.df,
        }

    def prior_row(self) -> dict[str, str | float | None]:
        """Give what ``prior`` shows of moderation."""
        if self.prior is None:
            return {"estimator": None, "df_prior": np.nan, "sigma_prior": np.nan, "genes": 0}
        return {
            "estimator": self.prior.estimator,
            "df_prior": self.prior.typical_df,
            "sigma_prior": _typical_sigma(self.prior),
            "genes": self.prior.genes,
        }


def _typical_sigma(prior: Prior) -> float:
    return float(np.sqrt(np.nanmedian(prior.variance)))


def describe_priors(strata: Sequence[Variances]) -> Iterator[str]:
    """Sum up the strata's priors for a printed fit, if there are any."""
    priors = [variances.prior for variances in strata if variances.prior is not None]
    if priors:
        df, sigma = span(prior.typical_df for prior in priors), span(map(_typical_sigma, priors))
        yield f"{df} df, sigma {sigma}, by {' or '.join(sorted({p.estimator for p in priors}))}"
        if len(priors) < len(strata):
            yield f"none{among(len(strata) - len(priors), len(strata))} with too few genes"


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
