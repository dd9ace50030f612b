"""Residual plots of a few genes."""

from typing import Any

import polars as pl
from scipy import special

from tidygene.parallel import working
from tidygene.plot._common import canvas, crowding, selection
from tidygene.plot._common.canvas import BLUE, INK, Chart, alt, axis
from tidygene.plot._common.observations import ObservationRows
from tidygene.plot._common.selection import Genes
from tidygene.results.fit import Fit
from tidygene.results.view import FitView


@working("plot")
def diagnostics(fit: Fit[Any], genes: Genes = None, *, thin: bool = True) -> Chart:
    """Standardised residuals against fitted values, normal quantiles and leverage.

    There is a row of three panels for each gene and stratum. The residuals are those of
    ``augment``, and the size of a point in the last panel is its Cook's distance.

    Args:
        fit: Any fit.
        genes: As in `genes`.
        thin: As in `volcano`.
    """
    view = FitView.of(fit)
    observations = ObservationRows(view, genes)
    rows, _, lost = observations.rows()
    if_none = "There are no residuals to plot, because the model fits exactly. See fit.problems()."
    rows, undefined = crowding.drawable(rows, "std_resid", if_none=if_none)
    residual = pl.col("std_resid")
    # Blom's plotting positions, as in R's qqnorm for small samples.
    share = rows.select(((residual.rank("ordinal") - 0.375) / (pl.len() + 0.25)).over("panel"))
    rows = rows.drop("value").with_columns(quantile=special.ndtri(share.to_series().to_numpy()))
    rows, thinned = crowding.thinned(rows, pl.col("fitted"), residual, thin, residual.abs())
    panels = canvas.panels_of(rows)
    y = axis("std_resid", "Standardised residual")
    tips = selection.key_titles(view) | {n: n for n in ("fitted", "std_resid", "hat", "cooksd")}
    dots = alt.Chart().mark_circle(color=BLUE, size=36, opacity=crowding.opacity(0.65), aria=False)
    dots = dots.encode(y=y, tooltip=canvas.tooltips(rows, **tips))
    guide = {"color": INK, "strokeDash": [4, 3], "strokeWidth": 1, "aria": False}
    level = alt.Chart().transform_aggregate(n="count()").mark_rule(**guide).encode(y={"datum": 0})
    quantile = axis("quantile", "Normal quantile")
    diagonal = alt.Chart().mark_line(**guide).encode(x=quantile, y=y | {"field": "quantile"})
    size = alt.Size("cooksd:Q", title="Cook's distance", scale={"range": [15, 250]})
    fitted = axis("fitted", canvas.title_of(f"Fitted {view.value_title}"))
    plots = [
        [dots.encode(x=fitted), level],
        [dots.encode(x=quantile), diagonal],
        [dots.encode(x=axis("hat", "Leverage", zero=True), size=size), level],
    ]
    data = canvas.inline({"points": rows})
    columns = [
        canvas.assemble(marks, data, panels, None, free="xy", size=(240, 200), columns=1)
        for marks in plots
    ]
    notes = [thinned, lost, undefined, selection.unfitted_note(view)]
    chart: Chart = alt.hconcat(*columns, title=canvas.heading(observations.title(panels), notes))
    return chart
