"""Answer an expression's question for groups that were fitted together.

A group gets the rows that it would get alone. What it lacks is a null row with a status, since
another group may have it; what no group could have, such as a misspelt term, is an error.
"""

import ast
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.roles import GROUP
from tidygene.data.variables import is_factor
from tidygene.design import contrast_text, names, nesting
from tidygene.design.contrast_text import Written
from tidygene.design.contrasts import Contrast
from tidygene.design.factors import pairs
from tidygene.design.nesting import Hypothesis
from tidygene.engine.arrays import BoolArray
from tidygene.engine.status import Status
from tidygene.errors import DesignError, LevelError, SameModelError, listing, quote
from tidygene.expr.checks import Cautions, nodes_of
from tidygene.expr.design import GroupDesign, unspaced
from tidygene.expr.groups import GroupSet
from tidygene.expr.level_search import may_be_factor
from tidygene.formula.functions import POOLING_FUNCTIONS
from tidygene.formula.parse import Formula, Term, parse, source_of, term_label
from tidygene.formula.syntax import Atom, function_of, variables_in
from tidygene.formula.values import find_level
from tidygene.results import questions, tables
from tidygene.results.fit import Fit
from tidygene.results.inference import Options, Test, unless_estimable

_OF_THE_GROUP = ("mean_expression", "nobs", "conf_level")


@dataclass(frozen=True)
class Row:
    """One row of estimates for each group that has it."""

    contrast: Contrast | None
    """None if these groups lack a level that it needs."""
    groups: BoolArray | np.bool_ = np.True_


class Question(ABC):
    """What a method of `tg.expr.Model` asks of each group."""

    def formulas(self, model: Formula) -> list[Formula]:
        """Give the model's formula, and any other that the question has."""
        return [model]

    def named_factors(self, atoms: list[Atom]) -> list[Atom]:
        """Name the factors whose coefficients it asks for by label."""
        return []

    def averaged_factors(self, design: GroupDesign) -> list[Atom]:
        """Name the factors whose every level bears on the answer."""
        return []

    def needs_same_rows(self, formula: Formula, rows: pl.DataFrame, drops: bool) -> bool:
        """Say whether groups can share a design only if they have the very same covariates.

        That is so for the mean of a factor, as in ``scale(flag)``, for knots that may lie
        outside a group's range, and for random slopes that may be coded from levels.
        """
        slopes = [atom for term in formula.random for effect in term.effects for atom in effect]
        if any(may_be_factor(atom, rows) for atom in slopes):
            return True
        for call in nodes_of(formula):
            if isinstance(call, ast.Call) and function_of(call) in POOLING_FUNCTIONS:
                keywords = {str(each.arg).replace(".", "_").lower() for each in call.keywords}
                has_free_knots = "knots" in keywords and "boundary_knots" not in keywords
                if has_free_knots or any(is_factor(rows[name]) for name in variables_in(call)):
                    return True
        return False

    @abstractmethod
    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        """Give the rows of each group in turn, and add to the cautions."""

    def unfitted(self, groups: GroupSet, status: Status) -> pl.DataFrame:
        """Give a row for each group, with nothing but its status."""
        statuses = tables.series("status", np.full(len(groups.starts), status))
        return pl.DataFrame([groups.batch[GROUP].gather(groups.starts), statuses])


@dataclass(frozen=True)
class Estimates(Question):
    """A question whose answer is a row for each of some contrasts."""

    options: Options

    @abstractmethod
    def rows(self, design: GroupDesign, cautions: Cautions) -> dict[str, Row]:
        """Give the rows by label."""

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        (stratum,) = fit._fitted
        rows = self.rows(stratum.design, cautions)
        stand_in = Contrast.of(stratum.design.labels[0])
        contrasts = [row.contrast or stand_in for row in rows.values()]
        columns = stratum.effects(contrasts, replace(self.options, unscaled=True))
        columns["conf_level"] = np.array([self.options.conf_level])
        lacking = np.array([[row.contrast is None] for row in rows.values()])
        if lacking.any():
            status = unless_estimable(columns.pop("status"), lacking)
            for name in columns.keys() - _OF_THE_GROUP:
                columns[name] = np.where(lacking, np.nan, columns[name])
            columns["status"] = status
        columns = stratum.carried() | columns
        table = tables.gene_table(stratum.data, list(rows), columns)
        if all(row.groups.all() for row in rows.values()):
            return table
        has_row = np.stack(np.broadcast_arrays(*(row.groups for row in rows.values())), axis=1)
        return table.filter(has_row.reshape(-1))


@dataclass(frozen=True)
class Coefficients(Estimates):
    """All coefficients, or those of some labels, terms or variables."""

    terms: list[str] | None

    def named_factors(self, atoms: list[Atom]) -> list[Atom]:
        return _in_labels(self.terms or [], atoms)

    def rows(self, design: GroupDesign, cautions: Cautions) -> dict[str, Row]:
        rows = {}
        for name in self.terms or map(term_label, design.formula.terms):
            chosen = _coefficients_named(design, name, cautions)
            for label in (design.labels[i] for i in chosen):
                rows[label] = Row(Contrast.of(label), design.groups_with_coefficient[label])
            if not chosen:
                rows[name] = Row(None)
        return rows


class AtPoints(Estimates):
    """Estimates at points of the design, which average over the levels that they leave out."""

    def needs_same_rows(self, formula: Formula, rows: pl.DataFrame, drops: bool) -> bool:
        """Points need them also if aliased columns are dropped, or with ``I(arm == "B")``."""
        computed = [n for atom in formula.atoms if not source_of(atom) for n in atom.variables]
        computes_on_factor = any(is_factor(rows[name]) for name in computed)
        return drops or computes_on_factor or super().needs_same_rows(formula, rows, drops)

    def averaged_factors(self, design: GroupDesign) -> list[Atom]:
        if design.drops:  # The columns of a level that a group lacks would be dropped, not null.
            return design.open_factors
        contrasts = [row.contrast for row in self.rows(design, {}).values() if row.contrast]
        return [a for a in design.open_factors if any(_averages(design, c, a) for c in contrasts)]


@dataclass(frozen=True)
class Contrasts(AtPoints):
    """Contrasts by name, however they are written."""

    written: Mapping[str, Written]

    def rows(self, design: GroupDesign, cautions: Cautions) -> dict[str, Row]:
        rows = {}
        # A contrast that is zero whatever the data is an error, but not if it is the rows of these
        # groups that make it so, as one value of age does in poly(age, 2).
        has_basis = any(coding.width for coding in design.codings.values())
        may_vanish = has_basis and len(design.shared_basis.aliased) > 0
        for name, find in questions.contrasts(self.written).items():
            try:
                contrast = contrast_text.read(design, self.written[name])
                _check_single_levels(design, contrast)
                rows[name] = Row(contrast if may_vanish else find(design)[name])
            except LevelError as error:
                _check_could_be_levels(design, self.written[name], error)
                cautions["lacking"] = f"Some groups get nulls for {quote(name)}. In one: {error}"
                rows[name] = Row(None)
        return rows


@dataclass(frozen=True)
class Pairs(AtPoints):
    """Each pair of the levels that a group has."""

    factor: str

    def rows(self, design: GroupDesign, cautions: Cautions) -> dict[str, Row]:
        atoms = {atom.label: atom for atom in design.levels}
        rows = {}
        for label, contrast in pairs(design, self.factor).items():
            points = [point for _, point in contrast.parts if not isinstance(point, str)]
            levels = [(atoms[name], level) for point in points for name, level in point]
            rows[label] = Row(contrast, design.groups_with(levels))
        return rows or {self.factor: Row(None)}


@dataclass(frozen=True)
class Tests(Question):
    """The comparison of nested models."""

    test: Test
    reduced: str | None
    drop: list[str] = field(default_factory=list)

    def formulas(self, model: Formula) -> list[Formula]:
        if not isinstance(self.reduced, str) or "~" not in self.reduced:
            return [model]
        return [
            model,
            parse(self.reduced, model.functions, needs_response=False, allows_random=True),
        ]

    def named_factors(self, atoms: list[Atom]) -> list[Atom]:
        return _in_labels(self.drop, atoms)

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        (stratum,) = fit._fitted
        if self.drop:
            hypotheses = [_dropping(stratum.design, self.drop, cautions)]
        elif self.reduced is None:
            hypotheses = nesting.each_term(stratum.design)
        else:
            reduced = questions.reduced_design(fit._dataset, stratum, self.reduced)
            assert isinstance(reduced, GroupDesign)
            hypotheses = [_against(stratum.design, reduced)]
        if self.test != "anova" and stratum.is_small_for_chi_square():
            cautions["liberal"] = (
                f"With under 10 residual df, the chi-square reference of {self.test}() is liberal: "
                "it gives too many small p-values. anova() corrects for that."
            )
        columns = stratum.carried() | stratum.tests(hypotheses, self.test)
        return tables.gene_table(stratum.data, [each.label for each in hypotheses], columns)


class Glance(Question):
    """Measures of fit."""

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        (stratum,) = fit._fitted
        columns = stratum.glance()
        # A level that only other groups have is not a coefficient that this one fails to estimate.
        width = sum(has.astype(int) for has in stratum.design.groups_with_coefficient.values())
        is_whole = columns["nobs"] - columns["df_residual"] == width
        is_ok = is_whole & (columns["status"] == Status.NOT_ESTIMABLE)
        columns["status"] = np.where(is_ok, int(Status.OK), columns["status"])
        return tables.gene_table(stratum.data, None, columns)


@dataclass(frozen=True)
class EachRow(Question):
    """One column of ``augment``."""

    column: str

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        return fit.augment().select(GROUP, value=self.column)

    def unfitted(self, groups: GroupSet, status: Status) -> pl.DataFrame:
        return groups.rows.select(GROUP)


def _in_labels(texts: list[str], atoms: list[Atom]) -> list[Atom]:
    """Name the factors that have a level in one of these labels."""
    return [atom for atom in atoms if f"{unspaced(atom.label)}[" in unspaced("".join(texts))]


def _averages(design: GroupDesign, contrast: Contrast, factor: Atom) -> bool:
    """Say whether a contrast is averaged over a factor's levels, in a way that does not cancel."""
    its_names = {factor.label, *factor.variables}
    weights = [
        weight
        for weight, point in contrast.parts
        if not isinstance(point, str) and not its_names & dict(point).keys()
    ]
    interacts = any(len(term) > 1 and factor in term for term in design.formula.terms)
    return bool(weights) and (interacts or abs(sum(weights)) > 1e-13 * sum(map(abs, weights)))


def _coefficients_named(design: GroupDesign, name: str, cautions: Cautions) -> list[int]:
    """Find the coefficients with this name. There may be none, if the groups lack levels."""
    try:
        return names.coefficients_named(design, name)
    except DesignError as error:
        if design.unknown_part(name):
            raise _with_advice(design, name, error) from None
        cautions["lacking"] = f"Some groups get nulls for {quote(name)}. In one: {error}"
        return []


def _check_single_levels(design: GroupDesign, contrast: Contrast) -> None:
    """Refuse another level of a factor that has just one, and so no column that would notice."""
    places = [place for _, point in contrast.parts if not isinstance(point, str) for place in point]
    for atom, coding in design.given.items():
        for name, level in places if len(coding.levels) == 1 else ():
            if name in (atom.label, source_of(atom)) and find_level(level, coding.levels) is None:
                raise LevelError(f"{quote(name)} has no level {quote(level)}.")


def _check_could_be_levels(design: GroupDesign, written: Written, error: LevelError) -> None:
    """Raise the error, unless the level that is missing could be one that another group has."""
    indirect = [atom for atom in design.codings if source_of(atom) is None]
    free = [*design.open_factors, *indirect]
    if isinstance(written, Contrast):
        named = {n for _, point in written.parts if not isinstance(point, str) for n, _ in point}
        could_be = any(named & {atom.label, *atom.variables} for atom in free)
    else:
        texts = [written] if isinstance(written, str) else list(written)
        left = "".join(map(design.unknown_part, texts))
        could_be = bool(design.open_factors) and "[" not in left
    if not could_be:
        raise _with_advice(design, str(written), error) from None


def _with_advice(design: GroupDesign, text: str, error: DesignError) -> DesignError:
    """Add the remedy, if the text has a label that would mean different things in two groups."""
    undeclared = [atom.label for atom, levels in design.levels.items() if levels.has_own_baseline]
    if not any(f"{label}[T." in text for label in undeclared):
        return error
    return DesignError(
        f"In an expression each group has its own baseline of {listing(undeclared)}, which labels "
        f"spell out, as in arm[C - A]. So {quote(text)} names no coefficient. For one baseline and "
        'the labels of tg.lm, cast the column to pl.Enum, or name the baseline: relevel(arm, "A").'
    )


def _dropping(design: GroupDesign, dropped: list[str], cautions: Cautions) -> Hypothesis:
    """Drop terms or coefficients. Groups with nothing to drop get a test with no df."""
    found = {name: _coefficients_named(design, name, cautions) for name in dropped}
    if all(chosen for name, chosen in found.items() if "[" in name):
        try:
            return nesting.dropping(design, dropped)
        except SameModelError as error:
            cautions["same model"] = f"Some groups get a null test. In one: {error}"
    return Hypothesis(" + ".join(dropped), design, design)


def _against(design: GroupDesign, reduced: GroupDesign) -> Hypothesis:
    """Make the test of a reduced formula, labelled from the two formulas and not from the rows."""
    full_terms, kept = dict(_spans(design)), dict(_spans(reduced))
    if any(all(is_factor for _, is_factor in span) for span in kept):
        kept[frozenset()] = ()  # a mean for each level spans the intercept
    lost = [term_label(term) for span, term in full_terms.items() if span not in kept]
    if not lost:
        return nesting.against(design, reduced)  # which says why the formulas are no test
    if not dict(_spans(reduced)).keys() <= full_terms.keys():
        with contextlib.suppress(SameModelError):
            nesting.against(design.with_sample_levels(), reduced.with_sample_levels())
    return Hypothesis(" + ".join(lost), design, reduced)


def _spans(design: GroupDesign) -> Iterator[tuple[frozenset[Any], Term]]:
    """Give each term, after a key that is the same for ``C(dose)`` and ``factor(dose)``."""
    for term in design.formula.terms:
        parts = ((source_of(a) or a, bool(design.codings[a].levels)) for a in term)
        yield frozenset(parts), term
