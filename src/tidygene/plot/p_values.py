"""A histogram of p-values."""

import polars as pl

from tidygene.arguments import Names, check_count
from tidygene.data.convert import Table
from tidygene.plot._common import canvas
from tidygene.plot._common.canvas import BLUE, INK, Chart, axis, layer
from tidygene.plot._common.result_table import ResultTable, with_results


def p_values(table: Table, *, bins: int = 20, by: Names = None, within: Names = None) -> Chart:
    """A histogram of p-values, which should be flat but for a peak near zero.

    Args:
        table: From any verb that gives ``p_value``.
        bins: How many bars.
        by: As in `volcano`.
        within: As in `volcano`.
    """
    check_count("bins", bins, 1)
    results = ResultTable.read(table, by, within)
    rows, lost = with_results(results.names.with_columns(results.numbers("p_value")), "p_value")
    position = (pl.col("p_value") * bins).floor().clip(upper_bound=bins - 1)
    bars = (
        rows.group_by("panel", low=position / bins, high=(position + 1) / bins)
        .agg(genes=pl.len())
        .sort("panel", "low")
    )
    flat = rows.group_by("panel", maintain_order=True).agg(genes=pl.len() / bins)
    count = axis("genes", "Genes", zero=True, nice=True, padding=0)
    marks = [
        layer("points")
        .mark_rect(color=BLUE, stroke="white", strokeWidth=0.5, aria=False)
        .encode(
            x=axis("low", "p-value", domain=[0, 1], padding=0),
            x2="high:Q",
            y=count,
            y2={"datum": 0},
            tooltip=canvas.tooltips(bars, low="from", high="to", genes="genes"),
        ),
        layer("flat").mark_rule(color=INK, strokeDash=[4, 3]).encode(y=count),
    ]
    notes = ["The dashed line is what to expect if no gene differs.", results.note, lost]
    data = canvas.inline({"points": bars, "flat": flat})
    title = canvas.heading(results.title("P-values"), notes)
    return canvas.assemble(marks, data, results.panels, title, free="y")
