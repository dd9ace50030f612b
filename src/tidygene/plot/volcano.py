"""Volcano and MA plots, which have a point for each row of a result table."""

from numbers import Real

import polars as pl

from tidygene.arguments import Names, check_count
from tidygene.data.convert import Table
from tidygene.errors import ArgumentError, counted
from tidygene.plot._common import canvas, crowding
from tidygene.plot._common.canvas import BLUE, GREY, INK, RED, Chart, axis, layer
from tidygene.plot._common.result_table import ResultTable, with_results

_HEIGHT = "minus_log10_p"


def volcano(
    table: Table, *, alpha: float = 0.05, label: int = 10, by: Names = None, within: Names = None
) -> Chart:
    """Each gene's p-value against its effect, with a panel for each term and stratum.

    Args:
        table: From ``tidy``, ``contrast`` or ``pairwise``; or a count fit's test of one
            coefficient. The intercept is left out, unless it is the only term.
        alpha: Colour the genes whose adjusted p-value is below this.
        label: Name up to this many of the top genes that are coloured, as far as there is room.
        by: The columns that name the points, such as a symbol that was joined on. Where that is
            null, the keys serve. Of several keys, the default is the shortest that is text.
        within: The columns to make panels of, or ``[]`` for none. By default, the leading keys
            across which the others repeat.
    """
    return _scatter(ResultTable.read(table, by, within), "Volcano", alpha, label)


def ma(
    table: Table, *, alpha: float = 0.05, label: int = 10, by: Names = None, within: Names = None
) -> Chart:
    """Each gene's effect against its mean expression, with the arguments of `volcano`."""
    return _scatter(ResultTable.read(table, by, within), "MA", alpha, label)


def _with_calls(points: pl.DataFrame, alpha: float) -> tuple[pl.DataFrame, str]:
    """Add each gene's ``call`` of up, down or neither, and state the rule that made it."""
    if not isinstance(alpha, Real) or not 0 < alpha <= 1:
        raise ArgumentError(f"alpha must be above 0 and at most 1, not {alpha!r}.")
    basis = "p_adjusted" if "p_adjusted" in points.columns else "p_value"
    side = pl.when(pl.col("effect") > 0).then(pl.lit("up")).otherwise(pl.lit("down"))
    points = points.with_columns(
        call=pl.when(pl.col(basis) < alpha).then(side).otherwise(pl.lit("neither"))
    )
    return points, f"at {basis} < {alpha:g}"


def _tallies(points: pl.DataFrame) -> pl.DataFrame:
    """Each panel's count of genes up and down, in words."""
    calls = {call: (pl.col("call") == call).sum() for call in ("up", "down")}
    counts = points.group_by("panel", maintain_order=True).agg(**calls)
    words = [f"{up:,} up and {down:,} down" for _, up, down in counts.rows()]
    return counts.select("panel", tally=pl.Series(words))


def _with_heights(points: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """Add −log10 p. A p-value of zero goes just above the others of its panel."""
    height, zero = -pl.col("p_value").log10(), pl.col("p_value") == 0
    ceiling = (height.filter(~zero).max().fill_null(300) * 1.05 + 1).over("panel")
    points = points.with_columns(pl.when(zero).then(ceiling).otherwise(height).alias(_HEIGHT))
    zeros = counted(count := points.filter(zero).height, "p-value")
    return points, f"Triangles mark {zeros} of 0, drawn at the top." if count else ""


def _scatter(results: ResultTable, kind: str, alpha: float, label: int) -> Chart:
    if isinstance(label, str):
        raise ArgumentError(f"label is how many genes to name. For a column, give by={label!r}.")
    check_count("label", label, 0)
    effect = results.numbers("log2_fold_change", "estimate")
    points = results.names.with_columns(results.numbers("p_value"), effect=effect)
    if "p_adjusted" in results.table.columns:
        points = points.with_columns(results.numbers("p_adjusted"))
    titles = {
        "effect": "Estimate" if effect.name == "estimate" else "log2 fold change",
        "mean_expression": "Mean expression" if effect.name == "estimate" else "Mean log2 CPM",
        _HEIGHT: "−log10 p-value",
    }
    if kind == "MA":
        x, y, zeros = "mean_expression", "effect", ""
        points, lost = with_results(points.with_columns(results.numbers(x)), x, y)
    else:
        x, y = "effect", _HEIGHT
        points, lost = with_results(points, x, "p_value")
        points, zeros = _with_heights(points)
    points, rule = _with_calls(points, alpha)
    tallies, faceted = _tallies(points), len(results.strata) > 1
    # Ties, as among p-values of zero, go to the larger effect.
    points = points.sort("p_value", -pl.col("effect").abs(), nulls_last=True, maintain_order=True)
    points = points.with_columns(rank=pl.int_range(pl.len()).over("panel") + 1)
    top = points.filter(pl.col("rank") <= label, pl.col("call") != "neither")
    points, thinned = crowding.thin(points.drop("name"), pl.col(x), pl.col(y), -pl.col("rank"))
    top = top.join(points, on=["panel", "rank"], how="semi", maintain_order="left")
    origins = pl.DataFrame({"panel": results.strata, "effect": 0.0})
    spanned = pl.concat([points, origins], how="diagonal")
    names = crowding.labels(spanned, x, y, "name", top, len(results.strata))

    position = {"x": axis(x, titles[x]), "y": axis(y, titles[y])}
    color = canvas.colors("call", "", ["up", "down", "neither"])
    color["scale"]["range"] = [RED, BLUE, GREY]
    shown = {"gene": results.gene_title, "rank": "rank", "effect": effect.name}
    shown |= {name: name for name in ("mean_expression", "p_value", "p_adjusted")}
    dots = layer("points").mark_point(filled=True, size=18, opacity=0.7, aria=False)
    dots = dots.encode(**position, color=color, tooltip=canvas.tooltips(points, **shown))
    if zeros:
        triangle = {"test": "datum.p_value === 0", "value": "triangle-up"}
        dots = dots.encode(shape={"condition": triangle, "value": "circle"})
    origin = layer("origin").mark_rule(color=INK, strokeWidth=0.5)
    marks = [
        dots,
        origin.encode(**{name: at for name, at in position.items() if at["field"] == "effect"}),
        *crowding.label_marks(position, "name"),
    ]
    # The top genes come last, so that they are drawn over the others.
    layers = {"points": points.reverse(), "origin": origins, "names": names}
    if faceted:
        layers["tallies"] = tallies
        above = {"x": 0, "y": -4, "align": "left", "baseline": "bottom", "color": "#555555"}
        marks.append(layer("tallies").mark_text(**above, aria=False).encode(text="tally:N"))
    calls = f"{'Genes are up or down' if faceted else tallies['tally'][0]} {rule}."
    data = canvas.inline(layers)
    title = canvas.heading(results.title(kind), [calls, results.note, thinned, zeros, lost])
    return canvas.assemble(marks, data, results.strata, title, free="xy")
