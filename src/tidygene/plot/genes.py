"""The data and fitted values of a few genes."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from tidygene.parallel import working
from tidygene.plot._common import canvas, crowding, selection
from tidygene.plot._common.canvas import BLUE, INK, PALETTE, Chart, alt, axis, layer
from tidygene.plot._common.observations import Observations
from tidygene.plot._common.selection import Genes
from tidygene.plot._common.variables import ChartVariable, main_factor
from tidygene.results.fit import Fit
from tidygene.results.view import FitView

_MOST_ON_AXIS = 12


@working("plot")
def genes(
    fit: Fit[Any], genes: Genes = None, *, x: str | None = None, color: str | None = None
) -> Chart:
    """The data and fitted values of some genes, with a panel for each gene and stratum.

    Fitted values are joined into lines if ``x`` is the model's only number, and are dashes
    otherwise. Counts are normalised and logged.

    Args:
        fit: Any fit.
        genes: A gene, a list or Series of them, or a table with the ``by`` columns. With several
            keys, a gene is a tuple, or any one of its keys. Leave it out for a single model.
        x: A column of the data. By default the formula's first number, or else its last factor.
        color: A column of the data. By default another factor of the formula.
    """
    view = FitView.of(fit)
    observations = Observations(view, genes)
    variables = [observations.variable(name) for name in view.variables]
    across = _default_x(variables) if x is None else observations.variable(x)
    across = across or ChartVariable.of_column(pl.Series("samples", ["all"] * len(observations)))
    others = [variable for variable in variables if variable.name != across.name]
    hue = main_factor(others, len(PALETTE)) if color is None else observations.variable(color)
    shown = {"x": across} if hue is None else {"x": across, "color": hue}
    factors = [variable.values for variable in others if variable.levels]
    rows, panels, lost = observations.rows(
        *(variable.values.alias(field) for field, variable in shown.items()),
        *(variable.labels.alias(f"{field}_label") for field, variable in shown.items()),
        pl.concat_str([pl.lit(""), *factors], separator="|").alias("line"),
    )
    rows, unplaced = rows.drop("std_resid", "hat", "cooksd"), ""
    if across.levels is None:
        rows, unplaced = crowding.drawable(rows, "x")
        position = {"x": across.axis("x")}
    else:
        rows = _side_by_side(rows, hue)
        position = _categories(across.title, across.levels, len(panels))
    spread = pl.col("jitter" if across.levels else "x")
    rows, thinned = crowding.thinned(rows, spread, pl.col("value"), True)

    y_title = canvas.title_of(view.value_title)
    tips = selection.key_titles(view) | {f"{field}_label": v.title for field, v in shown.items()}
    dots = layer("points").mark_point(color=BLUE, size=36, opacity=0.65, **canvas.DOTS)
    dots = dots.encode(**position, y=axis("value", y_title))
    dots = dots.encode(tooltip=canvas.tooltips(rows, **tips, value=y_title, fitted="fitted"))
    model = layer("fitted").encode(**position, y=axis("fitted", y_title))
    if hue is not None:
        dots = dots.encode(**hue.symbols())
        if hue.levels:  # a line cannot follow a number's colours
            model = model.encode(color=hue.symbols()["color"])
    joined = across.levels is None and len(factors) == len(others)
    if joined:
        model = model.mark_line(color=INK, aria=False).encode(detail="line:N")
    else:
        width = 18 if across.levels else 8
        model = model.mark_tick(color=INK, orient="horizontal", size=width, opacity=1, aria=False)
    fitted = rows.select("panel", *shown, "fitted", "line").drop_nulls("fitted")
    if across.levels:
        fitted = fitted.with_columns(jitter=rows.drop_nulls("fitted")["slot"])
    layers = {
        "points": rows.drop("line", "slot", strict=False),
        "fitted": fitted.unique(maintain_order=True),
    }
    notes = [f"{'Lines' if joined else 'Dashes'} are fitted values.", thinned, lost, unplaced]
    title = canvas.heading(observations.title(panels), notes)
    data = canvas.inline(layers, exact=list(shown))
    return canvas.assemble([dots, model], data, panels, title, free="y")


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
