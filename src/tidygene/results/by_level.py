"""Tables with a column for each of some factors, from ``pairwise(by=)`` and ``predict``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tidygene.data.dataset import Dataset
from tidygene.data.stratum import Unfitted
from tidygene.design import factors
from tidygene.design.contrasts import Contrast, Point
from tidygene.design.matrix import Design
from tidygene.errors import ArgumentError, quote
from tidygene.formula.parse import source_of
from tidygene.results import questions, tables
from tidygene.results.protocol import StratumFit


def cell_columns(
    design: Design, names: Sequence[str], cells: Sequence[Point], schema: pl.Schema
) -> list[pl.Series]:
    """Give each factor's level in each cell, with the name and dtype that the data have.

    A factor that the formula computes, such as ``I(age > 40)``, goes under its own label.
    """
    columns = []
    for i, name in enumerate(names):
        atom = factors.find_factor(design, name).atom
        column, source = pl.Series(atom.label, [cell[i][1] for cell in cells]), source_of(atom)
        columns.append(column if source is None else column.cast(schema[source]).alias(source))
    return columns


@dataclass(frozen=True)
class PairsByLevel:
    """The pairs of a factor's levels, within each combination of the levels of other factors."""

    factor: str
    by: list[str]
    reference: Any

    def __post_init__(self) -> None:
        if not isinstance(self.factor, str):
            raise ArgumentError(f"factor must be the name of one factor, not {self.factor!r}.")

    def rows(self, design: Design) -> dict[str, tuple[str, Point, Contrast]]:
        """Each row's pair, cell and contrast, under a label that no other row has."""
        atom = factors.find_factor(design, self.factor).atom
        if any(factors.find_factor(design, name).atom == atom for name in self.by):
            raise ArgumentError(f"by= names {quote(self.factor)}, whose levels are to be compared.")
        pairs = factors.pairs(design, self.factor, self.reference)
        return {
            f"{pair} at {cell}" if cell else pair: (pair, cell, contrast.given(cell))
            for cell in factors.cells(design, self.by, len(pairs))
            for pair, contrast in pairs.items()
        }

    def contrasts(self, design: Design) -> dict[str, Contrast]:
        """Give the contrast of each row, by its label."""
        return {label: contrast for label, (_, _, contrast) in self.rows(design).items()}

    def relabel(
        self, table: pl.DataFrame, strata: Sequence[StratumFit | Unfitted], dataset: Dataset
    ) -> pl.DataFrame:
        """Split the labels in a table's ``term`` into a column for each factor, and the pair."""
        if not self.by:
            return table
        found = questions.in_each_design(strata, self.rows)
        first = next(stratum for stratum, rows in zip(strata, found, strict=True) if rows)
        assert isinstance(first, StratumFit)
        rows = {label: row for each in found for label, row in (each or {}).items()}
        pairs, cells, _ = zip(*rows.values(), strict=True)
        schema = dataset.source.collect_schema()
        index = table["term"].cast(pl.Enum(list(rows))).to_physical()
        levels = [c.gather(index) for c in cell_columns(first.design, self.by, cells, schema)]
        columns, place = table.get_columns(), table.get_column_index("term")
        results = [pl.Series("term", pairs).gather(index), *columns[place + 1 :]]
        return tables.keyed([*columns[:place], *levels], results)
