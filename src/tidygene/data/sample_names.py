"""Compare the names of samples with those in a sample sheet."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import combinations

import polars as pl

from tidygene.errors import listing, quote

_INTEGER = re.compile(r"[+-]?\d{1,30}(?=(\.0+)?$)")


def labels_of(key: pl.Series) -> list[str]:
    """The sheet's sample names as text, as a header would have them."""
    labels = [str(label) for label in key]
    return [as_integer(label) for label in labels] if key.dtype.is_numeric() else labels


def as_integer(name: str) -> str:
    """``007`` and ``7.0`` as ``7``: a reader that made the sheet's keys numbers did the same."""
    whole = _INTEGER.match(name)
    return str(int(whole.group())) if whole else name


def skeleton_of(name: str) -> str:
    """A name's letters and numbers, which survive R's ``make.names``, padding and changes of case.

    Numbers stay apart, so that ``1_2`` is not ``12``.
    """
    runs = re.findall(r"\d+|[^\W\d_]+", name.casefold())
    spelt = "".join(f"{run.lstrip('0') or 0}." if run.isdecimal() else run for run in runs)
    return re.sub(r"^x(?=\d)", "", spelt)


def _spelt_in(name: str, known: Collection[str]) -> set[str]:
    """The known skeletons that a name spells out: whole, or in its file's name, or as a folder.

    A name that is merely similar does not count: ``wt_1`` and ``wt_10`` are different samples.
    """
    *folders, file = re.split(r"[/\\]", name)
    words = re.findall(r"[^\W_]+", file)
    phrases = [" ".join(words[i:j]) for i, j in combinations(range(len(words) + 1), 2)]
    found = [f" {phrase} " for phrase in phrases if skeleton_of(phrase) in known]
    longest = [a for a in found if not any(a != b and a in b for b in found)]
    for candidates in ([name], longest, folders):
        if spelt := {skeleton for skeleton in map(skeleton_of, candidates) if skeleton in known}:
            return spelt
    return set()


def near_matches(strays: Sequence[str], unused: Sequence[str]) -> dict[str, str]:
    """The unused label that each column seems to mean, where neither has a rival."""
    labels: dict[str, list[str]] = {}
    for label in filter(skeleton_of, unused):
        labels.setdefault(skeleton_of(label), []).append(label)
    pairs = [(name, to) for name in strays for key in _spelt_in(name, labels) for to in labels[key]]
    of_name, of_label = Counter(name for name, _ in pairs), Counter(to for _, to in pairs)
    return {name: to for name, to in pairs if of_name[name] == of_label[to] == 1}


def hints(strays: Sequence[str], unused: Sequence[str]) -> list[str]:
    """Say which unused rows of the sheet the samples that have no row may mean."""
    near = list(near_matches(strays, unused).items())
    lines = [f"{quote(name)} is close to the sheet's {quote(to)}." for name, to in near[:5]]
    if unused and len(near) < len(strays):
        lines.append(f"The sheet's unmatched samples are {listing(unused)}.")
    return lines
