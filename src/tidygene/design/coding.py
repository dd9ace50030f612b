"""How each atom becomes columns: its levels and baseline, or its number of numeric columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tidygene.design import algebra
from tidygene.engine.arrays import FloatArray
from tidygene.errors import DesignError, LevelError, listing, quote
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Factor, Value, find_level, level_label, level_order

MOST_POLYNOMIAL_LEVELS = 20


@dataclass(frozen=True)
class Coding:
    """An atom's coding in one stratum."""

    atom: Atom
    levels: tuple[Any, ...] = ()
    """A factor's levels, with the baseline first. Numbers have none."""
    scheme: str = ""
    """A factor's contrasts, by R's name, such as ``contr.treatment``."""
    width: int | None = None
    """How many columns a call such as ``poly`` gives."""

    @classmethod
    def learn(cls, atom: Atom, values: Iterable[Value]) -> "Coding":
        """Find an atom's coding from its values on every part of the data."""
        orders, used = set(), set()
        for value in values:
            if not isinstance(value, Factor):
                return cls(atom, width=len(value) if value.ndim == 3 else None)
            factor = value
            orders.add(factor.levels)
            used.update(factor.used())
        levels = [level for level in level_order(orders, used) if level in used]
        if len(levels) < 2:
            raise LevelError(
                f"{quote(atom.label)} has only one level, {listing(levels)}, so it has no effect "
                "to estimate. Fit these samples without it."
            )
        if factor.coding == "contr.poly" and len(levels) > MOST_POLYNOMIAL_LEVELS:
            raise DesignError(
                f"{quote(atom.label)} has {len(levels):,} levels; the limit for accurate "
                f"polynomials is {MOST_POLYNOMIAL_LEVELS}. Use poly() or ns() on a number."
            )
        if factor.baseline is not None:
            first = find_level(factor.baseline, levels)
            if first is None:
                raise LevelError(
                    f"The baseline {quote(factor.baseline)} is not among the levels "
                    f"{listing(levels)} of {quote(atom.label)}. Name one of them."
                )
            levels.sort(key=lambda level: level != first)
        return cls(atom, tuple(levels), factor.coding)

    def size(self, reduced: bool) -> int:
        """How many columns it gives, with or without its baseline."""
        return len(self.levels) - reduced if self.levels else self.width or 1

    def labels(self, reduced: bool) -> list[str]:
        """The label of each column that it gives."""
        if self.levels:
            suffixes = self._matrix(reduced)[1]
        else:
            suffixes = [f"[{i + 1}]" for i in range(self.width)] if self.width else [""]
        return [self.atom.label + suffix for suffix in suffixes]

    def columns(self, value: Value, reduced: bool) -> FloatArray:
        """Code a value as columns × samples × genes, with zeros where it is missing."""
        if isinstance(value, Factor):
            matrix = self._matrix(reduced)[0]
            with_missing = np.hstack([matrix, np.zeros((len(matrix), 1))])  # for the code −1
            return with_missing[:, value.recoded(self.levels).codes]
        columns = value if value.ndim == 3 else value[None]
        gaps = np.isnan(columns)
        return np.where(gaps, 0, columns) if gaps.any() else columns

    def describe(self) -> str:
        """Say how the atom is coded, for a fit's summary."""
        if not self.levels:
            return f"numeric, {self.width} columns" if self.width else "numeric (a slope)"
        names = [level_label(level) for level in self.levels]
        if self.scheme == "contr.treatment":
            return f"factor with baseline {quote(names[0])}, then {listing(names[1:])}"
        return f"factor coded by {self.scheme}: {listing(names)}"

    def _matrix(self, reduced: bool) -> tuple[FloatArray, list[str]]:
        names = tuple(map(level_label, self.levels))
        if reduced:
            return algebra.coding_matrix(self.scheme, names)
        return np.eye(len(names)), [f"[{name}]" for name in names]
