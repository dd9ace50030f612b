"""Contrasts: weighted sums of coefficients and of points of the design."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from tidygene.design.coding import Coding
from tidygene.design.matrix import Design
from tidygene.design.points import Points, is_number, offsets_at, rows_at
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, quote
from tidygene.formula.evaluate import LARGEST
from tidygene.formula.values import Variables, level_label

Point = tuple[tuple[str, Any], ...]
"""Some of the variables, each with its value."""

_ROUNDING = 1e-13
"""A sum is taken as zero if it is at most this share of its terms' total size."""


@dataclass(frozen=True)
class Contrast:
    """A weighted sum of points of the design. Make one with `at`, and combine by ``+ - * /``."""

    parts: tuple[tuple[float, Point | str], ...]
    """Each weight with its point, or with the label of its coefficient."""

    @classmethod
    def of(cls, label: str) -> "Contrast":
        """The contrast that is one coefficient."""
        return cls(((1.0, label),))

    @classmethod
    def at(cls, point: Point) -> "Contrast":
        """The contrast that is the mean at one point."""
        return cls(((1.0, point),))

    def given(self, cell: Point) -> "Contrast":
        """The same comparison of points, with further variables set in each of them."""
        return Contrast(tuple((w, p if isinstance(p, str) else p + cell) for w, p in self.parts))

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
    return Contrast.at(tuple(values.items()))


def level_points(coding: Coding) -> dict[str, Contrast]:
    """The point of each level of a factor, by the level's label."""
    return {level_label(level): at(**{coding.atom.label: level}) for level in coding.levels}


def contrast_rows(
    design: Design, contrasts: list[Contrast], gene_specific: Variables
) -> FloatArray:
    """Each contrast's weights on the coefficients: contrasts × coefficients × genes, or × 1.

    A covariate that differs between genes is held at each gene's mean.
    """

    def of_coefficient(wanted: str) -> FloatArray:
        return np.array([[label == wanted] for label in design.labels], np.float64)

    return _sums(contrasts, of_coefficient, lambda points: rows_at(design, points, gene_specific))


def contrast_offsets(
    design: Design, contrasts: list[Contrast], gene_specific: Variables
) -> FloatArray:
    """What the formula's offsets add to each contrast: contrasts × genes, or × 1.

    They add nothing to a coefficient, and cancel between points that agree in their variables.
    """
    if not design.formula.offsets:
        return np.zeros((len(contrasts), 1))
    of_points = partial(offsets_at, design, gene_specific=gene_specific)
    return _sums(contrasts, lambda _: np.zeros(1), of_points)


def _sums(
    contrasts: list[Contrast],
    of_coefficient: Callable[[str], FloatArray],
    of_points: Callable[[Points], FloatArray],
) -> FloatArray:
    """Each contrast's weighted sum of some array, given that of a coefficient and of points."""
    values: dict[Point | str, FloatArray] = {}
    alike: dict[tuple[str, ...], list[Point]] = {}
    for part in dict.fromkeys(part for contrast in contrasts for _, part in contrast.parts):
        if isinstance(part, str):
            values[part] = of_coefficient(part)
        else:
            alike.setdefault(tuple(dict(part)), []).append(part)
    for variables, points in alike.items():
        columns = {name: [dict(point)[name] for point in points] for name in variables}
        values.update(zip(points, of_points(columns), strict=True))
    terms = [(weight, part) for contrast in contrasts for weight, part in contrast.parts]
    weighted = np.stack(np.broadcast_arrays(*(weight * values[part] for weight, part in terms)))
    starts = np.cumsum([0, *(len(contrast.parts) for contrast in contrasts[:-1])])
    total, size = np.add.reduceat(weighted, starts), np.add.reduceat(abs(weighted), starts)
    # Weights that cancel must leave an exact zero, or the rounding would seem inestimable.
    return np.where(abs(total) > _ROUNDING * size, total, 0)


def weights_cancel(weights: Sequence[float]) -> bool:
    """Say whether weights sum to zero, but for rounding."""
    return abs(sum(weights)) <= _ROUNDING * sum(map(abs, weights))
