"""Expand the operators of a right-hand side into terms, by R's rules.

formulaic's differ: there ``(0 + a) * b`` keeps its intercept, and ``a %in% b`` gains ``b``.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, product

from tidygene.errors import FormulaError, quote

MOST_TERMS = 400
MOST_FACTORS_IN_A_TERM = 8
MOST_PRODUCTS = 200_000

Terms = list[tuple[int, ...]]
"""Each is a product of atoms, by index."""

_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 6, "**": 6}
_SIGN_BINDING = 5


def expand(words: Sequence[int | str], text: str) -> Terms:
    """The terms of atoms (by index) and operators, by degree. The intercept is the empty term."""
    reader = _Reader(list(reversed(words)))
    try:
        terms = reader.terms(0, adding=True)
        if reader.left:
            raise SyntaxError
    except (SyntaxError, IndexError):
        raise FormulaError(
            f"Cannot read the terms of {quote(text)}. Join them with + - * / : or ^, as in R, and "
            "put arithmetic inside I(). The only numbers are a whole power, and 0 or 1 in a sum."
        ) from None
    return sorted([(), *terms] if reader.intercept else terms, key=len)


@dataclass
class _Reader:
    """Precedence climbing. Raises SyntaxError, or IndexError if the words run out."""

    left: list[int | str]
    """The words still to read, with the next one last."""
    intercept: bool = True
    """Set by the last 0 or 1, wherever it stands."""
    products: int = 0

    def terms(self, tighter_than: int, adding: bool) -> Terms:
        terms = self._operand(adding)
        while self.left and _BINDING.get(str(self.left[-1]), 0) > tighter_than:
            operator = str(self.left.pop())
            if operator in ("^", "**"):
                terms = self._power(terms, self.left.pop())
            else:
                right = self.terms(_BINDING[operator], adding != (operator == "-"))
                terms = _distinct(self._join(terms, operator, right))
        return terms

    def _operand(self, adding: bool) -> Terms:
        word = self.left.pop()
        if isinstance(word, int):
            return [(word,)]
        if word in ("0", "1"):
            self.intercept = adding == (word == "1")
            return []
        if word in ("+", "-") and self.left[-1] not in ("+", "-"):
            terms = self.terms(_SIGN_BINDING, adding != (word == "-"))
            return terms if word == "+" else []
        if word == "(":
            terms = self.terms(0, adding)
            if self.left.pop() == ")":
                return terms
        raise SyntaxError

    def _join(self, left: Terms, operator: str, right: Terms) -> Iterable[tuple[int, ...]]:
        match operator:
            case "+":
                return left + right
            case "-":
                removed = set(map(frozenset, right))
                return (term for term in left if frozenset(term) not in removed)
            case ":":
                return self._cross(left, right)
            case "*":
                return left + right + self._cross(left, right)
            case "/":
                return left + self._cross(_merged(left), right)
        return self._cross(left, _merged(right))

    def _power(self, terms: Terms, power: int | str) -> Terms:
        if not isinstance(power, str) or not power.isdecimal() or float(power) < 1:
            raise SyntaxError
        result = terms
        # Beyond this power, either nothing is added or a term is already too long.
        for _ in range(int(min(float(power) - 1, MOST_FACTORS_IN_A_TERM))):
            result = self._cross(terms, result)
        return result

    def _cross(self, left: Terms, right: Terms) -> Terms:
        if not left or not right:
            raise SyntaxError  # R would silently lose the other side
        self.products += len(left) * len(right)
        if self.products > MOST_PRODUCTS:
            raise _too_many()
        return _distinct(tuple(dict.fromkeys(a + b)) for a, b in product(left, right))


def _merged(terms: Terms) -> Terms:
    """The product of them all."""
    return [tuple(dict.fromkeys(chain(*terms)))] if terms else []


def _distinct(terms: Iterable[tuple[int, ...]]) -> Terms:
    first: dict[frozenset[int], tuple[int, ...]] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
        if len(first) > MOST_TERMS or len(term) > MOST_FACTORS_IN_A_TERM:
            raise _too_many()
    return list(first.values())


def _too_many() -> FormulaError:
    return FormulaError(
        f"The formula expands beyond the limit of {MOST_TERMS} terms, {MOST_FACTORS_IN_A_TERM} "
        f"variables in one interaction, or {MOST_PRODUCTS:,} products along the way. "
        "Use fewer terms, or a lower power."
    )
