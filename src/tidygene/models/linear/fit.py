"""The fit that `tg.lm` and `tg.voom` return, and its moderation."""

from typing import Self

import numpy as np
import polars as pl

from tidygene.arguments import check_flags
from tidygene.data.roles import list_keys
from tidygene.data.scales import looks_unlogged, warn_of_unlogged
from tidygene.data.stratum import Unfitted
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, DataError, DesignError, counted, quote
from tidygene.execution.batches import GeneBatch
from tidygene.models.linear.gaussian import GaussianStratumFit
from tidygene.parallel import working
from tidygene.results.fit import Fit
from tidygene.results.moderation import cannot_moderate


class LinearFit(Fit[GaussianStratumFit]):
    """What `tg.lm` and `tg.voom` return."""

    @working("moderate")
    def moderate(self, *, trend: bool | str = False, robust: bool = False) -> Self:
        """The same fit with limma's empirical Bayes statistics, for every verb.

        In a mixed model, each hypothesis has a variance of its own, and so a prior of its own.

        Args:
            trend: Let the prior variance depend on mean expression (True), or on a column that
                has one value for each gene, such as a peptide count.
            robust: Keep outlying variances from distorting the prior, and shrink them less.
        """
        if not isinstance(trend, bool | str):
            raise ArgumentError(
                f"trend must be True, False or the name of a column, not {trend!r}."
            )
        check_flags(robust=robust)

        def moderated(stratum: GaussianStratumFit | Unfitted) -> GaussianStratumFit | Unfitted:
            if isinstance(stratum, Unfitted):
                return stratum
            return stratum.moderate(self._covariate(stratum, trend), robust)

        fit = type(self)(self._dataset, self._dataset.each(moderated, self._strata))
        if all(stratum.gene_variances().prior is None for stratum in fit._fitted):
            raise cannot_moderate(np.concatenate([s.summary.status for s in fit._fitted]))
        if any(map(_is_unlogged, fit._fitted)):
            warn_of_unlogged("Differences in depth or loading will then pass for effects.")
        return fit

    def variance_components(self) -> pl.DataFrame:
        """A row for each gene and source of its variance, for a formula with random terms.

        The ``component`` is a grouping, ``donor: x`` for a slope, or ``residual``.
        """
        raise DesignError(
            f"{quote(self._fitted[0].design.formula.text)} has no random term, so all its variance "
            "is residual. Add one for each grouping, such as (1 | donor)."
        )

    def _covariate(self, stratum: GaussianStratumFit, trend: bool | str) -> FloatArray | None:
        if not isinstance(trend, str):
            return stratum.summary.mean if trend else None
        values = self._dataset.gene_values(stratum.data, trend, "The trend's column")
        lacking = ~np.isfinite(values) & (stratum.summary.nobs > 0)
        if lacking.any():
            raise DataError(
                f"{quote(trend)} is null or infinite for {counted(int(lacking.sum()), 'gene')}: "
                f"{list_keys(stratum.data.genes.filter(lacking))}. Fill it in, or drop those genes."
            )
        return values


def _smallest(batch: GeneBatch) -> FloatArray:
    smallest: FloatArray = np.fmin.reduce(batch.y, axis=0)
    return smallest


def _is_unlogged(stratum: GaussianStratumFit) -> bool:
    if not looks_unlogged(stratum.summary.mean, np.sqrt(stratum.gene_variances().estimate)):
        return False
    return not (stratum.passes.map(_smallest) < 0).any()
