"""What all charts share: Altair, colours, inline data, titles and facets.

A chart's fields have fixed names, and a user's column names appear only as titles, because
Vega-Lite reads dots and brackets in a field's name as a path.
"""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import polars as pl

from tidygene.data.key_labels import labels_of_rows
from tidygene.errors import ArgumentError, TidygeneError

if TYPE_CHECKING:
    import altair

Chart: TypeAlias = "altair.LayerChart | altair.FacetChart | altair.HConcatChart"

# Okabe and Ito's colours, which stay distinct with every common kind of colour blindness.
BLUE, RED, GREY, INK = "#0072B2", "#D55E00", "#A6A6A6", "#222222"
PALETTE = [BLUE, RED, "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000", "#F0E442"]
# CARTO's "Safe", which extends Paul Tol's muted scheme for the same readers.
_LONG_PALETTE = [
    *("#88CCEE", "#CC6677", "#DDCC77", "#117733", "#332288", "#AA4499"),
    *("#44AA99", "#999933", "#882255", "#661100", "#6699CC", "#888888"),
]
# Both lists repeat, and their lengths share no factor, so 84 levels differ in one or the other.
SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down", "triangle-right"]

WITH_NULLS = {"invalid": None, "aria": False}
"""For a mark that is drawn even where its colour's field is null."""

DOTS = {"filled": True, **WITH_NULLS}
"""For a point mark that is encoded with `symbols`."""

PADDING = 10
"""The pixels between a panel's edge and its outermost points."""

MOST_PANELS = 120
_MOST_IN_LEGEND = 24
_ENDS_SCRIPT = "<((?i:/script)|!--)"
_CONTROL = "[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]"
# Vega looks labels up in JavaScript objects, every one of which already has these properties.
_RESERVED = (
    "^(constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|toLocaleString|toString"
    "|valueOf|__proto__|__(define|lookup)[GS]etter__)$"
)
_JOINER = "\u2060"  # invisible


class _Altair:
    """Altair, imported on first use, because it is optional and slow to import."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # doctest and pickle probe for such names
            raise AttributeError(name)
        try:
            module = import_module("altair")
        except ImportError as error:
            raise TidygeneError(
                "Plots need Altair. Run: pip install altair vl-convert-python"
            ) from error
        return getattr(module, name)


alt: Any = _Altair()


def inert(words: str) -> str:
    """Text that is safe in a chart, and still differs from other text.

    A control character, which SVG forbids, is written as ``<U+0001>``. An invisible character is
    put into text that would end the script of an HTML page, or that JavaScript reserves.
    """
    words = re.sub(_CONTROL, lambda match: f"<U+{ord(match[0]):04X}>", words)
    words = re.sub(_ENDS_SCRIPT, f"<{_JOINER}\\1", words)
    return words + _JOINER if re.match(_RESERVED, words) else words


def title_of(*names: str) -> str:
    """Columns' names as the title of an axis, legend or tooltip."""
    # Vega-Lite pastes titles into expressions, and does not escape backslashes or line breaks.
    words = inert(" ".join(" / ".join(names).replace("\\", "\u2216").split()))
    # A tooltip shows a row of one of these names as a heading, or fetches it as a picture.
    return words + _JOINER if words in ("title", "image") else words


def text(columns: pl.DataFrame, default: str = "") -> pl.Series:
    """Each row of some columns, of any dtype, as one label."""
    if not columns.width:
        return pl.repeat(default, columns.height, eager=True)
    joined = labels_of_rows(columns)
    unsafe = joined.filter(joined.str.contains(f"{_ENDS_SCRIPT}|{_CONTROL}|{_RESERVED}")).unique()
    return joined.replace({label: inert(label) for label in unsafe})


def panels_of(rows: pl.DataFrame) -> list[str]:
    """List the rows' panels, in order of first appearance."""
    return rows["panel"].unique(maintain_order=True).to_list()


def check_panels(count: int, remedy: str) -> None:
    """Refuse more facets than anyone could read."""
    if count > MOST_PANELS:
        raise ArgumentError(
            f"The chart would have {count:,} panels, and the limit is {MOST_PANELS}. {remedy}"
        )


def panel_size(panels: int) -> tuple[int, int]:
    """Give the width and height of each of so many panels, in pixels."""
    return (460, 340) if panels == 1 else (300, 240) if panels <= 6 else (200, 160)


def layer(name: str) -> Any:
    """A chart of the rows that `inline` was given under this name."""
    test = "!datum.layer" if name == "points" else f"datum.layer == '{name}'"
    return alt.Chart().transform_filter(test)


def _extra_digits(frame: pl.DataFrame, field: str) -> int:
    """How many leading digits a panel's values share, as at a mean of 1e9 and an SD of 1."""
    value = pl.col(field).filter(pl.col(field).is_finite())
    shared = (value.abs().max() / (value.max() - value.min())).log10().fill_nan(0).clip(0, 11)
    return int(frame.group_by("panel").agg(digits=shared).select(pl.max("digits")).item() or 0)


def inline(layers: Mapping[str, pl.DataFrame], exact: Sequence[str] = ()) -> dict[str, Any]:
    """The rows of all layers as one data set, which is what a facet needs.

    Altair limits the rows of a frame, but not of plain records, so no setting has to change.
    To keep the file small, numbers are rounded far below a pixel, except in the ``exact`` fields.
    """
    records = []
    for name, frame in layers.items():
        numbers = pl.selectors.float()
        # Through text, because rounding a tiny p-value in binary leaves a long tail of digits.
        for column in frame.select(numbers.exclude(exact)):
            style = f".{6 + _extra_digits(frame, column.name)}g"
            short = [format(value, style) for value in column.to_numpy()]
            frame = frame.with_columns(pl.Series(column.name, short).cast(pl.Float64))
        frame = frame.with_columns(pl.when(numbers.is_finite()).then(numbers))
        if name != "points":  # which are most of the rows, and go unnamed to save space
            frame = frame.with_columns(layer=pl.lit(name))
        records += frame.to_dicts()
    return {"values": records}


def axis(field: str, title: str, **scale: Any) -> dict[str, Any]:
    """Encode a field of numbers as a position, with any further settings of its scale."""
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": False, "nice": False, "padding": PADDING, **scale},
        "axis": {"grid": False, "tickCount": 6, "labelOverlap": True, "labelSeparation": 4},
    }


def tooltips(frame: pl.DataFrame, **titles: str) -> list[dict[str, Any]]:
    """Encode as tooltips those of the named fields that the frame has, under the given titles."""
    tips = []
    for field in (field for field in titles if field in frame.columns):
        tip = {"field": field, "title": titles[field], "type": "nominal"}
        if frame.schema[field].is_float():
            tip |= {"type": "quantitative", "format": f".{4 + _extra_digits(frame, field)}~g"}
        tips.append(tip)
    return tips


def colors(field: str, title: str, levels: Sequence[str] | None) -> dict[str, Any]:
    """Colour by these levels, or by number if there are none. A null number is grey."""
    if levels is None:
        null = {"test": f"!isValid(datum.{field})", "value": GREY}
        number = {"field": field, "type": "quantitative", "title": title}
        return number | {"scale": {"scheme": "viridis"}, "condition": null}
    palette = PALETTE if len(levels) <= len(PALETTE) else _LONG_PALETTE
    return {
        "field": field,
        "type": "nominal",
        "title": title,
        "scale": {"domain": list(levels), "range": palette},
        "legend": {"symbolLimit": _MOST_IN_LEGEND, "symbolOpacity": 1},
    }


def fixed_colors(field: str, palette: Mapping[str, str]) -> dict[str, Any]:
    """Give each level of a field its own colour, under a legend with no title."""
    scale = {"domain": list(palette), "range": list(palette.values())}
    return colors(field, "", list(palette)) | {"scale": scale}


def symbols(field: str, title: str, levels: Sequence[str] | None) -> dict[str, Any]:
    """The encodings of points: colour, and shape too where there are many levels."""
    color = colors(field, title, levels)
    if levels is None or len(levels) <= len(PALETTE):
        return {"color": color}
    return {"color": color, "shape": color | {"scale": {"domain": list(levels), "range": SHAPES}}}


def heading(title: str, notes: Sequence[str] = ()) -> dict[str, Any]:
    """Make a chart's title, above any notes on what is and is not shown."""
    style = {"text": inert(title), "anchor": "start", "offset": 10, "subtitleColor": "#555555"}
    subtitle = [inert(note) for note in notes if note]
    return style | {"subtitle": subtitle} if subtitle else style


def assemble(
    marks: Sequence[Any],
    data: dict[str, Any],
    panels: Sequence[str],
    title: dict[str, Any] | None,
    *,
    free: str = "",
    size: tuple[Any, Any] | None = None,
    columns: int | None = None,
) -> Chart:
    """Layer the marks, with a facet for each ``panel`` if there are several.

    ``free`` holds the axes, ``x`` or ``y``, that have their own scale in each facet.
    """
    width, height = size or panel_size(len(panels))
    chart: Chart = alt.layer(*marks, data=data, width=width, height=height)
    if len(panels) > 1:
        header = {"labelFontSize": 12, "labelFontWeight": "bold", "labelPadding": 4}
        header["labelLimit"] = 420  # pixels; a protein group's ID can run to pages
        facet = alt.Facet("panel:N", sort=list(panels), title=None, header=header)
        across = columns or (2 if len(panels) == 4 else 3 if len(panels) <= 6 else 4)
        chart = chart.facet(facet, columns=min(across, len(panels)))
        chart = chart.resolve_scale(**dict.fromkeys(free, "independent"))  # type: ignore[arg-type]
    return chart if title is None else chart.properties(title=title)
