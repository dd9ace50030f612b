"""A heatmap of some genes in every sample."""

from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import Names, as_optional_names, check_flags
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
_LINE, _STRIP, _LONGEST_LABEL = 11, 13, 400  # pixels
_NUMBER_SCHEMES = ("viridis", "purples", "greens", "browns")


@working("plot")
def heatmap(
    fit: Fit[Any],
    genes: Genes,
    *,
    color: Names = None,
    samples: Genes = None,
    scale: bool = True,
    cluster: bool = True,
    cluster_samples: bool = False,
) -> Chart:
    """Some genes' values in each sample, less each gene's mean, with a panel for each stratum.

    Missing values are grey. Counts are normalised and logged.

    Args:
        fit: Any fit with ``by`` and ``sample``.
        genes: As in `genes`.
        color: Columns of the data, which order the samples, and each colour a strip above them.
            By default the formula's last factor; ``[]`` for none.
        samples: The samples to show, by name or as a table such as ``fit.samples().filter(...)``.
            Means and standard deviations are taken over these. All by default.
        scale: Divide by each gene's standard deviation.
        cluster: Put similar genes together, by average linkage on Euclidean distances. Otherwise
            they keep the order that they were given in.
        cluster_samples: Put similar samples together in the same way.
    """
    check_flags(scale=scale, cluster=cluster, cluster_samples=cluster_samples)
    view = FitView.of(fit)
    default = selection.sample_color(view, None, "heatmap")
    strips = [selection.sample_variable(view, name) for name in as_optional_names("color", color)]
    strips = [default] if color is None and default else strips
    wanted, sheet = selection.wanted_genes(view, genes), _ordered_samples(view, strips, samples)
    if (size := len(wanted) * sheet.height) > _MOST_CELLS:
        raise ArgumentError(
            f"The heatmap would have {size:,} cells, and the limit is {_MOST_CELLS:,}. Choose at "
            f"most {counted(_MOST_CELLS // sheet.height, 'gene')}, or fewer with samples=."
        )
    values = np.vstack([_values(stratum, wanted) for stratum in view.strata])
    parts, blocks = [], []
    for part in sheet.partition_by("panel"):
        block = _centered(values[part["row"]], scale)
        order = similar_together(block.T) if cluster_samples else slice(None)
        parts.append(part[order])
        blocks.append(block[order])
    sheet, matrix = pl.concat(parts), np.vstack(blocks)
    if cluster:
        order = similar_together(matrix)
        wanted, matrix = [wanted[i] for i in order], matrix[:, order]
    legend = "z-score" if scale else canvas.title_of(f"Centred {view.value_title}")
    return _tiles(view, matrix, sheet, wanted, strips, legend)


def _ordered_samples(view: FitView, strips: list[ChartVariable], samples: Genes) -> pl.DataFrame:
    """List the chosen samples, each with its ``row`` among those of all strata.

    They are sorted by the strips and the formula's variables or, with no strip, kept as given.
    """
    sheet = pl.concat(
        pl.DataFrame({"sample": canvas.text(s.samples), "panel": selection.stratum_label(s)})
        for s in view.strata
    ).with_row_index("row")
    variables = [selection.sample_variable(view, name) for name in view.sample_variables]
    keys = [variable.sort_key() for variable in (*strips, *variables)] if strips else []
    shown = pl.lit(True)
    if samples is not None:
        known = pl.concat([stratum.samples for stratum in view.strata])
        wanted = selection.wanted_labels(known, samples, "sample")
        keys.append(sheet["sample"].cast(pl.Enum(wanted), strict=False))
        shown = pl.col("sample").is_in(wanted)
    order = [pl.lit(key.alias(str(i))) for i, key in enumerate(keys)]
    return sheet.sort(pl.col("panel").rle_id(), *order, maintain_order=True).filter(shown)


def _values(stratum: StratumView, wanted: list[str]) -> FloatArray:
    """Give samples × wanted genes, with NaN for the genes that the stratum lacks."""
    labels = selection.gene_labels(stratum)
    chosen = labels.is_in(wanted)
    block = np.full((stratum.samples.height, len(wanted)), np.nan)
    columns = labels.filter(chosen).cast(pl.Enum(wanted)).to_physical()
    block[:, columns] = stratum.values(chosen.to_numpy())
    return block


def _centered(block: FloatArray, scale: bool) -> FloatArray:
    values = np.ma.masked_invalid(block)
    centered = values - values.mean(axis=0)
    if scale:
        spread = values.std(axis=0, ddof=1).filled(0)
        # A constant gene's rounding error must not be scaled up into a pattern.
        centered /= np.where(spread > 1e-13 * abs(values).max(axis=0).filled(0), spread, 1)
    return np.asarray(centered.filled(np.nan))


def _tiles(
    view: FitView,
    matrix: FloatArray,
    sheet: pl.DataFrame,
    genes: list[str],
    strips: list[ChartVariable],
    legend: str,
) -> Chart:
    """Draw a matrix of samples × genes, in the order that it has."""
    panels, places = canvas.panels_of(sheet), sheet.select("panel", "sample")
    cells = places.join(pl.DataFrame({"gene": genes}), how="cross", maintain_order="left_right")
    cells = cells.with_columns(value=pl.Series(matrix.ravel(), nan_to_null=True))
    across, widest = min(len(panels), 3), max(sheet["panel"].value_counts()["count"])
    width, height = min(22, 720 / across / widest), min(14, 900 / len(genes))
    tips = selection.key_titles(view)
    x = alt.X("sample:N", sort=None, title=tips["sample"], axis=_band_axis(width))
    y = alt.Y("gene:N", scale={"domain": genes}, title=None, axis=_band_axis(height))
    limit = float(np.quantile(abs(np.nan_to_num(matrix)), 0.99)) or 1
    scale = {"scheme": "redblue", "reverse": True, "domain": [-limit, limit], "clamp": True}
    fill = alt.Fill("value:Q", title=legend, scale=scale, legend={"gradientLength": 100})
    base = layer("points").encode(x=x, y=y, tooltip=canvas.tooltips(cells, **tips, value=legend))
    # Every cell is drawn in grey first, which also fixes the order of the samples.
    marks = [base.mark_rect(color=canvas.GREY, aria=False)]
    marks.append(base.mark_rect(aria=False).encode(fill=fill))
    layers, bands = {"points": cells}, []
    for number, strip in enumerate(strips):
        name, top = f"strip{number}", -3 - _STRIP * (len(strips) - number)
        rows = places.with_columns(
            color=strip.values[sheet["row"]], label=strip.labels[sheet["row"]]
        )
        layers[name] = rows
        layers[f"{name}_title"] = pl.DataFrame({"panel": panels[::across], "label": strip.title})
        band = layer(name).mark_rect(y=top, y2=top + _STRIP - 1, **canvas.WITH_NULLS)
        tooltip = canvas.tooltips(rows, sample=tips["sample"], label=strip.title)
        bands.append(band.encode(x=x, color=_strip_color(strips, number), tooltip=tooltip))
        beside = {"x": -3, "y": top + _STRIP / 2, "align": "right", "fontSize": 9, "aria": False}
        marks.append(layer(f"{name}_title").mark_text(**beside).encode(text="label:N"))
    if bands:
        marks.append(
            alt.layer(*bands).resolve_scale(color="independent") if bands[1:] else bands[0]
        )
    gaps = cells["value"].null_count()
    notes = [f"Grey marks {counted(gaps, 'missing value')}." if gaps else ""]
    title = canvas.heading(counted(len(genes), "gene"), [*notes, selection.unfitted_note(view)])
    data, size = canvas.inline(layers, exact=["color"]), ({"step": width}, {"step": height})
    return canvas.assemble(marks, data, panels, title, free="x", size=size, columns=across)


def _strip_color(strips: list[ChartVariable], number: int) -> dict[str, Any]:
    """Encode a strip in colours that the strips before it have not used, while there are any."""
    strip, earlier = strips[number], strips[:number]
    color: dict[str, Any] = strip.symbols()["color"]
    if strip.levels:
        palette = color["scale"]["range"]
        start = sum(len(other.levels or ()) for other in earlier) % len(palette)
        color["scale"]["range"] = palette[start:] + palette[:start]
        return color
    color["legend"] = color.get("legend", {}) | {"gradientLength": 60}
    if not strip.ticks:
        used = sum(other.levels is None for other in earlier)
        color["scale"] = {"scheme": _NUMBER_SCHEMES[used % len(_NUMBER_SCHEMES)]}
    if len(known := strip.values.filter(strip.values.is_finite())):  # the same in every panel
        color["scale"]["domain"] = [known.min(), known.max()]
    return color


def _band_axis(step: float) -> dict[str, Any]:
    labels = {"labels": step >= _LINE - 2, "labelFontSize": 9, "labelLimit": _LONGEST_LABEL}
    return labels | {"ticks": False, "domain": False}
