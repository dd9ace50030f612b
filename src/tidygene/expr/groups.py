"""Fit the groups that polars hands to an expression, many at once but each as if it were alone.

polars may hand over any subset of the groups, so nothing here lets one group's result depend on
another group or on an earlier call.
"""

import ast
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.dataset import Dataset
from tidygene.data.keys import encode
from tidygene.data.roles import GROUP, Roles, check_columns, pick
from tidygene.data.variables import is_factor, measure
from tidygene.design.matrix import Design, Samples
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.engine.status import Status
from tidygene.errors import DesignError, LevelError, quote, suggestion, warn
from tidygene.execution.batches import CountRules
from tidygene.execution.passes import Passes, Workers
from tidygene.expr import checks, structs
from tidygene.expr.design import GroupDesign
from tidygene.expr.levels import GroupSet, find_levels, positions_of_each
from tidygene.expr.questions import Cautions, Contrasts, EachRow, Pairs, Question
from tidygene.formula.functions import POOLING_FUNCTIONS
from tidygene.formula.parse import Formula, source_of
from tidygene.formula.syntax import function_of, variables_in
from tidygene.formula.values import level_label, sorted_levels
from tidygene.models.analysis import Aliased, Analysis, Result
from tidygene.models.counts.glm_nb import fit_negative_binomial
from tidygene.models.linear.lm import fit_linear
from tidygene.parallel import working
from tidygene.results import tables
from tidygene.results.fit import Fit
from tidygene.results.protocol import Unfitted

_SECONDS_BETWEEN_POLLS = 0.1


@dataclass(frozen=True)
class Specification:
    """The model for each group."""

    formula: Formula
    counts: bool
    weights: str | None
    aliased: Aliased

    @property
    def measures(self) -> tuple[str, ...]:
        """The columns of the response, and of the weights."""
        assert self.formula.response is not None
        return (*self.formula.response.variables, *filter(None, [self.weights]))


@dataclass(frozen=True)
class GroupStudy(Analysis):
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
    model: Specification, question: Question, dtype: pl.DataType, groups: pl.Series
) -> pl.Series:
    """From a list column with each group's rows, to a column with each group's result."""
    sizes = groups.list.len().fill_null(0).to_numpy().astype(np.int64)
    if not sizes.any():
        return pl.Series(dtype=dtype).clear(len(groups))
    with working("expr", _interrupt_check()):
        rows = groups.explode(empty_as_null=False, keep_nulls=False).struct.unnest()
        check_columns(rows.schema, rows.columns)
        checks.check_text(model.formula, rows, sizes)
        if model.counts:
            checks.check_not_logs(model.formula, rows, sizes)
        schema = rows.schema
        for formula in question.formulas(model.formula):
            rows = _with_compared_levels(formula, rows)
        answers = list(_Batch(model, question, schema, rows, sizes).answers())
    checks.warn_of([cautions for _, cautions in answers])
    table = tables.stack([table for table, _ in answers])
    if len(answers) > 1:
        table = table.sort(GROUP, maintain_order=True)
    return structs.nest(table.drop(GROUP), table[GROUP].to_numpy(), len(groups), dtype)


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


@dataclass(frozen=True)
class _Batch:
    """The rows of all the groups in one call, one group after another."""

    model: Specification
    question: Question
    schema: pl.Schema
    """As the user gave it: a text column in ``rows`` may have become an Enum."""
    rows: pl.DataFrame
    sizes: IntArray

    def answers(self) -> Iterator[tuple[pl.DataFrame, Cautions]]:
        """The table of each set of groups, with what it gives cause to warn of."""
        formula, starts = self.model.formula, self.sizes.cumsum() - self.sizes
        complete = _has_values(self.rows, formula.covariates)
        observed = _has_values(self.rows, self.model.measures)
        if self.model.weights is not None:
            observed = observed & (measure(self.rows[self.model.weights]) > 0)
        if (observed & ~complete).any():
            warn(checks.left_out(pick(self.rows, formula.covariates).filter(observed)))
        has_data = _any_in_each(complete, self.sizes)
        if not has_data.all():
            yield self._unfitted(np.flatnonzero(~has_data & (self.sizes > 0)), Status.NO_DATA), {}
        # A group that was never observed goes by the levels of its rows, and gets nulls for each.
        counted = complete & observed
        if not counted.all():
            counted |= complete & ~_any_in_each(counted, self.sizes).repeat(self.sizes)
        take = partial(_row_numbers, starts, self.sizes)
        for numbers in _of_similar_size(np.flatnonzero(has_data), self.sizes):
            chosen, sizes = take(numbers), self.sizes[numbers]
            rows = self.rows[chosen]
            levels = find_levels(
                formula, self.schema, rows, sizes, complete[chosen], counted[chosen]
            )
            same_rows = [_row_hashes(formula, rows, sizes)] if self._needs_same_rows() else []
            for groups in GroupSet(numbers, levels).by_baseline(*same_rows):
                scattered = [atom for atom, each in groups.levels.items() if each.are_scattered()]
                named = self.question.named_factors(list(levels))
                for part in groups.by_levels([*scattered, *named]):
                    yield from self._answer(part, take)

    def _answer(
        self, groups: GroupSet, take: Callable[[IntArray], slice | IntArray]
    ) -> Iterator[tuple[pl.DataFrame, Cautions]]:
        """Fit groups together or, if the levels of one would bear on another, in smaller sets."""
        differing = [atom for atom, levels in groups.levels.items() if levels.differ()]
        try:
            fit = self._fit(groups, self.rows[take(groups.numbers)])
        except LevelError:
            raise  # about a declared level, so no group could be fitted
        except DesignError as error:
            if not differing:
                cautions = {"unfitted": f"Some groups were not fitted. In one: {error}"}
                yield self._unfitted(groups.numbers, Status.NO_DESIGN), cautions
                return
        else:
            design = fit._fitted[0].design
            if differing:
                differing = [a for a in self.question.averaged_factors(design) if a in differing]
            if not differing:
                cautions = checks.of_design(design)
                yield self.question.table(fit, cautions), cautions
                return
        for part in groups.by_levels(differing):
            yield from self._answer(part, take)

    def _fit(self, groups: GroupSet, rows: pl.DataFrame) -> Fit[Any]:
        model, formula = self.model, self.model.formula
        rows = rows.hstack([self._numbers(groups.numbers, each_row=True)])
        discrete = formula.discrete | {n for n in formula.covariates if is_factor(rows[n])}
        roles = Roles((GROUP,), (), (), model.measures, formula.covariates, discrete)
        dataset, drops = Dataset.read(rows, roles), model.aliased == "drop"
        analysis = GroupStudy(
            formula, dataset, model.weights, None, drops, Workers(), groups=groups
        )
        return (
            fit_negative_binomial(analysis, "per_gene", None)
            if model.counts
            else fit_linear(analysis)
        )

    def _numbers(self, numbers: IntArray, each_row: bool) -> pl.Series:
        repeats = self.sizes[numbers] if each_row else 1
        return pl.Series(GROUP, numbers.astype(np.uint32).repeat(repeats))

    def _unfitted(self, numbers: IntArray, status: Status) -> pl.DataFrame:
        """A row for each group with its status alone, or a null for each of its rows."""
        groups = self._numbers(numbers, isinstance(self.question, EachRow))
        return pl.DataFrame([groups, tables.series("status", np.full(len(groups), status))])

    def _needs_same_rows(self) -> bool:
        """Whether groups can share a design only if they have the very same covariates.

        That is so for the mean of a factor, as in ``scale(flag)``; for knots that may lie outside
        a group's range; for a point at a level of a column that the formula only computes on; and
        for a contrast of aliased columns that are dropped.
        """
        formula = self.model.formula
        factors = {name for name in formula.covariates if is_factor(self.rows[name])}
        if isinstance(self.question, Contrasts | Pairs):
            computed = [atom for atom in formula.atoms if source_of(atom) is None]
            if self.model.aliased == "drop" or any(factors & set(a.variables) for a in computed):
                return True
        for call in _nodes(formula):
            if isinstance(call, ast.Call) and function_of(call) in POOLING_FUNCTIONS:
                keywords = {str(each.arg).replace(".", "_").lower() for each in call.keywords}
                has_free_knots = "knots" in keywords and "boundary_knots" not in keywords
                if has_free_knots or factors & set(variables_in(call)):
                    return True
        return False


def _nodes(formula: Formula) -> Iterator[ast.AST]:
    for atom in (*formula.atoms, *formula.offsets):
        yield from ast.walk(atom.tree)


def _with_compared_levels(formula: Formula, rows: pl.DataFrame) -> pl.DataFrame:
    """Give each text column the levels that the formula compares it with, as in ``arm == "B"``."""
    compared = defaultdict(set)
    for node in _nodes(formula):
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
    return rows


def _has_values(rows: pl.DataFrame, names: tuple[str, ...]) -> BoolArray:
    """The rows that have no null or NaN in these columns."""
    present = np.ones(rows.height, bool)
    for column in pick(rows, names):
        if column.has_nulls():
            present &= column.is_not_null().to_numpy()
        if column.dtype.is_float() and math.isnan(column.sum()):
            present &= column.is_not_nan().fill_null(False).to_numpy()
    return present


def _any_in_each(flags: BoolArray, sizes: IntArray) -> BoolArray:
    """Whether each group has a row with the flag."""
    if flags.all():
        return sizes > 0
    ends = sizes.cumsum()
    before = np.append(0, flags.cumsum())
    found: BoolArray = before[ends] > before[ends - sizes]
    return found


def _of_similar_size(numbers: IntArray, sizes: IntArray) -> list[IntArray]:
    """Sort groups by the power of two above their size, so that padding at most doubles them."""
    if not len(numbers):
        return []
    powers = np.ceil(np.log2(sizes[numbers] / sizes[numbers].max())).astype(int)
    return [numbers[chosen] for chosen in positions_of_each(encode(pl.DataFrame([powers])))]


def _row_numbers(starts: IntArray, sizes: IntArray, numbers: IntArray) -> slice | IntArray:
    """The rows of some groups: a slice, which needs no copy, if the groups are consecutive."""
    starts, sizes = starts[numbers], sizes[numbers]
    if starts[-1] + sizes[-1] - starts[0] == sizes.sum():
        return slice(starts[0], starts[-1] + sizes[-1])
    rows: IntArray = np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes)).repeat(sizes)
    return rows


def _row_hashes(formula: Formula, rows: pl.DataFrame, sizes: IntArray) -> IntArray:
    """A number for each group that is equal if their covariates are, in any order."""
    hashes = pick(rows, formula.covariates).hash_rows().to_numpy()
    sums: IntArray = np.add.reduceat(hashes, sizes.cumsum() - sizes).view(np.int64)
    return sums
