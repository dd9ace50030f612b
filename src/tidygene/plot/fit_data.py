"""Get what a chart shows out of a fit: some genes' values, and the samples' variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import polars as pl

from tidygene.data.convert import Table, to_polars
from tidygene.data.roles import check_columns, pick
from tidygene.data.variables import covariate
from tidygene.engine.arrays import BoolArray
from tidygene.errors import ArgumentError, DataError, listing, quote, suggestion
from tidygene.formula.values import Factor, level_label
from tidygene.models.counts.fit import CountFit
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.models.linear.fit import LinearFit
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.plot.canvas import inert, symbols, text, title_of
from tidygene.plot.units import Units
from tidygene.results.fit import Fit

AnyFit: TypeAlias = LinearFit | CountFit
AnyStratum: TypeAlias = LinearStratumFit | CountStratumFit
Genes: TypeAlias = "str | int | Iterable[Any] | pl.Series | Table | None"


def strata_of(fit: AnyFit) -> Sequence[AnyStratum]:
    """The fitted strata of what must be a fit."""
    if not isinstance(fit, Fit):
        raise ArgumentError(
            f"This chart takes a fit from tg.lm, tg.voom or tg.glm_nb, not {type(fit).__name__}."
        )
    return fit._fitted


def stratum_name(stratum: AnyStratum) -> str:
    """Empty if the fit has no strata."""
    return str(text(stratum.data.key)[0]) if stratum.data.key.width else ""


def gene_names(stratum: AnyStratum) -> pl.Series:
    """A label for each gene."""
    return text(stratum.data.genes, "model")


def gene_title(fit: AnyFit) -> str:
    """What the genes' labels are."""
    return title_of(*fit._dataset.roles.by) or "gene"


def unfitted_note(fit: AnyFit) -> str:
    """On the strata that have no panel."""
    lost = len(fit._strata) - len(fit._fitted)
    return f"Not shown: {lost:,} of the strata, which could not be fitted." if lost else ""


def wanted_genes(fit: AnyFit, genes: Genes) -> list[str]:
    """The labels of the genes that a user names, once each and in their order."""
    strata, by = strata_of(fit), fit._dataset.roles.by
    labels = pl.concat([gene_names(stratum) for stratum in strata])
    if genes is None:
        if (count := labels.n_unique()) > 1:
            raise ArgumentError(f"Name the genes to plot: the fit has {count:,}.")
        return labels.head(1).to_list()
    if not by:
        raise ArgumentError("The fit is one model, with no by=, so leave out the genes.")
    known = pl.concat([stratum.data.genes for stratum in strata])
    if isinstance(genes, pl.LazyFrame) or hasattr(genes, "columns"):
        table = to_polars(cast(Table, genes), "genes")
        shared = [name for name in by if name in table.columns]
        check_columns(table.schema, shared or by)
        asked, spellings = text(pick(table, shared)).to_list(), [text(pick(known, shared))]
    else:
        asked, spellings = _asked(genes, by), [labels, *(text(key.to_frame()) for key in known)]
    if not asked:
        raise ArgumentError("There are no genes to plot. Check any filter that chose them.")
    # A symbol may stand for several genes. A value that two keys hold is read as the first.
    found: dict[str, list[str]] = {}
    for spelling in spellings:
        among = spelling.is_in([name for name in asked if name not in found])
        for name, label in zip(spelling.filter(among), labels.filter(among), strict=True):
            found.setdefault(name, []).append(label)
    if unknown := [name for name in dict.fromkeys(asked) if name not in found]:
        choices = pl.concat(spellings).unique().sort().to_list()
        raise DataError(
            f"The fit has no gene {listing(unknown)}. {suggestion(unknown[0], choices)}"
        )
    return list(dict.fromkeys(label for name in asked for label in found[name]))


def _asked(genes: Any, by: Sequence[str]) -> list[str]:
    """One gene or many, each a tuple of all its keys or else one of them, as text."""
    if isinstance(genes, tuple) and len(genes) == len(by) > 1:
        genes = genes if all(isinstance(gene, tuple) for gene in genes) else [genes]
    elif isinstance(genes, str | bytes) or not isinstance(genes, Iterable):
        genes = [genes]
    rows = [gene if isinstance(gene, tuple) else (gene,) for gene in genes]
    if {len(row) for row in rows} not in (set(), {1}, {len(by)}):
        raise ArgumentError(
            f"A gene is named by {listing(by)}. Give a tuple of those for each gene, one of them "
            "for each gene, or a table."
        )
    columns = enumerate(zip(*rows, strict=True))
    keys = pl.DataFrame({str(i): pl.Series(list(values), strict=False) for i, values in columns})
    return text(keys).to_list()


def chosen_in(stratum: AnyStratum, wanted: Sequence[str]) -> tuple[BoolArray, pl.Series]:
    """Which of a stratum's genes are wanted, and their labels."""
    names = gene_names(stratum)
    chosen = names.is_in(list(wanted))
    return chosen.to_numpy(), names.filter(chosen)


def scale_title(stratum: AnyStratum) -> str:
    """Name the scale on which a stratum's values are shown."""
    return title_of(stratum.display().title)


@dataclass(frozen=True)
class ChartVariable:
    """A column of the data, to place or colour samples by."""

    name: str
    levels: list[str] | None
    """None for numbers and times."""
    units: Units

    @classmethod
    def named(cls, fit: AnyFit, name: str) -> "ChartVariable":
        """Any column. One that the model takes as a factor keeps the model's order of levels."""
        if not isinstance(name, str):
            raise ArgumentError(f"Expected the name of a column, not {name!r}.")
        schema = fit._dataset.source.collect_schema()
        check_columns(schema, [name])
        levels: list[str] = []
        largest = []
        for stratum in fit._fitted:
            design = stratum.design
            value = {**design.probe, **design.shared}.get(name)
            if value is None:
                column = _looked_up(fit, stratum, name)
                if not (column.dtype.is_numeric() or column.dtype.is_temporal()):
                    levels += text(column.unique().sort(nulls_last=True).to_frame()).to_list()
                    continue
                value = covariate(column, False)
            if isinstance(value, Factor):
                coded = (c.levels for a, c in design.codings.items() if a.variables == (name,))
                order = [level for level in next(coded, ()) if level in value.levels]
                levels += (inert(level_label(level)) for level in (*order, *value.used()))
            else:
                largest.append(float(np.fmax.reduce(abs(value), axis=None, initial=0)))
        units = Units.of(schema[name], max(largest)) if largest else Units(pl.String())
        return cls(name, None if largest else list(dict.fromkeys(levels)), units)

    @property
    def title(self) -> str:
        """Its name and any unit, for an axis, legend or tooltip."""
        return title_of(self.name + self.units.suffix)

    def symbols(self, levels: Sequence[str] | None) -> dict[str, Any]:
        """The encodings of points whose field ``color`` holds it."""
        encodings = symbols("color", self.title, levels)
        return encodings | {"color": self.units.applied_to(encodings["color"], "legend")}

    def labels(self, values: pl.Series) -> pl.Series:
        """Some of its `values` as exact text, for tooltips."""
        return self.units.labels(values) if self.levels is None else values

    def values(self, fit: AnyFit, stratum: AnyStratum, own: Any = None) -> pl.Series:
        """For each sample; or given some genes' own variables, for each gene and then sample."""
        value = {**(own or {}), **stratum.design.shared}.get(self.name)
        if value is None:
            column = _looked_up(fit, stratum, self.name)
            if self.levels is not None:
                return text(column.to_frame())
            value = covariate(column, False)
        if isinstance(value, Factor):
            names = pl.Series([*(inert(level_label(level)) for level in value.levels), None])
            return names.gather(value.codes.T.ravel().astype(np.int64))
        return pl.Series(value.T.ravel() * self.units.factor, nan_to_null=True)


def _looked_up(fit: AnyFit, stratum: AnyStratum, name: str) -> pl.Series:
    dataset, panel = fit._dataset, stratum.data
    if not dataset.roles.sample:
        raise ArgumentError(f"{quote(name)} is not in the formula. To use it, fit with sample=.")
    found = dataset.look_up(panel, pick(panel.sheet.table, dataset.roles.sample), [name])
    if found is None:
        raise DataError(f"{quote(name)} must be the same in all rows of a sample, but it varies.")
    return found.to_series()


def model_variables(fit: AnyFit, shared_only: bool = False) -> list[ChartVariable]:
    """The columns in the formula's terms, in their order."""
    atoms = fit._fitted[0].design.formula.atoms
    names = dict.fromkeys(name for atom in atoms for name in atom.variables)
    return [
        ChartVariable.named(fit, name)
        for name in names
        if not shared_only or all(name in stratum.design.shared for stratum in fit._fitted)
    ]


def main_factor(variables: Sequence[ChartVariable], most: int) -> ChartVariable | None:
    """The last factor with few levels. By custom, what is adjusted for comes first."""
    return next((v for v in reversed(variables) if v.levels and len(v.levels) <= most), None)


def sample_names(fit: AnyFit, stratum: AnyStratum) -> pl.Series:
    """A label for each sample. Without a sample key, its place among a gene's rows."""
    sheet, keys = stratum.data.sheet, fit._dataset.roles.sample
    if keys:
        return text(pick(sheet.table, keys))
    places = np.arange(sheet.table.height) if sheet.kept is None else sheet.kept
    return pl.Series(places + 1).cast(pl.String)


def sample_title(fit: AnyFit) -> str:
    """What the samples' labels are."""
    return title_of(*fit._dataset.roles.sample) or "row"
