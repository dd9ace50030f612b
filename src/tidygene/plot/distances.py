"""A heatmap of the distances between samples."""

import math
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import Names, as_optional_names
from tidygene.data.convert import Table
from tidygene.engine.arrays import FloatArray
from tidygene.errors import counted
from tidygene.parallel import working
from tidygene.plot._common import canvas
from tidygene.plot._common.canvas import Chart, alt, layer
from tidygene.plot._common.clustering import similar_together
from tidygene.plot._common.sample_rows import sample_rows, sample_tips, table_variable
from tidygene.preprocess.pca import pca
from tidygene.preprocess.scores import ScoreTable

_MOST_CELLS = 10_000
_LINE = 9  # pixels that a label needs
_EVERY_COMPONENT = 2**31


@working("plot")
def distances(
    data: Table,
    value: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    color: str | None = None,
    genes: int | None = 500,
    executor: Executor | None = None,
) -> Chart:
    """The Euclidean distances between samples, clustered, with a panel for each stratum.

    The arguments are those of `tidygene.pca`, and ``color`` is a variable of the samples, for a
    strip above them. Beyond 100 samples, a cell is the mean over neighbouring ones.
    """
    # The distances between samples are those between their scores on all components.
    table = pca(
        data,
        value,
        _EVERY_COMPONENT,
        genes,
        by=by,
        sample=sample,
        within=within,
        sheet=sheet,
        executor=executor,
    )
    strata, keys = as_optional_names("within", within), as_optional_names("sample", sample)
    read = ScoreTable.read(table, strata)
    hue = table_variable(table.select(*strata, *read.variables()), color)
    scores = table.select(read.components).fill_null(0).to_numpy()
    rows = sample_rows(table, strata, keys, hue).with_row_index("row")
    rows = rows.filter(table["PC1"].is_not_null())
    panels = canvas.panels_of(rows)
    side, most = (480 if len(panels) == 1 else 240), math.isqrt(_MOST_CELLS // len(panels))

    strips, cells = [], []
    for panel in rows.partition_by("panel"):
        ordered = panel[similar_together(scores[panel["row"]].T)]
        edges = np.linspace(0, 1, ordered.height + 1)
        strips.append(ordered.drop("row").with_columns(x=edges[:-1], x2=edges[1:]))
        cells.append(_cells(strips[-1], scores[ordered["row"]], most))
    strip, tiles = pl.concat(strips), pl.concat(cells)
    named = strip.filter(pl.len().over("panel") <= side / _LINE)
    layers = {"points": tiles, "names": named.with_columns(x=(pl.col("x") + pl.col("x2")) / 2)}

    tips = canvas.tooltips(tiles, first="between", second="and", distance="distance")
    scale = {"scheme": "purples", "reverse": True, "zero": False}
    fill = alt.Fill("distance:Q", title="Distance", scale=scale, legend={"gradientLength": 100})
    across = {"x": _edge("x"), "x2": "x2:Q"}
    names = layer("names").encode(text="sample:N")
    style = {"fontSize": 9, "limit": 160, "align": "right", "aria": False}
    marks = [
        layer("points")
        .mark_rect(aria=False, x2Offset=0.5, y2Offset=0.5)  # the overlap hides the seams
        .encode(**across, y=_edge("y", reverse=True), y2="y2:Q", fill=fill, tooltip=tips),
        names.mark_text(**style).encode(x=alt.value(-4), y=_edge("x", reverse=True)),
        names.mark_text(**style, angle=270).encode(x=_edge("x"), y=alt.value(side + 4)),
    ]
    if hue is not None:
        layers["strip"] = strip
        band = layer("strip").mark_rect(y=-15, y2=-4, **canvas.WITH_NULLS)
        tips = canvas.tooltips(strip, **sample_tips(keys, hue))
        marks.append(band.encode(**across, color=hue.symbols()["color"], tooltip=tips))
    skipped = table.height - rows.height
    notes = [
        "Over all genes." if genes is None else f"Over the most variable genes, up to {genes:,}.",
        "A cell is the mean over neighbouring samples." if _is_binned(strip, most) else "",
        f"Not shown: {counted(skipped, 'sample')} with too little data." if skipped else "",
    ]
    title = canvas.heading("Distances between samples", notes)
    values = canvas.inline(layers, exact=["color"])
    return canvas.assemble(marks, values, panels, title, size=(side, side))


def _is_binned(strip: pl.DataFrame, most: int) -> bool:
    return bool((strip["panel"].value_counts()["count"] > most).any())


def _edge(field: str, reverse: bool = False) -> dict[str, Any]:
    scale = {"domain": [0, 1], "nice": False, "reverse": reverse}
    return {"field": field, "type": "quantitative", "scale": scale, "axis": None}


def _cells(samples: pl.DataFrame, scores: FloatArray, most: int) -> pl.DataFrame:
    """Average the distances within at most ``most`` × ``most`` cells, leaving out the diagonal."""
    from scipy.spatial.distance import pdist, squareform  # slow to import, and only needed here

    count = samples.height
    edges = np.linspace(0, count, min(count, most) + 1).round().astype(int)
    starts, sizes = edges[:-1], np.diff(edges)
    totals = np.add.reduceat(np.add.reduceat(squareform(pdist(scores)), starts), starts, axis=1)
    means = totals / (np.outer(sizes, sizes) - np.diag(sizes))
    names = [
        name if size == 1 else f"{name} and {size - 1:,} more"
        for name, size in zip(samples["sample"][starts], sizes, strict=True)
    ]
    rows = pl.DataFrame({"first": names, "y": starts / count, "y2": edges[1:] / count})
    columns = rows.rename({"first": "second", "y": "x", "y2": "x2"})
    cells = rows.join(columns, how="cross", maintain_order="left_right")
    cells = cells.with_columns(panel=pl.lit(samples["panel"][0]), distance=means.ravel())
    return cells.drop_nans("distance")
