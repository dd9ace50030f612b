"""Where one set's genes fall among all genes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_alpha
from tidygene.data.convert import Table
from tidygene.data.sets import Sets, read_sets
from tidygene.engine.arrays import BoolArray
from tidygene.errors import ArgumentError, DataError, counted, quote, suggestion
from tidygene.plot._common import canvas, crowding
from tidygene.plot._common.canvas import BLUE, INK, RED, Chart, axis, layer
from tidygene.plot._common.result_table import ResultTable, with_results

_BINS = 100
_BANDWIDTH = 0.06  # as a share of the genes
_BARS = 40  # the height of the barcode, in pixels


def barcode(
    table: Table,
    sets: "Sets | Iterable[Any]",
    name: str | int | None = None,
    *,
    alpha: float = 0.05,
    by: Names = None,
    within: Names = None,
) -> Chart:
    """A bar for each member of a set, among all genes from the most surely down to the most up.

    The curve is how dense the members are there, relative to an even spread. It describes the
    set and does not test it: members that move together bunch up by chance.

    Args:
        table: The results of all genes, as in `volcano`. They are ranked by direction and p-value.
        sets: As in ``fit.gene_sets``, or a list of one set's genes.
        name: The set to show, if there are several.
        alpha: Colour the members whose adjusted p-value is below this.
        by: As in `volcano`. Members may be named by these columns too.
        within: As in `volcano`.
    """
    check_alpha(alpha)
    results = ResultTable.read(table, by, within)
    if results.keys.is_empty():
        raise ArgumentError(
            "A barcode ranks genes, so it takes a table with a row for each, such as "
            "fit.top(effect, n=None). For the table of fit.gene_sets, use tg.plot.gene_sets."
        )
    name, member = _members(sets, name, results.keys)
    effect = results.numbers("log2_fold_change", "estimate")
    rows = results.with_p_values().with_columns(effect=effect, member=member)
    rows = rows.with_columns(call=results.calls(effect, alpha))
    rows, lost = with_results(rows, "effect", "p_value")
    evidence = pl.col("effect").sign() * -pl.col("p_value").log10()
    rows = rows.sort(evidence.fill_nan(0), "effect", maintain_order=True)
    rows = rows.with_columns(rank=pl.int_range(1, pl.len() + 1).over("panel"))
    members = rows.filter("member").drop("name", "member")
    if members.is_empty():
        raise DataError(
            f"No member of {quote(name)} has a result in the table. It should hold all genes, as "
            "that of fit.top(effect, n=None) does."
        )
    panels = [panel for panel in results.panels if panel in members["panel"]]
    curves = pl.concat(_enrichment(rows.filter(pl.col("panel") == panel)) for panel in panels)
    absent = len(results.panels) - len(panels)
    size, genes = members["gene"].n_unique(), rows["gene"].n_unique()
    notes = [
        f"The set has {size:,} of the {counted(genes, 'gene')}. "
        f"Coloured ones have {results.basis} < {alpha:g}.",
        f"Not shown: {counted(absent, 'panel')} with no member." if absent else "",
        results.note,
        lost,
    ]
    members, thinned = crowding.thinned(members, pl.col("rank"), pl.col("rank"), True)

    width, height = canvas.panel_size(len(panels))[0], 170
    x = axis("rank", "Genes, ranked from down to up", padding=2)
    y = axis("enrichment", "Enrichment", zero=True, padding=0, range=[height - _BARS - 8, 6])
    color = canvas.fixed_colors("call", {"up": RED, "down": BLUE, "neither": "#777777"})
    tips = {"gene": results.gene_title, "effect": effect.name}
    tips |= {column: column for column in ("p_value", "p_adjusted")}
    bars = layer("points").mark_rule(y=height - _BARS, y2=height, opacity=0.7, aria=False)
    even = layer("curve").transform_aggregate(n="count()").encode(y={"datum": 1})
    marks = [
        bars.encode(x=x, color=color, tooltip=canvas.tooltips(members, **tips)),
        layer("curve").mark_line(color=INK, strokeWidth=1.5, aria=False).encode(x=x, y=y),
        even.mark_rule(color=INK, strokeWidth=0.5, strokeDash=[4, 3], aria=False),
    ]
    title = canvas.heading(results.title(name), [*notes, thinned])
    data = canvas.inline({"points": members, "curve": curves})
    return canvas.assemble(marks, data, panels, title, free="x", size=(width, height))


def _members(sets: Any, name: object, genes: pl.DataFrame) -> tuple[str, BoolArray]:
    """Give the chosen set's name, and which of the genes belong to it."""
    if isinstance(sets, str):
        raise ArgumentError(f"Give the sets before the name: barcode(table, sets, {sets!r}).")
    if not (isinstance(sets, Mapping | pl.LazyFrame) or hasattr(sets, "columns")):
        sets = {"Gene set" if name is None else name: sets}
    found = read_sets(sets, genes)
    names = found.names.cast(pl.String).to_list()
    if name is None and len(names) > 1:
        raise ArgumentError(f"Name the set to plot: there are {len(names):,}.")
    name = names[0] if name is None else str(name)
    if name not in names:
        raise DataError(f"There is no set {quote(name)}. {suggestion(name, names)}")
    membership = found.of_genes(genes, np.arange(genes.height))
    return name, membership[[names.index(name)]].toarray()[0] > 0


def _enrichment(ranked: pl.DataFrame) -> pl.DataFrame:
    """Smooth the share of one panel's genes that are members, over the share among all of them."""
    member, bins = ranked["member"].to_numpy(), np.arange(ranked.height) * _BINS // ranked.height
    members, genes = np.bincount(bins, member, _BINS), np.bincount(bins, minlength=_BINS)
    grid, centers = np.linspace(0, 1, _BINS + 1), (np.arange(_BINS) + 0.5) / _BINS
    kernel = np.exp(-0.5 * ((grid[:, None] - centers) / _BANDWIDTH) ** 2)
    enrichment = (kernel @ members) / (kernel @ genes) / member.mean()
    rank = 1 + grid * (ranked.height - 1)
    return pl.DataFrame({"panel": ranked["panel"][0], "rank": rank, "enrichment": enrichment})
