"""Expand the operators of a right-hand side into terms.

formulaic does the expansion, on stand-in names. This module adds a limit on the size, and R's
rules where formulaic's differ: there ``(0 + a) * b`` keeps its intercept, and ``a %in% b`` gains
``b``.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from operator import mul
from typing import Any

from formulaic.errors import FormulaParsingError  # type: ignore[import-untyped]
from formulaic.parser import DefaultOperatorResolver  # type: ignore[import-untyped]
from formulaic.parser.algos import tokens_to_ast  # type: ignore[import-untyped]
from formulaic.parser.types import Operator, OrderedSet, Token  # type: ignore[import-untyped]

from tidygene.errors import FormulaError, quote
from tidygene.formula.syntax import Atom

MOST_TERMS = 400
MOST_FACTORS_IN_A_TERM = 8
MOST_PRODUCTS = 200_000

_INFIX = ("+", "-", "*", "/", ":", "%in%", "^")


def expand(words: Sequence[Atom | str], text: str) -> list[tuple[Atom, ...]]:
    """The terms that atoms and operators make, in order of degree. The intercept has no atoms."""
    words = ["^" if word == "**" else word for word in words]
    atoms = list(dict.fromkeys(word for word in words if isinstance(word, Atom)))
    try:
        expanded = tokens_to_ast(_tokens(words, atoms), _Operators()).to_terms()
    except FormulaParsingError:
        raise FormulaError(
            f"Cannot read the terms of {quote(text)}. Join them with + - * / : or ^, as in R, and "
            "put arithmetic inside I(). The only numbers are a whole power, and 0 or 1 in a sum."
        ) from None
    terms = [tuple(atoms[int(factor.expr)] for factor in term.factors) for term in expanded]
    return sorted([(), *terms] if _has_intercept(words) else terms, key=len)


def _ends_operand(word: Atom | str) -> bool:
    return word not in (*_INFIX, "(")


def _has_intercept(words: Sequence[Atom | str]) -> bool:
    """As in R, the last 0 or 1 decides, inside brackets too. Subtracting one gives the other."""
    has_intercept, adding = True, True
    adding_bracket = [True]
    for before, word in pairwise(["(", *words]):
        if word in ("+", "-"):
            adding = adding_bracket[-1] if _ends_operand(before) else adding
            adding = not adding if word == "-" else adding
        elif word == "(":
            adding_bracket.append(adding)
        elif word == ")":
            adding = adding_bracket.pop()
        elif word in ("0", "1") and before != "^":
            has_intercept = adding == (word == "1")
    return has_intercept


def _tokens(words: Sequence[Atom | str], atoms: list[Atom]) -> Iterator[Token]:
    """The words as formulaic's tokens. An atom is named by its index, and 0 and 1 add no term."""
    for before, word in pairwise(["(", "(", *words, ")"]):
        if before == "^":
            if not (isinstance(word, str) and word.isdecimal() and float(word) >= 1):
                raise FormulaParsingError
            yield Token(word, kind="value")
        elif isinstance(word, Atom):
            yield Token(str(atoms.index(word)), kind="name")
        elif word in ("+", "-") and not _ends_operand(before):
            yield Token(f"sign {word}", kind="operator")
        elif word == ")" and not _ends_operand(before):
            raise FormulaParsingError
        else:
            yield Token(word, kind="context" if word in ("(", ")") else "operator")


class _Operators(DefaultOperatorResolver):  # type: ignore[misc]
    """formulaic's operators for terms, each checking the size of its result, and R's ``%in%``."""

    products = 0

    @property
    def operators(self) -> list[Operator]:
        """The operators that a right-hand side can use."""
        infix = partial(Operator, arity=2, associativity="left")
        sign = partial(Operator, arity=1, precedence=400, fixity="prefix")
        constant = partial(Operator, arity=0, precedence=1000, fixity="postfix")
        theirs = {
            operator.symbol: infix(
                operator.symbol,
                precedence=operator.precedence,
                to_terms=partial(self._within_limits, operator),
            )
            for operator in super().operators
            if operator.symbol in ("+", "-", "*", "/", ":") and operator.arity == 2
        }
        cross = theirs[":"].to_terms
        return [
            *theirs.values(),
            infix("%in%", precedence=250, to_terms=partial(_nested_in, cross)),
            infix("^", precedence=500, to_terms=partial(_power, cross)),
            sign("sign +", to_terms=lambda terms: terms),
            sign("sign -", to_terms=lambda terms: OrderedSet()),
            constant("0", to_terms=OrderedSet),
            constant("1", to_terms=OrderedSet),
        ]

    def _within_limits(self, operator: Operator, left: OrderedSet, right: OrderedSet) -> OrderedSet:
        if operator.symbol not in ("+", "-"):
            if not left or not right:
                raise FormulaParsingError  # R would silently lose the other side
            self.products += len(left) * len(right)
        if self.products <= MOST_PRODUCTS:
            terms = operator.to_terms(left, right)
            longest = max((len(term.factors) for term in terms), default=0)
            if len(terms) <= MOST_TERMS and longest <= MOST_FACTORS_IN_A_TERM:
                return terms
        raise FormulaError(
            f"The formula expands beyond the limit of {MOST_TERMS} terms, {MOST_FACTORS_IN_A_TERM} "
            f"variables in one interaction, or {MOST_PRODUCTS:,} products along the way. "
            "Use fewer terms, or a lower power."
        )


def _nested_in(cross: Callable[..., Any], left: OrderedSet, right: OrderedSet) -> OrderedSet:
    """Each term on the left, times every variable on the right."""
    return cross(left, OrderedSet([reduce(mul, right)]) if right else right)


def _power(cross: Callable[..., Any], terms: OrderedSet, power: OrderedSet) -> OrderedSet:
    """A step at a time, because formulaic's own power would pass the limits before any check."""
    # Beyond this power, either nothing is added or a term is already too long.
    steps = min(float(str(*power)) - 1, MOST_FACTORS_IN_A_TERM)
    result = terms
    for _ in range(int(steps)):
        result = cross(terms, result)
    return result
