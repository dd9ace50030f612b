"""Fit the groups that polars hands to an expression, many at once but each as if it were alone.

polars may hand over any subset of the groups, so nothing here lets one group's result depend on
another group or on an earlier call.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.dataset import Dataset
from tidygene.data.roles import GROUP, Roles, check_columns, with_gaps
from tidygene.data.stratum import Unfitted
from tidygene.data.variables import is_factor, measure
from tidygene.design.matrix import Design, Samples
from tidygene.engine.status import Status
from tidygene.errors import DesignError, LevelError, warn
from tidygene.execution.batches import CountRules
from tidygene.execution.passes import Passes
from tidygene.expr import checks, structs
from tidygene.expr.checks import Cautions
from tidygene.expr.design import GroupDesign
from tidygene.expr.groups import GroupSet
from tidygene.expr.level_search import find_levels
from tidygene.expr.questions import Question
from tidygene.formula.parse import Formula
from tidygene.models.analysis import Analysis
from tidygene.parallel import Result, working
from tidygene.results import tables
from tidygene.results.fit import Fit
from tidygene.results.protocol import ResultSchema

Answer = tuple[pl.DataFrame, Cautions]
"""The table of a set of groups, and what they give cause to warn of."""

_SECONDS_BETWEEN_POLLS = 0.1
_POSITION = "tidygene position"


@dataclass(frozen=True)
class Family:
    """What an expression needs of a model family."""

    schema: ResultSchema
    fit: Callable[[Analysis], Fit[Any]]
    check: Callable[[Formula, GroupSet], None] | None = None
    """Refuses a response that the family cannot use."""


@dataclass(frozen=True)
class Specification:
    """The model for each group."""

    family: Family
    formula: Formula
    weights: str | None
    drops: bool

    @property
    def measures(self) -> tuple[str, ...]:
        """The columns of the response, and of the weights."""
        return (*self.formula.response.variables, *filter(None, [self.weights]))


@dataclass(frozen=True)
class GroupAnalysis(Analysis):
    """Groups that share a design. They are no study, so nothing is checked of them together."""

    groups: GroupSet = field(kw_only=True)

    def each_stratum(
        self,
        fit: Callable[[Passes, Design], Result],
        counts: CountRules | None = None,
        warns_of_design: bool = True,
        needs_replicates: bool = True,
    ) -> list[Result | Unfitted]:
        return [fit(*self._prepare(data, counts)) for data in self.dataset.strata]

    def _design(self, samples: Samples) -> Design:
        return GroupDesign.of_groups(self.formula, samples, self.drops, self.groups.levels)


def fit_groups(
    model: Specification, question: Question, dtype: pl.DataType, lists: pl.Series
) -> pl.Series:
    """Turn a column with each group's values into a column with each group's result."""
    groups = GroupSet.of(lists)
    if groups.batch.is_empty():
        return pl.Series(dtype=dtype).clear(len(lists))
    with working("expr", _interrupt_check()):
        schema = groups.batch.schema
        check_columns(schema, list(schema))
        if model.family.check is not None:
            model.family.check(model.formula, groups)
        for formula in question.formulas(model.formula):
            groups = checks.with_compared_levels(formula, groups)
        answers = [
            answer for part in groups.by_size() for answer in _answer(model, question, schema, part)
        ]
    checks.warn_of([cautions for _, cautions in answers])
    table = tables.stack([table for table, _ in answers])
    if len(answers) > 1:
        table = table.sort(GROUP, maintain_order=True)
    return structs.nest(table.drop(GROUP), table[GROUP].to_numpy(), len(lists), dtype)


def _interrupt_check() -> Callable[[], None]:
    """Make a function that raises KeyboardInterrupt after Ctrl-C.

    Python tells only its main thread, which is waiting for polars. But polars notes the signal,
    and then refuses to run any query, on any thread.
    """
    last = time.monotonic()

    def check() -> None:
        nonlocal last
        if time.monotonic() - last > _SECONDS_BETWEEN_POLLS:
            pl.LazyFrame({"x": [0]}).select(pl.col("x") + 1).collect(engine="in-memory")
            last = time.monotonic()

    return check


def _answer(
    model: Specification, question: Question, schema: pl.Schema, groups: GroupSet
) -> Iterator[Answer]:
    """Sort groups of about one size into sets that can share a design, and answer for each."""
    formula, groups = model.formula, groups.with_shared(model.formula.covariates)
    checks.check_text_columns(formula, schema, groups)
    complete, observed = groups.has_values(formula.covariates), groups.has_values(model.measures)
    if model.weights is not None:
        observed &= measure(groups.rows[model.weights]) > 0
    if (observed & ~complete).any():
        gaps = with_gaps(*(groups.column(name).to_frame() for name in formula.covariates))
        warn(f"Left out the rows with a null in {gaps}.")
    # A group that was never observed goes by the levels of its rows, and gets nulls for each.
    counted = complete & observed
    if not (is_observed := groups.have_any(counted)).all():
        counted |= complete & ~is_observed.repeat(groups.sizes)
    levels = find_levels(formula, schema, groups, complete, counted)
    groups = replace(groups, levels=levels)
    has_data = groups.have_any(complete)
    if not has_data.all():
        yield question.unfitted(groups.subset(np.flatnonzero(~has_data)), Status.NO_DATA), {}
        if not has_data.any():
            return
        groups = groups.subset(np.flatnonzero(has_data))
    needs_same_rows = question.needs_same_rows(formula, groups.batch, model.drops)
    named = question.named_factors(list(levels))
    for alike in groups.by_values(formula.covariates) if needs_same_rows else [groups]:
        for part in alike.by_baseline():
            scattered = [atom for atom, each in part.levels.items() if each.are_scattered()]
            for smaller in part.by_levels([*scattered, *named]):
                yield from _answer_together(model, question, smaller)


def _answer_together(
    model: Specification, question: Question, groups: GroupSet
) -> Iterator[Answer]:
    """Fit groups together or, if the levels of one would bear on another, in smaller sets."""
    differing = [atom for atom, levels in groups.levels.items() if levels.differ()]
    try:
        fit = _fit(model, groups)
    except LevelError:
        raise  # It is about a declared level, so no group could be fitted.
    except DesignError as error:
        if not differing:
            cautions = {"unfitted": f"Some groups were not fitted. In one: {error}"}
            yield question.unfitted(groups, Status.NO_DESIGN), cautions
            return
    else:
        design = fit._fitted[0].design
        if differing:
            differing = [atom for atom in question.averaged_factors(design) if atom in differing]
        if not differing:
            cautions = checks.of_design(design)
            if design.formula.random and (fit._fitted[0].status() == Status.TOO_FEW_GROUPS).all():
                cautions["random"] = (
                    "Some groups cannot estimate the variances of the random terms. A grouping "
                    "needs several levels, and more samples than levels."
                )
            yield question.table(fit, cautions), cautions
            return
    for part in groups.by_levels(differing):
        yield from _answer_together(model, question, part)


def _fit(model: Specification, groups: GroupSet) -> Fit[Any]:
    dataset = _lay_out(model, groups)
    return model.family.fit(
        GroupAnalysis(model.formula, dataset, model.weights, None, model.drops, None, groups=groups)
    )


def _lay_out(model: Specification, groups: GroupSet) -> Dataset:
    formula, rows, shared = model.formula, groups.rows, groups.shared
    factors = {name for name in formula.covariates if is_factor(groups.batch[name])}
    roles = Roles((GROUP,), (), (), model.measures, formula.covariates, formula.discrete | factors)
    if not shared.width:
        return Dataset.read(rows, roles)
    # Each position in a group is then a sample, and the shared columns need not be read again.
    positions = np.tile(np.arange(shared.height, dtype=np.uint32), len(groups.sizes))
    specific = tuple(name for name in formula.covariates if name not in shared)
    by_position = replace(roles, sample=(_POSITION,), covariates=specific)
    dataset = Dataset.read(rows.hstack([pl.Series(_POSITION, positions)]), by_position)
    (data,) = dataset.strata
    data = data.with_covariates(data.samples.drop(_POSITION).hstack(shared), roles)
    return replace(dataset, roles=roles, strata=[data], table=groups.batch.lazy())
