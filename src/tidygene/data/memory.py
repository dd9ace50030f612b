"""Lay out a frame that is in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from tidygene.data.changes import ROUNDING, changed_array, checksums_agree, checksums_by_sample
from tidygene.data.keys import encode
from tidygene.data.layout import Layout, find_layout
from tidygene.data.roles import Roles, pick, usable_rows
from tidygene.data.stratum import GeneValues, LocatedRows, Part, StratumData
from tidygene.data.variables import covariate, measure
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.formula.values import Factor, array_of, with_array
from tidygene.parallel import on_threads

Rows = range | IntArray
"""The numbers of some rows of a frame."""

_GENES_AT_ONCE = 1_000


@dataclass(frozen=True)
class InMemoryPart:
    """Genes whose values are at hand. Only a stratum's whole part can locate its rows."""

    genes: range
    values: GeneValues
    layout: Layout | None = None
    rows: Rows = range(0)
    is_borrowed: bool = False
    """Whether the values are views of the input, whose memory its owner can still change."""

    def load(self) -> GeneValues:
        return self.values

    def locate(self) -> Iterator[LocatedRows]:
        assert self.layout is not None
        rows = self.rows
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        places = self.layout.gene.codes(), self.layout.sample.codes()
        yield LocatedRows(self.genes, self.values, pl.DataFrame(height=len(rows)), rows, *places)

    def checksums(self, values: GeneValues) -> FloatArray:
        return checksums_by_sample(values) if self.is_borrowed else np.zeros((1, values.genes))

    def check_unchanged(self, before: FloatArray, now: FloatArray) -> None:
        if not checksums_agree(before, now, ROUNDING):
            raise changed_array()

    def empty_samples(self, measures: Sequence[str]) -> set[int]:
        arrays = [self.values.measures[name] for name in measures]
        empty = np.arange(len(arrays[0]))
        # A sample drops out at its first value, so little beyond the first genes is looked at.
        for start in range(0, len(self.genes), _GENES_AT_ONCE):
            total = sum(array[empty, start : start + _GENES_AT_ONCE] for array in arrays)
            empty = empty[np.isnan(total).all(axis=1)]
        return set(empty.tolist())

    def narrowed(self, genes: range) -> Part:
        start = genes.start - self.genes.start
        values = self.values.window(start, start + len(genes))
        return InMemoryPart(genes, values, is_borrowed=self.is_borrowed)

    def split(self, pieces: int) -> Sequence[Part]:
        edges = np.unique(np.linspace(0, len(self.genes), pieces + 1).astype(int)).tolist()
        return [self.narrowed(self.genes[a:b]) for a, b in pairwise(edges)]


def lay_out(frame: pl.DataFrame, roles: Roles) -> list[StratumData]:
    """Turn each stratum's rows into arrays of samples × genes."""
    strata = list(split_strata(frame, roles))
    threaded = is_worth_threads([piece.height for piece, _ in strata])
    return on_threads(lambda stratum: _stratum_data(*stratum, roles), strata, threaded)


def is_worth_threads(rows: Sequence[int]) -> bool:
    """Strata too small for threads to share their genes take a thread each, unless tiny."""
    return 80_000 < max(rows, default=0) < min(sum(rows) / 3, 1_000_000)


def split_strata(frame: pl.DataFrame, roles: Roles) -> Iterator[tuple[pl.DataFrame, Rows]]:
    """Give each stratum's rows, and their numbers in the frame."""
    usable = usable_rows(frame, roles)
    numbers = None
    if usable is not None:
        frame, numbers = frame.filter(usable), usable.arg_true().to_numpy()
    if not frame.height:
        return
    key = encode(pick(frame, roles.within))
    edges = np.append(0, key.sizes().cumsum()).tolist()
    if key.form != "runs":
        order = np.argsort(key.codes().astype(np.min_scalar_type(len(key))), kind="stable")
        numbers = order if numbers is None else numbers[order]
        frame = frame.rechunk()[order]  # polars is slow to gather from many chunks
    for start, stop in pairwise(edges):
        yield frame[start:stop], range(start, stop) if numbers is None else numbers[start:stop]


def _stratum_data(frame: pl.DataFrame, rows: Rows, roles: Roles) -> StratumData:
    layout = find_layout(frame, roles)
    absent = layout.absent(pick(frame, roles.keys))
    measures = {name: layout.spread(measure(frame[name]), np.nan) for name in roles.measures}
    covariates = {}
    for name in roles.gene_specific(layout.samples):
        flat = covariate(frame[name], name in roles.discrete)
        blank = -1 if isinstance(flat, Factor) else np.nan
        covariates[name] = with_array(flat, layout.spread(array_of(flat), blank))
    key, genes = pick(frame.head(1), roles.within), layout.gene.distinct(pick(frame, roles.by))
    values = GeneValues(genes.height, measures, covariates, absent)
    # polars marks a view of its own memory as read-only.
    arrays = [*measures.values(), *map(array_of, covariates.values())]
    is_borrowed = not all(array.flags.writeable for array in arrays)
    part = InMemoryPart(range(genes.height), values, layout, rows, is_borrowed)
    return StratumData(key, genes, layout.gene.sizes(), [part], layout.samples)
