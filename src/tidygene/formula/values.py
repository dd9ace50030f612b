"""What a variable or an atom evaluates to. Arrays are samples × genes, or samples × 1 if shared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Factor:
    """A categorical value, held as a code for each sample and the levels that they stand for."""

    codes: IntArray
    """Positions in ``levels``; −1 where missing."""
    levels: tuple[Any, ...]
    coding: str = "contr.treatment"
    baseline: Any = None
    """A level to put first."""
    has_positions: bool = False
    """Whether R would hold it as a factor, whose levels are numbered, and not as plain values."""

    @classmethod
    def of_flags(cls, flags: BoolArray, missing: BoolArray) -> "Factor":
        """Make a factor with the levels False and True."""
        return cls(np.where(missing, -1, flags.astype(np.int8)), (False, True))

    @property
    def is_boolean(self) -> bool:
        """Whether it can also count as 0 or 1."""
        return all(isinstance(level, bool) for level in self.levels)

    def used(self) -> list[Any]:
        """The levels that occur, in order."""
        counts = np.bincount(self.codes.reshape(-1) + 1, minlength=len(self.levels) + 1)
        return [self.levels[i] for i in np.flatnonzero(counts[1:])]

    def labelled(self) -> "Factor":
        """The factor with its levels as text, so that they can be matched with another's."""
        return replace(self, levels=tuple(map(level_label, self.levels)))

    def recoded(self, levels: Iterable[Any]) -> "Factor":
        """The same values on other levels. One that is not among them becomes missing."""
        position = {level: i for i, level in enumerate(levels)}
        lookup = np.array([*(position.get(level, -1) for level in self.levels), -1], np.int32)
        return replace(self, codes=lookup[self.codes], levels=tuple(position))


Variable = FloatArray | Factor
"""A column of the data."""
Variables = Mapping[str, Variable]
Value = FloatArray | Factor
"""What an atom evaluates to. A call such as ``poly`` gives columns × samples × genes."""


def array_of(value: Value) -> Any:
    """A value's numbers, or a factor's codes."""
    return value.codes if isinstance(value, Factor) else value


def with_array(variable: Variable, array: Any) -> Variable:
    """A variable of the same kind, with other numbers or codes."""
    return replace(variable, codes=array) if isinstance(variable, Factor) else array


def join_variables(pieces: Sequence[Variable]) -> Variable:
    """One variable for the genes of several, whose levels may differ."""
    factors = [piece for piece in pieces if isinstance(piece, Factor)]
    if len({factor.levels for factor in factors}) > 1:
        levels = sorted_levels({level for factor in factors for level in factor.levels})
        pieces = [factor.recoded(levels) for factor in factors]
    return with_array(pieces[0], np.hstack([array_of(piece) for piece in pieces]))


def missing(variable: Variable) -> BoolArray:
    """Where a variable has no value."""
    return variable.codes < 0 if isinstance(variable, Factor) else np.isnan(variable)


def masked(variable: Variable, mask: BoolArray) -> Variable:
    """The variable, made missing wherever the mask is true."""
    blank = -1 if isinstance(variable, Factor) else np.nan
    return with_array(variable, np.where(mask, blank, array_of(variable)))


def sorted_levels(levels: Iterable[Any]) -> list[Any]:
    """Sort levels. Text is sorted ignoring case, so that ``control`` comes before ``Treated``."""
    return sorted(levels, key=lambda x: (x.casefold(), x) if isinstance(x, str) else x)


def level_order(orders: set[tuple[Any, ...]], levels: Iterable[Any]) -> list[Any]:
    """Give the order that all parts of the data agree on or, if they differ, the sorted levels."""
    return list(next(iter(orders))) if len(orders) == 1 else sorted_levels(levels)


def level_label(level: Any) -> str:
    """A level as labels show it. A whole number has no decimal point."""
    whole = isinstance(level, float) and level.is_integer() and abs(level) < 1e15
    return str(int(level) if whole else level)


def find_level(wanted: Any, levels: Iterable[Any]) -> Any:
    """The level that is, or is written as, the wanted one; None if there is none."""
    label = level_label(wanted)
    return next((level for level in levels if level_label(level) == label), None)
