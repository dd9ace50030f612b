"""The data and fitted values of a few genes."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from tidygene.errors import DataError, LevelError
from tidygene.parallel import working
from tidygene.plot._common import canvas, crowding, selection
from tidygene.plot._common.canvas import BLUE, GREY, INK, PALETTE, Chart, alt, axis, layer
from tidygene.plot._common.observations import ObservationRows
from tidygene.plot._common.selection import Genes
from tidygene.plot._common.variables import ChartVariable, main_factor
from tidygene.results.fit import Fit
from tidygene.results.view import FitView

_MOST_ON_AXIS = 12
_CURVE_POINTS = 60


@working("plot")
def genes(
    fit: Fit[Any],
    genes: Genes = None,
    *,
    x: str | None = None,
    color: str | None = None,
    join: str | None = None,
    thin: bool = True,
) -> Chart:
    """The data and fitted means of some genes, with a panel for each gene and stratum.

    The means and their 95% intervals are those of ``predict``, at ``x`` and at ``color`` if that
    is a factor of the formula: curves with bands for a number, and dashes with bars for a factor.
    If ``x`` is not in the formula, dashes mark the samples' fitted values. Counts are normalised
    and logged.

    Args:
        fit: Any fit.
        genes: A gene, a list or Series of them, or a table with the ``by`` columns. With several
            keys, a gene is a tuple, or any one of its keys. Leave it out for a single model.
        x: A column of the data. By default the formula's first number, or else its last factor.
        color: A column of the data. By default another factor of the formula.
        join: A column of the data, such as the donor, whose samples to join by lines.
        thin: As in `volcano`.
    """
    view = FitView.of(fit)
    observations = ObservationRows(view, genes)
    variables = [observations.variable(name) for name in view.variables if name != join]
    across = _default_x(variables) if x is None else observations.variable(x)
    across = across or ChartVariable.of_column(pl.Series("samples", ["all"] * len(observations)))
    others = [variable for variable in variables if variable.name != across.name]
    hue = main_factor(others, len(PALETTE)) if color is None else observations.variable(color)
    unit = None if join is None else observations.variable(join)
    shown = {f: v for f, v in {"x": across, "color": hue, "join": unit}.items() if v is not None}
    rows, panels, lost = observations.rows(
        *(variable.values.alias(field) for field, variable in shown.items()),
        *(variable.labels.alias(f"{field}_label") for field, variable in shown.items()),
    )
    rows, unplaced = rows.drop("std_resid", "hat", "cooksd"), ""
    if across.levels is None:
        rows, unplaced = crowding.drawable(rows, "x")
        position = {"x": across.axis("x")}
    else:
        rows = _side_by_side(rows, hue)
        position = _categories(across.title, across.levels, len(panels))
    means = _means(fit, view, observations, rows, shown)
    spread = pl.col("jitter" if across.levels else "x")
    rows, thinned = crowding.thinned(rows, spread, pl.col("value"), thin)

    y = axis("value", canvas.title_of(view.value_title))
    tips = selection.key_titles(view) | {f"{field}_label": v.title for field, v in shown.items()}
    dots = layer("points").mark_point(color=BLUE, size=36, opacity=0.65, **canvas.DOTS)
    tooltip = canvas.tooltips(rows, **tips, value=y["title"], fitted="fitted")
    marks = [dots.encode(**position, **(hue.symbols() if hue else {}), y=y, tooltip=tooltip)]
    if unit is not None:
        marks.insert(0, _joining_lines(across).encode(**position, y=y))
    if means is None:
        kept = [field for field in ("panel", "x", "color", "slot", "fitted") if field in rows]
        means = rows.select(kept).drop_nulls("fitted").unique(maintain_order=True)
        meaning = "Dashes are fitted values."
    else:
        averaged = set(view.variables) - {v.name for field, v in shown.items() if field in means}
        meaning = "Fitted means with 95% intervals"
        meaning += ", averaged over the other variables." if averaged else "."
    if hue is not None and hue.levels and "color" in means:
        position["color"] = hue.symbols()["color"]
    marks += _mean_marks(layer("fitted").encode(**position), y, "low" in means, not across.levels)
    layers = {
        "points": rows.drop("slot", strict=False),
        "fitted": means.rename({"slot": "jitter"}, strict=False),
    }
    joined = f"Grey lines join the samples of each {unit.name}." if unit else ""
    title = canvas.heading(observations.title(panels), [meaning, joined, thinned, lost, unplaced])
    return canvas.assemble(marks, canvas.inline(layers, list(shown)), panels, title, free="y")


def _means(
    fit: Fit[Any],
    view: FitView,
    observations: ObservationRows,
    rows: pl.DataFrame,
    shown: dict[str, ChartVariable],
) -> pl.DataFrame | None:
    """Predict each panel's means where it has data, or give None if the model has none to give."""
    across, hue = shown["x"], shown.get("color")
    modelled = set(view.variables) - set(view.offset_variables)
    if across.name not in modelled or rows.is_empty():
        return None
    by_color = hue is not None and hue.levels and hue.name in modelled - {across.name}
    groups = ["panel", "color"] if by_color else ["panel"]
    grid = _distinct(across, "x") if across.levels else _evenly_spaced(across)
    if hue is not None and by_color:
        grid = grid.join(_distinct(hue, "color"), how="cross", maintain_order="left_right")
    points = pl.DataFrame({v.name: grid[f"{f}_point"] for f, v in shown.items() if f in grid})
    try:
        predicted = observations.predictions(fit, points)
    except (LevelError, DataError):  # as between the levels of factor(round(x))
        return None
    means = predicted.hstack(grid.select("x", *groups[1:])[predicted["point"]]).drop("point")
    if across.levels:
        slot = pl.first("slot") if by_color else pl.lit(0.5)
        cells = rows.group_by(*groups, "x").agg(slot=slot)
        return means.join(cells, on=[*groups, "x"], maintain_order="left").drop_nulls("fitted")
    # A curve stops within a step of its group's data, since beyond them it is a guess.
    step = grid["x"].unique().sort().diff().max() or 0
    reach = rows.group_by(groups).agg(first=pl.min("x") - step, last=pl.max("x") + step)
    means = means.join(reach, on=groups, maintain_order="left")
    return means.filter(pl.col("x").is_between("first", "last", "none")).drop("first", "last")


def _distinct(factor: ChartVariable, field: str) -> pl.DataFrame:
    """List a factor's levels as the chart shows them, and as ``predict`` takes them."""
    levels = pl.DataFrame({field: factor.values, f"{field}_point": factor.column})
    return levels.drop_nulls().unique(maintain_order=True)


def _evenly_spaced(number: ChartVariable) -> pl.DataFrame:
    """Span a number or time, as the chart shows it and as ``predict`` takes it."""
    column = number.column if number.column.dtype.is_temporal() else number.values
    physical = column.to_physical().cast(pl.Float64).to_numpy()
    grid = pl.Series(
        np.unique(np.linspace(np.nanmin(physical), np.nanmax(physical), _CURVE_POINTS))
    )
    if column.dtype.is_temporal():
        grid = grid.round().cast(column.to_physical().dtype).cast(column.dtype).unique().sort()
    # Units such as hours follow the longest duration, which the grid shares with the data.
    return pl.DataFrame({"x": ChartVariable.of_column(grid).values, "x_point": grid})


def _mean_marks(base: Any, y: dict[str, Any], with_intervals: bool, numeric: bool) -> list[Any]:
    mean, interval = (
        base.encode(y=y | {"field": "fitted"}),
        base.encode(y=y | {"field": "low"}, y2="high:Q"),
    )
    if with_intervals and numeric:
        band = interval.mark_area(color=INK, opacity=0.15, aria=False)
        return [band, mean.mark_line(color=INK, aria=False)]
    dash = {"orient": "horizontal", "size": 8 if numeric else 22, "thickness": 1 + with_intervals}
    dashes = mean.mark_tick(color=INK, opacity=1, aria=False, **dash)
    if with_intervals:
        return [interval.mark_rule(color=INK, strokeWidth=2, aria=False), dashes]
    return [dashes]


def _joining_lines(across: ChartVariable) -> Any:
    """Join the points of each value of ``join``, from left to right."""
    lines = layer("points").transform_filter("isValid(datum.join) && datum.join != 'null'")
    place = "datum.x"
    if across.levels:
        place = f"indexof({json.dumps(across.levels)}, datum.x) + datum.jitter"
    lines = lines.transform_calculate(place=place)
    lines = lines.mark_line(color=GREY, strokeWidth=0.8, opacity=0.7, aria=False)
    return lines.encode(detail="join:N", order="place:Q")


def _default_x(variables: Sequence[ChartVariable]) -> ChartVariable | None:
    number = next((variable for variable in variables if variable.levels is None), None)
    return number or main_factor(variables, _MOST_ON_AXIS) or next(iter(variables), None)


def _categories(title: str, levels: list[str], panels: int) -> dict[str, Any]:
    """Encode ``x`` as a band for each level, and ``jitter`` as the place within it."""
    slanted = sum(map(len, levels)) * 8 > canvas.panel_size(panels)[0]
    labels = {"labelAngle": -40 if slanted else 0, "labelOverlap": len(levels) > 25}
    scale = {"domain": levels, "paddingInner": 0.2, "paddingOuter": 0.1}
    x = alt.X("x:N", title=title, scale=scale, axis=labels)
    return {"x": x, "xOffset": alt.XOffset("jitter:Q", scale={"domain": [0, 1]})}


def _side_by_side(rows: pl.DataFrame, hue: ChartVariable | None) -> pl.DataFrame:
    """Add places from 0 to 1 in a level: a ``slot`` for each colour, and ``jitter`` about it."""
    slot, slots = pl.lit(0.5), pl.lit(1)
    if hue is not None and hue.levels:
        order = pl.col("color").cast(pl.Enum(hue.levels)).to_physical()
        slot, slots = order.rank("dense").over("x") - 0.5, order.n_unique().over("x")
    # Multiples of the golden ratio spread evenly, and are the same each time.
    turn = pl.int_range(pl.len()).over("panel", "x", "slot")
    shake = ((turn * 0.618 + 0.5) % 1 - 0.5) * 0.5
    return rows.with_columns(slot=slot / slots).with_columns(jitter=pl.col("slot") + shake / slots)
