"""Contrasts: weighted sums of coefficients and of points of the design."""

from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import combinations
from numbers import Number
from typing import Any

import numpy as np

from tidygene.design import names
from tidygene.design.coding import Coding
from tidygene.design.matrix import Design, stacked
from tidygene.design.points import is_number, rows_at
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, DesignError, quote
from tidygene.formula.evaluate import LARGEST
from tidygene.formula.values import Variables, level_label

MOST_PAIRED_LEVELS = 100

Point = tuple[tuple[str, Any], ...]
"""Some of the variables, each with its value."""


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of points of the design. Make one with `at`, and combine by ``+ - * /``."""

    parts: tuple[tuple[float, Point | str], ...]
    """Each weight with its point, or with the label of its coefficient."""

    @classmethod
    def of(cls, label: str) -> "Contrast":
        """The contrast that is one coefficient."""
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
        if not is_number(factor):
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
        if not is_number(divisor) or divisor == 0:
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
    """Compare each level of a factor with each earlier one, under a label such as ``b - a``."""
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
    """Each contrast's weights on the coefficients: contrasts × coefficients × genes, or × 1.

    A covariate that differs between genes is held at each gene's mean.
    """
    rows: dict[Point | str, FloatArray] = {}
    alike: dict[tuple[str, ...], list[Point]] = {}
    for part in dict.fromkeys(part for contrast in contrasts for _, part in contrast.parts):
        if isinstance(part, str):
            rows[part] = np.array([[label == part] for label in design.labels], np.float64)
        else:
            alike.setdefault(tuple(dict(part)), []).append(part)
    for variables, points in alike.items():
        columns = {name: [dict(point)[name] for point in points] for name in variables}
        rows.update(zip(points, rows_at(design, columns, gene_specific), strict=True))
    result = []
    for contrast in contrasts:
        weighted = [weight * rows[part] for weight, part in contrast.parts]
        total, size = sum(weighted), sum(map(np.abs, weighted))
        # Weights that cancel must leave an exact zero, or the rounding would seem inestimable.
        result.append(np.where(np.abs(total) > 1e-13 * size, total, 0)[None])
    return stacked(result)
