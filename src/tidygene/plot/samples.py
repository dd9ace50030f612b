"""The samples on their principal components."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import polars as pl

from tidygene.arguments import Names, check_count
from tidygene.data.convert import Table
from tidygene.errors import ArgumentError, DataError, DesignError, counted, listing
from tidygene.parallel import working
from tidygene.plot._common import canvas, labels, selection
from tidygene.plot._common.canvas import BLUE, Chart, alt, axis, layer
from tidygene.plot._common.sample_rows import sample_rows, table_variable
from tidygene.plot._common.variables import ChartVariable
from tidygene.preprocess.pca import components_of_fit
from tidygene.preprocess.scores import ScoreTable
from tidygene.results.fit import Fit
from tidygene.results.view import FitView

_ALL_NAMED, _FEW_NAMED = 24, 3


@dataclass(frozen=True)
class _Samples:
    """What is drawn, whether it came from a table or a fit."""

    rows: pl.DataFrame
    """Each sample's ``panel``, its name ``sample``, and perhaps its ``weight``."""
    scores: pl.DataFrame
    title: str
    hue: ChartVariable | None
    symbol: ChartVariable | None
    notes: Sequence[str] = ()


@working("plot")
def samples(
    fit: Fit[Any] | Table,
    *,
    color: str | None = None,
    shape: str | None = None,
    components: tuple[int | str, int | str] = (1, 2),
    top: int | None = None,
    within: Names = None,
) -> Chart:
    """The samples on two principal components, with a panel for each stratum.

    If a fit estimated sample weights, they set the points' sizes, and the lowest are named.

    Args:
        fit: The table from `tidygene.pca`, or any fit with ``by`` and ``sample``. A fit's counts
            are stabilised as by `tidygene.vst` with the fit's formula.
        color: A variable of the samples. For a fit, by default the formula's last factor.
        shape: Another, with up to 7 values.
        components: Which two to draw, by number or by name, such as ``(1, 3)``.
        top: For a fit, how many of the most variable genes to use. By default 500.
        within: For a table that no longer starts with its keys, the strata.
    """
    names = _component_names(components)
    if isinstance(fit, Fit):
        if within is not None:
            raise ArgumentError("A fit knows its strata, so leave out within=.")
        drawn = _of_fit(FitView.of(fit), color, shape, names, 500 if top is None else top)
    elif top is not None:
        raise ArgumentError("The table's genes are chosen already. Pass genes= to tg.pca instead.")
    else:
        drawn = _of_table(ScoreTable.read(fit, within), color, shape)
    if lacking := [name for name in names if name not in drawn.scores.columns]:
        if "hidden1" in drawn.scores.columns:
            raise DataError(
                f"There is no component {listing(lacking)}, only {listing(drawn.scores.columns)}. "
                'Name two hidden factors, as in components=("hidden1", "hidden2").'
            )
        raise DataError(
            f"There is no component {listing(lacking)}. A table has as many as tg.pca's "
            "components= asks for, and there are fewer than the samples or the genes that vary."
        )
    return _scatter(drawn, names)


def _component_names(components: Any) -> list[str]:
    if not isinstance(components, tuple | list) or len(components) != 2:
        raise ArgumentError(f"components must be a pair, such as (1, 3), not {components!r}.")
    names = [f"PC{one}" if isinstance(one, Integral) else str(one) for one in components]
    if names[0] == names[1]:
        raise ArgumentError(f"components must be two different ones, not {components!r}.")
    return names


def _of_table(read: ScoreTable, color: str | None, shape: str | None) -> _Samples:
    table = read.table
    hue, symbol = table_variable(table, color), table_variable(table, shape, "shape")
    rows = sample_rows(table, read.within, read.sample, None)
    scores = table.drop(*read.within, *read.variables())
    return _Samples(rows, scores, canvas.title_of(*read.sample), hue, symbol)


def _of_fit(
    view: FitView, color: str | None, shape: str | None, names: list[str], top: int
) -> _Samples:
    check_count("top", top, 2)
    hue = selection.sample_color(view, color, "samples")
    if hue is not None and color is not None:
        hue = hue.with_numbered_levels()
    symbol = None if shape is None else selection.sample_variable(view, shape)
    canvas.check_panels(len(view.strata), "Fit fewer strata.")
    count = max(int(name[2:]) if name[2:].isdecimal() else 1 for name in names)
    rows, scores, found = [], [], []
    for stratum in view.strata:
        frame = canvas.text(stratum.samples).to_frame("sample")
        frame = frame.with_columns(panel=pl.lit(selection.stratum_label(stratum)))
        weights = stratum.sample_weights()
        rows.append(frame if weights is None else frame.with_columns(weight=weights))
        try:
            found.append(stratum.compute(partial(components_of_fit, count, top)))
            scores.append(pl.DataFrame(dict(found[-1].columns), nan_to_null=True))
        except DesignError:  # which the chart's notes count
            scores.append(pl.DataFrame(height=frame.height))
    if not found:
        raise DataError("Principal components need at least two genes that vary across samples.")
    notes = [
        f"Principal components of the {max(one.genes for one in found):,} most variable genes"
        + (", variance-stabilised." if found[0].stabilized else "."),
        "Missing values are predicted from the components."
        if any(one.has_missing for one in found)
        else "",
        selection.unfitted_note(view),
    ]
    title = selection.key_titles(view)["sample"]
    return _Samples(pl.concat(rows), pl.concat(scores, how="diagonal"), title, hue, symbol, notes)


def _points(drawn: _Samples, names: list[str]) -> pl.DataFrame:
    """Give the fields of the samples that have both scores, with the two shares as text."""
    points = drawn.rows.with_columns(pc1=drawn.scores[names[0]], pc2=drawn.scores[names[1]])
    for field, name in zip(("share1", "share2"), names, strict=True):
        shares = drawn.scores.get_column(f"{name}_share", default=[None] * points.height)
        texts = [f"{share:.0%}" if share is not None else None for share in shares]
        points = points.with_columns(pl.Series(field, texts, pl.String))
    if drawn.hue is not None:
        points = points.with_columns(color=drawn.hue.values, color_label=drawn.hue.labels)
    if drawn.symbol is not None:
        points = points.with_columns(shape=drawn.symbol.labels)
    points = points.drop_nulls(["pc1", "pc2"])
    if points.is_empty():
        raise DataError(f"No sample has both of {listing(names)}.")
    return points


def _scatter(drawn: _Samples, names: list[str]) -> Chart:
    points = _points(drawn, names)
    shares = points.select("share1", "share2").row(0)
    has_shares, is_faceted = None not in shares, points["panel"].n_unique() > 1
    titles = names
    if has_shares and is_faceted:
        points = points.with_columns(panel=pl.format("{} ({}, {})", "panel", "share1", "share2"))
    elif has_shares:
        titles = [f"{name} ({share})" for name, share in zip(names, shares, strict=True)]
    points, panels = points.drop("share1", "share2"), canvas.panels_of(points)

    weighted = "weight" in points.columns
    ranked = points.sort("weight" if weighted else -(pl.col("pc1") ** 2 + pl.col("pc2") ** 2))
    few = pl.len().over("panel") <= _ALL_NAMED // min(len(panels), 2)
    lowest = pl.int_range(pl.len()).over("panel") < _FEW_NAMED * weighted
    named = labels.place(points, "pc1", "pc2", "sample", ranked.filter(few | lowest), len(panels))

    position = {"x": axis("pc1", titles[0]), "y": axis("pc2", titles[1])}
    tips = {"sample": drawn.title, "weight": "sample weight"}
    size = 70 if points.height <= 200 else 25
    dots = layer("points").mark_point(color=BLUE, size=size, opacity=0.9, **canvas.DOTS)
    if drawn.hue is not None:
        tips["color_label"] = drawn.hue.title
        dots = dots.encode(**drawn.hue.symbols())
    if drawn.symbol is not None:
        tips["shape"] = drawn.symbol.title
        dots = dots.encode(shape=_shapes(drawn.symbol))
    if weighted:
        dots = dots.encode(size=alt.Size("weight:Q", title="Weight", scale={"range": [10, 160]}))
    marks = [
        dots.encode(**position, tooltip=canvas.tooltips(points, **tips)),
        *labels.marks(position, "sample"),
    ]
    skipped = drawn.rows.height - points.height
    notes = [
        *drawn.notes,
        f"Each heading gives the shares of variance on {' and '.join(names)}."
        if has_shares and is_faceted
        else "",
        f"Not shown: {counted(skipped, 'sample')} with too little data." if skipped else "",
    ]
    data = canvas.inline({"points": points, "names": named}, exact=["color"])
    return canvas.assemble(marks, data, panels, canvas.heading("Samples", notes), free="xy")


def _shapes(symbol: ChartVariable) -> dict[str, Any]:
    """Encode a variable as shapes. Numbers, such as a batch's, are levels too."""
    levels = symbol.ordered_labels()
    if len(levels) > len(canvas.SHAPES):
        raise ArgumentError(
            f"shape= can tell {len(canvas.SHAPES)} values apart, but {listing([symbol.name])} has "
            f"{len(levels):,}. Use it for color= instead."
        )
    scale = {"domain": levels, "range": canvas.SHAPES}
    legend = {"symbolFillColor": canvas.INK, "symbolOpacity": 1}
    encoding = {"field": "shape", "type": "nominal", "title": symbol.title}
    return encoding | {"scale": scale, "legend": legend}
