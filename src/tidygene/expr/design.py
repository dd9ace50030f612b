"""The design of groups that are fitted together, with labels that spell out their baselines."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from typing import Any

import numpy as np

from tidygene.design.coding import Coding
from tidygene.design.labels import Labelling, Piece
from tidygene.design.matrix import Design, Samples
from tidygene.design.names import unspaced
from tidygene.engine.arrays import BoolArray
from tidygene.engine.groups import Groups
from tidygene.expr.levels import TREATMENT, GroupLevels
from tidygene.formula.parse import Formula, Term, source_of
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Factor, Value, level_label

_ANY_LEVELS = ("\x01", "\x02")
"""Stand for whatever levels a group might have."""
_LEVEL_PATTERN = r"(?!T\.)(?:[^][]|\[[^][]*\])+?"
"""Any level whose brackets are closed, but not the ``T.`` of a frame verb's label."""


@dataclass(frozen=True)
class GroupDesign(Design):
    """A design whose levels are given, however many of them its samples have."""

    levels: Mapping[Atom, GroupLevels] = field(default_factory=dict)
    given: Mapping[Atom, Coding] = field(default_factory=dict)
    """The coding of each factor of the full model."""

    @classmethod
    def of_groups(
        cls, formula: Formula, samples: Samples, drops: bool, levels: Mapping[Atom, GroupLevels]
    ) -> "GroupDesign":
        """Build the design that groups with these levels share."""
        given = {atom: each.coding(atom) for atom, each in levels.items()}
        blank = cls(formula, samples.count, {}, {}, {}, drops, levels=levels, given=given)
        design = blank.rebuilt(formula, samples)
        assert isinstance(design, cls)
        pieces = [piece for _, piece in design._with_any_levels().pieces]
        undeclared = {atom: given[atom] for atom, each in levels.items() if each.has_own_baseline}
        return replace(design, labelling=Labelling.spelling_out(undeclared, pieces))

    def learn_coding(self, atom: Atom, values: Iterable[Value]) -> Coding:
        if atom in self.given:
            return self.given[atom]
        value = next(iter(values))
        if isinstance(value, Factor):  # of a reduced model, where one level is no fault either
            return Coding(atom, value.levels, TREATMENT)
        return Coding.learn(atom, [value])

    @cached_property
    def pieces(self) -> list[tuple[Term, Piece]]:
        """The pieces of any design, less those of a factor with one level, which have no column."""
        return [
            (term, piece)
            for term, piece in super().pieces
            if all(coding.size(reduced) for coding, reduced in piece)
        ]

    def groups_with(self, levels: Iterable[tuple[Any, Any]]) -> BoolArray | np.bool_:
        """Find the groups that have all of these pairs of a factor and its level."""
        found: BoolArray | np.bool_ = np.True_
        for atom, level in levels:
            found = found & self.levels[atom].groups_with(level)
        return found

    @cached_property
    def groups_with_coefficient(self) -> dict[str, BoolArray | np.bool_]:
        """For each coefficient, the groups that have it in a design of their own."""
        found = []
        for _, piece in self.pieces:
            options = [
                [[(coding.atom, level)] for level in coding.levels[reduced:]]
                or [[]] * coding.size(reduced)
                for coding, reduced in reversed(piece)
            ]
            found += [self.groups_with(chain(*parts)) for parts in product(*options)]
        return dict(zip(self.labels, found, strict=True))

    @property
    def open_factors(self) -> list[Atom]:
        """The factors whose levels are not declared, so that another group may have others."""
        return [atom for atom, each in self.levels.items() if not each.is_declared]

    def _with_any_levels(self) -> "GroupDesign":
        anything = {a: replace(self.given[a], levels=_ANY_LEVELS) for a in self.open_factors}
        given = {**self.given, **anything}
        labelling = replace(
            self.labelling, spelt_out={a: given[a] for a in self.labelling.spelt_out}
        )
        return replace(self, codings={**self.codings, **anything}, given=given, labelling=labelling)

    def unknown_part(self, text: str) -> str:
        """Remove from a text the coefficients and levels that any group could have."""
        labels = self._with_any_levels().labels
        for atom, coding in self.given.items():
            for name in filter(None, (atom.label, source_of(atom))):
                levels = _ANY_LEVELS[:1] if atom in self.open_factors else coding.levels
                labels = [*labels, *(f"{name}[{level_label(level)}]" for level in levels)]
        for label in sorted(labels, key=len, reverse=True):
            label = unspaced(label).replace("[.L", f"[{_ANY_LEVELS[0]}")
            pattern = re.sub(
                f"[{''.join(_ANY_LEVELS)}]", lambda _: _LEVEL_PATTERN, re.escape(label)
            )
            text = re.sub(pattern, "", unspaced(text))
        return text

    def sample_levels(self, atom: Atom) -> list[Any] | None:
        """Give the levels that the samples have of a factor, if all groups share it."""
        value = self.value(atom, {}) if set(atom.variables) <= set(self.shared) else None
        return value.used() if isinstance(value, Factor) else None

    def with_sample_levels(self) -> "GroupDesign":
        """Give the same model with the levels of all its samples, observed or not."""
        codings = dict(self.codings)
        for atom in self.codings:
            if isinstance(value := self.value(atom, self.probe), Factor):
                codings[atom] = Coding(atom, value.levels, TREATMENT)
        return replace(self, codings=codings)

    def _largest_factor(self) -> Groups | None:
        for atom, coding in self.codings.items():
            if coding.levels and set(self.sample_levels(atom) or ()) - set(coding.levels):
                return None  # No group observed that level, so no column spans its samples.
        return super()._largest_factor()
