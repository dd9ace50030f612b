"""Contrasts: weighted sums of coefficients and of points of the design."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from itertools import combinations, product
from numbers import Number, Real
from typing import Any

import numpy as np

from tidygene.design import names
from tidygene.design.coding import Coding
from tidygene.design.matrix import Design, stacked
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, DesignError, LevelError, listing, quote, suggestion
from tidygene.formula.evaluate import LARGEST, check_finite, evaluate
from tidygene.formula.functions import mean
from tidygene.formula.parse import source_of
from tidygene.formula.values import (
    Factor,
    NumericColumns,
    Value,
    Variable,
    Variables,
    array_of,
    find_level,
    level_label,
    with_array,
)

MOST_PAIRED_LEVELS = 100

Point = tuple[tuple[str, Any], ...]
"""Values of some of the variables."""


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of points of the design. Make one with `at`, and combine by ``+ - * /``."""

    parts: tuple[tuple[float, Point | str], ...]
    """Each weight with its point, or with the label of its coefficient."""

    @classmethod
    def of(cls, label: str) -> "Contrast":
        """One coefficient."""
        return cls(((1.0, label),))

    @property
    def coefficient(self) -> str | None:
        """Its label, if this is just one coefficient."""
        (weight, part), *others = self.parts
        return part if isinstance(part, str) and weight == 1 and not others else None

    def __add__(self, other: "Contrast") -> "Contrast":
        if not isinstance(other, Contrast):
            if isinstance(other, int) and other == 0:  # where sum() starts
                return self
            raise ArgumentError(
                f"A contrast is tested against zero, so {other!r} cannot be added to it or taken "
                "from it. To test against a smallest effect, pass threshold=."
            )
        return Contrast(self.parts + other.parts)

    __radd__ = __add__

    def __neg__(self) -> "Contrast":
        return self * -1

    def __sub__(self, other: "Contrast") -> "Contrast":
        return -(-self + other)

    def __rsub__(self, other: "Contrast") -> "Contrast":
        return -self + other

    def __mul__(self, factor: float) -> "Contrast":
        if not _is_number(factor):
            raise ArgumentError(
                f"A contrast can only be scaled by a finite number, not {factor!r}."
            )
        parts = tuple((weight * float(factor), part) for weight, part in self.parts)
        if not all(weight == 0 or 1 / LARGEST < abs(weight) < LARGEST for weight, _ in parts):
            raise ArgumentError(
                f"A contrast's weights must be between {1 / LARGEST:g} and {LARGEST:g} in size."
            )
        return Contrast(parts)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Contrast":
        if not _is_number(divisor) or divisor == 0:
            raise ArgumentError(f"A contrast cannot be divided by {divisor!r}.")
        return self * (1 / divisor)

    def __repr__(self) -> str:
        words = []
        for weight, part in self.parts:
            if not isinstance(part, str):
                part = f"at({', '.join(f'{name}={quote(value)}' for name, value in part)})"
            size = "" if abs(weight) == 1 else f"{abs(weight):.4g} * "
            words.append(f"{'-' if weight < 0 else '+'} {size}{part}")
        return " ".join(words).removeprefix("+ ")


def _is_number(value: Any) -> bool:
    number = value.item() if isinstance(value, np.generic) else value
    return isinstance(value, Real) and bool(abs(number) < LARGEST)


def at(**values: Any) -> Contrast:
    """Name a point of the design, whatever its coding.

    Factors that are left out are averaged evenly, and numbers are held at their mean. For a column
    whose name is no Python name, write ``at(**{"cell.type": "B"})``.

    Examples:
        >>> at(genotype="KO", age=28) - at(genotype="WT", age=28)
        at(genotype="KO", age=28) - at(genotype="WT", age=28)
    """
    for name, value in values.items():
        if not isinstance(value, str | Number | np.generic | date | time | timedelta):
            raise ArgumentError(f"at() takes one value for {quote(name)}, not {value!r}.")
    return Contrast(((1.0, tuple(values.items())),))


def level_points(coding: Coding) -> dict[str, Contrast]:
    """The point of each level of a factor, by the level's label."""
    return {level_label(level): at(**{coding.atom.label: level}) for level in coding.levels}


def pairs(design: Design, factor: str) -> dict[str, Contrast]:
    """Each level of a factor less each earlier one."""
    term = names.find_term(design, factor) or ()
    if len(term) > 1:
        raise DesignError(
            f"{quote(factor)} is an interaction, but pairwise() takes one factor. "
            "Compare its cells with contrast() and tg.at(...)."
        )
    atoms = term or names.atoms_of(design, factor)
    codings = [design.codings[atom] for atom in atoms if design.codings[atom].levels]
    if not atoms:
        raise names.unknown(design, factor)
    if not codings:
        raise DesignError(
            f"{quote(factor)} is a number in this model, so it has no pairs of levels. "
            f"Write C({factor}) in the formula to make it a factor."
        )
    if len(codings[0].levels) > MOST_PAIRED_LEVELS:
        raise DesignError(
            f"{quote(factor)} has {len(codings[0].levels):,} levels; the limit for all pairs is "
            f"{MOST_PAIRED_LEVELS}. Name the pairs that you want in contrast()."
        )
    points = level_points(codings[0])
    return {f"{b} - {a}": points[b] - points[a] for a, b in combinations(points, 2)}


def contrast_rows(
    design: Design, contrasts: list[Contrast], gene_specific: Variables
) -> FloatArray:
    """Contrasts × coefficients × genes. A gene's own covariates are held at its own mean."""
    rows: dict[Point | str, FloatArray] = {}
    result = []
    for contrast in contrasts:
        total, size = np.zeros((len(design.labels), 1)), np.zeros((len(design.labels), 1))
        for weight, part in contrast.parts:
            if part not in rows:
                rows[part] = _row(design, part, {**gene_specific, **design.shared})
            total, size = total + weight * rows[part], size + abs(weight * rows[part])
        result.append(np.where(abs(total) > 1e-13 * size, total, 0))
    return stacked([row[None] for row in result])


def _row(design: Design, part: Point | str, variables: Variables) -> FloatArray:
    if isinstance(part, str):
        return np.array([[label == part] for label in design.labels], np.float64)
    point = _completed(design, part)

    def columns(coding: Coding, reduced: bool) -> FloatArray:
        values = coding.columns(_value_at(design, coding, point, variables), reduced)
        averaged: FloatArray = values.mean(axis=1, keepdims=True)
        return averaged

    return stacked(list(design.multiply(columns, 1)))[:, 0]


def _completed(design: Design, part: Point) -> dict[str, Any]:
    """The point, with a level under every name that it has: both ``dose`` and ``C(dose)``."""
    point = dict(part)
    sources = {atom.label: source_of(atom) for atom, c in design.codings.items() if c.levels}
    known = [*(name for atom in design.codings for name in atom.variables), *sources]
    for name, level in part:
        if name not in known:
            raise DesignError(f"The model has no variable {quote(name)}. {suggestion(name, known)}")
        source = sources.get(name)
        if source is not None:
            point.setdefault(source, level)
    return {label: point[name] for label, name in sources.items() if name in point} | point


def _value_at(
    design: Design, coding: Coding, point: Mapping[str, Any], variables: Variables
) -> Value:
    """The atom's value at the point: a row for each combination of the levels left open."""
    atom = coding.atom
    if coding.levels and (atom.label in point or not set(atom.variables) & set(point)):
        every = Factor(np.arange(len(coding.levels))[:, None], coding.levels)
        return replace(every, codes=np.array(_options(atom.label, every, point)))
    grid = product(*(_options(name, variables[name], point) for name in atom.variables))
    extended = {}
    for name, rows in zip(atom.variables, zip(*grid, strict=True), strict=True):
        array = array_of(variables[name])
        added = np.broadcast_to(np.array(rows), (len(rows), array.shape[1]))
        extended[name] = with_array(variables[name], np.vstack([array, added]))
    value = evaluate(atom, extended, design.formula.functions, design.samples)
    check_finite(atom, value, extended)
    if isinstance(value, NumericColumns):
        return NumericColumns(value.values[:, design.samples :])
    value = with_array(value, array_of(value)[design.samples :])
    if isinstance(value, Factor) and not set(value.used()) <= set(coding.levels):
        raise LevelError(f"No sample has {quote(atom.label)} = {listing(value.used())}.")
    return value


def _options(name: str, variable: Variable, point: Mapping[str, Any]) -> list[Any]:
    """The rows that a variable takes at a point."""
    if isinstance(variable, Factor):
        levels = variable.used()
        if name in point:
            level = find_level(point[name], levels)
            if level is None:
                offer = suggestion(point[name], map(level_label, levels))
                raise LevelError(f"{quote(name)} has no level {quote(point[name])}. {offer}")
            levels = [level]
        position = {level: i for i, level in enumerate(variable.levels)}
        return [[position[level]] for level in levels]
    if name not in point:
        return [mean(variable, slice(None))[0]]
    if not _is_number(point[name]):
        raise DesignError(f"{quote(name)} is a number in this model, not {quote(point[name])}.")
    return [[float(point[name])]]
