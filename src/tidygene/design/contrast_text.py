"""Read contrasts as users write them: text, weights by label, or points."""

import ast
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from operator import add, mul, sub, truediv
from typing import Any

from tidygene.design.contrasts import Contrast, level_points
from tidygene.design.matrix import Design
from tidygene.errors import ArgumentError, DesignError, LevelError, listing, quote, suggestion
from tidygene.formula.parse import source_of
from tidygene.formula.syntax import NUMBER

Written = str | Contrast | Mapping[str, float]
Contrasts = Written | Sequence[Written] | Mapping[str, Written]

_MOST_WORDS = 600
_OPERATIONS = {ast.Add: add, ast.Sub: sub, ast.Mult: mul, ast.Div: truediv}
_ARITHMETIC = re.compile(rf"[-+*/()]|{NUMBER}(?![\w.])")
_SIGNED_NUMBER = re.compile(rf"[-+]?{NUMBER}")
_MINUS = re.compile(r"\s+-\s+|(?<=\d)-(?=\d)")
_SUFFIX = r"[-+]\d+(?![\d.eE]|\s*[*/])"
"""In a stratum that lacks it, ``wt-1`` is an unknown level, not ``wt`` less one."""


def named(contrasts: Contrasts) -> dict[str, Written]:
    """Each contrast under its name, which is its own text unless one is given."""
    pairs: list[tuple[Any, Any]]
    if isinstance(contrasts, Mapping) and not _is_weights(contrasts):
        pairs = list(contrasts.items())
    else:
        listed = contrasts if isinstance(contrasts, list | tuple) else [contrasts]
        pairs = [(_name(contrast), contrast) for contrast in listed]
    if not pairs:
        raise ArgumentError('No contrast was given. Pass one, such as "group[b] - group[a]".')
    by_name: dict[str, Written] = {}
    for name, contrast in pairs:
        if not isinstance(name, str) or not (
            isinstance(contrast, str | Contrast) or _is_weights(contrast)
        ):
            raise ArgumentError(
                'A contrast is text such as "group[b] - group[a]", a mapping of labels to '
                f"weights, or arithmetic on tg.at(...), with text for a name; not {contrast!r}."
            )
        if by_name.setdefault(name, contrast) != contrast:
            raise ArgumentError(
                f"Two contrasts would be called {quote(name)}. Name them in a dict."
            )
    return by_name


def _is_weights(value: object) -> bool:
    return (
        isinstance(value, Mapping)
        and len(value) > 0
        and all(isinstance(k, str) and isinstance(w, Real) for k, w in value.items())
    )


def _name(contrast: object) -> str:
    if isinstance(contrast, Mapping) and _is_weights(contrast):
        return repr(sum(Contrast.of(label) * weight for label, weight in contrast.items()))
    return contrast if isinstance(contrast, str) else repr(contrast)


def read(design: Design, contrast: Written) -> Contrast:
    """Resolve a contrast's labels in this design."""
    if isinstance(contrast, Contrast):
        return contrast
    vocabulary = _vocabulary(design)
    if isinstance(contrast, str):
        found = _read_pair(design, contrast, vocabulary) or _read_text(contrast, vocabulary)
    else:
        found = sum((_look_up(name, vocabulary) * w for name, w in contrast.items()), Contrast(()))
    labels = [part for _, part in found.parts if isinstance(part, str)]
    if 0 < len(labels) < len(found.parts):
        raise DesignError(
            f"{quote(_name(contrast))} mixes a level, which is a mean, with the coefficient "
            f"{quote(labels[0])}, which need not be. Write only levels, or only coefficients: a "
            "label with T. is already a difference from the baseline."
        )
    return found


def _vocabulary(design: Design) -> dict[str, Contrast | str]:
    """What each name means: a coefficient, or else a level; or in words why it is ambiguous."""
    bare: dict[str, Contrast | str] = {}
    qualified: dict[str, Contrast | str] = {}
    for atom, coding in design.codings.items():
        interacts = any(len(term) > 1 and atom in term for term in design.formula.terms)
        for level, point in level_points(coding).items():
            if level.strip():
                shared = f"is a level of two factors. Write it as factor[{level}], or with tg.at."
                bare[level] = shared if level in bare else point
            # Without an intercept this name is a coefficient, taken at the others' baseline.
            unsure = (
                "is ambiguous beside an interaction: it could be at the other variables' baseline "
                f"or at their mean. Say where with tg.{point}, which averages what it leaves out."
            )
            for name in filter(None, (atom.label, source_of(atom))):
                qualified.setdefault(f"{name}[{level}]", unsure if interacts else point)
    return {**bare, **qualified, **{label: Contrast.of(label) for label in design.labels}}


def _look_up(name: str, vocabulary: Mapping[str, Contrast | str]) -> Contrast:
    if name not in vocabulary:
        raise LevelError(
            f"{quote(name)} is not a coefficient or a level. {suggestion(name, vocabulary)}"
        )
    contrast = vocabulary[name]
    if isinstance(contrast, str):
        raise DesignError(f"{quote(name)} {contrast}")
    return contrast


def _read_pair(
    design: Design, text: str, vocabulary: Mapping[str, Contrast | str]
) -> Contrast | None:
    """One level less another of the same factor, as ``pairwise`` labels them, if the text is that.

    Only here is a bare number a level, as in ``24 - 6``. Anywhere else it is a weight.
    """
    text = text.strip()
    if text in vocabulary:
        return None
    splits = [(text[: minus.start()], text[minus.end() :]) for minus in _MINUS.finditer(text)]
    splits = [sides for sides in splits if not set(sides) & set(design.labels)]
    factors = {atom.label: level_points(coding) for atom, coding in design.codings.items()}
    readings = {
        factor: points[first] - points[second]
        for factor, points in factors.items()
        for first, second in splits
        if first in points and second in points
    }
    if len(readings) > 1:
        raise ArgumentError(
            f"{quote(text)} compares levels of two factors or more: {listing(readings)}. "
            "Write each as factor[level], or with tg.at."
        )
    if readings:
        return readings.popitem()[1]
    for sides in splits:
        names = [side for side in sides if not _SIGNED_NUMBER.fullmatch(side)]
        if len(names) < 2 and all(name in vocabulary for name in names):
            raise LevelError(
                f"No factor has both the levels {listing(sides)}. A number that is not a level "
                "cannot be subtracted: to test against a smallest effect, pass threshold=."
            )
    return None


def _read_text(text: str, vocabulary: Mapping[str, Contrast | str]) -> Contrast:
    # Labels may hold any text, so they are matched first, the longest before the shorter.
    names = [name for name in vocabulary if not _ARITHMETIC.fullmatch(name.lstrip("-+") or name)]
    options = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    label = re.compile(rf"({options})(?=$|[\s\-+*/()=])(?!{_SUFFIX})|`([^`]+)`")
    parts: list[Contrast] = []
    words, rest = [], text.strip()
    while rest:
        if match := label.match(rest):
            _check_unambiguous(match[1], names)
            words.append(f"_{len(parts)}")
            parts.append(_look_up(match[1] or match[2], vocabulary))
        elif match := _ARITHMETIC.match(rest):
            words.append(match[0] if match[0] in "+-*/()" else repr(min(float(match[0]), 1e308)))
        elif "=" in re.sub(r"\[.*?\]|\(.*?\)", "", rest):
            raise ArgumentError(
                f"The contrast {quote(text)} has an equals sign. It is tested against zero; "
                'to name it, pass a mapping such as {"C": "B - A"}.'
            )
        else:
            next_name = re.split(r"\s*[-+*/]\s|\s[-+*/]|\)$", rest)[0]
            _look_up(next_name, vocabulary)  # whose error, if it is unknown, suggests another
            raise ArgumentError(f"Cannot read the contrast {quote(text)} from {quote(rest)}.")
        rest = rest[match.end() :].lstrip()
        if len(words) > _MOST_WORDS:
            raise ArgumentError(
                f"The contrast is beyond the limit of {_MOST_WORDS} words. "
                "Pass it as a mapping of labels to weights."
            )
    try:
        result = _combine(ast.parse(" ".join(words), mode="eval").body, parts)
    except (SyntaxError, TypeError, ZeroDivisionError, RecursionError):
        result = None
    if not isinstance(result, Contrast):
        raise ArgumentError(
            f"{quote(text)} is not a weighted sum of coefficients or levels, such as "
            '"(b + c) / 2 - a". Put a level that is a number in backticks.'
        )
    return result


def _check_unambiguous(name: str | None, names: Sequence[str]) -> None:
    """With levels ``a``, ``b`` and ``a-b``, the text ``a-b`` could be two things."""
    if name is None or name.endswith("]"):
        return
    pieces = [piece.strip() for piece in re.split(r"[-+]", name)]
    if len(pieces) > 1 and all(piece in names for piece in pieces):
        raise ArgumentError(
            f"{quote(name)} could be one name or arithmetic on several. Put names in backticks."
        )


def _combine(node: ast.expr, parts: list[Contrast]) -> Any:
    """Do the arithmetic of a parsed contrast, in which ``_0`` stands for ``parts[0]``."""
    match node:
        case ast.Name(id=name):
            return parts[int(name[1:])]
        case ast.Constant(value=float(number)):
            return number
        case ast.UnaryOp(op=sign, operand=operand):
            return _combine(operand, parts) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATIONS[type(op)](_combine(left, parts), _combine(right, parts))
    raise TypeError
