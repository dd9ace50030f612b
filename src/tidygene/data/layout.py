"""Where each row of one stratum belongs in a matrix of samples × genes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.keys import Key, encode, rank_within
from tidygene.data.roles import Roles, list_keys, pick
from tidygene.data.variables import is_factor
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.errors import DataError, counted, listing
from tidygene.parallel import on_threads, thread_count

Order = Literal["gene", "sample"]

_MOST_EMPTY_CELLS = 100_000_000


@dataclass(frozen=True)
class Layout:
    """Each row's gene and sample. Without a sample key, a *sample* is a slot that genes share."""

    gene: Key
    sample: Key
    samples: pl.DataFrame
    """A row for each sample, with its key and the covariates that are the same for every gene."""

    @cached_property
    def order(self) -> Order | None:
        """The slower key, if the rows are already a matrix."""
        samples = len(self.sample)
        if self.gene.rows != len(self.gene) * samples:
            return None
        if len(self.gene) == 1 or (self.sample.form == "cycle" and self.gene.repeats(samples)):
            return "gene"
        if samples == 1 or (self.gene.form == "cycle" and self.sample.repeats(len(self.gene))):
            return "sample"
        return None

    @cached_property
    def _cells(self) -> IntArray:
        cells = self.gene.codes().astype(np.intp)
        cells *= len(self.sample)
        cells += self.sample.codes()
        return cells

    def spread(self, values: NDArray[Any], fill: float) -> NDArray[Any]:
        """A column as samples × genes: a view of it, if the rows are already a matrix."""
        genes, samples = len(self.gene), len(self.sample)
        if self.order == "sample":
            return values.reshape(samples, genes)
        if self.order is None:
            cells = np.empty(genes * samples, values.dtype)
            if len(cells) > len(values):
                cells = np.full(len(cells), fill, np.result_type(values, fill))
            cells[self._cells] = values
            values = cells
        return values.reshape(genes, samples).T

    def absent(self, keys: pl.DataFrame) -> BoolArray | None:
        """The cells that have no row, if any. Refuses a cell that has several."""
        if self.order is not None:
            return None
        genes, samples, rows = len(self.gene), len(self.sample), self.gene.rows
        if genes * samples > max(20 * rows, _MOST_EMPTY_CELLS):
            raise DataError(
                f"The {genes:,} genes have few samples in common: {rows:,} rows among {samples:,} "
                f"samples. The limit is {_MOST_EMPTY_CELLS:,} pairs, or 20 for each row. "
                "Check by= and sample=, or name separate studies in within=."
            )
        absent = np.ones(genes * samples, bool)
        absent[self._cells] = False
        empty = np.count_nonzero(absent)
        if len(absent) - empty < rows:
            raise repeated_pairs(keys[np.flatnonzero(rank_within(self._cells) == 1)])
        return absent.reshape(genes, samples).T if empty else None


def repeated_pairs(keys: pl.DataFrame) -> DataError:
    """The error for genes that have a sample twice."""
    return DataError(
        f"There are several rows for at least {counted(keys.height, 'combination')} of "
        f"{listing(keys.columns)}: {list_keys(keys)}. by= must name a gene, or a probe if probes "
        "share genes, and sample= one sample, not its donor; if samples recur in cell types or "
        "tissues, name that column in within=; otherwise look for a join that repeated rows."
    )


def find_layout(frame: pl.DataFrame, roles: Roles) -> Layout:
    """Match rows to genes and samples by their keys."""
    gene, sample, shared = (_with_samples if roles.sample else _without_samples)(frame, roles)
    return Layout(gene, sample, pick(frame, [*roles.sample, *shared])[sample.first])


def _with_samples(frame: pl.DataFrame, roles: Roles) -> tuple[Key, Key, tuple[str, ...]]:
    """Number the genes and the samples, and find the covariates that the sample determines."""
    threaded = frame.height > 100_000
    keys = [pick(frame, roles.by), pick(frame, roles.sample)]
    gene, sample = on_threads(encode, keys, threaded)
    # A few covariates are checked in turn, since threads can share the rows of each more evenly.
    columns = [frame[name] for name in roles.covariates]
    few = sample.form == "cycle" and len(columns) < 2 * thread_count()
    shared = on_threads(sample.determines, columns, threaded and not few)
    return gene, sample, tuple(compress(roles.covariates, shared))


def _without_samples(frame: pl.DataFrame, roles: Roles) -> tuple[Key, Key, tuple[str, ...]]:
    """Line rows up by their covariates, so that genes can share a design.

    Unless all genes have the same numbers, each keeps its own: a mean or a knot must not depend
    on the rows of other genes.
    """
    gene = encode(pick(frame, roles.by))
    most = int(gene.sizes().max())
    factors = tuple(n for n in roles.covariates if n in roles.discrete or is_factor(frame[n]))
    position = Key("cycle", np.arange(most), frame.height)
    for shared, limit in ((roles.covariates, most), (factors, 4 * most)):
        if gene.repeats(most) and all(position.determines(frame[name]) for name in shared):
            return gene, position, shared
        if shared != factors and len(gene) * most > frame.height:
            continue
        if shared == factors:
            limit = max(limit, _MOST_EMPTY_CELLS // len(gene))
        slots = _slots(gene, pick(frame, shared), limit)
        if slots is not None:
            return gene, slots, shared
    return gene, encode(pl.DataFrame({"rank": rank_within(gene.codes())})), ()


def _slots(gene: Key, covariates: pl.DataFrame, limit: int) -> Key | None:
    """A slot for each repeat, within a gene, of each row of covariates; None if too many."""
    if len(encode(covariates.head(4 * limit))) > limit:
        return None
    kind = encode(covariates)
    codes = kind.codes().astype(np.int64)
    repeat = rank_within(gene.codes().astype(np.int64) * len(kind) + codes)
    slots = encode(pl.DataFrame({"slot": repeat * len(kind) + codes}))
    return slots if len(slots) <= limit else None
