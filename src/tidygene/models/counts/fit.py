"""The fit that `tg.glm_nb` returns."""

from typing import NoReturn

from tidygene.errors import ArgumentError
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.results.fit import Fit


class CountFit(Fit[CountStratumFit]):
    """What `tg.glm_nb` returns."""

    def moderate(self, **_: object) -> NoReturn:
        """Always an error: a shared dispersion is moderated already."""
        raise ArgumentError(
            'A glm_nb fit is moderated already, under dispersion="shared". Call its verbs as it is.'
        )
