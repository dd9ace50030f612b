"""A stratum's estimates of contrasts, with what is added alike for every family."""

from dataclasses import replace

import numpy as np
from scipy import special

from tidygene.design.contrasts import Contrast
from tidygene.engine.arrays import BoolArray
from tidygene.engine.shrinkage import shrink
from tidygene.engine.status import Status
from tidygene.engine.tails import t_quantile
from tidygene.results.inference import Options
from tidygene.results.protocol import StratumFit
from tidygene.results.tables import Columns

SHRUNKEN = ("shrunk", "shrunk_sd", "lfsr")
_SMALLEST_Z = 0.1
"""Below this, an estimate over its normal score is too unsteady to serve as a standard error."""
_CONF_LEVEL = 0.95
"""Of the interval that shrinking reads, so that it does not depend on the one that is shown."""


def estimate_columns(
    stratum: StratumFit, found: dict[str, Contrast | None], options: Options
) -> Columns:
    """Estimate contrasts, with a row of nulls for each that the stratum lacks."""
    contrasts = [contrast for contrast in found.values() if contrast is not None]
    columns = stratum.effects(contrasts, options)
    if options.shrink:
        usual = replace(options, threshold=0, conf_level=_CONF_LEVEL)
        columns |= _shrunken(columns if options == usual else stratum.effects(contrasts, usual))
    there = np.array([contrast is not None for contrast in found.values()])
    return with_null_rows(columns, there, stratum.data.genes.height)


def with_null_rows(columns: Columns, there: BoolArray, genes: int) -> Columns:
    """Spread columns over the rows that are ``there``, and make the others not estimable."""
    if there.all():
        return columns
    spread = {}
    for name in columns.keys() - {"mean_expression", "nobs"}:
        blank = Status.NOT_ESTIMABLE if name == "status" else np.nan
        spread[name] = np.full((len(there), genes), blank)
        spread[name][there] = columns[name]
    return columns | spread


def reported_names(columns: Columns) -> tuple[str, str, str]:
    """Name the estimate and interval that people report, which for counts are the log₂ ones."""
    if "log2_fold_change" in columns:
        return "log2_fold_change", "log2_conf_low", "log2_conf_high"
    return "estimate", "conf_low", "conf_high"


def _shrunken(columns: Columns) -> Columns:
    """Shrink each contrast's estimates, with a prior of its own.

    The standard errors are those at which a z test would give each gene's p-value. That allows
    for few degrees of freedom, and for an estimate that only a likelihood ratio can test. They far
    exceed the error of a large, precise estimate, which is read from its interval.
    """
    estimate, low, high = (columns[name] for name in reported_names(columns))
    z = -special.ndtri(np.maximum(columns["p_value"], 1e-300) / 2)
    df = np.broadcast_to(columns["df"], z.shape)
    local_error = [
        width / (2 * t_quantile(_CONF_LEVEL, each))
        for width, each in zip(high - low, df, strict=True)
    ]
    std_error = np.where(z < _SMALLEST_Z, local_error, abs(estimate) / z)
    posteriors = [shrink(*each) for each in zip(estimate, std_error, local_error, strict=True)]
    return dict(zip(SHRUNKEN, np.stack(posteriors, axis=1), strict=True))
