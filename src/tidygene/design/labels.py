"""The labels of coefficients, which spell out a baseline wherever it could be mistaken.

With the usual baseline A, a label is ``arm[T.C]``. Samples that have a baseline of their own get
``arm[C - B]`` and ``Intercept[arm=B]``, so that no label has two meanings in one table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

from tidygene.design.coding import Coding
from tidygene.formula.syntax import Atom
from tidygene.formula.values import level_label

Piece = tuple[tuple[Coding, bool], ...]
"""A product of coded atoms, each with whether its baseline is left out."""
_PieceKey = frozenset[tuple[Atom, bool]]


@dataclass(frozen=True)
class Labelling:
    """Names the columns of a model, and of its submodels in the same way."""

    spelt_out: Mapping[Atom, Coding] = field(default_factory=dict)
    """The factors whose baselines the labels name."""
    depends_on: Mapping[_PieceKey, list[Atom]] = field(default_factory=dict)
    """For each piece of the full model, those of the factors at whose baseline it is taken."""

    @classmethod
    def spelling_out(cls, factors: Mapping[Atom, Coding], pieces: Sequence[Piece]) -> "Labelling":
        """Name these factors' baselines in every label that depends on them."""
        differences = {atom: [p for p in pieces if (atom, True) in _key(p)] for atom in factors}
        depends_on = {
            _key(piece): [a for a in factors if _is_taken_at_baseline(piece, a, differences[a])]
            for piece in pieces
        }
        return cls(factors, depends_on)

    def labels(self, piece: Piece) -> list[str]:
        """Label each of a piece's columns. The first atom's columns vary fastest."""
        parts = [self._columns(coding, reduced) for coding, reduced in reversed(piece)]
        end = self._baselines(piece)
        return [(":".join(reversed(names)) or "Intercept") + end for names in product(*parts)]

    def _columns(self, coding: Coding, reduced: bool) -> list[str]:
        atom, labels = coding.atom, coding.labels(reduced)
        if not (reduced and atom in self.spelt_out):
            return labels
        names = [level_label(level) for level in coding.levels]
        if coding.scheme == "contr.treatment":
            return [f"{atom.label}[{name} - {names[0]}]" for name in names[1:]]
        columns = [label.removeprefix(atom.label) for label in labels]
        columns = [column[1:-1] if column.startswith("[") else column for column in columns]
        return [f"{atom.label}[{column} of {', '.join(names)}]" for column in columns]

    def _baselines(self, piece: Piece) -> str:
        """Give the end of a label, such as ``[arm=A]``."""
        places = []
        for atom in self.depends_on.get(_key(piece), ()):
            coding = self.spelt_out[atom]
            names = [level_label(level) for level in coding.levels]
            place = names[0] if coding.scheme == "contr.treatment" else f"mean({', '.join(names)})"
            places.append(f"{atom.label}={place}")
        return f"[{', '.join(places)}]" if places else ""


def _key(piece: Piece) -> _PieceKey:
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
