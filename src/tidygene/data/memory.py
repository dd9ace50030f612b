"""Panels from a frame that is in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from tidygene.data.changes import ROUNDING, changed_array, checksums_agree, checksums_by_sample
from tidygene.data.keys import encode
from tidygene.data.layout import Layout, find_layout
from tidygene.data.roles import Roles, pick, usable_rows
from tidygene.data.stratum import GeneValues, Located, Part, Sheet, StratumData
from tidygene.data.variables import covariate, measure
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.formula.values import Factor, array_of, with_array

Rows = range | IntArray


@dataclass(frozen=True)
class InMemoryPart:
    """A part that needs no reading."""

    genes: range
    cells: GeneValues
    layout: Layout | None = None
    rows: Rows = range(0)

    def load(self) -> GeneValues:
        return self.cells

    def locate(self) -> Iterator[Located]:
        assert self.layout is not None
        rows = self.rows
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        places = self.layout.gene.codes(), self.layout.sample.codes()
        yield Located(self.genes, pl.DataFrame(height=len(rows)), rows, *places, self.cells)

    def checksums(self, cells: GeneValues) -> FloatArray:
        return checksums_by_sample(cells.columns())

    def check_unchanged(self, before: FloatArray, now: FloatArray) -> None:
        if not checksums_agree(before, now, ROUNDING):
            raise changed_array()

    def split(self, pieces: int) -> Sequence[Part]:
        edges = np.unique(np.linspace(0, len(self.genes), pieces + 1).astype(int)).tolist()
        return [InMemoryPart(range(a, b), self.cells.window(a, b)) for a, b in pairwise(edges)]


def strata(frame: pl.DataFrame, roles: Roles) -> Iterator[tuple[pl.DataFrame, Rows]]:
    """Each stratum's rows, and their numbers in the frame."""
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
        frame, numbers = frame[order], order if numbers is None else numbers[order]
    for start, stop in pairwise(edges):
        yield frame[start:stop], range(start, stop) if numbers is None else numbers[start:stop]


def lay_out(frame: pl.DataFrame, rows: Rows, roles: Roles) -> StratumData:
    """Lay out one stratum."""
    layout = find_layout(frame, roles)
    absent = layout.absent(pick(frame, roles.keys))
    measures = {name: layout.spread(measure(frame[name]), np.nan) for name in roles.measures}
    gene_specific = {}
    for name in roles.covariates:
        if name not in layout.shared:
            flat = covariate(frame[name], name in roles.discrete)
            blank = -1 if isinstance(flat, Factor) else np.nan
            gene_specific[name] = with_array(flat, layout.spread(array_of(flat), blank))
    genes = len(layout.gene)
    return StratumData(
        key=pick(frame.head(1), roles.within),
        genes=layout.gene.distinct(pick(frame, roles.by)),
        sheet=Sheet.of(sample_table(frame, layout, roles), layout.shared, roles),
        parts=[
            InMemoryPart(
                range(genes), GeneValues(genes, measures, gene_specific, absent), layout, rows
            )
        ],
        rows=layout.gene.sizes(),
    )


def sample_table(frame: pl.DataFrame, layout: Layout, roles: Roles) -> pl.DataFrame:
    """A row for each sample, with its key and the covariates that genes share."""
    return pick(frame, [*roles.sample, *layout.shared])[layout.sample.first]
