"""Charts of many genes across the samples."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import check_choice
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, DataError, counted
from tidygene.execution.batches import GeneBatch
from tidygene.parallel import working
from tidygene.plot import canvas, crowding, fit_data
from tidygene.plot.canvas import BLUE, PALETTE, Chart, alt, axis, layer
from tidygene.plot.fit_data import AnyFit, AnyStratum, ChartVariable, Genes

_ALL_NAMED, _FEW_NAMED = 24, 3
_MOST_CELLS = 30_000
_LINE = 11  # pixels that a label needs
_LONGEST_LABEL = 400  # pixels


@working("plot")
def samples(fit: AnyFit, *, color: str | None = None, top: int = 500) -> Chart:
    """The samples on their first two principal components, with a panel for each stratum.

    If the fit estimated sample weights, they set the points' sizes, and the lowest are named.
    Genes that are missing in over half the samples are not used, and other gaps take the gene's
    mean. Counts are normalised and logged.

    Args:
        fit: Any fit with ``by`` and ``sample``.
        color: A column of the data. By default the formula's last factor.
        top: How many of the most variable genes to use.
    """
    canvas.check_count("top", top, 2)
    strata, hue = fit_data.strata_of(fit), _sample_variable(fit, color, "samples")
    canvas.check_panels(len(strata), "Fit fewer strata.")
    frames, used, filled = [], 0, False
    for stratum in strata:
        values = _most_variable(stratum, top)
        if min(values.shape) < 2:
            continue
        used, filled = max(used, values.shape[1]), filled or bool(np.isnan(values).any())
        scores, shares = _components(np.nan_to_num(_centered(values)))
        name, explained = fit_data.stratum_name(stratum), [f"{share:.0%}" for share in shares]
        columns = {
            "sample": fit_data.sample_names(fit, stratum),
            "pc1": scores[0],
            "pc2": scores[1],
        }
        columns["panel"] = f"{name} ({', '.join(explained)})"
        if hue is not None:
            columns["color"] = hue.values(fit, stratum)
            columns["color_label"] = hue.labels(columns["color"])
        if (weights := stratum.sample_columns().get("weight")) is not None:
            columns["weight"] = weights
        frames.append(pl.DataFrame(columns))
    if not frames:
        raise DataError("Principal components need at least two genes that vary across samples.")
    points = pl.concat(frames)
    panels = points["panel"].unique(maintain_order=True).to_list()
    weighted = "weight" in points.columns
    distance = pl.col("pc1") ** 2 + pl.col("pc2") ** 2
    ranked = points.sort("weight" if weighted else -distance)
    few = pl.len().over("panel") <= _ALL_NAMED // min(len(panels), 2)
    lowest = pl.int_range(pl.len()).over("panel") < _FEW_NAMED * weighted
    names = crowding.labels(
        points, "pc1", "pc2", "sample", ranked.filter(few | lowest), len(panels)
    )

    suffixes = [f" ({share})" if len(panels) == 1 else "" for share in explained]
    position = {"x": axis("pc1", f"PC1{suffixes[0]}"), "y": axis("pc2", f"PC2{suffixes[1]}")}
    tips = {"sample": fit_data.sample_title(fit), "weight": "sample weight"}
    dots = layer("points").mark_point(color=BLUE, size=70, opacity=0.9, **canvas.DOTS)
    if hue is not None:
        tips["color_label"] = hue.title
        dots = dots.encode(**hue.symbols(hue.levels))
    if weighted:
        dots = dots.encode(size=alt.Size("weight:Q", title="Weight", scale={"range": [10, 160]}))
    marks = [
        dots.encode(**position, tooltip=canvas.tooltips(points, **tips)),
        *crowding.label_marks(position, "sample"),
    ]
    skipped = len(fit._strata) - len(frames)
    notes = [
        f"Principal components of the {used:,} most variable genes.",
        "Each heading gives the shares of variance on PC1 and PC2." if len(panels) > 1 else "",
        "Missing values take the gene's mean." if filled else "",
        f"Not shown: {counted(skipped, 'stratum')} with too little data." if skipped else "",
    ]
    data = canvas.inline({"points": points, "names": names}, exact=["color"])
    return canvas.assemble(marks, data, panels, canvas.heading("Samples", notes), free="xy")


@working("plot")
def heatmap(
    fit: AnyFit, genes: Genes, *, color: str | None = None, scale: bool = True, cluster: bool = True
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
    strata, hue = fit_data.strata_of(fit), _sample_variable(fit, color, "heatmap")
    wanted = fit_data.wanted_genes(fit, genes)
    if (size := len(wanted) * sum(s.design.samples for s in strata)) > _MOST_CELLS:
        raise ArgumentError(
            f"The heatmap would have {size:,} cells, and the limit is {_MOST_CELLS:,}. Choose at "
            f"most {counted(_MOST_CELLS * len(wanted) // size, 'gene')}, or fit fewer samples."
        )
    blocks, sheets = [], []
    for stratum in strata:
        chosen, names = fit_data.chosen_in(stratum, wanted)
        block = np.full((stratum.design.samples, len(wanted)), np.nan)
        if chosen.any():
            values = _displayed(stratum, chosen)
            centered = _centered(values)
            spread = np.sqrt(_variances(centered)) if scale else 1
            # A constant gene's rounding error must not be scaled up into a pattern.
            varies = spread > 1e-13 * np.fmax.reduce(abs(values), axis=0)
            block[:, names.cast(pl.Enum(wanted)).to_physical()] = centered / np.where(
                varies, spread, 1
            )
        sheet = _ordered_samples(fit, stratum, hue)
        blocks.append(block[sheet["row"]])
        sheets.append(sheet.drop("row"))
    matrix, sheet = np.vstack(blocks), pl.concat(sheets)
    place = np.arange(matrix.size)
    cells = sheet.select("panel", "sample")[place // len(wanted)].with_columns(
        gene=pl.Series(wanted).gather(place % len(wanted)), value=matrix.ravel()
    )
    order = [wanted[i] for i in _similar_together(matrix)] if cluster else wanted
    limit = float(np.quantile(abs(np.nan_to_num(matrix)), 0.99)) or 1
    legend = "z-score" if scale else f"Centred {fit_data.scale_title(strata[0])}"
    return _tiles(fit, cells, sheet, order, hue, legend, limit)


def _tiles(
    fit: AnyFit,
    cells: pl.DataFrame,
    sheet: pl.DataFrame,
    order: list[str],
    hue: ChartVariable | None,
    legend: str,
    limit: float,
) -> Chart:
    """Draw a heatmap whose colours run from −limit to limit."""
    panels = sheet["panel"].unique(maintain_order=True).to_list()
    across = min(len(panels), 3)
    widest = max(sheet["panel"].value_counts()["count"])
    width, height = min(22, 720 / across / widest), min(14, 900 / len(order))
    # The space keeps the strip apart from any gene of the same name.
    strip = [] if hue is None else [f"{hue.title} "]
    sample_title = fit_data.sample_title(fit)
    x = alt.X("sample:N", sort=None, title=sample_title, axis=_band_axis(width))
    y = alt.Y("gene:N", scale={"domain": strip + order}, title=None, axis=_band_axis(height))
    scale = {"scheme": "redblue", "reverse": True, "domain": [-limit, limit], "clamp": True}
    fill = alt.Fill("value:Q", title=legend, scale=scale, legend={"gradientLength": 100})
    tips = {"gene": fit_data.gene_title(fit), "sample": sample_title}
    cells = cells.with_columns(pl.col("value").fill_nan(None))
    base = layer("points").encode(x=x, y=y, tooltip=canvas.tooltips(cells, **tips, value=legend))
    # Every cell is drawn in grey first, which also fixes the order of the samples.
    marks = [base.mark_rect(color=canvas.GREY, aria=False)]
    marks.append(base.mark_rect(aria=False).encode(fill=fill))
    layers = {"points": cells}
    if hue is not None:
        layers["strip"] = sheet.with_columns(
            gene=pl.lit(strip[0]), label=hue.labels(sheet["color"])
        )
        color = hue.symbols(hue.levels)["color"]
        tooltip = canvas.tooltips(layers["strip"], sample=sample_title, label=strip[0])
        band = layer("strip").mark_rect(yOffset=-3, **canvas.WITH_NULLS)
        marks.append(band.encode(x=x, y=y, color=color, tooltip=tooltip))
    gaps = cells["value"].null_count()
    notes = [f"Grey marks {counted(gaps, 'missing value')}." if gaps else ""]
    title = canvas.heading(counted(len(order), "gene"), [*notes, fit_data.unfitted_note(fit)])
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


def _sample_variable(fit: AnyFit, name: str | None, chart: str) -> ChartVariable | None:
    """The variable that colours the samples."""
    roles = fit._dataset.roles
    if not roles.by or not roles.sample:
        raise ArgumentError(
            f'tg.plot.{chart} needs a fit with both by= and sample=, such as by="gene", '
            'sample="sample".'
        )
    if name is not None:
        return ChartVariable.named(fit, name)
    variables = fit_data.model_variables(fit, shared_only=True)
    return fit_data.main_factor(variables, len(PALETTE)) or next(reversed(variables), None)


def _ordered_samples(fit: AnyFit, stratum: AnyStratum, hue: ChartVariable | None) -> pl.DataFrame:
    """Sorted by the colour, and then by the formula's variables."""
    names = fit_data.sample_names(fit, stratum)
    sheet = pl.DataFrame({"sample": names, "panel": fit_data.stratum_name(stratum)})
    sheet = sheet.with_row_index("row")
    if hue is None:
        return sheet
    variables = [hue, *fit_data.model_variables(fit, shared_only=True)]
    keys = [
        v.values(fit, stratum).cast(pl.Float64 if v.levels is None else pl.Enum(v.levels))
        for v in variables
    ]
    order = [pl.lit(key.alias(str(i))) for i, key in enumerate(keys)]
    return sheet.with_columns(color=hue.values(fit, stratum)).sort(order, maintain_order=True)


def _displayed(stratum: AnyStratum, chosen: np.ndarray) -> FloatArray:
    return stratum.passes.only(chosen).map(stratum.display().kernel)


def _centered(values: FloatArray) -> FloatArray:
    centered: FloatArray = values - np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
    return centered


def _variances(centered: FloatArray) -> FloatArray:
    spread: FloatArray = np.nansum(centered**2, axis=0) / (np.isfinite(centered).sum(axis=0) - 1)
    return spread


def _variability(display: Callable[..., FloatArray], batch: GeneBatch) -> FloatArray:
    """Each gene's variance; 0 if it is constant as measured, or is missing in most samples."""
    values = display(batch)
    varies = np.fmax.reduce(batch.y, axis=0) > np.fmin.reduce(batch.y, axis=0)
    usable = varies & (2 * np.isfinite(values).sum(axis=0) >= len(values))
    return np.where(usable, _variances(_centered(values)), 0)


def _most_variable(stratum: AnyStratum, top: int) -> FloatArray:
    """Samples × genes."""
    variances = stratum.passes.map(partial(_variability, stratum.display().kernel))
    chosen = variances > 0
    chosen[np.argsort(-variances, kind="stable")[top:]] = False
    return _displayed(stratum, chosen) if chosen.any() else np.empty((0, 0))


def _components(centered: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The samples' first two scores, and the share of variance in each."""
    left, singular, _ = np.linalg.svd(centered, full_matrices=False)
    scores = (left[:, :2] * singular[:2]).T
    # The signs are arbitrary, and would otherwise differ between machines.
    scores *= np.where(scores[:, :1] > 0, -1, 1)
    return scores, singular[:2] ** 2 / (singular**2).sum()


def _similar_together(matrix: FloatArray) -> list[int]:
    """An order of the columns, by average linkage."""
    from scipy.cluster import hierarchy  # slow to import, and only needed here

    if matrix.shape[1] < 3:
        return list(range(matrix.shape[1]))
    return list(hierarchy.leaves_list(hierarchy.linkage(np.nan_to_num(matrix.T), "average")))
