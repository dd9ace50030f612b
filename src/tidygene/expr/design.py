"""The design of groups that are fitted together, with labels that spell out their baselines."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, product
from typing import Any

import numpy as np

from tidygene.design.coding import Coding
from tidygene.design.matrix import Design, Piece, Samples
from tidygene.design.names import unspaced
from tidygene.engine.arrays import BoolArray
from tidygene.engine.groups import Groups
from tidygene.expr.levels import TREATMENT, GroupLevels
from tidygene.formula.parse import Formula, Term, source_of
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Factor, Value, level_label

PieceKey = frozenset[tuple[Atom, bool]]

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
    depends_on: Mapping[PieceKey, list[Atom]] = field(default_factory=dict)
    """For each piece of the full model, the other factors whose own baselines it is taken at."""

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
        undeclared = [atom for atom, each in levels.items() if each.has_own_baseline]
        differences = {atom: [p for p in pieces if (atom, True) in _key(p)] for atom in undeclared}
        depends_on = {
            _key(piece): [a for a in undeclared if _is_taken_at_baseline(piece, a, differences[a])]
            for piece in pieces
        }
        return replace(design, depends_on=depends_on)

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

    @cached_property
    def _coefficients(self) -> list[tuple[Term, str]]:
        return [
            (term, (":".join(reversed(names)) or "Intercept") + self._baselines(piece))
            for term, piece in self.pieces
            for names in product(*(self._labels(*part) for part in reversed(piece)))
        ]

    def _labels(self, coding: Coding, reduced: bool) -> list[str]:
        atom, labels = coding.atom, coding.labels(reduced)
        if not (reduced and atom in self.levels and self.levels[atom].has_own_baseline):
            return labels
        names = [level_label(level) for level in coding.levels]
        if coding.scheme == TREATMENT:
            return [f"{atom.label}[{name} - {names[0]}]" for name in names[1:]]
        columns = [label.removeprefix(atom.label) for label in labels]
        columns = [column[1:-1] if column.startswith("[") else column for column in columns]
        return [f"{atom.label}[{column} of {', '.join(names)}]" for column in columns]

    def _baselines(self, piece: Piece) -> str:
        """Give the end of a label, such as ``[arm=A]``."""
        places = []
        for atom in self.depends_on.get(_key(piece), ()):
            names = [level_label(level) for level in self.given[atom].levels]
            mean = f"mean({', '.join(names)})"
            places.append(
                f"{atom.label}={names[0] if self.given[atom].scheme == TREATMENT else mean}"
            )
        return f"[{', '.join(places)}]" if places else ""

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
        return replace(self, codings={**self.codings, **anything}, given={**self.given, **anything})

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


def _key(piece: Piece) -> PieceKey:
    return frozenset((coding.atom, reduced) for coding, reduced in piece)


def _is_taken_at_baseline(piece: Piece, factor: Atom, others: list[Piece]) -> bool:
    """Say whether one of the others, which differ from the factor's baseline, modifies a piece."""
    if any(coding.atom == factor for coding, _ in piece):
        return False
    numbers = {coding.atom for coding, _ in piece if not coding.levels}
    differences = {coding.atom for coding, reduced in piece if coding.levels and reduced}
    return any(
        numbers == {coding.atom for coding, _ in other if not coding.levels}
        and differences <= {coding.atom for coding, _ in other}
        for other in others
    )
