"""The genes and samples of one stratum, and the parts that hold their values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.roles import Roles
from tidygene.data.variables import covariate, take_rows
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.formula.values import (
    Variable,
    Variables,
    array_of,
    join_variables,
    missing,
    with_array,
)
from tidygene.parallel import on_threads


@dataclass(frozen=True)
class GeneValues:
    """The values of some genes, as samples × genes in any memory order."""

    genes: int
    measures: Mapping[str, NDArray[Any]]
    gene_specific: Variables
    """The covariates that differ between genes."""
    absent: BoolArray | None
    """The cells that have no row, if there are any."""

    def window(self, start: int, stop: int) -> "GeneValues":
        """Some of the genes, as views."""
        return self._each(lambda a: a[:, start:stop], min(stop, self.genes) - start)

    def packed(self, samples: IntArray | None) -> "GeneValues":
        """Some of the samples, with the genes of each side by side in memory."""
        return self._each(
            lambda a: np.ascontiguousarray(a if samples is None else a[samples]), self.genes
        )

    def columns(self) -> list[Variable]:
        """The measures, then the covariates."""
        return [*self.measures.values(), *self.gene_specific.values()]

    def of_genes(self, chosen: BoolArray) -> "GeneValues":
        """Some of the genes, as copies."""
        return self._each(lambda a: a[:, chosen], int(chosen.sum()))

    @classmethod
    def join(cls, pieces: Sequence["GeneValues"]) -> "GeneValues":
        """The genes of several, in turn."""
        measures = {n: np.hstack([p.measures[n] for p in pieces]) for n in pieces[0].measures}
        gene_specific = {
            name: join_variables([p.gene_specific[name] for p in pieces])
            for name in pieces[0].gene_specific
        }
        samples = len(next(iter(measures.values())))
        absent = [
            np.zeros((samples, p.genes), bool) if p.absent is None else p.absent for p in pieces
        ]
        return cls(sum(piece.genes for piece in pieces), measures, gene_specific, np.hstack(absent))

    def _each(self, change: Any, genes: int) -> "GeneValues":
        return GeneValues(
            genes,
            {name: change(array) for name, array in self.measures.items()},
            {name: with_array(v, change(array_of(v))) for name, v in self.gene_specific.items()},
            None if self.absent is None else change(self.absent),
        )


class Located(NamedTuple):
    """Input rows, with their places among the cells of some genes."""

    genes: range
    frame: pl.DataFrame
    row: IntArray
    """Each one's number in the input."""
    gene: IntArray
    sample: IntArray
    cells: GeneValues

    def columns(self, matrices: Mapping[str, FloatArray], kept: IntArray | None) -> list[pl.Series]:
        """Each row's value in matrices of kept samples × genes. Null if its sample is left out."""
        sample = self.sample.astype(np.intp)
        if kept is not None:
            position = np.full(max(sample.max(), kept.max()) + 1, -1)
            position[kept] = np.arange(len(kept))
            sample = position[sample]
        place, gaps = sample * self.cells.genes + self.gene, np.flatnonzero(sample < 0)

        def column(name: str) -> pl.Series:
            values = matrices[name].take(place)
            values[gaps] = np.nan
            return pl.Series(name, values, nan_to_null=bool(np.isnan(values.sum())))

        return on_threads(column, list(matrices))


class Part(Protocol):
    """Consecutive genes whose values fit in memory. Picklable, so that a worker can load it."""

    @property
    def genes(self) -> range:
        """Their positions in the panel."""

    def load(self) -> GeneValues:
        """Their values."""

    def locate(self) -> Iterator[Located]:
        """Their values, with the input rows that they came from, a piece at a time."""

    def checksums(self, cells: GeneValues) -> FloatArray:
        """Columns × genes: numbers by which to recognise values that were loaded from it."""

    def check_unchanged(self, before: FloatArray, now: FloatArray) -> None:
        """Refuse values whose checksums differ from those of an earlier reading."""

    def split(self, pieces: int) -> Sequence["Part"]:
        """The part as separate tasks for workers."""


@dataclass(frozen=True)
class Sheet:
    """A stratum's samples."""

    table: pl.DataFrame
    """The keys and shared covariates of the samples that are used."""
    variables: Variables
    kept: IntArray | None
    """Their positions among all samples, if some are left out."""
    left_out: pl.DataFrame
    """The samples with a null covariate."""

    @classmethod
    def of(cls, table: pl.DataFrame, shared: Sequence[str], roles: Roles) -> "Sheet":
        """From a row for each sample."""
        flat: dict[str, Variable] = {n: covariate(table[n], n in roles.discrete) for n in shared}
        gaps = np.zeros(table.height, bool)
        for variable in flat.values():
            gaps |= missing(variable)
        kept = np.flatnonzero(~gaps) if gaps.any() else None
        variables = {name: take_rows(variable, kept) for name, variable in flat.items()}
        if kept is None:
            return cls(table, variables, None, table.clear())
        return cls(table[kept], variables, kept, table.filter(gaps))


@dataclass(frozen=True)
class StratumData:
    """One stratum."""

    key: pl.DataFrame
    """One row of the ``within`` columns."""
    genes: pl.DataFrame
    """The ``by`` columns, in order of first appearance."""
    sheet: Sheet
    parts: Sequence[Part]
    rows: IntArray
    """How many rows each gene has."""
