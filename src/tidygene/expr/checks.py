"""Checks and warnings for a batch of groups, which may be any few of a study's.

An error must be one that the whole study would raise too, so a check that judges groups together
needs enough of them. A warning speaks of groups, and gives no count, since polars may call again.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import chdtr

from tidygene.data import variables
from tidygene.data.roles import GROUP, with_gaps
from tidygene.data.scales import LARGEST_LOG
from tidygene.engine.arrays import IntArray
from tidygene.errors import DataError, quote, warn
from tidygene.expr.design import GroupDesign
from tidygene.expr.questions import Cautions
from tidygene.formula.evaluate import evaluate
from tidygene.formula.functions import numbers
from tidygene.formula.parse import Formula
from tidygene.formula.values import sorted_levels

_FEWEST_TO_JUDGE = 10


def check_text(formula: Formula, rows: pl.DataFrame, sizes: IntArray) -> None:
    """Refuse text that was probably not meant as levels, such as ages."""
    for name in formula.covariates:
        if rows.schema[name] in (pl.String, pl.Categorical):
            levels = sorted_levels(rows[name].unique().drop_nulls())
            # One group that has lost rows may show each donor's number once, as if it were an age.
            mostly_unique = len(sizes) >= _FEWEST_TO_JUDGE and 2 * len(levels) > sizes.max()
            variables.check_text(name, tuple(levels), name in formula.discrete, mostly_unique)


def check_not_logs(formula: Formula, rows: pl.DataFrame, sizes: IntArray) -> None:
    """Refuse log values given as counts. A few rare genes' estimated counts look much the same."""
    assert formula.response is not None
    columns = {name: variables.measure(rows[name])[:, None] for name in formula.response.variables}
    counts = numbers(evaluate(formula.response, columns, formula.functions)).reshape(-1)
    if np.fmax.reduce(counts) > LARGEST_LOG or not (counts % 1 > 0).any() or (counts < 0).any():
        return
    y = pl.col("y")
    groups = (
        pl.DataFrame({GROUP: np.arange(len(sizes)).repeat(sizes), "y": counts}, nan_to_null=True)
        .group_by(GROUP)
        .agg(df=y.count() - 1.0, dispersion=y.var() / y.mean())
        .filter(pl.col("dispersion").fill_nan(None) > 0)
    )
    evidence = f"they are fractional, vary little, and none is above {LARGEST_LOG}"
    remedy = "Count models need raw or estimated counts. For log values, use tg.expr.lm."
    # Counts vary at least as much as Poisson counts do, and logs far less.
    df, dispersion = groups["df"].to_numpy(), groups["dispersion"].to_numpy()
    p_value = chdtr(df.sum(), df @ dispersion)
    if groups.height >= _FEWEST_TO_JUDGE and p_value < 1e-12:
        raise DataError(f"These look like log values, not counts: {evidence}. {remedy}")
    if p_value < 0.01:
        warn(f"Some groups may hold log values: {evidence}. {remedy}")


def left_out(covariates: pl.DataFrame) -> str:
    """The warning of rows that have a response but lack a covariate."""
    return f"Left out the rows with a null in {with_gaps(covariates)}."


def of_design(design: GroupDesign) -> Cautions:
    """What is amiss with a design for all of its groups. Their statuses say so too."""
    cautions = {}
    equations = [each for each in design.dependencies() if not each.endswith("0 in every sample")]
    if equations:
        outcome = (
            "The later columns are dropped, as in R, so the others include their effects."
            if design.drops
            else "What their rows cannot separate is null."
        )
        cautions["confounded"] = (
            f"Terms are confounded in some groups. In one: {'; '.join(equations[:3])}. {outcome}"
        )
    if design.shared_basis.rank >= design.samples:
        cautions["replication"] = (
            "Some groups have no replication: they have as many coefficients as rows, so no "
            "variance can be estimated for their tests."
        )
    for atom, coding in design.given.items():
        if not design.levels[atom].has_own_baseline and design.lacks_baseline(atom):
            cautions.pop("confounded", None)  # the other levels then add up to the intercept
            cautions["baseline"] = (
                f"Some groups have no row at {quote(coding.levels[0])}, the declared baseline of "
                f"{quote(atom.label)}, so their comparisons with it are null. If a filter removed "
                "that level, name another with relevel(), or use pairwise()."
            )
    return cautions


def warn_of(cautions: Sequence[Cautions]) -> None:
    """Warn of what holds for every set of groups, and so may be a fault of the model."""
    for kind, message in cautions[0].items():
        if all(kind in others for others in cautions):
            warn(message)
