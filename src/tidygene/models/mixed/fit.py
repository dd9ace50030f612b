"""The fit that `tg.lm` and `tg.voom` return for a formula with random terms."""

import polars as pl

from tidygene.models.linear.fit import LinearFit
from tidygene.models.mixed.stratum import MixedStratumFit
from tidygene.parallel import working


class MixedFit(LinearFit):
    """What `tg.lm` and `tg.voom` return for a formula with random terms."""

    @working("variance_components")
    def variance_components(self) -> pl.DataFrame:
        found = [s.variance_components() for s in self._fitted if isinstance(s, MixedStratumFit)]
        table = self._gene_table([(labels, columns.copy) for labels, columns in found])
        return table.rename({"term": "component"})
