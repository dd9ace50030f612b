"""The genes and samples of one stratum, and the parts that hold their values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.roles import Roles
from tidygene.data.variables import shared_covariate
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.formula.values import Variables, array_of, join_variables, missing, with_array


@dataclass(frozen=True)
class GeneValues:
    """The input's columns for some genes, each as samples × genes in any memory order."""

    genes: int
    measures: Mapping[str, NDArray[Any]]
    gene_specific: Variables
    """The covariates that differ between genes."""
    absent: BoolArray | None
    """The cells that have no row, if there are any."""

    def window(self, start: int, stop: int) -> "GeneValues":
        """Take consecutive genes, as views."""
        return self._each(lambda a: a[:, start:stop], min(stop, self.genes) - start)

    def of_genes(self, chosen: BoolArray) -> "GeneValues":
        """Take any genes, as copies."""
        return self._each(lambda a: a[:, chosen], int(chosen.sum()))

    def packed(self, samples: IntArray | None) -> "GeneValues":
        """Take some samples (None for all), with the genes of each side by side in memory."""
        chosen = slice(None) if samples is None else samples
        return self._each(lambda a: np.ascontiguousarray(a[chosen]), self.genes)

    @classmethod
    def join(cls, pieces: Sequence["GeneValues"]) -> "GeneValues":
        """Put the genes of several pieces side by side."""
        measures = {n: np.hstack([p.measures[n] for p in pieces]) for n in pieces[0].measures}
        names = pieces[0].gene_specific
        covariates = {n: join_variables([p.gene_specific[n] for p in pieces]) for n in names}
        samples = len(next(iter(measures.values())))
        absent = [
            np.zeros((samples, p.genes), bool) if p.absent is None else p.absent for p in pieces
        ]
        return cls(sum(piece.genes for piece in pieces), measures, covariates, np.hstack(absent))

    def _each(self, change: Callable[[NDArray[Any]], NDArray[Any]], genes: int) -> "GeneValues":
        return GeneValues(
            genes,
            {name: change(array) for name, array in self.measures.items()},
            {name: with_array(v, change(array_of(v))) for name, v in self.gene_specific.items()},
            None if self.absent is None else change(self.absent),
        )


class LocatedRows(NamedTuple):
    """The values of some genes, and the place among them of each input row that they came from."""

    genes: range
    values: GeneValues
    frame: pl.DataFrame
    """The rows. It has no columns if `InputRows` holds them already."""
    row: IntArray
    """Each row's number in the input."""
    gene: IntArray
    sample: IntArray


class Part(Protocol):
    """Consecutive genes whose values fit in memory. Picklable, so that a worker can load it."""

    @property
    def genes(self) -> range:
        """The genes' positions in their stratum."""

    def load(self) -> GeneValues:
        """Give the genes' values."""

    def locate(self) -> Iterator[LocatedRows]:
        """Give the values with the input rows that they came from, a piece at a time."""

    def checksums(self, values: GeneValues) -> FloatArray:
        """Give numbers (columns × genes) by which to recognise values loaded from this part."""

    def check_unchanged(self, before: FloatArray, now: FloatArray) -> None:
        """Refuse values whose checksums differ from those of an earlier reading."""

    def empty_samples(self, measures: Sequence[str]) -> set[int]:
        """Give the samples that are known, without reading, to lack a measure in every gene."""

    def narrowed(self, genes: range) -> "Part":
        """Take some of its genes, by their positions in the stratum, so as to load only those."""

    def split(self, pieces: int) -> Sequence["Part"]:
        """Divide the part into separate tasks for workers."""


@dataclass(frozen=True)
class StratumData:
    """The genes and samples of one stratum, and where their values are."""

    key: pl.DataFrame
    """One row of the ``within`` columns."""
    genes: pl.DataFrame
    """The ``by`` columns, in order of first appearance."""
    rows: IntArray
    """How many rows each gene has."""
    parts: Sequence[Part]
    samples: pl.DataFrame
    """The keys and shared covariates of the samples that are used."""
    shared: Variables = field(default_factory=dict)
    """The same covariates, as samples × 1."""
    kept: IntArray | None = None
    """The used samples' positions among all samples, if some are left out."""
    left_out: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The samples with a null covariate."""

    def with_key(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Put the ``within`` columns before some of the stratum's genes or samples."""
        return self.key[np.zeros(rows.height, np.intp)].hstack(rows)

    def with_covariates(self, samples: pl.DataFrame, roles: Roles) -> "StratumData":
        """Take the shared covariates from this table, and set aside samples that have a null."""
        names = [name for name in roles.covariates if name in samples]
        shared = {name: shared_covariate(samples[name], name in roles.discrete) for name in names}
        gaps = np.zeros(samples.height, bool)
        for variable in shared.values():
            gaps |= missing(variable)[:, 0]
        if not gaps.any():
            return replace(self, samples=samples, shared=shared)
        kept, left_out = np.flatnonzero(~gaps), samples.filter(gaps)
        shared = {name: with_array(v, array_of(v)[kept]) for name, v in shared.items()}
        return replace(self, samples=samples[kept], shared=shared, kept=kept, left_out=left_out)


@dataclass(frozen=True)
class Unfitted:
    """A stratum whose samples cannot support the model."""

    data: StratumData
    reason: str
