"""The factors that a user names: their pairs of levels, and the cells that they make together."""

from collections.abc import Sequence
from itertools import combinations, product
from math import prod
from typing import Any

from tidygene.design import names
from tidygene.design.coding import Coding
from tidygene.design.contrasts import Contrast, Point, level_points
from tidygene.design.matrix import Design
from tidygene.errors import ArgumentError, DesignError, LevelError, listing, quote, suggestion
from tidygene.formula.parse import source_of
from tidygene.formula.values import level_label

MOST_PAIRED_LEVELS = 100
MOST_COMBINATIONS = 10_000


def find_factor(design: Design, name: str) -> Coding:
    """The coding of the factor with this label, or of the one that is made from this variable."""
    term = names.find_term(design, name) or ()
    if len(term) > 1:
        raise DesignError(
            f"{quote(name)} is an interaction, not one factor. Name its factors apart, as in "
            'pairwise("a", by="b") or predict(["a", "b"]).'
        )
    atoms = term or names.atoms_of(design, name)
    codings = [design.codings[atom] for atom in atoms if design.codings[atom].levels]
    if not atoms:
        known = [source_of(a) or a.label for a, coding in design.codings.items() if coding.levels]
        raise DesignError(
            f"The model has no factor {quote(name)} among its fixed terms. "
            + suggestion(name, known)
        )
    if not codings:
        raise DesignError(
            f"{quote(name)} is a number in this model, so it has no levels. Write C({name}) in the "
            "formula to make it a factor, or give its values: in tg.at, or in a frame for predict."
        )
    return codings[0]


def pairs(design: Design, factor: str, reference: Any = None) -> dict[str, Contrast]:
    """Compare each level with each earlier one, or with ``reference``, under labels ``b - a``."""
    points = level_points(find_factor(design, factor))
    if reference is not None:
        if (a := level_label(reference)) not in points:
            offer = suggestion(reference, points)
            raise LevelError(f"{quote(factor)} has no level {quote(reference)}. {offer}")
        return {f"{b} - {a}": points[b] - points[a] for b in points if b != a}
    if len(points) > MOST_PAIRED_LEVELS:
        raise DesignError(
            f"{quote(factor)} has {len(points):,} levels; the limit for all pairs is "
            f"{MOST_PAIRED_LEVELS}. Give reference=, or name the pairs that you want in contrast()."
        )
    return {f"{b} - {a}": points[b] - points[a] for a, b in combinations(points, 2)}


def cells(design: Design, factors: Sequence[str], rows_each: int = 1) -> list[Point]:
    """Every combination of the factors' levels, with the last factor varying fastest."""
    codings = [find_factor(design, name) for name in factors]
    labels = [coding.atom.label for coding in codings]
    if len(set(labels)) < len(labels):
        raise ArgumentError(f"{listing(factors)} name one factor twice. Name it once.")
    if (rows := rows_each * prod(len(coding.levels) for coding in codings)) > MOST_COMBINATIONS:
        raise DesignError(
            f"The levels of {listing(factors)} would give each gene {rows:,} rows; the limit is "
            f"{MOST_COMBINATIONS:,}. Name fewer factors."
        )
    return list(product(*([(c.atom.label, level) for level in c.levels] for c in codings)))
