"""The samples on their principal components."""

from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import check_count
from tidygene.engine.arrays import FloatArray
from tidygene.errors import DataError, counted
from tidygene.parallel import working
from tidygene.plot._common import canvas, labels, selection
from tidygene.plot._common.canvas import BLUE, Chart, alt, axis, layer
from tidygene.results.fit import Fit
from tidygene.results.view import FitView

_ALL_NAMED, _FEW_NAMED = 24, 3


@working("plot")
def samples(fit: Fit[Any], *, color: str | None = None, top: int = 500) -> Chart:
    """The samples on their first two principal components, with a panel for each stratum.

    If the fit estimated sample weights, they set the points' sizes, and the lowest are named.
    Genes that are missing in over half the samples are not used, and other gaps take the gene's
    mean. Counts are normalised and logged.

    Args:
        fit: Any fit with ``by`` and ``sample``.
        color: A column of the data. By default the formula's last factor.
        top: How many of the most variable genes to use.
    """
    check_count("top", top, 2)
    view = FitView.of(fit)
    hue = selection.sample_color(view, color, "samples")
    canvas.check_panels(len(view.strata), "Fit fewer strata.")
    frames, used, filled = [], 0, False
    for stratum in view.strata:
        variances = stratum.variability()
        chosen = variances > 0
        chosen[np.argsort(-variances, kind="stable")[top:]] = False
        values, frame = stratum.values(chosen), canvas.text(stratum.samples).to_frame("sample")
        if min(values.shape) >= 2:
            used, filled = max(used, values.shape[1]), filled or bool(np.isnan(values).any())
            scores, shares = _components(np.nan_to_num(values - np.nanmean(values, axis=0)))
            explained = [f"{share:.0%}" for share in shares]
            panel = f"{selection.stratum_label(stratum)} ({', '.join(explained)})"
            frame = frame.with_columns(pc1=scores[0], pc2=scores[1], panel=pl.lit(panel))
        if (weights := stratum.sample_weights()) is not None:
            frame = frame.with_columns(weight=weights)
        frames.append(frame)
    if not used:
        raise DataError("Principal components need at least two genes that vary across samples.")
    points = pl.concat(frames, how="diagonal")
    if hue is not None:
        points = points.with_columns(color=hue.values, color_label=hue.labels)
    points = points.drop_nulls("panel")
    panels = canvas.panels_of(points)
    weighted = "weight" in points.columns
    distance = pl.col("pc1") ** 2 + pl.col("pc2") ** 2
    ranked = points.sort("weight" if weighted else -distance)
    few = pl.len().over("panel") <= _ALL_NAMED // min(len(panels), 2)
    lowest = pl.int_range(pl.len()).over("panel") < _FEW_NAMED * weighted
    names = labels.place(points, "pc1", "pc2", "sample", ranked.filter(few | lowest), len(panels))

    suffixes = [f" ({share})" if len(panels) == 1 else "" for share in explained]
    position = {"x": axis("pc1", f"PC1{suffixes[0]}"), "y": axis("pc2", f"PC2{suffixes[1]}")}
    tips = {"sample": selection.key_titles(view)["sample"], "weight": "sample weight"}
    dots = layer("points").mark_point(color=BLUE, size=70, opacity=0.9, **canvas.DOTS)
    if hue is not None:
        tips["color_label"] = hue.title
        dots = dots.encode(**hue.symbols())
    if weighted:
        dots = dots.encode(size=alt.Size("weight:Q", title="Weight", scale={"range": [10, 160]}))
    marks = [
        dots.encode(**position, tooltip=canvas.tooltips(points, **tips)),
        *labels.marks(position, "sample"),
    ]
    skipped = len(view.strata) + view.unfitted - len(panels)
    notes = [
        f"Principal components of the {used:,} most variable genes.",
        "Each heading gives the shares of variance on PC1 and PC2." if len(panels) > 1 else "",
        "Missing values take the gene's mean." if filled else "",
        f"Not shown: {counted(skipped, 'stratum')} with too little data." if skipped else "",
    ]
    data = canvas.inline({"points": points, "names": names}, exact=["color"])
    return canvas.assemble(marks, data, panels, canvas.heading("Samples", notes), free="xy")


def _components(centered: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The samples' first two scores, and the share of variance in each."""
    left, singular, _ = np.linalg.svd(centered, full_matrices=False)
    scores = (left[:, :2] * singular[:2]).T
    # The signs are arbitrary, and would otherwise differ between machines.
    scores *= np.where(scores[:, :1] > 0, -1, 1)
    return scores, singular[:2] ** 2 / (singular**2).sum()
