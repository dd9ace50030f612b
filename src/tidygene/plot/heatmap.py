"""A heatmap of some genes in every sample."""

from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import check_choice
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, counted
from tidygene.parallel import working
from tidygene.plot._common import canvas, selection
from tidygene.plot._common.canvas import Chart, alt, layer
from tidygene.plot._common.clustering import similar_together
from tidygene.plot._common.selection import Genes
from tidygene.plot._common.variables import ChartVariable
from tidygene.results.fit import Fit
from tidygene.results.view import FitView, StratumView

_MOST_CELLS = 30_000
_LINE = 11  # pixels that a label needs
_LONGEST_LABEL = 400  # pixels


@working("plot")
def heatmap(
    fit: Fit[Any],
    genes: Genes,
    *,
    color: str | None = None,
    scale: bool = True,
    cluster: bool = True,
) -> Chart:
    """Some genes' values in every sample, less each gene's mean, with a panel for each stratum.

    Missing values are grey. Counts are normalised and logged.

    Args:
        fit: Any fit with ``by`` and ``sample``.
        genes: As in `genes`.
        color: A column of the data, which orders the samples and colours a strip above them. By
            default the formula's last factor.
        scale: Divide by each gene's standard deviation.
        cluster: Put similar genes together. Otherwise they keep the order that they were given in.
    """
    check_choice("scale", scale, (False, True))
    check_choice("cluster", cluster, (False, True))
    view = FitView.of(fit)
    hue, wanted = (
        selection.sample_color(view, color, "heatmap"),
        selection.wanted_genes(view, genes),
    )
    sheet = _ordered_samples(view, hue)
    if (size := len(wanted) * sheet.height) > _MOST_CELLS:
        raise ArgumentError(
            f"The heatmap would have {size:,} cells, and the limit is {_MOST_CELLS:,}. Choose at "
            f"most {counted(_MOST_CELLS // sheet.height, 'gene')}, or fit fewer samples."
        )
    matrix = np.vstack([_centered(stratum, wanted, scale) for stratum in view.strata])[sheet["row"]]
    cells = sheet.select("panel", "sample").join(
        pl.DataFrame({"gene": wanted}), how="cross", maintain_order="left_right"
    )
    cells = cells.with_columns(value=pl.Series(matrix.ravel(), nan_to_null=True))
    order = [wanted[i] for i in similar_together(matrix)] if cluster else wanted
    limit = float(np.quantile(abs(np.nan_to_num(matrix)), 0.99)) or 1
    legend = "z-score" if scale else canvas.title_of(f"Centred {view.value_title}")
    return _tiles(view, cells, sheet, order, hue, legend, limit)


def _ordered_samples(view: FitView, hue: ChartVariable | None) -> pl.DataFrame:
    """List the samples, sorted within each stratum by the colour and the formula's variables."""
    sheet = pl.concat(
        pl.DataFrame({"sample": canvas.text(s.samples), "panel": selection.stratum_label(s)})
        for s in view.strata
    ).with_row_index("row")
    if hue is None:
        return sheet
    variables = [hue, *(selection.sample_variable(view, name) for name in view.sample_variables)]
    keys = [pl.lit(variable.sort_key().alias(str(i))) for i, variable in enumerate(variables)]
    sheet = sheet.with_columns(color=hue.values, label=hue.labels)
    return sheet.sort(pl.col("panel").rle_id(), *keys, maintain_order=True)


def _centered(stratum: StratumView, wanted: list[str], scale: bool) -> FloatArray:
    """Give samples × wanted genes, less each gene's mean and perhaps over its SD."""
    labels = selection.gene_labels(stratum)
    chosen = labels.is_in(wanted)
    values = np.ma.masked_invalid(stratum.values(chosen.to_numpy()))
    centered = values - values.mean(axis=0)
    if scale:
        spread = values.std(axis=0, ddof=1).filled(0)
        # A constant gene's rounding error must not be scaled up into a pattern.
        centered /= np.where(spread > 1e-13 * abs(values).max(axis=0).filled(0), spread, 1)
    block = np.full((len(values), len(wanted)), np.nan)
    block[:, labels.filter(chosen).cast(pl.Enum(wanted)).to_physical()] = centered.filled(np.nan)
    return block


def _tiles(
    view: FitView,
    cells: pl.DataFrame,
    sheet: pl.DataFrame,
    order: list[str],
    hue: ChartVariable | None,
    legend: str,
    limit: float,
) -> Chart:
    """Draw a heatmap whose colours run from −limit to limit."""
    panels = canvas.panels_of(sheet)
    across = min(len(panels), 3)
    widest = max(sheet["panel"].value_counts()["count"])
    width, height = min(22, 720 / across / widest), min(14, 900 / len(order))
    # The space keeps the strip apart from any gene of the same name.
    strip = [] if hue is None else [f"{hue.title} "]
    tips = selection.key_titles(view)
    x = alt.X("sample:N", sort=None, title=tips["sample"], axis=_band_axis(width))
    y = alt.Y("gene:N", scale={"domain": strip + order}, title=None, axis=_band_axis(height))
    scale = {"scheme": "redblue", "reverse": True, "domain": [-limit, limit], "clamp": True}
    fill = alt.Fill("value:Q", title=legend, scale=scale, legend={"gradientLength": 100})
    base = layer("points").encode(x=x, y=y, tooltip=canvas.tooltips(cells, **tips, value=legend))
    # Every cell is drawn in grey first, which also fixes the order of the samples.
    marks = [base.mark_rect(color=canvas.GREY, aria=False)]
    marks.append(base.mark_rect(aria=False).encode(fill=fill))
    layers = {"points": cells}
    if hue is not None:
        layers["strip"] = sheet.with_columns(gene=pl.lit(strip[0]))
        color = hue.symbols()["color"]
        tooltip = canvas.tooltips(layers["strip"], sample=tips["sample"], label=strip[0])
        band = layer("strip").mark_rect(yOffset=-3, **canvas.WITH_NULLS)
        marks.append(band.encode(x=x, y=y, color=color, tooltip=tooltip))
    gaps = cells["value"].null_count()
    notes = [f"Grey marks {counted(gaps, 'missing value')}." if gaps else ""]
    title = canvas.heading(counted(len(order), "gene"), [*notes, selection.unfitted_note(view)])
    size = ({"step": width}, {"step": height})
    return canvas.assemble(
        marks,
        canvas.inline(layers, exact=["color"]),
        panels,
        title,
        free="x",
        size=size,
        columns=across,
    )


def _band_axis(step: float) -> dict[str, Any]:
    labels = {"labels": step >= _LINE - 2, "labelFontSize": 9, "labelLimit": _LONGEST_LABEL}
    return labels | {"ticks": False, "domain": False}
