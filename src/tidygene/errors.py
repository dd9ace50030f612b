"""What tidygene raises and warns, and the wording that its messages share."""

import contextlib
import difflib
import sys
import warnings
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from math import isinf
from pathlib import Path
from types import FrameType


class TidygeneError(Exception):
    """The root of every error that tidygene raises."""


class ArgumentError(TidygeneError, ValueError):
    """An argument is not one that the function takes."""


class DataError(TidygeneError, ValueError):
    """The data are unusable or ambiguous as they stand."""


class FormulaError(TidygeneError, ValueError):
    """A formula cannot be read or evaluated."""


class DesignError(TidygeneError, ValueError):
    """The samples cannot support the model, test or contrast that was asked for."""


class LevelError(DesignError):
    """The samples lack a level that is needed, which other samples might have."""


class SameModelError(DesignError):
    """On these samples, the two models of a test are the same."""


class TidygeneWarning(UserWarning):
    """The root of every warning that tidygene gives."""


def warn(message: str) -> None:
    """Warn from the first line of the call stack that is the user's."""
    ours = str(Path(__file__).parent), contextlib.__file__  # whose decorator wraps public calls
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TidygeneWarning, stacklevel=level)


def quote(value: object) -> str:
    """A value as a message shows it: text in quotes, so that spaces can be seen."""
    if isinstance(value, tuple):
        return quote(value[0]) if len(value) == 1 else f"({', '.join(map(quote, value))})"
    return shortened(f'"{value}"' if isinstance(value, str) else str(value), 120)


def shortened(text: str, most: int) -> str:
    """Cut text to at most this many characters, of which the last three are then dots."""
    return text if len(text) <= most else f"{text[: most - 3]}..."


def listing(values: Collection[object], most: int = 5) -> str:
    """The first few values, and how many more there are."""
    shown = ", ".join(map(quote, islice(values, most)))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(count: int, noun: str) -> str:
    """``1 gene`` or ``2,000 genes``."""
    plural = "strata" if noun == "stratum" else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def span(values: Iterable[float], form: str = ".3g") -> str:
    """Write one number, or the range of several."""
    ordered = sorted(values)
    ends = ("infinite" if isinf(end) else format(end, form) for end in (ordered[0], ordered[-1]))
    return " to ".join(dict.fromkeys(ends))


def how_many(counts: Sequence[int], noun: str) -> str:
    """Write ``12 samples``, or ``8 to 12 samples`` if the counts differ."""
    return counted(counts[0], noun) if len(set(counts)) == 1 else f"{span(counts, ',')} {noun}s"


def among(count: int, strata: int) -> str:
    """Write `` in 2 strata``, unless the study has only one."""
    return f" in {counted(count, 'stratum')}" if strata > 1 else ""


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name or, failing that, lists them."""
    folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.65)
    if nearest:
        return f"Did you mean {quote(folded[nearest[0]])}?"
    return f"The choices are {listing(folded.values(), 12)}." if folded else "There are none."
