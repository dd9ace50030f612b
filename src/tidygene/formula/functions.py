"""The functions that a formula can call, with R's names and meanings.

They raise ``TypeError`` or ``ValueError`` for bad arguments, which the evaluator puts in context.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.errors import DataError, listing, quote
from tidygene.formula import splines
from tidygene.formula.values import Factor, find_level, level_label, missing, sorted_levels

CODINGS = ("contr.treatment", "contr.sum", "contr.helmert", "contr.poly")


def numbers(value: Any) -> FloatArray:
    """A value as an array of numbers, or an error if it has none. A Boolean counts as 0 or 1."""
    if isinstance(value, Factor) and value.is_boolean:
        return np.array([*value.levels, np.nan], np.float64)[value.codes]
    if isinstance(value, Factor):
        raise TypeError(f"it needs numbers, not levels such as {listing(value.levels, 2)}")
    if not isinstance(value, np.ndarray | float | bool) or np.ndim(value) > 2:
        raise TypeError("it needs one column of numbers")
    return np.asarray(value, np.float64)


def is_categorical(value: Any) -> bool:
    """Whether a value is text or a factor, other than a Boolean."""
    return isinstance(value, str) or (isinstance(value, Factor) and not value.is_boolean)


def as_factor(value: Any) -> Factor:
    """Any value as a factor, with numbers in their order."""
    if isinstance(value, Factor):
        return value
    if isinstance(value, str):
        return Factor(np.zeros((1, 1), np.int32), (value,))
    x = np.atleast_2d(numbers(value))
    levels = np.unique(x[~np.isnan(x)])
    return Factor(np.where(np.isnan(x), -1, levels.searchsorted(x)), tuple(levels.tolist()))


def _factor(x: Any, levels: Sequence[Any] | None = None) -> Factor:
    factor = replace(as_factor(x), has_positions=True)
    if levels is None:
        return factor
    if not isinstance(levels, list):
        raise TypeError('levels must be a list, such as ["WT", "KO"]')
    known = {level_label(level): level for level in factor.levels}
    wanted = [known[label] for label in map(level_label, levels) if label in known]
    omitted = [level for level in factor.used() if level not in wanted]
    if omitted:
        raise DataError(
            f"The levels {listing(levels)} omit {listing(omitted)}, which the data have. "
            "Add them, or filter out their rows."
        )
    return factor.recoded(dict.fromkeys(wanted))


def _categorical(x: Any, contrasts: Any = None, levels: Sequence[Any] | None = None) -> Factor:
    factor = _factor(x, levels)
    coding, baseline = contrasts if isinstance(contrasts, tuple) else (contrasts, None)
    if coding is not None and not (isinstance(coding, str) and coding in CODINGS):
        raise ValueError(f"the coding must be one of {', '.join(CODINGS)}")
    factor = replace(factor, coding=coding or factor.coding)
    return factor if baseline is None else _relevel(factor, baseline)


def _relevel(x: Any, ref: str | float) -> Factor:
    if not isinstance(ref, str | float | bool):
        raise TypeError("the baseline must be one level")
    factor = _factor(x)
    levels = _baseline_first(factor)
    if isinstance(ref, float) and ref in range(1, len(levels) + 1):
        by_value, by_position = find_level(ref, levels), levels[int(ref) - 1]
        if by_value is not None and by_value != by_position:
            value, in_r = quote(level_label(by_value)), quote(level_label(by_position))
            raise ValueError(
                f"{ref:g} could be the level {value} or, as in R, the level in that position, "
                f"{in_r}. Write the baseline in quotes: {value} or {in_r}"
            )
    return replace(factor, baseline=ref)


def _baseline_first(factor: Factor) -> list[Any]:
    """The levels in the order in which R numbers them."""
    first = None if factor.baseline is None else find_level(factor.baseline, factor.levels)
    return sorted(factor.levels, key=lambda level: level != first)


def _if_else(test: Any, yes: Any, no: Any) -> FloatArray | Factor:
    flags = numbers(test)
    if not any(is_categorical(value) for value in (yes, no)):
        return np.where(np.isnan(flags), np.nan, np.where(flags, numbers(yes), numbers(no)))
    sides = [as_factor(value).labelled() for value in (yes, no)]
    levels = sorted_levels({*sides[0].levels, *sides[1].levels})
    codes = np.where(flags, *(side.recoded(levels).codes for side in sides))
    return Factor(np.where(np.isnan(flags), -1, codes), tuple(levels))


def is_among(value: Any, wanted: Sequence[Any]) -> Factor:
    """Whether each value is one of the wanted ones, as R's ``%in%`` tells."""
    factor, labels = as_factor(value), set(map(level_label, wanted))
    flags = np.array([*(level_label(level) in labels for level in factor.levels), False])
    return Factor.of_flags(flags[factor.codes], missing(factor))


def _as_numeric(x: Any) -> FloatArray:
    if not isinstance(x, Factor):
        return numbers(x)
    for position, level in enumerate(_baseline_first(x) if x.has_positions else (), start=1):
        if level_label(level) != str(position):
            raise ValueError(
                f"the level {quote(level_label(level))} could count as its value or, as in R, as "
                f"its position, {position}. Use a numeric column that holds the one you mean; "
                'rank("dense") gives positions'
            )
    return np.array([*map(float, x.levels), np.nan])[x.codes]


def _log(x: Any, base: Any = math.e) -> FloatArray:
    return np.log(numbers(x)) / np.log(numbers(base))


def _round(x: Any, digits: float = 0) -> FloatArray:
    if not isinstance(digits, float | int) or not abs(digits) <= 15:
        raise ValueError("digits must be a number from -15 to 15")
    return np.round(numbers(x), int(digits))


def _elementwise(function: np.ufunc, *arguments: Any) -> Any:
    if len(arguments) != function.nin:
        raise TypeError(f"it takes {function.nin} argument(s)")
    return function(*map(numbers, arguments))


def mean(x: FloatArray, seen: slice) -> FloatArray:
    """Each gene's mean over the ``seen`` rows, which are the samples and not any added points."""
    result: FloatArray = np.nansum(x[seen], axis=0) / (~np.isnan(x[seen])).sum(axis=0)
    return result[None]


def _root_mean_square(x: FloatArray, seen: slice) -> FloatArray:
    count = (~np.isnan(x[seen])).sum(axis=0)
    size: FloatArray = np.sqrt(mean(x**2, seen) * count / np.maximum(count - 1, 1))
    return size


def _center(x: FloatArray, seen: slice) -> FloatArray:
    # Taking a value off first leaves exact zeros if all are equal.
    shifted: FloatArray = x - np.fmax.reduce(x[seen], axis=0)
    shifted -= mean(shifted, seen)
    return shifted


def _scale(x: FloatArray, seen: slice, center: Any = True, scale: Any = True) -> FloatArray:
    x = _center(x, seen) if center is True else x - numbers(center)
    if scale is False:
        return x
    size = _root_mean_square(x, seen) if scale is True else numbers(scale)
    return x / np.where(size == 0, 1, size)


def _quantile(probability: float, x: FloatArray, seen: slice) -> FloatArray:
    return splines.quantiles(x[seen], np.array([probability]))


_UFUNCS: dict[str, np.ufunc] = {
    "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "expm1": np.expm1, "log2": np.log2,
    "log10": np.log10, "log1p": np.log1p, "sin": np.sin, "cos": np.cos, "tan": np.tan,
    "tanh": np.tanh, "asin": np.arcsin, "asinh": np.arcsinh, "floor": np.floor, "ceiling": np.ceil,
    "sign": np.sign, "pmin": np.minimum, "pmax": np.maximum,
}  # fmt: skip
_POOLING: dict[str, Callable[..., Any]] = {
    "poly": splines.poly,
    "bs": splines.bs,
    "ns": splines.ns,
    "scale": _scale,
    "center": _center,
    "mean": mean,
    "sd": lambda x, seen: _root_mean_square(_center(x, seen), seen),
    "min": partial(_quantile, 0.0),
    "median": partial(_quantile, 0.5),
    "max": partial(_quantile, 1.0),
}
_FACTORS: dict[str, Callable[..., Any]] = {
    "C": _categorical,
    "factor": _factor,
    "as.factor": lambda x: _factor(x),
    "relevel": _relevel,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **_FACTORS,
    **_POOLING,
    **{name: partial(_elementwise, function) for name, function in _UFUNCS.items()},
    **{f"np.{f.__name__}": partial(_elementwise, f) for f in (*_UFUNCS.values(), np.log)},
    **{name: partial(str, name) for name in CODINGS},
    "contr.treatment": lambda base=None: ("contr.treatment", base),
    "np.abs": partial(_elementwise, np.abs),
    "I": lambda x: x,
    "c": lambda *values: list(values),
    "offset": numbers,
    "log": _log,
    "round": _round,
    "ifelse": _if_else,
    "as.numeric": _as_numeric,
}
FACTOR_FUNCTIONS = frozenset(_FACTORS)
POOLING_FUNCTIONS = frozenset(_POOLING)
"""These take, after their numbers, the rows that they may learn from."""
