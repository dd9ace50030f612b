"""Set names near their points, clear of other points and names, and join them by leader lines."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.plot._common.canvas import PADDING, layer, panel_size

# All lengths are in pixels, rightwards and downwards.
_LETTER, _CAPITAL, _LINE, _LONGEST = 5.6, 7.2, 12, 200
_POINT_RADIUS = 4
_DISTANCES = (12, 20, 30, 44, 62, 84, 110)
_DIRECTIONS = sorted(np.arange(16) * np.pi / 8, key=lambda angle: round(abs(np.sin(angle)), 3))


class _Spot(NamedTuple):
    """Where a name is set from its point, which is also where its leader line ends."""

    align: str
    dx: int
    dy: int

    @classmethod
    def towards(cls, distance: float, angle: float) -> "_Spot":
        """The spot from which the name runs on away from its point."""
        dx, dy = round(distance * np.cos(angle)), round(distance * np.sin(angle))
        if dx == 0:
            return cls("center", 0, dy + int(np.sign(dy)) * _LINE // 3)
        return cls("left" if dx > 0 else "right", dx, dy)

    def box(self, anchor: IntArray, length: float) -> tuple[slice, slice]:
        """The pixels of a name of this length, with a margin that keeps it apart from others."""
        left = anchor[0] + self.dx - length * {"left": 0, "center": 0.5, "right": 1}[self.align]
        top = anchor[1] + self.dy - _LINE // 2
        return slice(int(left) - 2, int(left + length) + 3), slice(top, top + _LINE)

    def leader(self, anchor: IntArray) -> tuple[IntArray, IntArray]:
        """The pixels of the line, from just outside its point."""
        length = np.hypot(self.dx, self.dy)
        along = np.arange(_POINT_RADIUS + 2, length) / length
        return anchor[0] + (along * self.dx).astype(int), anchor[1] + (along * self.dy).astype(int)


_SPOTS = [_Spot.towards(*place) for place in product(_DISTANCES, _DIRECTIONS)]


def place(
    points: pl.DataFrame, x: str, y: str, name: str, wanted: pl.DataFrame, panels: int
) -> pl.DataFrame:
    """Find a spot for the name of each wanted row, in their order, as long as there is room.

    Each panel's axes are taken to span its own ``points``.
    """
    size = np.array(panel_size(panels))
    spots: dict[int, _Spot] = {}
    for (panel,), rows in wanted.select("panel", x, y, name).with_row_index().group_by("panel"):
        crowd = points.filter(pl.col("panel") == panel).select(x, y).to_numpy()
        anchors = _pixels(rows.select(x, y).to_numpy(), crowd, size)
        dots = _covered(_pixels(crowd, crowd, size), size)
        taken = _covered(anchors, size)
        for row, words, anchor in zip(rows["index"], rows[name], anchors, strict=True):
            length = min(sum(_CAPITAL if c.isupper() else _LETTER for c in words), _LONGEST)
            costs = [_cost(spot, anchor, length, dots, taken) for spot in _SPOTS]
            if np.isfinite(min(costs)):
                spots[row] = spot = _SPOTS[np.argmin(costs)]
                taken[spot.box(anchor, length)] = taken[spot.leader(anchor)] = True
    schema = {"align": pl.String, "dx": pl.Int64, "dy": pl.Int64}
    placed = pl.DataFrame([spots[row] for row in sorted(spots)], schema, orient="row")
    return wanted.gather(sorted(spots)).hstack(placed)


def marks(position: Mapping[str, Any], name: str) -> list[Any]:
    """Draw the result of `place`, which is given to `canvas.inline` as the layer ``names``."""
    names = layer("names").encode(**position)
    # The line stops short of the name, by more where it meets the middle of the letters.
    reach = "(1 - (datum.dx ? 2 : 6) / hypot(datum.dx, datum.dy))"
    ends = {f"{xy}2Offset": {"expr": f"datum.d{xy} * {reach}"} for xy in "xy"}
    leaders = names.mark_rule(**ends, color="#555555", strokeWidth=0.6, aria=False)
    leaders = leaders.encode(**{f"{xy}2": {"field": position[xy]["field"]} for xy in "xy"})
    style: dict[str, Any] = {field: {"expr": f"datum.{field}"} for field in _Spot._fields}
    style |= {"fontSize": 10, "limit": _LONGEST, "aria": False}
    halo = {"stroke": "white", "strokeWidth": 3, "strokeJoin": "round", "color": "white"}
    names = names.encode(text=f"{name}:N")
    return [leaders, names.mark_text(**style, **halo), names.mark_text(**style)]


def _pixels(values: FloatArray, crowd: FloatArray, size: IntArray) -> IntArray:
    """Where points (rows of x and y) fall in a panel whose axes span the crowd."""
    low, span = np.nanmin(crowd, axis=0), np.nanmax(crowd, axis=0) - np.nanmin(crowd, axis=0)
    shares = np.divide(values - low, span, out=np.full(values.shape, 0.5), where=span > 0)
    shares = shares[np.isfinite(shares).all(axis=1)]
    shares[:, 1] = 1 - shares[:, 1]
    return np.asarray(PADDING + (size - 2 * PADDING) * shares, np.int64)


def _covered(centers: IntArray, size: IntArray) -> BoolArray:
    """Width × height: the pixels that lie under a point."""
    covered = np.zeros(size, bool)
    for right, down in product(range(-_POINT_RADIUS + 1, _POINT_RADIUS), repeat=2):
        covered[centers[:, 0] + right, centers[:, 1] + down] = True
    return covered


def _cost(spot: _Spot, anchor: IntArray, length: float, dots: BoolArray, taken: BoolArray) -> float:
    """How bad a spot is, in pixels of leader line. Names never overlap or leave the panel."""
    box = spot.box(anchor, length)
    inside = all(
        side.start >= 0 and side.stop <= end for side, end in zip(box, dots.shape, strict=True)
    )
    if not inside or taken[box].any():
        return np.inf
    leader = spot.leader(anchor)
    crossed = 12 * taken[leader].sum() + dots[leader].sum()
    return float(len(leader[0]) + crossed + 4 * dots[box].sum())
