"""Read the calls and names in a formula, as R writes them, into trees that can only compute."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tidygene.errors import FormulaError, quote

MOST_CHARACTERS = 10_000
MOST_NESTING = 30
MOST_OPERATORS = 100

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# These packages of R hold the functions that we know, so splines::ns is ns. Labels keep the prefix.
_PACKAGE = r"(?:base|stats|splines):::?(?=[\w.]+\s*\(|contr\.)"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>{NUMBER})(?![\w.])
    |(?:{_PACKAGE})?(?P<name>(?:[^\W\d]|\.(?!\d))[\w.]*(?:::[\w.]+)?)
    |`(?P<quoted>[^`]+)`
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<symbol>%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|[-+*/^%:~|&!<>=,()\[\]{{}}]))""",
    re.VERBOSE,
)
# R's order, from the loosest. Python's differs: there %% would bind no tighter than *.
_BINARY: dict[str, tuple[int, type[ast.AST]]] = {
    "|": (1, ast.Or), "||": (1, ast.Or), "&": (2, ast.And), "&&": (2, ast.And),
    "==": (4, ast.Eq), "!=": (4, ast.NotEq), "<": (4, ast.Lt), "<=": (4, ast.LtE),
    ">": (4, ast.Gt), ">=": (4, ast.GtE), "+": (5, ast.Add), "-": (5, ast.Sub),
    "*": (6, ast.Mult), "/": (6, ast.Div), "%": (6, ast.Mod), "//": (6, ast.FloorDiv),
    "%%": (7, ast.Mod), "%/%": (7, ast.FloorDiv), "%in%": (7, ast.In),
    "^": (9, ast.Pow), "**": (9, ast.Pow),
}  # fmt: skip
_UNARY = {"!": (3, ast.Not), "-": (8, ast.USub), "+": (8, ast.UAdd)}
_CLOSING = {"(": ")", "{": "}", "[": "]"}
_FLAGS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_REFUSAL = "Only columns, arithmetic, comparisons and known functions can be used."


class Token(NamedTuple):
    """One number, name, quoted text or symbol of a formula."""

    kind: str
    text: str
    typed: str
    """The token as it was typed, with its quotes and the spaces before it."""

    def is_one_of(self, symbols: str) -> bool:
        """Whether this is one of these single-character symbols."""
        return self.kind == "symbol" and len(self.text) == 1 and self.text in symbols


@dataclass(frozen=True)
class Atom:
    """A name or a call: the unit that terms are made of."""

    identity: str
    """The same for every way of spacing and quoting the atom, unlike its label."""
    label: str = field(compare=False)
    tree: ast.expr = field(compare=False)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys(variables_in(self.tree)))

    @property
    def function(self) -> str | None:
        """The name of the outermost function, or None if the atom is not a call."""
        return function_of(self.tree)


def function_of(node: ast.AST) -> str | None:
    """The function that a node calls."""
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def variables_in(node: ast.AST) -> Iterator[str]:
    """The column names in a tree, with repeats."""
    called = {id(call.func) for call in ast.walk(node) if isinstance(call, ast.Call)}
    for name in ast.walk(node):
        if isinstance(name, ast.Name) and id(name) not in called:
            yield name.id


def tokenize(formula: str) -> list[Token]:
    """Split a formula whose length and nesting are within the limits."""
    if len(formula) > MOST_CHARACTERS:
        raise FormulaError(
            f"The formula has {len(formula):,} characters; the limit is {MOST_CHARACTERS:,}. "
            "Use fewer terms or shorter names."
        )
    formula = formula.strip()
    tokens, position, depth = [], 0, 0
    while position < len(formula):
        match = _TOKEN.match(formula, position)
        if match is None or match.lastgroup is None:
            raise FormulaError(
                f"Cannot read the formula from {quote(formula[position:].strip())}. {_REFUSAL} "
                "Put an unusual column name in backticks."
            )
        tokens.append(Token(match.lastgroup, match[match.lastgroup], match[0]))
        depth += tokens[-1].is_one_of("([{") - tokens[-1].is_one_of(")]}")
        if depth > MOST_NESTING:
            raise FormulaError(f"Brackets are nested beyond the limit of {MOST_NESTING}.")
        if depth < 0:
            break
        position = match.end()
    if depth:
        raise FormulaError(f"The brackets of {quote(formula)} do not match.")
    return tokens


def read_atom(tokens: list[Token]) -> Atom:
    """Parse one name, call or arithmetic expression."""
    label = "".join(
        " " + token.typed.lstrip() if i and tokens[i - 1].is_one_of(",") else token.typed
        for i, token in enumerate(tokens)
    ).strip()
    if len(tokens) == 1 and tokens[0].kind in ("name", "quoted"):
        return Atom(f"name {tokens[0].text}", tokens[0].text, ast.Name(tokens[0].text, ast.Load()))
    operators = sum(t.kind == "symbol" and t.text in _BINARY.keys() | _UNARY for t in tokens)
    if operators > MOST_OPERATORS:
        raise FormulaError(
            f"{quote(label)} is beyond the limit of {MOST_OPERATORS} operators in one call. "
            "Compute it as a column first."
        )
    parser = _Parser(tokens[::-1])
    try:
        tree = parser.expression()
        if parser.unread:
            raise SyntaxError
    except (SyntaxError, IndexError):
        raise FormulaError(f"Cannot read {quote(label)}. {_REFUSAL}") from None
    return Atom(ast.dump(tree), label, tree)


@dataclass
class _Parser:
    """Reads tokens by precedence climbing. It raises SyntaxError, or IndexError if they run out."""

    unread: list[Token]
    """The tokens still to read, with the next one last."""

    def expression(self, tighter_than: int = 0) -> ast.expr:
        tree, compared = self._operand(), False
        while self.unread and self.unread[-1].kind == "symbol" and self.unread[-1].text in _BINARY:
            power, kind = _BINARY[self.unread[-1].text]
            if power <= tighter_than:
                break
            self.unread.pop()
            operator, right = kind(), self.expression(power - (kind is ast.Pow))
            if isinstance(operator, ast.operator):
                tree = ast.BinOp(tree, operator, right)
            elif isinstance(operator, ast.boolop):
                tree = ast.BoolOp(operator, [tree, right])
            elif isinstance(operator, ast.cmpop) and not compared:
                tree, compared = ast.Compare(tree, [operator], [right]), kind is not ast.In
            else:
                raise SyntaxError  # a < b < c does not mean what it seems to
        return tree

    def _operand(self) -> ast.expr:
        kind, text, _ = self.unread.pop()
        if kind == "number":
            return ast.Constant(float(text))
        if kind == "text":
            return ast.Constant(text[1:-1])
        if kind == "name" and self._takes("("):
            return self._call(text)
        if kind == "name" and (text in _FLAGS or text.startswith("contr.")):
            return ast.Constant(_FLAGS.get(text, text))
        if kind != "symbol":
            return ast.Name(text, ast.Load())
        if text in _UNARY:
            power, operator = _UNARY[text]
            return ast.UnaryOp(operator(), self.expression(power))
        if text not in _CLOSING:
            raise SyntaxError
        items = [self.expression() for _ in self._items(_CLOSING[text])]
        if text == "[":
            return ast.List(items, ast.Load())
        if len(items) != 1:
            raise SyntaxError
        return items[0]

    def _call(self, function: str) -> ast.Call:
        arguments: list[ast.expr] = []
        keywords: dict[str, ast.keyword] = {}
        for _ in self._items(")"):
            if self.unread[-1].kind != "name" or not self.unread[-2].is_one_of("="):
                arguments.append(self.expression())
                continue
            name = self.unread.pop().text
            self.unread.pop()
            if name in keywords:
                raise SyntaxError
            value = self.expression()
            if isinstance(value, ast.Name) and value.id in ("T", "F"):  # as in raw=T
                value = ast.Constant(value.id == "T")
            keywords[name] = ast.keyword(name, value)
        return ast.Call(ast.Name(function, ast.Load()), arguments, list(keywords.values()))

    def _items(self, closing: str) -> Iterator[None]:
        """Pause before each item of a list, for the caller to read it."""
        while not self._takes(closing):
            yield
            if not self._takes(",") and not self.unread[-1].is_one_of(closing):
                raise SyntaxError

    def _takes(self, symbol: str) -> bool:
        found = bool(self.unread) and self.unread[-1].is_one_of(symbol)
        if found:
            self.unread.pop()
        return found
