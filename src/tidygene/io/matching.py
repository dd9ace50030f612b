"""Decide which columns of a wide table are samples, and find their rows in a sample sheet."""

import re
from collections.abc import Collection, Sequence

import polars as pl

from tidygene.data.keyed_tables import check_no_gaps, check_unique
from tidygene.data.sample_names import as_integer, hints, labels_of, near_matches, skeleton_of
from tidygene.data.text import is_mostly_numbers, is_text
from tidygene.errors import DataError, counted, listing, quote, warn

# Words in the names of numeric columns that describe a gene or a protein.
_ANNOTATION_WORD = re.compile(
    r"(gene|tx|transcript|effective|exon)?(length|len|width|size|start|end|stop)|pos(ition)?|"
    r"chr(om(osome)?)?|seqnames?|strand|(gene|tax)?id|entrez(gene)?(id)?|gc|gene|symbol|version|"
    r"exons|transcripts|probes|peptides?|psms?|proteins|coverage|score|mw|kda|mass"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
# The names that polars, pandas and R make up for the columns of a file with no header.
_READERS_NAMES = ("#", "column#", "v#", "field#", "unnamed#", "duplicated#")


def match_samples(
    columns: Sequence[pl.Series], key: pl.Series, declared: Collection[str]
) -> dict[str, int]:
    """The sheet's row for each column that is a sample, in the order of the columns.

    ``columns`` are the table's, in order; ``declared`` names those known not to be samples.
    Names are never matched approximately: that is how samples get swapped.
    """
    check_no_gaps(key.to_frame(), "the sample sheet")
    labels = labels_of(key)
    row_of = {label: row for row, label in enumerate(labels)}
    names = [column.name for column in columns if column.name not in declared]
    label_of = {name: as_integer(name) if key.dtype.is_numeric() else name for name in names}
    rows = {name: row_of[label] for name, label in label_of.items() if label in row_of}
    _check_one_to_one(rows, labels, key.name)
    taken = set(rows.values())
    unused = [label for row, label in enumerate(labels) if row not in taken]
    strays = _stray_samples(columns, rows, declared, unused)
    if strays or not rows:
        raise _no_sheet_row(strays or names, unused, key.name, any_matched=bool(rows))
    return rows


def is_named_as_sample(name: str, table: pl.DataFrame, key: pl.Series | None) -> bool:
    """Whether a column has a sample's name, allowing for padding, quotes and case.

    Without a sheet, the evidence is a column of numbers whose name differs only in its digits.
    """
    others = [column for column in table if column.name != name]
    if key is None:
        pattern = _without_digits(name)
        alike = (column for column in others if _without_digits(column.name) == pattern)
        is_numbered = "#" in pattern and pattern not in _READERS_NAMES
        return is_numbered and any(column.dtype.is_numeric() for column in alike)
    awaited = set(labels_of(key)) - {column.name for column in others}
    return name in awaited or skeleton_of(name) in set(map(skeleton_of, awaited)) - {""}


def guess_samples(columns: Sequence[pl.Series], *, trust_numbers: bool) -> list[str]:
    """Without a sheet, the samples are the columns of numbers that are not plainly annotation.

    ``trust_numbers`` says that the user has named the annotation, so no numeric column is any.
    """
    candidates = [c for c in columns if _holds_numbers(c) or c.null_count() == len(c)]
    annotation = [column for column in candidates if _named_like_annotation(column.name)]
    sample_words = words_of({c.name for c in candidates} - {c.name for c in annotation})
    annotation = [c for c in annotation if not sample_words & words_of([c.name])]
    if trust_numbers:
        annotation = [column for column in annotation if not column.dtype.is_numeric()]
    if guessed := [column.name for column in annotation if column.dtype.is_numeric()]:
        warn(
            f"{counted(len(guessed), 'numeric column')} taken as gene annotation, not as samples, "
            f"by name: {listing(guessed)}. Give a sample sheet or annotations=[...] to settle it."
        )
    left_out = {column.name for column in annotation}
    return [column.name for column in candidates if column.name not in left_out]


def _check_one_to_one(rows: dict[str, int], labels: Sequence[str], key: str) -> None:
    used = {labels[row] for row in rows.values()}
    check_unique(
        pl.DataFrame([pl.Series(key, [label for label in labels if label in used], pl.String)]),
        "the sample sheet",
        "Keep one row for each sample.",
    )
    owners: dict[int, str] = {}
    for name, row in rows.items():
        if owners.setdefault(row, name) != name:
            raise DataError(
                f"The columns {listing([owners[row], name])} both match sample {labels[row]} of "
                f"the sample sheet.\nRead {quote(key)} as text, with read_csv(schema_overrides=)."
            )


def _stray_samples(
    columns: Sequence[pl.Series],
    matched: Collection[str],
    declared: Collection[str],
    unused: Sequence[str],
) -> list[str]:
    """Columns that have no sheet row, and might be samples all the same.

    Losing a sample is silent and costly, so numbers are annotation only on evidence: a name such
    as ``Length``, or a place beyond the text columns that flank the samples.
    """
    awaited, words = {skeleton_of(label) for label in unused}, words_of(matched)
    # With samples called "start" and "mid", a column called "end" is one of them.
    names_tell = not any(map(_named_like_annotation, matched))
    strays = []
    for column, beside in zip(columns, _beside_samples(columns, matched, declared), strict=True):
        name = column.name
        if name in matched or name in declared:
            continue
        if skeleton_of(name) in awaited:
            strays.append(name)
        elif _holds_numbers(column):
            alike = bool(words & words_of([name])) or not words_of([name])
            if alike or (beside and not (names_tell and _named_like_annotation(name))):
                strays.append(name)
    return strays


def _beside_samples(
    columns: Sequence[pl.Series], matched: Collection[str], declared: Collection[str]
) -> list[bool]:
    """For each column, whether no text column parts it from the span of the samples."""
    places = [place for place, column in enumerate(columns) if column.name in matched]
    if not places:
        return [True] * len(columns)
    walls = [
        place
        for place, column in enumerate(columns)
        if is_text(column) and (column.name in declared or not _holds_numbers(column))
    ]
    left = max((wall for wall in walls if wall < places[0]), default=-1)
    right = min((wall for wall in walls if wall > places[-1]), default=len(columns))
    return [left < place < right for place in range(len(columns))]


def _holds_numbers(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or (is_text(column) and is_mostly_numbers(column))


def words_of(names: Collection[str]) -> set[str]:
    """The words in these names, in lower case, however they are joined."""
    return {word.casefold() for name in names for word in _WORD.findall(name)}


def _named_like_annotation(name: str) -> bool:
    numbered = any(character.isdigit() for character in name)
    return not numbered and any(map(_ANNOTATION_WORD.fullmatch, words_of([name])))


def _without_digits(name: str) -> str:
    return re.sub(r"\d+\.", "#", skeleton_of(name))


def _no_sheet_row(
    strays: Sequence[str], unused: Sequence[str], key: str, *, any_matched: bool
) -> DataError:
    lines = [
        f"The sample sheet's {quote(key)} has no row for {counted(len(strays), 'column')} "
        f"of values: {listing(strays)}."
    ]
    lines += hints(strays, unused)
    if any("_duplicated_" in name for name in strays):
        lines.append('Polars adds "_duplicated_" to a name that a file\'s header repeats.')
    if any_matched or near_matches(strays, unused):
        lines.append(
            "Make the names agree or add the rows. To leave a sample out, drop its column. "
            "If a column describes genes, name it in annotations=[...]."
        )
    else:
        lines.append(
            "No column matches. Check that sample= names the right column of the sheet, and "
            "that values has a row for each gene and a column for each sample, not the reverse."
        )
    return DataError("\n".join(lines))
