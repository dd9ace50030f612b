"""Checks of the arguments that users pass, shared by every public function."""

from collections.abc import Collection, Iterable, Sequence
from math import inf, isfinite
from numbers import Integral, Real
from typing import cast

from tidygene.errors import ArgumentError, listing

Names = str | Sequence[str] | None
"""One name, several, or none."""


def as_names(argument: str, names: str | Sequence[str]) -> list[str]:
    """One name or several, once each."""
    listed = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ArgumentError(f"{argument} must be a name or a list of names, not {names!r}.")
    return list(dict.fromkeys(listed))


def as_optional_names(argument: str, names: Names) -> list[str]:
    """As `as_names`, but None or an empty list gives no names."""
    if names is None or (isinstance(names, list | tuple) and not names):
        return []
    return as_names(argument, names)


def check_single_names(**arguments: object) -> None:
    """Refuse an argument that is not exactly one name."""
    for argument, given in arguments.items():
        if not isinstance(given, str):
            raise ArgumentError(f"{argument} must be one column name, not {given!r}.")


def check_optional_names(**arguments: object) -> None:
    """Refuse an argument that is neither one name nor None."""
    check_single_names(**{name: given for name, given in arguments.items() if given is not None})


def check_choice(argument: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not among the choices."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ArgumentError(f"{argument} must be one of {listing(choices, 12)}, not {value!r}.")


def check_flags(**flags: object) -> None:
    """Refuse an argument that is neither True nor False."""
    for argument, flag in flags.items():
        check_choice(argument, flag, (False, True))


def check_number(
    argument: str, value: object, low: float, high: float, *, whole: bool = False
) -> None:
    """Refuse anything but a number from ``low`` to ``high``, which may be infinite."""
    right_kind = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not (right_kind and low <= cast(float, value) <= high):
        kind = "a whole number" if whole else "a number"
        limit = "up" if high == inf else f"to {high:,}"
        raise ArgumentError(f"{argument} must be {kind} from {low:,} {limit}, not {value!r}.")


def check_count(argument: str, value: object, least: int) -> None:
    """Refuse anything but a whole number from ``least`` up."""
    check_number(argument, value, least, inf, whole=True)


def check_alpha(alpha: float) -> None:
    """Refuse a significance level that is not a probability."""
    if not isinstance(alpha, Real) or isinstance(alpha, bool) or not 0 < alpha <= 1:
        raise ArgumentError(f"alpha must be above 0 and at most 1, not {alpha!r}.")


def check_not_negative(**numbers: float) -> None:
    """Refuse an argument that is not a finite number from 0 up."""
    for name, value in numbers.items():
        if not isinstance(value, Real) or not isfinite(value) or value < 0:
            raise ArgumentError(f"{name} must be a number from 0 up, not {value!r}.")
