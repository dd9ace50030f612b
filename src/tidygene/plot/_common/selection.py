"""Name the genes, samples and strata of a fit, and find the ones that a user asks for."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import polars as pl

from tidygene.data.convert import Table
from tidygene.data.key_labels import rows_named
from tidygene.errors import ArgumentError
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
    return text(known[rows_named(known, given, noun)]).unique(maintain_order=True).to_list()
