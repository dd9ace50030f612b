"""Recognise text that was meant as something else: spoilt numbers and misspelt levels."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from tidygene.errors import DataError, listing, quote

# As a level, "None" or "-" can be a real treatment. Among numbers it can only be a gap.
_MISSING_LEVELS = ("", "na", "n/a", "#n/a", "<na>", "nan")
_MISSING_NUMBERS = (
    *_MISSING_LEVELS,
    *("null", "none", "n.a.", "nd", "n.d.", "missing", "filtered", "-", "--", "–", "—", ".", "?"),
    *("#value!", "#div/0!", "#num!", "#ref!", "#name?", "\\n"),
)
_DECIMAL_COMMA = r"^[+-]?\d+,\d+([eE][+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(([,'’\s]\d{3})+(\.\d+)?|([.'’\s]\d{3})+(,\d+)?)$"
_BOUND = r"^\s*([<>≤≥~]=?\s*\d+|\d+\s*(\+|(or|and) \w+))\s*$"

# How many numbers a factor's levels can plausibly be: when most have one row; when they repeat and
# end in a bin such as "5+"; and when they repeat beside any other word, as doses do by "vehicle".
_MOST_CODES, _MOST_BINS, _MOST_REPEATED_CODES = 4, 7, 20


def check_not_numbers(column: pl.Series) -> None:
    """Refuse a text column that holds numbers, spoilt by markers, separators or padding.

    Clean text such as ``"1"``, ``"2"`` passes: someone made it text in order to have a factor.
    """
    kinds = _classify(column)
    if set(kinds) <= {"missing"} or set(kinds) == {"number"}:
        return
    if "word" in kinds and not _are_qualified_numbers(kinds):
        return
    raise DataError(
        f"The column {quote(column.name)} holds numbers that were read as text.\n"
        f"{_diagnosis(kinds)}\nIf it is meant as a factor, cast it to pl.Enum."
    )


def check_not_measurements(levels: pl.Series, mostly_unique: bool) -> None:
    """Refuse levels that are too many numbers to be codes, even if a few are like ``90+``.

    ``mostly_unique`` says that most levels have a single row. Otherwise, text that is all digits
    may number donors, and passes.
    """
    kinds = _classify(levels)
    numbers, words = len(kinds.get("number", ())), kinds.get("word", levels.clear())
    if words.is_empty():
        most = _MOST_CODES if mostly_unique else len(levels)
    elif mostly_unique:
        most = _MOST_CODES
    else:
        most = _MOST_BINS if words.str.contains(_BOUND).all() else _MOST_REPEATED_CODES
    if numbers > most and numbers >= 3 * len(words):
        odd = "" if words.is_empty() else f"Correct {listing(words)}, or make that null. "
        raise DataError(
            f"The column {quote(levels.name)} holds numbers as text ({listing(levels, 3)}), and "
            f"would be a factor with a level for each. {odd}Cast it to pl.Float64, or write "
            f"C({levels.name})."
        )


def not_numeric(column: pl.Series) -> DataError:
    """The error for a column that must be numeric and is not."""
    problem = f"The column {quote(column.name)} must be numeric, but it is "
    if not is_text(column):
        return DataError(f"{problem}{column.dtype}.\nCast it to a number, or name another column.")
    return DataError(f"{problem}text.\n{_diagnosis(_classify(column))}")


def is_text(column: pl.Series) -> bool:
    """Whether the column holds strings, in any of polars' three ways."""
    return isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum)


def is_mostly_numbers(column: pl.Series) -> bool:
    """Whether at least half of a text column's distinct values, gaps aside, are numbers."""
    counts = {kind: len(values) for kind, values in _classify(column).items() if kind != "missing"}
    return bool(counts) and 2 * counts.get("word", 0) <= sum(counts.values())


def check_levels(name: str, levels: Sequence[str]) -> None:
    """Refuse levels that differ only by case or padding, and a missing value posing as a level."""
    spellings = defaultdict(list)
    for level in dict.fromkeys(levels):
        spellings[unicodedata.normalize("NFKC", level).strip().casefold()].append(level)
    gaps = [level for marker in _MISSING_LEVELS for level in spellings.get(marker, [])]
    if gaps and len(spellings) > 1:
        raise DataError(
            f"The column {quote(name)} has a level that looks like a missing value: "
            f"{listing(gaps)}.\nRead the file with read_csv(..., null_values={gaps!r}), or "
            "replace the level with null. If it is a real level, cast the column to pl.Enum."
        )
    if clashes := [level for same in spellings.values() if len(same) > 1 for level in same]:
        raise DataError(
            f"The column {quote(name)} has levels that differ only by case, surrounding spaces "
            f"or Unicode form: {listing(clashes, 12)}.\nMake them agree, with str.to_lowercase(), "
            'str.strip_chars() or str.normalize("NFKC"). If they are different levels, cast the '
            "column to pl.Enum."
        )


def _classify(column: pl.Series) -> dict[str, pl.Series]:
    """The distinct values, grouped by what keeps each from being a number."""
    text = pl.col("text")
    bare = text.str.strip_chars()
    is_number = bare.cast(pl.Float64, strict=False).is_not_null()
    comma, thousands = bare.str.contains(_DECIMAL_COMMA), bare.str.contains(_THOUSANDS)
    tests = {
        "missing": bare.str.to_lowercase().is_in(_MISSING_NUMBERS),
        "number": is_number & (bare == text),
        "padded": is_number,
        "either": comma & thousands,
        "comma": comma,
        "thousands": thousands,
        "minus": bare.str.contains(r"^−\d+([.,]\d+)?$"),
    }
    kind = pl.coalesce(*(pl.when(test).then(pl.lit(name)) for name, test in tests.items()))
    distinct = column.alias("text").drop_nulls().unique(maintain_order=True).cast(pl.String)
    groups = distinct.to_frame().group_by(kind=kind.fill_null("word"), maintain_order=True)
    return {str(name): group["text"] for (name,), group in groups}


def _are_qualified_numbers(kinds: dict[str, pl.Series]) -> bool:
    """Whether the words are a few like ``<0.5`` among measurements, unlike a stage ``3a``."""
    words, numbers = kinds["word"], kinds.get("number")
    return (
        numbers is not None
        and len(words) < len(numbers)
        and numbers.str.contains(".", literal=True).any()
        and words.str.contains(r"\d").all()
    )


def _with_thousands_point(kinds: dict[str, pl.Series]) -> str | None:
    """A value such as ``1.520``, if all with a point are like it: a cast could be far out."""
    numbers = kinds.get("number", pl.Series(dtype=pl.String))
    pointed = numbers.filter(numbers.str.contains(".", literal=True))
    return pointed[0] if len(pointed) and pointed.str.contains(_THOUSANDS).all() else None


def _diagnosis(kinds: dict[str, pl.Series]) -> str:
    """A line of evidence and remedy for each thing that spoils the column."""
    decimal = "read the file with read_csv(..., decimal_comma=True)"
    remedies = {
        "word": "which is not a number: correct it, or list it in read_csv(..., null_values=)",
        "comma": f"with a decimal comma: {decimal}",
        "thousands": "with thousands separators: remove them with str.replace_all, then cast",
        "padded": "with spaces around it: use str.strip_chars(), then cast",
        "minus": 'with a typographic minus: use str.replace("−", "-"), then cast',
    }
    if "comma" not in kinds and "thousands" not in kinds:
        remedies["either"] = (
            f"which could be read two ways: for a decimal comma, {decimal}; "
            'for a thousands separator, use str.replace_all(",", ""), then cast'
        )
    lines = [f"It has {quote(kinds[k][0])}, {say}." for k, say in remedies.items() if k in kinds]
    if "missing" in kinds:
        markers = kinds["missing"].head(5).to_list()
        lines.append(
            f"It has {listing(markers)} for a missing value: "
            f"read the file with read_csv(..., null_values={markers!r})."
        )
    if (example := _with_thousands_point(kinds)) is not None:
        lines.append(
            f"If the point in {quote(example)} separates thousands, remove it with "
            'str.replace_all(".", "", literal=True) before you cast to pl.Float64.'
        )
    return "\n".join(lines) or "Convert it with cast(pl.Float64)."
