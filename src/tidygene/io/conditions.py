"""Tell an experimental condition from the other labels that cells carry.

Cell types and conditions both have a few levels and both vary within a donor, so the counts of
cells cannot tell them apart. Only their words can.
"""

import re
from collections.abc import Sequence

import polars as pl

from tidygene.errors import listing, warn
from tidygene.io.matching import words_of

_MOST_LEVELS = 12
_CONDITION = re.compile(
    r"cond(ition)?|treat(ment|ed)?|trt|stim(ulus|ulation|ulated)?|genotype|time(point)?|day|week|"
    r"visit|dose|drug|perturbation|disease|diagnosis|infection|exposure|tissue|group"
)
_OF_CELLS = re.compile(r"cells?|celltype|type|clusters?|leiden|louvain|doublet|qc|score|predicted")
_CONTROL = re.compile(
    r"control|ctrl|ctl|untreated|unstim(ulated)?|uninfected|vehicle|dmso|mock|sham|placebo|"
    r"baseline|wt|wild.?type"
)


def warn_of_conditions(varying: Sequence[pl.Series], sample: list[str]) -> None:
    """Warn if any of the columns that vary among the cells of a sum looks like a condition."""
    if mixed := [column.name for column in varying if _looks_like_condition(column)]:
        warn(
            f"Cells that differ in {listing(mixed)} were summed together, so the result cannot "
            f"compare them. To keep them apart, give sample={[*sample, *mixed]!r}. If this is "
            "meant, list the columns to keep in obs=."
        )


def _looks_like_condition(column: pl.Series) -> bool:
    """Whether it has few levels, and a name such as ``treatment`` or a level such as ``ctrl``."""
    words = words_of([column.name])
    if any(map(_OF_CELLS.fullmatch, words)):
        return False
    levels = column.alias("level").drop_nulls().unique()
    if not 2 <= len(levels) <= _MOST_LEVELS:
        return False
    return any(map(_CONDITION.fullmatch, words)) or any(
        _CONTROL.fullmatch(str(level).casefold()) for level in levels
    )
