"""How the genes' variance divides between the random terms and the residual."""

from typing import Any, cast

import polars as pl

from tidygene.arguments import Names
from tidygene.data.convert import Table
from tidygene.data.roles import pick
from tidygene.errors import ArgumentError, counted
from tidygene.plot._common import canvas, crowding
from tidygene.plot._common.canvas import INK, Chart, alt, axis, layer
from tidygene.plot._common.result_table import as_frame, split_keys
from tidygene.results.fit import Fit

_MOST_BARS = 30
_BINS = 25
_BAND = 44  # pixels


def variance_components(table: "Table | Fit[Any]", *, within: Names = None) -> Chart:
    """Each component's share of the variance, with a panel for each stratum.

    Up to 30 genes get a bar each. For more, the chart shows how the shares are distributed.

    Args:
        table: A fit with random terms, or rows of its ``variance_components()``.
        within: As in `volcano`.
    """
    if isinstance(table, Fit):
        if not hasattr(table, "variance_components"):
            raise ArgumentError(
                "This fit has no random term. Use tg.lm or tg.voom with (1 | donor)."
            )
        table = table.variance_components()
    frame = as_frame(cast(Table, table), "variance_components()", "component", "share")
    genes, strata = split_keys(frame, [], within)
    rows = frame.select(
        gene=canvas.text(pick(frame, genes), "model"),
        panel=canvas.text(pick(frame, strata)),
        component=canvas.text(pick(frame, ["component"])),
        share=pl.col("share").cast(pl.Float64),
    )
    if_none = "No gene has variance components to plot. See fit.problems()."
    rows, lost = crowding.drawable(rows, "share", if_none=if_none)
    panels, count = canvas.panels_of(rows), rows["gene"].n_unique()
    canvas.check_panels(len(panels), "Filter the table.")
    components = rows["component"].unique(maintain_order=True).to_list()
    color = canvas.colors("component", "", components)
    x = axis("low", "Share of the variance", domain=[0, 1], padding=0)
    x["axis"]["format"] = "%"
    if count <= _MOST_BARS:
        marks, layers = _bars(rows, x, color, canvas.title_of(*genes) or "gene")
        step, note = 16, ""
    else:
        marks, layers = _distributions(rows, x, color | {"legend": None}, components)
        step, note = _BAND, "Thickness counts genes. Lines span the quartiles, about the median."
    title = canvas.heading(f"Variance components of {counted(count, 'gene')}", [note, lost])
    size = canvas.panel_size(len(panels))[0], {"step": step}
    return canvas.assemble(marks, canvas.inline(layers), panels, title, size=size)


def _bars(
    rows: pl.DataFrame, x: dict[str, Any], color: dict[str, Any], gene_title: str
) -> tuple[list[Any], dict[str, pl.DataFrame]]:
    order = pl.col("component").cast(pl.Enum(color["scale"]["domain"]))
    high = pl.col("share").cum_sum().over("panel", "gene", order_by=order)
    rows = rows.with_columns(low=high - pl.col("share"), high=high)
    y = alt.Y("gene:N", sort=None, title=None, axis={"ticks": False, "labelLimit": 300})
    tips = canvas.tooltips(rows, gene=gene_title, component="component", share="share")
    bars = layer("points").mark_bar(aria=False)
    return [bars.encode(x=x, x2="high:Q", y=y, color=color, tooltip=tips)], {"points": rows}


def _distributions(
    rows: pl.DataFrame, x: dict[str, Any], color: dict[str, Any], components: list[str]
) -> tuple[list[Any], dict[str, pl.DataFrame]]:
    """Draw a histogram about each component's line. A smooth violin would hide the many zeros."""
    share, groups = pl.col("share"), ["panel", "component"]
    place = (share * _BINS).floor().clip(0, _BINS - 1)
    bins = rows.group_by(*groups, low=place / _BINS, high=(place + 1) / _BINS).agg(genes=pl.len())
    thickness = (_BAND - 6) * pl.col("genes") / pl.max("genes").over(groups)
    bins = bins.with_columns(thickness=thickness.clip(0.5)).sort(*groups, "low")
    quartiles = rows.group_by(groups, maintain_order=True).agg(
        low=share.quantile(0.25, "linear"),
        median=share.median(),
        high=share.quantile(0.75, "linear"),
    )
    y = alt.Y("component:N", scale={"domain": components}, title=None, axis={"ticks": False})
    histogram = layer("points").mark_bar(opacity=0.6, aria=False).encode(x=x, x2="high:Q", y=y)
    tips = canvas.tooltips(bins, component="component", low="from", high="to", genes="genes")
    summary = layer("quartiles").encode(y=y, tooltip=canvas.tooltips(quartiles, median="median"))
    median = summary.mark_circle(color=INK, size=50, opacity=1, aria=False)
    marks = [
        histogram.encode(color=color, size=alt.Size("thickness:Q", scale=None), tooltip=tips),
        summary.mark_rule(color=INK, strokeWidth=1.5, aria=False).encode(x=x, x2="high:Q"),
        median.encode(x=x | {"field": "median"}),
    ]
    return marks, {"points": bins, "quartiles": quartiles}
