"""Parts of a lazy query, which are read again whenever their values are needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data import changes
from tidygene.data.changes import FileStamps, changed_query
from tidygene.data.keys import positions_in, rank_within
from tidygene.data.layout import Order
from tidygene.data.lazy.collect import ValueCollector
from tidygene.data.roles import Roles, matching, pick
from tidygene.data.stratum import GeneValues, LocatedRows, Part
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.parallel import on_threads

BATCH_ROWS = 4_000_000
_ROW = "tidygene row"


@dataclass(frozen=True)
class Tile:
    """Consecutive rows of the query, and which of a stratum's genes and samples they hold."""

    rows: range | None
    """None for the whole query, when it cannot be sliced."""
    genes: IntArray
    samples: IntArray
    order: Order | None
    """The slower key, if the rows are a matrix. Then they are read without their keys."""

    def among(self, genes: range) -> IntArray:
        """Find which of its genes are in this range."""
        return np.flatnonzero((self.genes >= genes.start) & (self.genes < genes.stop))

    def narrowed(self, genes: range) -> "Tile | None":
        """Keep the rows that can be these genes', if there are any."""
        if self.order is None or self.rows is None:
            return self
        if not len(inside := self.among(genes)):
            return None
        if self.order == "sample":
            return self
        start, stop, samples = inside[0], inside[-1] + 1, len(self.samples)
        rows = self.rows[start * samples : stop * samples]
        return replace(self, rows=rows, genes=self.genes[start:stop])


@dataclass(frozen=True)
class LazyPart:
    """Consecutive genes of one stratum, and where to find them."""

    genes: range
    query: pl.LazyFrame
    files: FileStamps
    roles: Roles
    stratum: pl.DataFrame
    gene_keys: pl.DataFrame
    samples: pl.DataFrame
    """The samples' keys, and the covariates that genes share."""
    tiles: Sequence[Tile]
    rows: IntArray
    """How many rows each gene has."""
    kept: GeneValues | None = None
    """The values, if the first pass over the query kept them."""

    def narrowed(self, genes: range) -> "LazyPart":
        """Take some of the genes, with only the tiles and rows that can be theirs."""
        start, stop = genes.start - self.genes.start, genes.stop - self.genes.start
        return replace(
            self,
            genes=genes,
            gene_keys=self.gene_keys[start:stop],
            tiles=[narrow for tile in self.tiles if (narrow := tile.narrowed(genes))],
            rows=self.rows[start:stop],
            kept=self.kept and self.kept.window(start, stop),
        )

    def split(self, pieces: int) -> Sequence[Part]:
        """A worker reads a whole part."""
        return [self]

    def empty_samples(self, measures: Sequence[str]) -> set[int]:
        """Nothing is known of the values until they are read."""
        return set()

    def checksums(self, values: GeneValues) -> FloatArray:
        """Without a sample key, a gene's values come in the query's order, which may vary."""
        if not self.roles.sample and self.tiles[0].rows is None:
            return changes.checksums_in_any_order(values)
        return changes.checksums_by_sample(values)

    def check_unchanged(self, before: FloatArray, now: FloatArray) -> None:
        """A query that cannot be sliced may aggregate, and so round otherwise each time."""
        rounding = changes.QUERY_ROUNDING if self.tiles[0].rows is None else changes.ROUNDING
        if not changes.checksums_agree(before, now, rounding):
            raise changed_query()

    def load(self) -> GeneValues:
        """Read the values, and their keys and covariates too if a file has been written to."""
        if self.files.check():
            return self.kept or self._read(self.tiles)
        by_keys = self._read([replace(self.tiles[0], rows=None, order=None)], self.samples.columns)
        values = self._read(self.tiles)
        self.check_unchanged(self.checksums(by_keys), self.checksums(values))
        return values

    def _read(self, tiles: Sequence[Tile], checked: Sequence[str] = ()) -> GeneValues:
        """Read the tiles. The ``checked`` columns are compared with the table of samples."""
        names = dict.fromkeys([*self.roles.measures, *self.roles.gene_specific(self.samples)])
        with_keys = dict.fromkeys([*names, *self.roles.keys, *checked])
        collector, seen = self._collector(), np.zeros(len(self.genes), np.int64)
        for tile in tiles:
            if tile.order is None:
                query = self._matching(self._slice(tile.rows)).select(*with_keys)
                for batch in query.collect_batches(chunk_size=BATCH_ROWS // 4):
                    collector.add_rows(*self._places(batch, seen))

        def add_matrix(tile: Tile) -> None:
            self._add_matrix(collector, self._slice(tile.rows).select(*names).collect(), tile)

        on_threads(add_matrix, [tile for tile in tiles if tile.order])
        return self._values(collector)

    def locate(self) -> Iterator[LocatedRows]:
        """Read every column of these genes' rows, which take far more room than their values."""
        self.files.check()
        narrows = all(tile.order == "gene" for tile in self.tiles)
        most = BATCH_ROWS // (8 if narrows else 2)
        size = max(most // self.samples.height, 1)
        for start in range(0, len(self.genes), size):
            yield self.narrowed(self.genes[start : start + size])._located()

    def _located(self) -> LocatedRows:
        query = self.query.with_row_index(_ROW)
        if spans := [tile.rows for tile in self.tiles if tile.rows]:
            query = self.query[spans[0].start : spans[-1].stop].with_row_index(_ROW, spans[0].start)
        frame = self._matching(query).collect(engine="streaming")
        frame, sample, gene = self._places(frame.sort(_ROW), np.zeros(len(self.genes), np.int64))
        collector = self._collector()
        collector.add_rows(frame, sample, gene)
        rows, values = frame[_ROW].to_numpy(), self._values(collector)
        return LocatedRows(self.genes, values, frame.drop(_ROW), rows, gene, sample)

    def _collector(self) -> ValueCollector:
        order: Literal["C", "F"] = "C" if self.tiles[0].order == "sample" else "F"
        return ValueCollector(self.roles, self.samples, self.gene_keys, order)

    def _values(self, collector: ValueCollector) -> GeneValues:
        if collector.rows != self.rows.sum():
            raise changed_query()
        return collector.values()

    def _slice(self, rows: range | None) -> pl.LazyFrame:
        return self.query if rows is None else self.query[rows.start : rows.stop]

    def _matching(self, query: pl.LazyFrame) -> pl.LazyFrame:
        """Keep at least the rows of these genes."""
        return matching(query, [*self.stratum, *self.gene_keys])

    def _places(
        self, frame: pl.DataFrame, seen: IntArray
    ) -> tuple[pl.DataFrame, IntArray, IntArray]:
        """The rows of these genes, each with its sample and gene. ``seen`` counts genes' rows."""
        gene = positions_in(self.gene_keys, pick(frame, self.roles.by))
        if (gene < 0).any():
            frame, gene = frame.filter(gene >= 0), gene[gene >= 0]
        if self.roles.sample:
            keys = self.roles.sample
            sample = positions_in(pick(self.samples, keys), pick(frame, keys))
        else:
            sample = seen[gene] + rank_within(gene)
            seen += np.bincount(gene, minlength=len(seen))
        if ((sample < 0) | (sample >= self.samples.height)).any():
            raise changed_query()
        for name in set(self.samples.columns).intersection(frame.columns) - {*self.roles.sample}:
            if not _same_values(self.samples[name].gather(sample), frame[name]):
                raise changed_query()
        return frame, sample, gene

    def _add_matrix(self, collector: ValueCollector, frame: pl.DataFrame, tile: Tile) -> None:
        genes, samples = len(tile.genes), len(tile.samples)
        if frame.height != genes * samples:
            raise changed_query()
        inside = tile.among(self.genes)
        sample, gene = _compact(tile.samples), _compact(tile.genes[inside] - self.genes.start)
        if not isinstance(sample, slice) and not isinstance(gene, slice):
            sample = sample[:, None]
        chosen = _compact(inside)
        if tile.order == "sample" and isinstance(chosen, slice) and len(inside) < genes:
            # Only these genes' rows need be copied out of polars.
            starts = range(chosen.start, frame.height, genes)
            frame = pl.concat(frame.slice(start, len(inside)) for start in starts)
            genes, chosen = len(inside), slice(None)

        def arrange(values: NDArray[Any]) -> NDArray[Any]:
            by_gene = tile.order == "gene"
            matrix = values.reshape(genes, samples).T if by_gene else values.reshape(samples, genes)
            return matrix[:, chosen]

        collector.add(frame, (sample, gene), arrange)


def _same_values(before: pl.Series, now: pl.Series) -> bool:
    """A covariate that the query computes may differ by rounding."""
    if before.equals(now) or not before.dtype.is_float():
        return before.equals(now)
    return np.allclose(before, now, changes.QUERY_ROUNDING, 0, equal_nan=True)


def _compact(index: IntArray) -> slice | IntArray:
    """Consecutive positions as a slice, which numpy copies far faster."""
    consecutive = bool((np.diff(index) == 1).all())
    return slice(int(index[0]), int(index[-1]) + 1) if consecutive else index
