"""Choose which points to draw, and which to name, when there are too many."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.errors import counted
from tidygene.plot._common.canvas import layer, panel_size

_MOST_POINTS = 6_000
_MOST_BYTES = 1_400_000
_FIELD_BYTES = 22  # a number, its punctuation and its indent, in the JSON that Altair writes
_LETTER, _CAPITAL, _LINE, _LONGEST, _PADDING = 5.6, 7, 11, 200, 10  # pixels


def drawable(points: pl.DataFrame, *needed: str, noun: str = "row") -> tuple[pl.DataFrame, str]:
    """The rows that are finite in these fields, and a note on the others."""
    kept = points.filter(pl.col(*needed).is_finite().pipe(pl.all_horizontal))
    lost = points.height - kept.height
    return kept, f"Not shown: {counted(lost, noun)} with no value to plot." if lost else ""


def thin(
    points: pl.DataFrame, x: pl.Expr, y: pl.Expr, priority: pl.Expr | None = None
) -> tuple[pl.DataFrame, str]:
    """As many points as a small file holds, and a note if that is not all.

    Each panel keeps its points of highest priority. A grid is laid over the rest, and each cell
    gives one point before any gives a second, so that only the dense parts lose any.
    """
    words = pl.selectors.string().as_expr()
    # JSON writes a character that is not ASCII as an escape of six bytes.
    lengths = points.select((words.str.len_bytes() * 5 - words.str.len_chars() * 4).mean())
    row_bytes = sum(len(name) + _FIELD_BYTES for name in points.columns)
    row_bytes += int(sum(lengths.fill_null(0).row(0)))
    most = min(_MOST_POINTS, _MOST_BYTES // row_bytes)
    if points.height <= most:
        return points, ""
    each = max(most // points["panel"].n_unique(), 1)
    # Many more would show as a dense band above the thinned points.
    top = 0 if priority is None else min(each // 3, max(100, each // 5))
    cells = int(1.3 * np.sqrt(each - top))

    def cell(value: pl.Expr) -> pl.Expr:
        return ((value - value.min()) / (value.max() - value.min()) * cells).floor().over("panel")

    place = pl.int_range(pl.len())
    rank = pl.lit(1) if priority is None else priority.rank("ordinal", descending=True)
    extreme = pl.any_horizontal(
        (place == end).over("panel") for v in (x, y) for end in (v.arg_min(), v.arg_max())
    )
    grid = ("panel", "_x", "_y")
    kept = (
        points.with_row_index("_row")
        .sample(fraction=1, shuffle=True, seed=0)
        .with_columns(_x=cell(x), _y=cell(y), _top=(rank.over("panel") <= top) | extreme)
        .with_columns(_turn=place.over(grid), _crowd=pl.len().over(grid))
        .sort(~pl.col("_top"), "_turn", "_crowd", maintain_order=True)
        .filter(place.over("panel") < each)
        .sort("_row")
        .select(points.columns)
    )
    note = f"Thinned where dense: {kept.height:,} of {points.height:,} points are drawn"
    where = " of each panel" if points["panel"].n_unique() > 1 else ""
    return kept, f"{note}, with the top {top:,}{where}." if top else f"{note}."


def labels(
    points: pl.DataFrame, x: str, y: str, name: str, wanted: pl.DataFrame, panels: int
) -> pl.DataFrame:
    """The wanted rows, best first, whose names fit beside their points without overlapping.

    Each name takes the side with the fewest other points, for which it could be mistaken. Each
    panel's axes are taken to span its own points.
    """
    size = np.array(panel_size(panels))
    sides: list[_Side | None] = [None] * wanted.height
    for (panel,), rows in wanted.select("panel", x, y, name).with_row_index().group_by("panel"):
        crowd = points.filter(pl.col("panel") == panel).select(x, y).to_numpy()
        low, high = np.nanmin(crowd, axis=0), np.nanmax(crowd, axis=0)
        crowd, anchors = (
            _PADDING + (size - 2 * _PADDING) * _share(at, low, high)
            for at in (crowd, rows.select(x, y).to_numpy())
        )
        taken: list[FloatArray] = []
        for row, words, anchor in zip(rows["index"], rows[name], anchors, strict=True):
            boxes = {side: side.box(anchor, words) for side in _sides(anchor[0] > size[0] / 2)}
            free = [side for side, box in boxes.items() if _fits(box, size, taken)]
            near = {s: (_covered(boxes[s], anchors), _covered(boxes[s], crowd)) for s in free}
            if free:
                sides[row] = best = min(free, key=near.__getitem__)
                taken.append(boxes[best])
    schema = {"align": pl.String, "dx": pl.Int64, "dy": pl.Int64}
    placed = pl.DataFrame([side or (None,) * 3 for side in sides], schema, orient="row")
    return wanted.select("panel", x, y, name).hstack(placed).drop_nulls("align")


def label_marks(position: Mapping[str, Any], name: str) -> list[Any]:
    """Draw the result of `labels`, as the layer ``names``, on a halo that parts it from points."""
    style: dict[str, Any] = {field: {"expr": f"datum.{field}"} for field in _Side._fields}
    style |= {"fontSize": 10, "limit": _LONGEST, "aria": False}
    halo = {"stroke": "white", "strokeWidth": 3, "strokeJoin": "round", "color": "white"}
    names = layer("names").encode(**position, text=f"{name}:N")
    return [names.mark_text(**style, **halo), names.mark_text(**style)]


class _Side(NamedTuple):
    """Where a name is set from its point, in pixels rightwards and downwards."""

    align: str
    dx: int
    dy: int

    def box(self, anchor: FloatArray, words: str) -> FloatArray:
        """The lower left and upper right corners of the name."""
        length = min(sum(_CAPITAL if c.isupper() else _LETTER for c in words), _LONGEST)
        left = self.dx - length * {"left": 0, "center": 0.5, "right": 1}[self.align]
        corners = [[left, -self.dy - _LINE / 2], [left + length, -self.dy + _LINE / 2]]
        return anchor + np.array(corners, np.float64)


def _sides(on_right: bool) -> list[_Side]:
    """In order of preference: outwards, inwards, above, below, and the corners."""
    across = [("left", 1), ("right", -1)][:: 1 if on_right else -1]
    return [
        *(_Side(align, 6 * sign, 0) for align, sign in across),
        *(_Side("center", 0, dy) for dy in (-10, 11)),
        *(_Side(align, 2 * sign, dy) for dy in (-9, 10) for align, sign in across),
    ]


def _share(at: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    return np.where(high > low, (at - low) / np.where(high > low, high - low, 1), 0.5)


def _fits(box: FloatArray, size: IntArray, taken: Sequence[FloatArray]) -> bool:
    gap = np.array([4, 0])
    clash = any(((box[0] < other[1] + gap) & (other[0] < box[1] + gap)).all() for other in taken)
    return not clash and bool((box[0] >= 0).all() and (box[1] <= size).all())


def _covered(box: FloatArray, points: FloatArray) -> int:
    """How many points are under a name or just off its ends, as its own always is."""
    reach = np.array([14, 6])
    return int(((points > box[0] - reach) & (points < box[1] + reach)).all(axis=1).sum())
