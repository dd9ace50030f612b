"""A stratum's estimates of contrasts, with what is added alike for every family."""

from dataclasses import replace

import numpy as np
from scipy import special

from tidygene.design.contrasts import Contrast
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.shrinkage import shrink
from tidygene.engine.status import Status
from tidygene.engine.tails import t_quantile
from tidygene.results.inference import Options
from tidygene.results.protocol import StratumFit
from tidygene.results.tables import Columns

SHRUNKEN = ("shrunk", "shrunk_sd", "lfsr")
_SMALLEST_Z = 0.1
"""Below this, an estimate over its normal score is too unsteady to serve as a standard error."""


def estimate_columns(
    stratum: StratumFit, found: dict[str, Contrast | None], options: Options
) -> Columns:
    """Estimate contrasts, with a row of nulls for each that the stratum lacks."""
    contrasts = [contrast for contrast in found.values() if contrast is not None]
    columns = stratum.effects(contrasts, options)
    if options.shrink:
        against_zero = columns
        if options.threshold:
            against_zero = stratum.effects(contrasts, replace(options, threshold=0))
        columns |= _shrunken(against_zero, options.conf_level)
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


def _shrunken(columns: Columns, conf_level: float) -> Columns:
    """Shrink each contrast's estimates, with a prior of its own.

    The standard errors are those at which a z test would give each gene's p-value. That allows
    for few degrees of freedom, and for an estimate that only a likelihood ratio can test.
    """
    estimate, low, high = (columns[name] for name in reported_names(columns))
    z = -special.ndtri(np.maximum(columns["p_value"], 1e-300) / 2)
    std_error: FloatArray = abs(estimate) / z
    near_zero = z < _SMALLEST_Z
    if near_zero.any():
        df = np.broadcast_to(columns["df"], z.shape)[near_zero]
        std_error[near_zero] = (high - low)[near_zero] / (2 * t_quantile(conf_level, df))
    posteriors = [shrink(*contrast) for contrast in zip(estimate, std_error, strict=True)]
    return dict(zip(SHRUNKEN, np.stack(posteriors, axis=1), strict=True))
