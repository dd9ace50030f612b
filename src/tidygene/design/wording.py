"""Say what a contrast compares in words that a biologist reads, such as ``treated - untreated``.

A coefficient is first written as a weighted sum of cells of the design: ``arm[T.drug]`` is the cell
``drug`` less the cell ``placebo``. Every contrast is then worded from its cells.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product
from math import isclose, prod

from tidygene.design.coding import Coding
from tidygene.design.contrasts import Contrast
from tidygene.design.labels import Piece
from tidygene.design.matrix import Design
from tidygene.formula.parse import source_of
from tidygene.formula.syntax import Atom
from tidygene.formula.values import level_label

_Setting = tuple[str, str | None]
"""A variable with its value; or, with None, words that say how the response changes with it."""
_Cell = frozenset[_Setting]
_Weights = list[tuple[float, list[_Setting]]]


def in_words(design: Design, contrast: Contrast) -> str:
    """Word a contrast that has been resolved in this design."""
    names = {coding.atom.label: _name(coding) for coding in design.codings.values()}
    totals: dict[_Cell, float] = defaultdict(float)
    for weight, part in contrast.parts:
        if isinstance(part, str):
            cells = _cells_of(design, part, alone=len(contrast.parts) == 1)
        else:
            cells = [(1, [(names.get(name, name), level_label(value)) for name, value in part])]
        for share, settings in cells:
            totals[frozenset(settings)] += weight * share
    weights = {cell: weight for cell, weight in totals.items() if abs(weight) > 1e-12}
    if not weights:
        return repr(contrast)
    order = {name: place for place, name in enumerate(names.values())}
    zeros = {atom.label: words for atom in design.codings if (words := _where_zero(atom))}
    return ", ".join([_phrase(weights, order, zeros), *_left_out(design, contrast, weights)])


def _where_zero(atom: Atom) -> str | None:
    """Say where a centred variable or a spline is zero, unless its arguments move that place."""
    call = atom.tree
    if not isinstance(call, ast.Call) or not call.args or not isinstance(call.args[0], ast.Name):
        return None
    keywords = {keyword.arg for keyword in call.keywords}
    if atom.function in ("center", "scale") and len(call.args) == 1 and not keywords:
        return f"{atom.variables[0]} is at its mean"
    if atom.function in ("ns", "bs") and len(call.args) <= 2 and keywords <= {"df", "degree"}:
        return f"{atom.variables[0]} is at its lowest"
    return None


def _left_out(design: Design, contrast: Contrast, cells: Iterable[_Cell]) -> list[str]:
    """Say what became of the variables that a comparison of points depends on but leaves out."""
    if any(isinstance(part, str) for _, part in contrast.parts):
        return []
    settings = frozenset.union(*cells)
    named = {name for name, _ in settings}
    compared = {name for name, _ in settings - frozenset.intersection(*cells)}
    averaged: list[str] = []
    held: list[str] = []
    for term in design.formula.terms:
        if any(compared & {atom.label, *atom.variables} for atom in term):
            for atom in term:
                if not named & {atom.label, *atom.variables}:
                    if design.codings[atom].levels:
                        averaged.append(_name(design.codings[atom]))
                    else:
                        held += atom.variables
    phrases = {"averaged over": averaged, "at the mean of": held}
    return [
        f"{how} {' and '.join(dict.fromkeys(names))}" for how, names in phrases.items() if names
    ]


def _name(coding: Coding) -> str:
    return source_of(coding.atom) or coding.atom.label


def _cells_of(design: Design, label: str, alone: bool) -> _Weights:
    """Write a coefficient as weighted cells, at the baseline of what it interacts with."""
    piece, columns = _columns_of(design, design.labels.index(label))
    atoms = {coding.atom for coding, _ in piece}
    factors = [
        _column_cells(coding, reduced, column)
        for (coding, reduced), column in zip(piece, columns, strict=True)
    ]
    # A mean depends on the value of every variable, and a difference only on those it meets.
    is_mean = alone and all(coding.levels and not reduced for coding, reduced in piece)
    terms = [term for term in design.formula.terms if is_mean or atoms <= set(term)]
    for atom in dict.fromkeys(atom for term in terms for atom in term if atom not in atoms):
        coding = design.codings[atom]
        if not coding.levels:
            factors.append([(1, [(atom.label, "0")])])
        elif coding.scheme == "contr.treatment":
            factors.append([(1, [(_name(coding), level_label(coding.levels[0]))])])
    return [
        (prod(weight for weight, _ in choice), [each for _, cell in choice for each in cell])
        for choice in product(*factors)
    ]


def _columns_of(design: Design, position: int) -> tuple[Piece, list[int]]:
    """Find the piece that a coefficient belongs to, and which column of each atom it takes."""
    for _, piece in design.pieces:
        sizes = [coding.size(reduced) for coding, reduced in piece]
        if position < prod(sizes):
            break
        position -= prod(sizes)
    columns = []
    for size in sizes:  # The first atom's columns vary fastest.
        position, column = divmod(position, size)
        columns.append(column)
    return piece, columns


def _column_cells(coding: Coding, reduced: bool, column: int) -> _Weights:
    name, levels = _name(coding), [level_label(level) for level in coding.levels]
    if not levels:
        return [(1, [(f"change per unit of {coding.labels(reduced)[column]}", None)])]
    if not reduced:
        return [(1, [(name, levels[column])])]
    if coding.scheme == "contr.treatment":
        return [(1, [(name, levels[column + 1])]), (-1, [(name, levels[0])])]
    if coding.scheme == "contr.sum":
        return [(1, [(name, levels[column])]), (-1, [(name, "the mean of all levels")])]
    if coding.scheme == "contr.poly":
        return [(1, [(f"trend of degree {column + 1} in {name}", None)])]
    return [(1, [(f"Helmert contrast of {levels[column + 1]} with earlier levels", None)])]


def _phrase(
    weights: Mapping[_Cell, float], order: Mapping[str, int], zeros: Mapping[str, str]
) -> str:
    """Word the cells by what sets them apart, and then add what they all have in common."""

    def in_order(cell: Iterable[_Setting]) -> list[_Setting]:
        return sorted(cell, key=lambda setting: (order.get(setting[0], -1), setting[0]))

    common = frozenset.intersection(*weights)
    rest = [(weight, in_order(cell - common)) for cell, weight in weights.items()]
    changes = [name for name, value in in_order(common) if value is None]
    places = [
        zeros.get(name, f"{name} is {value}")
        for name, value in in_order(common)
        if value is not None
    ]
    if len(rest) == 1:
        words = _sum([(rest[0][0], ", ".join(changes) or "mean")])
        return f"{words} where {' and '.join(places)}" if places else words
    words = _difference_of_differences(rest) or _comparison(rest)
    return ", ".join([words, *changes, *([f"where {' and '.join(places)}"] if places else [])])


def _difference_of_differences(cells: _Weights) -> str | None:
    """Word an interaction of two factors as one difference, at each of two levels of the other."""
    signs = {tuple(cell): weight for weight, cell in cells}
    if len(signs) != 4 or any(len(cell) != 2 for cell in signs):
        return None
    (first, second), *_ = (cell for cell, weight in signs.items() if weight == max(signs.values()))
    opposite = [cell for cell in signs if cell[0] != first and cell[1] != second]
    if len(opposite) != 1:
        return None
    other_first, other_second = opposite[0]
    expected = {(first, second): 1, (other_first, second): -1}
    expected |= {(first, other_second): -1, (other_first, other_second): 1}
    if signs != expected:
        return None
    inner = f"({_words([first])} - {_words([other_first])})"
    return f"{inner} in {_words([second])} - {inner} in {_words([other_second])}"


def _comparison(cells: _Weights) -> str:
    """Word a weighted sum, with the cells that are averaged named as a mean."""
    parts = []
    for sign in (1, -1):
        side = [(weight, _words(cell)) for weight, cell in cells if weight * sign > 0]
        if len(side) > 1 and all(isclose(weight * len(side), sign) for weight, _ in side):
            side = [(sign, f"mean of ({', '.join(words for _, words in side)})")]
        parts += side
    return _sum(parts)


def _sum(parts: Iterable[tuple[float, str]]) -> str:
    signed = []
    for weight, words in parts:
        size = "" if isclose(abs(weight), 1) else f"{abs(weight):.3g} × "
        signed.append(f"{'-' if weight < 0 else '+'} {size}{words}")
    return " ".join(signed).removeprefix("+ ")


def _words(cell: list[_Setting]) -> str:
    """Name a cell by its levels. One that is a number or a flag needs its variable's name too."""
    words = []
    for name, value in cell:
        if value is None:
            words.append(name)
        elif value in ("True", "False") or not any(map(str.isalpha, value)):
            words.append(f"{name} {value}")
        else:
            words.append(value)
    return f"({', '.join(words)})" if len(words) > 1 else "".join(words) or "the mean"
