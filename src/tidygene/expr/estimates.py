"""Questions about coefficients, contrasts and pairs of levels."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.variables import is_factor
from tidygene.design import contrast_text, factors, names
from tidygene.design.contrast_text import Written
from tidygene.design.contrasts import Contrast, Point, weights_cancel
from tidygene.design.names import unspaced
from tidygene.engine.arrays import BoolArray
from tidygene.errors import DesignError, LevelError, listing, quote
from tidygene.expr.checks import Cautions
from tidygene.expr.design import GroupDesign
from tidygene.expr.questions import Question
from tidygene.formula.parse import Formula, source_of, term_label
from tidygene.formula.syntax import Atom
from tidygene.formula.values import find_level, level_label
from tidygene.results import questions, tables
from tidygene.results.by_level import PairsByLevel
from tidygene.results.fit import Fit
from tidygene.results.inference import Options, unless_estimable

_OF_THE_GROUP = ("mean_expression", "nobs", "conf_level")


@dataclass(frozen=True)
class Row:
    """One row of estimates for each group that has it."""

    contrast: Contrast | None
    """None if these groups lack a level that it needs."""
    groups: BoolArray | np.bool_ = np.True_


@dataclass(frozen=True)
class EffectQuestion(Question):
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
class Coefficients(EffectQuestion):
    """All coefficients, or those of some labels, terms or variables."""

    terms: list[str] | None

    def named_factors(self, atoms: list[Atom]) -> list[Atom]:
        return in_labels(self.terms or [], atoms)

    def rows(self, design: GroupDesign, cautions: Cautions) -> dict[str, Row]:
        rows = {}
        for name in self.terms or map(term_label, design.formula.terms):
            chosen = coefficients_if_any(design, name, cautions)
            for label in (design.labels[i] for i in chosen):
                rows[label] = Row(Contrast.of(label), design.groups_with_coefficient[label])
            if not chosen:
                rows[name] = Row(None)
        return rows


class AtPoints(EffectQuestion):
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
class WrittenContrasts(AtPoints):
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
    """Each pair of the levels that a group has, at each of its levels of any other factors."""

    pairs: PairsByLevel

    def averaged_factors(self, design: GroupDesign) -> list[Atom]:
        atom, reference = factors.find_factor(design, self.pairs.factor).atom, self.pairs.reference
        level = (
            find_level(reference, design.codings[atom].levels) if reference is not None else None
        )
        some_lack_reference = level is not None and not design.groups_with([(atom, level)]).all()
        return [*super().averaged_factors(design), *([atom] if some_lack_reference else [])]

    def rows(self, design: GroupDesign, cautions: Cautions) -> dict[str, Row]:
        atoms = {atom.label: atom for atom in design.levels}
        rows = {}
        for label, (_, _, contrast) in self._found(design, cautions).items():
            points = [point for _, point in contrast.parts if not isinstance(point, str)]
            levels = [(atoms[name], level) for point in points for name, level in point]
            rows[label] = Row(contrast, design.groups_with(levels))
        return rows or {self.pairs.factor: Row(None)}

    def _found(
        self, design: GroupDesign, cautions: Cautions
    ) -> dict[str, tuple[str, Point, Contrast]]:
        """Give each row's pair, cell and contrast. Groups without the reference have none."""
        try:
            return self.pairs.rows(design)
        except LevelError as error:
            if factors.find_factor(design, self.pairs.factor).atom not in design.open_factors:
                raise
            cautions["lacking"] = f"Some groups have no pairs to compare. In one: {error}"
            return {}

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        table, design = super().table(fit, cautions), fit._fitted[0].design
        if not self.pairs.by or not (found := self._found(design, {})):
            return table
        pairs, cells, _ = zip(*found.values(), strict=True)
        index = table["term"].cast(pl.Enum(list(found))).to_physical()
        levels = [
            pl.Series(name, [level_label(cell[i][1]) for cell in cells])
            for i, name in enumerate(self.pairs.by)
        ]
        return table.with_columns(c.gather(index) for c in (*levels, pl.Series("term", pairs)))


def in_labels(texts: list[str], atoms: list[Atom]) -> list[Atom]:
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
    return bool(weights) and (interacts or not weights_cancel(weights))


def coefficients_if_any(design: GroupDesign, name: str, cautions: Cautions) -> list[int]:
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
        if len(coding.levels) != 1:
            continue
        for name, level in places:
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
