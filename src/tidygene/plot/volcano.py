"""Volcano and MA plots, which have a point for each row of a result table."""

from typing import Any

import polars as pl

from tidygene.arguments import Names, check_alpha, check_choice, check_count, check_not_negative
from tidygene.data.convert import Table
from tidygene.errors import ArgumentError, DataError, counted
from tidygene.plot._common import canvas, crowding, labels
from tidygene.plot._common.canvas import BLUE, GREY, INK, RED, Chart, axis, layer
from tidygene.plot._common.result_table import HEIGHT, ResultTable, with_heights, with_results


def volcano(
    table: Table,
    *,
    alpha: float = 0.05,
    label: int = 10,
    threshold: float = 0,
    shrink: bool | None = None,
    thin: bool = True,
    by: Names = None,
    within: Names = None,
) -> Chart:
    """Each gene's p-value against its effect, with a panel for each term and stratum.

    Args:
        table: From ``top(n=None)``, ``tidy``, ``contrast`` or ``pairwise``; or a count fit's test
            of one coefficient. The intercept is left out, unless it is the only term.
        alpha: Colour the genes whose adjusted p-value is below this.
        label: Name up to this many of the top genes that are coloured, as far as there is room.
        threshold: Draw lines at this effect, either way. It changes no colour: to test against
            it, give it to the verb too.
        shrink: Show the column ``shrunk`` as the effect. By default, if the table has it.
        thin: Draw at most 6,000 points, so that the chart stays small. Crowded regions keep their
            density, and each panel its top genes and its extremes.
        by: The columns that name the points, such as a symbol that was joined on. Where that is
            null, the keys serve. Of several keys, the default is the shortest that is text.
        within: The columns to make panels of, or ``[]`` for none. By default, the leading keys
            across which the others repeat.
    """
    results = ResultTable.read(table, by, within)
    return _scatter(results, "Volcano", alpha, label, threshold, shrink, thin)


def ma(
    table: Table,
    *,
    alpha: float = 0.05,
    label: int = 10,
    threshold: float = 0,
    shrink: bool | None = None,
    thin: bool = True,
    by: Names = None,
    within: Names = None,
) -> Chart:
    """Each gene's effect against its mean expression, with the arguments of `volcano`."""
    results = ResultTable.read(table, by, within)
    return _scatter(results, "MA", alpha, label, threshold, shrink, thin)


def _scatter(
    results: ResultTable,
    kind: str,
    alpha: float,
    label: int,
    threshold: float,
    shrink: bool | None,
    thin: bool,
) -> Chart:
    if isinstance(label, str):
        raise ArgumentError(f"label is how many genes to name. For a column, give by={label!r}.")
    check_count("label", label, 0)
    check_not_negative(threshold=threshold)
    points, titles, effect_name = _points(results, alpha, shrink)
    if kind == "MA":
        x, y, zeros = "mean_expression", "effect", 0
        points, lost = with_results(points.with_columns(results.numbers(x)), x, y)
    else:
        x, y = "effect", HEIGHT
        points, lost = with_results(points, x, "p_value")
        points, zeros = with_heights(points)
    tallies, guides = _tallies(points), _guides(points, results.panels, threshold)
    dots = _dots(points["call"], bool(zeros))
    # Ties, as among p-values of zero, go to the larger effect.
    points = points.sort("p_value", -pl.col("effect").abs(), nulls_last=True, maintain_order=True)
    points = points.with_columns(rank=pl.int_range(pl.len()).over("panel") + 1)
    top = points.filter(pl.col("rank") <= label, pl.col("call") != "neither")
    points = points.drop("name")
    points, thinned = crowding.thinned(points, pl.col(x), pl.col(y), thin, -pl.col("rank"))
    # A gene that is to be named is drawn, however crowded its place.
    unseen = top.drop("name").join(points, on=["panel", "rank"], how="anti")
    points = pl.concat([points, unseen], how="diagonal").sort("rank", maintain_order=True)
    spanned = pl.concat([points, guides], how="diagonal")
    names = labels.place(spanned, x, y, "name", top, len(results.panels))

    position = {"x": axis(x, titles[x]), "y": axis(y, titles[y])}
    tips = {"gene": results.gene_title, "rank": "rank", "effect": effect_name}
    tips |= {name: name for name in ("mean_expression", "p_value", "p_adjusted")}
    dots = dots.encode(**position, tooltip=canvas.tooltips(points, **tips))
    named = layer("names").transform_filter("datum.p_value !== 0")  # which stay triangles
    named = named.mark_circle(size=26, opacity=1, aria=False)
    named = named.encode(**position, color=dots.encoding.color, tooltip=dots.encoding.tooltip)
    marks = [dots, *_guide_marks(position), *labels.marks(position, "name"), named]
    # The top genes come last, so that they are drawn over the others.
    layers = {"points": points.reverse(), "guides": guides, "names": names}
    if faceted := len(results.panels) > 1:
        layers["tallies"] = tallies
        above = {"x": 0, "y": -4, "align": "left", "baseline": "bottom", "color": "#555555"}
        marks.append(layer("tallies").mark_text(**above, aria=False).encode(text="tally:N"))
    counts = "Genes are up or down" if faceted else tallies["tally"][0]
    calls = f"{counts} at {results.basis} < {alpha:g}."
    marked = f"Dashed lines mark effects of ±{threshold:g}." if threshold else ""
    capped = f"Triangles mark {counted(zeros, 'p-value')} of 0, drawn at the top." if zeros else ""
    title = canvas.heading(
        results.title(kind), [calls, marked, results.note, thinned, capped, lost]
    )
    return canvas.assemble(marks, canvas.inline(layers), results.panels, title, free="xy")


def _points(
    results: ResultTable, alpha: float, shrink: bool | None
) -> tuple[pl.DataFrame, dict[str, str], str]:
    """Give each gene's effect, p-values and ``call``, the axes' titles, and the effect's column."""
    check_choice("shrink", shrink, (None, False, True))
    check_alpha(alpha)
    effect = raw = results.numbers("log2_fold_change", "estimate")
    counts = raw.name == "log2_fold_change"
    titles = {
        "effect": "log2 fold change" if counts else "Estimate",
        "mean_expression": "Mean log2 CPM" if counts else "Mean expression",
        HEIGHT: "−log10 p-value",
    }
    if shrink and "shrunk" not in results.table:
        raise DataError('The table has no column "shrunk". Give shrink=True to the verb too.')
    if shrink is not False and "shrunk" in results.table:
        effect, titles["effect"] = results.numbers("shrunk"), f"Shrunken {titles['effect'].lower()}"
    points = results.with_p_values().with_columns(effect=effect)
    # The raw effect gives the direction, because a shrunken one may be zero.
    return points.with_columns(call=results.calls(raw, alpha)), titles, effect.name


def _tallies(points: pl.DataFrame) -> pl.DataFrame:
    """Put each panel's counts of genes up and down into words."""
    calls = {call: (pl.col("call") == call).sum() for call in ("up", "down")}
    counts = points.group_by("panel", maintain_order=True).agg(**calls, genes=pl.len())
    words = [f"{up:,} up and {down:,} down of {genes:,}" for _, up, down, genes in counts.rows()]
    return counts.select("panel", tally=pl.Series(words))


def _guides(points: pl.DataFrame, panels: list[str], threshold: float) -> pl.DataFrame:
    """Place lines at no effect, at any threshold, and under the least significant call."""
    effects = sorted({0.0, float(threshold), -float(threshold)})
    guides = pl.DataFrame({"panel": panels}).join(pl.DataFrame({"effect": effects}), how="cross")
    if HEIGHT not in points:
        return guides
    called = pl.col("call") != "neither"
    divided = points.filter(called, (~called).any().over("panel"))
    cutoffs = divided.group_by("panel", maintain_order=True).agg(pl.min(HEIGHT))
    return pl.concat([guides, cutoffs], how="diagonal")


def _guide_marks(position: dict[str, Any]) -> list[Any]:
    dashes = {"expr": "datum.effect === 0 ? [1, 0] : [4, 3]"}
    rules = layer("guides").mark_rule(color=INK, strokeWidth=0.5, strokeDash=dashes, aria=False)
    guided = {channel: at for channel, at in position.items() if at["field"] != "mean_expression"}
    return [rules.encode(**{channel: at}) for channel, at in guided.items()]


def _dots(calls: pl.Series, with_zeros: bool) -> Any:
    color = canvas.fixed_colors("call", {"up": RED, "down": BLUE, "neither": GREY})
    # Points that overlap hide how many they are, so the legend gives each colour's share.
    shares = {
        call: f"{(calls == call).sum() / len(calls):.1%}" for call in color["scale"]["domain"]
    }
    color["legend"]["labelExpr"] = f"datum.label + ' (' + {shares}[datum.label] + ')'"
    dots = layer("points").mark_point(
        filled=True, size=16, opacity=crowding.opacity(0.5), aria=False
    )
    if with_zeros:
        triangle = {"test": "datum.p_value === 0", "value": "triangle-up"}
        dots = dots.encode(shape={"condition": triangle, "value": "circle"})
    return dots.encode(color=color)
