"""The levels that each group has of each factor.

Groups with the same baselines can be fitted together: a level that one of them lacks only adds
columns of zeros to its design, which change none of its numbers.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tidygene.design.coding import Coding
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.formula.syntax import Atom
from tidygene.formula.values import (
    Factor,
    find_level,
)

NO_LEVEL = np.iinfo(np.int32).max
TREATMENT = "contr.treatment"


@dataclass(frozen=True)
class GroupLevels:
    """The levels of one factor, in each of some groups."""

    factor: Factor
    """Every level, the coding and any named baseline. Its codes are not used."""
    observed: IntArray
    """A column for each group: the codes that it has, ascending, and then padding.

    It has no rows if the factor's levels are declared, since all groups then count as having all.
    """

    @property
    def is_declared(self) -> bool:
        """Whether a dtype or the formula says what the levels are."""
        return not len(self.observed)

    @property
    def has_own_baseline(self) -> bool:
        """Whether the meaning of its coefficients depends on the levels that a group has."""
        is_named = self.factor.baseline is not None and self.factor.coding == TREATMENT
        return not (self.is_declared or is_named)

    def coding(self, atom: Atom) -> Coding:
        """Code every level that any of the groups has, however few those are."""
        factor, levels = self.factor, list(self.factor.levels)
        if not self.is_declared:
            levels = [levels[code] for code in np.unique(self.observed) if code != NO_LEVEL]
            if factor.baseline is not None and find_level(factor.baseline, levels) is None:
                levels.append(factor.baseline)
        if len(levels) < 2:
            return Coding(atom, tuple(levels), factor.coding)
        each_once = replace(factor, codes=np.arange(len(levels)), levels=tuple(levels))
        return Coding.learn(atom, [each_once])

    def groups_with(self, level: Any) -> BoolArray | np.bool_:
        """Find the groups that have a level. All count as having a named baseline."""
        if self.is_declared or find_level(self.factor.baseline, [level]) is not None:
            return np.True_
        found: BoolArray = (self.observed == self.factor.levels.index(level)).any(axis=0)
        return found

    def differ(self) -> bool:
        """Say whether some groups have other levels than the rest."""
        return bool((self.observed != self.observed[:, :1]).any())

    def are_scattered(self) -> bool:
        """Say whether the groups have far more levels between them than any one of them has."""
        most = (self.observed != NO_LEVEL).sum(axis=0).max()
        return bool(len(np.unique(self.observed)) > 4 * most + 16)

    def baseline_keys(self) -> list[IntArray]:
        """Give what groups must agree on to share a design. Other codings need every level."""
        if self.factor.coding != TREATMENT or len(self.observed) < 3:
            return list(self.observed)
        # With one or two levels, a test has no df or one, and only the latter has a fold change.
        first, second, third = self.observed[:3]
        return [first, np.where(third == NO_LEVEL, second, -1)]
