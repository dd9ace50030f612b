"""Charts with a bar for each sample: its library size, and its distribution."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import polars as pl

from tidygene.arguments import Names
from tidygene.data.convert import Table
from tidygene.formula.parse import response_only
from tidygene.models.libraries import Absent
from tidygene.parallel import working
from tidygene.plot._common import canvas
from tidygene.plot._common.canvas import BLUE, INK, Chart, alt, axis, layer
from tidygene.plot._common.sample_rows import sample_rows, sample_tips, table_variable
from tidygene.plot._common.variables import ChartVariable
from tidygene.preprocess import summaries
from tidygene.preprocess.samples import read_by_sample, sample_variables

_WIDTH, _WIDEST_BAR, _LINE = 780, 24, 10  # pixels
_SHALLOWEST_NAMED = 3


@working("plot")
def library_sizes(
    data: Table,
    count: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    color: str | None = None,
    absent: Absent = "error",
    executor: Executor | None = None,
) -> Chart:
    """Each sample's total count, smallest first, with a panel for each stratum.

    The arguments are those of `tidygene.library_sizes`, and ``color`` is a variable of the samples.
    """
    formula = response_only(count)
    analysis = read_by_sample("This chart", data, formula, by, sample, within, sheet, executor)
    roles, table = analysis.dataset.roles, summaries.total_counts(analysis, absent)
    hue = None if color is None else table_variable(sample_variables(analysis.dataset), color)
    bars = sample_rows(table, roles.within, roles.sample, hue)
    bars = bars.with_columns(size=table["library_size"]).drop_nulls("size")
    bars = bars.sort(pl.col("panel").rle_id(), "size", "sample")
    # A median with no sample's name would widen its panel by one bar.
    medians = bars.group_by("panel", maintain_order=True).agg(pl.first("sample"), pl.median("size"))

    y = axis("size", "Total count", zero=True, padding=0, nice=True)
    y["axis"]["format"] = "~s"
    tips = canvas.tooltips(bars, **sample_tips(roles.sample, hue), size="total count")
    tips[-1]["format"] = ",.0f"
    marks = [
        _bars(bars, roles.sample, hue).encode(y=y, tooltip=tips),
        layer("medians").mark_rule(color=INK, strokeDash=[4, 3], aria=False).encode(y=y),
    ]
    notes = ["The line is the median."]
    if _step(bars) < _LINE:
        names = bars.sort("size", "sample")["sample"].head(_SHALLOWEST_NAMED)
        notes.append(f"The smallest are {', '.join(names)}.")
    layers = {"points": bars, "medians": medians}
    return _assemble(marks, layers, canvas.heading("Library sizes", notes))


@working("plot")
def distributions(
    data: Table,
    value: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    color: str | None = None,
    executor: Executor | None = None,
) -> Chart:
    """A box plot of each sample's log values, with a panel for each stratum.

    The arguments are those of `tidygene.normalize`, and ``color`` is a variable of the samples,
    which also orders them.
    """
    formula = response_only(value)
    analysis = read_by_sample("This chart", data, formula, by, sample, within, sheet, executor)
    roles, table = analysis.dataset.roles, summaries.percentiles(analysis)
    hue = None if color is None else table_variable(sample_variables(analysis.dataset), color)
    boxes = sample_rows(table, roles.within, roles.sample, hue)
    boxes = boxes.hstack(table.drop(*roles.within, *roles.sample))
    if hue is not None:
        boxes = boxes.sort(pl.col("panel").rle_id(), pl.lit(hue.sort_key()), maintain_order=True)

    titles = {"p25": "lower quartile", "p50": "median", "p75": "upper quartile"}
    tips = canvas.tooltips(boxes, **sample_tips(roles.sample, hue), **titles, missing="missing")
    tips[-1]["format"] = ".0%"
    title, bars = canvas.title_of(value), _bars(boxes, roles.sample, hue).encode(tooltip=tips)
    bars = bars.transform_filter("isValid(datum.p50)")
    whiskers = bars.mark_bar(color=BLUE, size=min(_step(boxes) / 3, 1.5), **canvas.WITH_NULLS)
    median = layer("points").mark_tick(color="white", opacity=1, thickness=2, aria=False)
    marks = [
        whiskers.encode(y=axis("p5", title), y2="p95:Q"),
        bars.encode(y=axis("p25", title), y2="p75:Q"),
        median.encode(x=_position(boxes, roles.sample), y=axis("p50", title)),
    ]
    notes = ["Boxes span the quartiles, and whiskers the 5th to the 95th percentile."]
    if (missing := boxes["missing"].to_numpy()).any():
        notes.append(f"A sample lacks {missing.min():.0%} to {missing.max():.0%} of the genes.")
    return _assemble(marks, {"points": boxes}, canvas.heading("Distributions", notes))


def _step(rows: pl.DataFrame) -> float:
    """Give the pixels that each sample has."""
    counts = rows["panel"].value_counts()["count"].to_list()
    return float(min(_WIDEST_BAR, _WIDTH / min(len(counts), 3) / max(counts)))


def _position(rows: pl.DataFrame, sample: Sequence[str]) -> Any:
    step = _step(rows)
    style = {"labels": step >= _LINE, "labelFontSize": 9, "labelLimit": 200, "ticks": False}
    scale = {"paddingInner": 0.2 if step > 4 else 0, "paddingOuter": 0.1}
    return alt.X("sample:N", sort=None, title=canvas.title_of(*sample), axis=style, scale=scale)


def _bars(rows: pl.DataFrame, sample: Sequence[str], hue: ChartVariable | None) -> Any:
    bars = layer("points").mark_bar(color=BLUE, **canvas.WITH_NULLS)
    bars = bars.encode(x=_position(rows, sample))
    return bars if hue is None else bars.encode(color=hue.symbols()["color"])


def _assemble(marks: list[Any], layers: dict[str, pl.DataFrame], title: dict[str, Any]) -> Chart:
    panels = canvas.panels_of(layers["points"])
    size = {"step": _step(layers["points"])}, 260 if len(panels) == 1 else 180
    data = canvas.inline(layers, exact=["color", "size"])
    return canvas.assemble(marks, data, panels, title, free="x", size=size, columns=3)
