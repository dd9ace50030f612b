"""Checks and warnings for a batch of groups, which may be any few of a study's.

An error must be one that the whole study would raise too, so a check that judges groups together
needs enough of them. A warning speaks of groups, and gives no count, since polars may call again.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.special import chdtr

from tidygene.data import variables
from tidygene.data.roles import GROUP
from tidygene.data.scales import LARGEST_LOG, warn_of_thousands_points
from tidygene.engine.arrays import FloatArray
from tidygene.errors import DataError, quote, suggestion, warn
from tidygene.expr.design import GroupDesign
from tidygene.expr.groups import GroupSet
from tidygene.formula.evaluate import evaluate
from tidygene.formula.functions import numbers
from tidygene.formula.parse import Formula
from tidygene.formula.values import level_label, sorted_levels
from tidygene.models.cautions import outcome_of_confounding
from tidygene.models.libraries import warn_of_ignored_depth

Cautions = dict[str, str]
"""Warnings, by kind."""

_FEWEST_TO_JUDGE = 10


def check_text_columns(formula: Formula, schema: pl.Schema, groups: GroupSet) -> None:
    """Refuse text that was probably not meant as levels, such as ages."""
    sizes = groups.sizes
    for name in formula.covariates:
        if schema[name] in (pl.String, pl.Categorical):
            levels = sorted_levels(groups.column(name).unique().drop_nulls())
            # One group that has lost rows may show each donor's number once, as if it were an age.
            mostly_unique = len(sizes) >= _FEWEST_TO_JUDGE and 2 * len(levels) > sizes.max()
            variables.check_text(name, tuple(levels), name in formula.discrete, mostly_unique)


def check_counts(formula: Formula, groups: GroupSet, needs_depth: bool) -> None:
    """Check a count model's response and, if it ``needs_depth``, that its offset can be that."""
    rows = groups.rows
    columns = {name: variables.measure(rows[name])[:, None] for name in formula.response.variables}
    counts = numbers(evaluate(formula.response, columns, formula.functions)).reshape(-1)
    if (counts % 1 > 0).any() and not (counts < 0).any():
        _check_not_logs(counts, rows[GROUP])
        warn_of_thousands_points(counts)
    if needs_depth and formula.offsets:
        _check_offset(formula, groups)


def _check_offset(formula: Formula, groups: GroupSet) -> None:
    """Warn of an offset that cannot stand for sequencing depth."""
    names = {name for atom in formula.offsets for name in atom.variables}
    varies = np.zeros(len(groups.sizes), bool)
    for name in names:
        column = groups.rows[name]
        first = column.gather(groups.first_rows.repeat(groups.sizes))
        varies |= groups.have_any(column.ne_missing(first).to_numpy())
    if not varies.any() and groups.sizes.max() > 1:
        warn_of_ignored_depth("In some groups the offset is the same in every row")


def _check_not_logs(counts: FloatArray, group: pl.Series) -> None:
    """Refuse log values given as counts. A few rare genes' estimated counts look much the same."""
    if np.fmax.reduce(counts) > LARGEST_LOG:
        return
    y = pl.col("y")
    varying = (
        pl.DataFrame({GROUP: group, "y": counts}, nan_to_null=True)
        .group_by(GROUP)
        .agg(df=y.count() - 1.0, dispersion=y.var() / y.mean())
        .filter(pl.col("dispersion").fill_nan(None) > 0)
    )
    evidence = f"they are fractional, vary little, and none is above {LARGEST_LOG}"
    remedy = "Count models need raw or estimated counts. For log values, use tg.expr.lm."
    # Counts vary at least as much as Poisson counts do, and logs far less.
    df, dispersion = varying["df"].to_numpy(), varying["dispersion"].to_numpy()
    p_value = chdtr(df.sum(), df @ dispersion)
    if varying.height >= _FEWEST_TO_JUDGE and p_value < 1e-12:
        raise DataError(f"These look like log values, not counts: {evidence}. {remedy}")
    if p_value < 0.01:
        warn(f"Some groups may hold log values: {evidence}. {remedy}")


def nodes_of(formula: Formula) -> Iterator[ast.AST]:
    """Walk the syntax trees of a formula's right-hand side."""
    for atom in formula.all_atoms:
        yield from ast.walk(atom.tree)


def with_compared_levels(formula: Formula, groups: GroupSet) -> GroupSet:
    """Give each text column the levels that the formula compares it with, as in ``arm == "B"``."""
    rows, compared = groups.batch, defaultdict(set)
    for node in nodes_of(formula):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            sides = node.left, node.comparators[0]
            for column, constant in (sides, sides[::-1]):
                if isinstance(column, ast.Name) and isinstance(constant, ast.Constant):
                    compared[column.id].add(level_label(constant.value))
    for name, levels in compared.items():
        if rows.schema[name] in (pl.String, pl.Categorical):
            present = set(rows[name].unique().drop_nulls())
            for level in levels - present:
                warn(
                    f"The formula compares {quote(name)} with {quote(level)}, which some groups "
                    f"lack. {suggestion(level, sorted(present))}"
                )
            dtype = pl.Enum(sorted_levels(present | levels))
            rows = rows.with_columns(rows[name].cast(pl.String).cast(dtype))
    return replace(groups, batch=rows)


def of_design(design: GroupDesign) -> Cautions:
    """Say what is amiss with a design for all of its groups. Their statuses say so too."""
    cautions = {}
    equations = [each for each in design.dependencies() if not each.endswith("0 in every sample")]
    if equations:
        cautions["confounded"] = (
            f"Terms are confounded in some groups. In one: {'; '.join(equations[:3])}. "
            + outcome_of_confounding(design)
        )
    if design.shared_basis.rank >= design.samples:
        cautions["replication"] = (
            "Some groups have no replication: they have as many coefficients as rows, so no "
            "variance can be estimated for their tests."
        )
    for atom, coding in design.given.items():
        present = None if design.levels[atom].has_own_baseline else design.sample_levels(atom)
        if present is not None and coding.levels[0] not in present:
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
