"""A parsed formula: its response, fixed terms, offsets and random terms."""

import ast
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from tidygene.errors import ArgumentError, DesignError, FormulaError, quote, suggestion
from tidygene.formula.expansion import expand
from tidygene.formula.functions import FACTOR_FUNCTIONS, FUNCTIONS
from tidygene.formula.random_terms import RandomTerm, split_random_terms
from tidygene.formula.syntax import Atom, Token, function_of, read_atom, tokenize, variables_in

Term = tuple[Atom, ...]
"""A product of atoms. The intercept has none."""
Functions = Mapping[str, Callable[..., Any]]


NO_RESPONSE = Atom("", "", ast.Constant(None))
"""The response of a one-sided formula, such as a reduced model's. It reads no column."""


def term_label(term: Term) -> str:
    """A term's label, such as ``Intercept``, ``age`` or ``age:genotype``."""
    return ":".join(atom.label for atom in term) or "Intercept"


def source_of(atom: Atom) -> str | None:
    """The column whose values the atom only relabels, as ``relevel(factor(dose), 5)`` does."""
    node = atom.tree
    while isinstance(node, ast.Call) and node.args and function_of(node) in FACTOR_FUNCTIONS:
        node = node.args[0]
    return node.id if isinstance(node, ast.Name) else None


@dataclass(frozen=True)
class Formula:
    """What a formula says, before it meets any data."""

    text: str
    response: Atom
    terms: tuple[Term, ...]
    offsets: tuple[Atom, ...]
    functions: Functions = field(default_factory=dict)
    """The functions that the user passed, by name."""
    random: tuple[RandomTerm, ...] = ()

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms of all the fixed terms, once each."""
        return tuple(dict.fromkeys(atom for term in self.terms for atom in term))

    @property
    def all_atoms(self) -> tuple[Atom, ...]:
        """The atoms of the right-hand side: those of the fixed terms, offsets and random terms."""
        return (*self.atoms, *self.offsets, *(atom for term in self.random for atom in term.atoms))

    @property
    def covariates(self) -> tuple[str, ...]:
        """The columns that the right-hand side reads."""
        return tuple(dict.fromkeys(name for atom in self.all_atoms for name in atom.variables))

    @property
    def discrete(self) -> frozenset[str]:
        """The columns that are only ever used as factors, such as ``batch`` in ``C(batch)``."""
        uses: Counter[str] = Counter()
        for term in self.random:
            uses.subtract(atom.label for atom in term.grouping if isinstance(atom.tree, ast.Name))
        for atom in self.all_atoms:
            uses.update(variables_in(atom.tree))
            for node in ast.walk(atom.tree):
                match node:
                    case ast.Call(args=[ast.Name(id=name), *_]):
                        uses[name] -= function_of(node) in FACTOR_FUNCTIONS
        return frozenset(name for name, count in uses.items() if count == 0)

    def fixed_part(self) -> "Formula":
        """The same formula, less its offsets and random terms."""
        return replace(self, offsets=(), random=())

    def with_terms(self, terms: list[Term]) -> "Formula":
        """The same model with other terms."""
        return replace(self, terms=tuple(terms))


def response_only(column: str) -> Formula:
    """The formula ``column ~ 1``, whatever characters the column's name has."""
    if not isinstance(column, str):
        raise ArgumentError(f"The values must be named by their column, not {column!r}.")
    return Formula(f"{column} ~ 1", read_atom([Token("quoted", column, column)]), ((),), ())


def parse(
    text: str,
    functions: Functions | None = None,
    needs_response: bool = True,
    allows_random: bool = False,
) -> Formula:
    """Read a formula, and refuse any function that is neither known nor among ``functions``."""
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text, such as "expression ~ group", not {text!r}.')
    functions = {} if functions is None else functions
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise ArgumentError('functions must map names to functions, as in {"logit": logit}.')
    formula = _parse(text)
    if needs_response and not formula.response.variables:
        raise FormulaError(f'{quote(text)} has no response. Write it as "expression ~ group".')
    if formula.random and not allows_random:
        raise FormulaError(
            f"A random term such as {formula.random[0].label} cannot be used here. tg.lm, "
            "tg.expr.lm and, for counts, tg.voom take them."
        )
    _check_not_fixed(formula)
    known = [*FUNCTIONS, *functions]
    for atom in (formula.response, *formula.all_atoms):
        for name in filter(None, map(function_of, ast.walk(atom.tree))):
            if name not in known:
                raise FormulaError(
                    f"{quote(name)} is not a function that a formula can use. "
                    f"{suggestion(name, known)} Pass your own as functions={{name: function}}."
                )
    return replace(formula, functions=dict(functions))


def _check_not_fixed(formula: Formula) -> None:
    """Refuse a random intercept for a grouping that is a fixed term too."""
    fixed = {frozenset(source_of(atom) or atom for atom in term) for term in formula.terms}
    for term in formula.random:
        if () in term.effects and frozenset(source_of(a) or a for a in term.grouping) in fixed:
            grouping = term_label(term.grouping)
            raise DesignError(
                f"{quote(grouping)} is a fixed term, and also the grouping of {term.label}, so no "
                "variance is left between its levels. Keep one of the two. For donors nested in a "
                "fixed arm, write arm + (1 | arm:donor); for a trend in a number that is also a "
                "grouping, I(day) + (1 | day)."
            )


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    tokens = tokenize(text)
    tildes = [i for i, token in enumerate(tokens) if token.is_one_of("~")]
    if len(tildes) > 1:
        raise FormulaError(f'{quote(text)} has more than one ~. Write it as "expression ~ group".')
    split = tildes[0] if tildes else -1
    response = read_atom(tokens[:split]) if split > 0 else NO_RESPONSE
    words, random = split_random_terms(_words(tokens[split + 1 :]), text)
    terms = expand(words, text)
    offsets = [term for term in terms if any(atom.function == "offset" for atom in term)]
    if any(len(term) > 1 for term in offsets):
        raise FormulaError(f"In {quote(text)}, an offset is part of an interaction. Add it with +.")
    if any(response in t for t in (*terms, *(r.atoms for r in random))):
        raise FormulaError(
            f"The response {quote(response.label)} is on both sides of the formula. "
            "Remove it from the right."
        )
    terms = [term for term in terms if term not in offsets]
    return Formula(
        text, response, tuple(terms), tuple(term[0] for term in offsets), {}, tuple(random)
    )


def _words(tokens: list[Token]) -> list[Atom | str]:
    """The right-hand side as atoms and the operators between them."""
    words: list[Atom | str] = []
    start = 0
    while start < len(tokens):
        token, stop = tokens[start], start + 1
        calls = token.kind == "name" and stop < len(tokens) and tokens[stop].is_one_of("(")
        if calls or token.is_one_of("{"):
            depth, stop = 1, stop + calls
            while depth:
                depth += tokens[stop].is_one_of("([{") - tokens[stop].is_one_of(")]}")
                stop += 1
        if token.kind == "name" and token.text == ".":
            raise FormulaError('"." cannot stand for the other columns of a long frame. Name them.')
        is_atom = token.kind in ("name", "quoted") or token.is_one_of("{")
        words.append(read_atom(tokens[start:stop]) if is_atom else token.text)
        start = stop
    return words
