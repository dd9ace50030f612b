"""Name the genes, samples and strata of a fit, and find the ones that a user asks for."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

import polars as pl

from tidygene.data.convert import Table, to_polars
from tidygene.data.roles import check_columns, pick
from tidygene.errors import ArgumentError, DataError, listing, suggestion
from tidygene.plot._common.canvas import PALETTE, text, title_of
from tidygene.plot._common.variables import ChartVariable, main_factor
from tidygene.results.view import FitView, StratumView

Genes: TypeAlias = "str | int | Iterable[Any] | pl.Series | Table | None"


def stratum_label(stratum: StratumView) -> str:
    """Name a stratum. The name is empty if the fit has no strata."""
    return str(text(stratum.key)[0]) if stratum.key.width else ""


def gene_labels(stratum: StratumView) -> pl.Series:
    """Name each gene of a stratum."""
    return text(stratum.genes, "model")


def key_titles(view: FitView) -> dict[str, str]:
    """Give the titles of the fields ``gene`` and ``sample``."""
    return {"gene": title_of(*view.by) or "gene", "sample": title_of(*view.sample) or "row"}


def unfitted_note(view: FitView) -> str:
    """Say how many strata have no panel, if any."""
    note = f"Not shown: {view.unfitted:,} of the strata, which could not be fitted."
    return note if view.unfitted else ""


def sample_variable(view: FitView, name: str) -> ChartVariable:
    """Read a column of the data, with a value for each sample of each stratum in turn."""
    return ChartVariable.of_column(*(stratum.variable(name) for stratum in view.strata))


def sample_color(view: FitView, name: str | None, chart: str) -> ChartVariable | None:
    """Choose the variable that colours the samples, in a chart that compares them across genes."""
    if not view.by or not view.sample:
        raise ArgumentError(
            f'tg.plot.{chart} needs a fit with both by= and sample=, such as by="gene", '
            'sample="sample".'
        )
    if name is not None:
        return sample_variable(view, name)
    variables = [sample_variable(view, name) for name in view.sample_variables]
    return main_factor(variables, len(PALETTE)) or next(reversed(variables), None)


def wanted_genes(view: FitView, genes: Genes) -> list[str]:
    """List the labels of the genes that a user names, once each and in the user's order."""
    if genes is None:
        labels = pl.concat([gene_labels(stratum) for stratum in view.strata])
        if (count := labels.n_unique()) > 1:
            raise ArgumentError(f"Name the genes to plot: the fit has {count:,}.")
        return labels.head(1).to_list()
    if not view.by:
        raise ArgumentError("The fit is one model, with no by=, so leave out the genes.")
    return wanted_labels(pl.concat([stratum.genes for stratum in view.strata]), genes, "gene")


def wanted_labels(known: pl.DataFrame, given: Genes, noun: str) -> list[str]:
    """List the labels of the genes or samples that a user names, among the ``known`` keys."""
    labels, keys = text(known), known.columns
    if isinstance(given, pl.LazyFrame) or hasattr(given, "columns"):
        table = to_polars(cast(Table, given), f"{noun}s")
        shared = [name for name in keys if name in table.columns]
        check_columns(table.schema, shared or keys)
        asked, spellings = text(pick(table, shared)).to_list(), [text(pick(known, shared))]
    else:
        asked = _asked(given, keys, noun)
        spellings = [labels, *(text(key.to_frame()) for key in known)]
    if not asked:
        raise ArgumentError(f"There are no {noun}s to plot. Check any filter that chose them.")
    # A symbol may stand for several genes. A value that two keys hold is read as the first.
    found: dict[str, list[str]] = {}
    for spelling in spellings:
        among = spelling.is_in([name for name in asked if name not in found])
        for name, label in zip(spelling.filter(among), labels.filter(among), strict=True):
            found.setdefault(name, []).append(label)
    if unknown := [name for name in dict.fromkeys(asked) if name not in found]:
        choices = pl.concat(spellings).unique().sort().to_list()
        raise DataError(
            f"The fit has no {noun} {listing(unknown)}. {suggestion(unknown[0], choices)}"
        )
    return list(dict.fromkeys(label for name in asked for label in found[name]))


def _asked(genes: Any, by: Sequence[str], noun: str) -> list[str]:
    """Write one gene or sample, or many, as text. Each is a tuple of its keys, or one of them."""
    if isinstance(genes, pl.Expr):
        raise ArgumentError(f"Give the {noun}s by name, or as a table that you have filtered.")
    if isinstance(genes, tuple) and len(genes) == len(by) > 1:
        genes = genes if all(isinstance(gene, tuple) for gene in genes) else [genes]
    elif isinstance(genes, str | bytes) or not isinstance(genes, Iterable):
        genes = [genes]
    rows = [gene if isinstance(gene, tuple) else (gene,) for gene in genes]
    if {len(row) for row in rows} not in (set(), {1}, {len(by)}):
        raise ArgumentError(
            f"A {noun} is named by {listing(by)}. Give a tuple of those for each, one of them for "
            "each, or a table."
        )
    columns = enumerate(zip(*rows, strict=True))
    keys = pl.DataFrame({str(i): pl.Series(list(values), strict=False) for i, values in columns})
    return text(keys).to_list()
