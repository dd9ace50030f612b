"""Read the random terms of a formula, such as ``(1 | donor)``, as lme4 writes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tidygene.errors import FormulaError, quote
from tidygene.formula.expansion import expand
from tidygene.formula.syntax import Atom

Word = Atom | str
"""An atom, or an operator or bracket between atoms."""

_BARS = ("|", "||")


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary at random between the levels of one grouping."""

    effects: tuple[tuple[Atom, ...], ...]
    """The terms on the left of the bar. The intercept has no atoms."""
    grouping: tuple[Atom, ...]
    """Each combination of these atoms' values is a level."""
    correlated: bool

    @property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms on both sides of the bar."""
        return (*(atom for term in self.effects for atom in term), *self.grouping)

    @property
    def label(self) -> str:
        """The term as it could be written, such as ``(1 + hours | donor)``."""
        names = [":".join(atom.label for atom in term) for term in (*self.effects, self.grouping)]
        effects = " + ".join(filter(None, ["1" if () in self.effects else "0", *names[:-1]]))
        return f"({effects} {'|' if self.correlated else '||'} {names[-1]})"


def split_random_terms(words: Sequence[Word], text: str) -> tuple[list[Word], list[RandomTerm]]:
    """Take the random terms out of a right-hand side, and give what is left with them."""
    fixed: list[Word] = []
    random: list[RandomTerm] = []
    for summand in _summands(words):
        if any(word in _BARS for word in summand):
            random += _read(summand, text)
        else:
            fixed += summand
    seen = set()
    for term in random:
        for effect in term.effects:
            if (key := (frozenset(effect), frozenset(term.grouping))) in seen:
                raise FormulaError(
                    f"In {quote(text)}, {term.label} repeats an effect of another random term. A "
                    "term has an intercept unless it starts with 0, as in (0 + x | donor)."
                )
            seen.add(key)
    if random and not fixed:
        fixed = ["1"]
    return fixed, random


def _depths(words: Sequence[Word]) -> list[int]:
    """Count the brackets that are open after each word."""
    return list(accumulate((word == "(") - (word == ")") for word in words))


def _summands(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    """Cut before each + or - that is outside all brackets."""
    start = 0
    for i, (word, depth) in enumerate(zip(words, _depths(words), strict=True)):
        if i and depth == 0 and word in ("+", "-"):
            yield words[start:i]
            start = i
    yield words[start:]


def _read(summand: Sequence[Word], text: str) -> list[RandomTerm]:
    """Read one bracket. Nested groupings, as in ``(1 | a/b)``, give a term each."""
    words = summand[1:] if summand[0] == "+" else summand
    depths, bars = _depths(words), [i for i, word in enumerate(words) if word in _BARS]
    is_one_bracket = words[0] == "(" and depths.count(0) == 1
    if not is_one_bracket or len(bars) > 1 or depths[bars[0]] > 1:
        raise FormulaError(
            f"Cannot read the random terms of {quote(text)}. Put each in brackets of its own, and "
            'add it with +, as in "expression ~ visit + (1 | donor)".'
        )
    left, bar, right = words[1 : bars[0]], words[bars[0]], words[bars[0] + 1 : -1]
    effects = tuple(expand(left, text))
    is_grouping = all(isinstance(word, Atom) or word in (":", "/", "(", ")") for word in right)
    if not effects or not is_grouping or any(_is_offset(word) for word in words):
        raise FormulaError(
            f"A random term of {quote(text)} needs effects before its bar and a grouping after it, "
            "as in (1 | donor), (hours | donor) or (1 | site/donor). For crossed groupings, write "
            "(1 | donor) + (1 | batch)."
        )
    return [RandomTerm(effects, group, bar == "|") for group in expand(right, text) if group]


def _is_offset(word: Word) -> bool:
    return isinstance(word, Atom) and word.function == "offset"
