"""The fit that `tg.lm` and `tg.voom` return for a formula with random terms."""

import polars as pl

from tidygene.models.linear.fit import LinearFit
from tidygene.models.mixed.stratum import MixedStratumFit
from tidygene.parallel import working
from tidygene.results.fit import TableJob
from tidygene.results.protocol import StratumFit
from tidygene.results.questions import in_each


class MixedFit(LinearFit):
    """What `tg.lm` and `tg.voom` return for a formula with random terms."""

    @working("variance_components")
    def variance_components(self) -> pl.DataFrame:
        def job(stratum: StratumFit) -> TableJob:
            assert isinstance(stratum, MixedStratumFit)
            labels, columns = stratum.variance_components()
            return labels, columns.copy

        table = self._gene_table(in_each(self._strata, job))
        return table.rename({"term": "component"})
