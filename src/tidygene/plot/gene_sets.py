"""The top gene sets."""

import polars as pl

from tidygene.arguments import check_alpha, check_count
from tidygene.data.convert import Table
from tidygene.errors import DataError
from tidygene.plot._common import canvas
from tidygene.plot._common.canvas import BLUE, INK, RED, Chart, alt, axis, layer
from tidygene.plot._common.result_table import (
    HEIGHT,
    ResultTable,
    as_frame,
    with_heights,
    with_results,
)

_COLORS = {"up": RED, "down": BLUE, "either way": INK}
_LONGEST_NAME = 340  # pixels


def gene_sets(table: Table, *, n: int = 15, alpha: float = 0.05) -> Chart:
    """The sets with the smallest p-values, with a panel for each effect and stratum.

    Args:
        table: From ``fit.gene_sets``.
        n: How many sets to show in each panel.
        alpha: Draw paler the sets whose adjusted p-value is not below this.
    """
    check_count("n", n, 1)
    check_alpha(alpha)
    frame = as_frame(table, "gene_sets(sets, effect)", "set", "size", "direction", "p_value")
    strata = [name for name in frame.columns[: frame.columns.index("set")] if name != "term"]
    results = ResultTable.read(frame, "set", strata)
    direction = results.table["direction"].cast(pl.String).fill_null("either way")
    rows = results.with_p_values().drop("gene").rename({"name": "set"})
    called = pl.col(results.basis) < alpha
    rows = rows.with_columns(results.table["size"], direction=direction, significant=called)
    if rows["p_value"].is_null().all():
        raise DataError("No set has a p-value, so there is nothing to plot. See the status column.")
    rows, lost = with_results(rows, "p_value", noun="set")
    counts = (
        f"{rows.filter(called).height:,} of {rows.height:,} tests have {results.basis} < {alpha:g}."
    )
    ranked = rows.sort("p_value", maintain_order=True)
    bars, zeros = with_heights(ranked.filter(pl.int_range(pl.len()).over("panel") < n))

    palette = {way: color for way, color in _COLORS.items() if way in bars["direction"]}
    color = canvas.fixed_colors("direction", palette)
    pale = {"expr": "datum.significant ? 1 : 0.35"}
    names = {"labelLimit": _LONGEST_NAME, "ticks": False, "domain": False, "labelPadding": 4}
    # There is room beyond the longest bar for its label.
    x = axis(HEIGHT, "−log10 p-value", zero=True, padding=0, range=[0, 300])
    base = layer("points").encode(x=x, y=alt.Y("set:N", sort=None, title=None, axis=names))
    tips = {name: name for name in ("set", "size", "p_value", "p_adjusted")}
    marks = [
        base.mark_bar(opacity=pale, aria=False).encode(
            color=color, tooltip=canvas.tooltips(bars, **tips)
        ),
        base.mark_text(align="left", dx=3, fontSize=10, aria=False).encode(text="size:Q"),
    ]
    capped = "A p-value of 0 is drawn just beyond the others." if zeros else ""
    notes = [counts, "Pale bars do not. Numbers are the sets' sizes.", capped, lost]
    title = canvas.heading(results.title("Gene sets"), notes)
    data, size = canvas.inline({"points": bars}), (330, {"step": 16})
    panels = [panel for panel in results.panels if panel in bars["panel"]]
    return canvas.assemble(marks, data, panels, title, free="y", size=size, columns=1)
