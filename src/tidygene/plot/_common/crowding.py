"""Choose which points to draw, when some have no value or there are too many."""

import numpy as np
import polars as pl

from tidygene.arguments import check_flags
from tidygene.errors import DataError, counted

_MOST_POINTS = 6_000
_MOST_BYTES = 1_400_000
_FIELD_BYTES = 22  # a number, its punctuation and its indent, in the JSON that Altair writes
_MOST_TOP = 100


def drawable(
    points: pl.DataFrame, *needed: str, noun: str = "row", if_none: str | None = None
) -> tuple[pl.DataFrame, str]:
    """Keep the rows that are finite in these fields, and note the others.

    If none is left, ``if_none`` is raised as an error, where it is given.
    """
    kept = points.filter(pl.col(*needed).is_finite().pipe(pl.all_horizontal))
    if if_none is not None and kept.is_empty():
        raise DataError(if_none)
    lost = points.height - kept.height
    return kept, f"Not shown: {counted(lost, noun)} with no value to plot." if lost else ""


def thinned(
    points: pl.DataFrame, x: pl.Expr, y: pl.Expr, thin: bool, priority: pl.Expr | None = None
) -> tuple[pl.DataFrame, str]:
    """Keep as many points as a small file holds, if asked to thin, and note any that are left out.

    Each panel keeps its extremes and its points of highest priority. A grid is laid over the rest,
    and every cell keeps the same share of its points, but at least one. The new field ``n`` says
    how many points each stands for, which `opacity` makes up for.
    """
    check_flags(thin=thin)
    most = min(_MOST_POINTS, _MOST_BYTES // _row_bytes(points))
    if not thin or points.height <= most:
        return points, ""
    each = max(most // points["panel"].n_unique(), 1)
    top = 0 if priority is None else min(each // 3, _MOST_TOP)
    cells = int(0.9 * np.sqrt(each - top))

    def cell(value: pl.Expr) -> pl.Expr:
        return ((value - value.min()) / (value.max() - value.min()) * cells).floor().over("panel")

    place = pl.int_range(pl.len())
    rank = pl.lit(1) if priority is None else priority.rank("ordinal", descending=True)
    extreme = pl.any_horizontal(
        (place == end).over("panel") for v in (x, y) for end in (v.arg_min(), v.arg_max())
    )
    grid = ("panel", "_x", "_y", "_top")
    kept = (
        points.with_row_index("_row")
        .sample(fraction=1, shuffle=True, seed=0)
        .with_columns(_x=cell(x), _y=cell(y), _top=(rank.over("panel") <= top) | extreme)
        .with_columns(_turn=place.over(grid), _crowd=pl.len().over(grid))
        .sort(~pl.col("_top"), pl.col("_turn") / pl.col("_crowd"), maintain_order=True)
        .filter(place.over("panel") < each)
        .sort("_row")
        .select(*points.columns, n=(pl.col("_crowd") / pl.len().over(grid)).round(1))
    )
    return kept, f"Thinned to {kept.height:,} of {points.height:,} points, keeping their density."


def opacity(of_one: float) -> dict[str, str]:
    """Make a thinned point as dark as the points that it stands for would be together."""
    return {"expr": f"1 - pow({1 - of_one:g}, datum.n || 1)"}


def _row_bytes(points: pl.DataFrame) -> int:
    words = pl.selectors.string().as_expr()
    # JSON writes a character that is not ASCII as an escape of six bytes.
    lengths = points.select((words.str.len_bytes() * 5 - words.str.len_chars() * 4).mean())
    fields = sum(len(name) + _FIELD_BYTES for name in (*points.columns, "n"))
    return fields + int(sum(lengths.fill_null(0).row(0)))
