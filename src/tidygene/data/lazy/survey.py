"""One pass over a lazy query, to learn its genes and samples and where their rows are."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from tidygene.data.changes import FileStamps
from tidygene.data.convert import frame_of
from tidygene.data.keys import Key, encode
from tidygene.data.layout import Order, find_layout
from tidygene.data.lazy import scan
from tidygene.data.lazy.collect import ValueCollector
from tidygene.data.lazy.plan import is_sliceable
from tidygene.data.lazy.scan import LazyPart, Tile
from tidygene.data.memory import Rows, split_strata
from tidygene.data.roles import Roles, pick, usable_rows
from tidygene.data.stratum import GeneValues, StratumData
from tidygene.data.variables import measure
from tidygene.engine.arrays import IntArray
from tidygene.parallel import on_threads, reporting

# Where every part must read all the rows, as when files are split by sample, parts are large.
LARGE_PART_CELLS = 70_000_000

MOST_KEPT_VALUES = 30_000_000
"""Up to here, the pass keeps the values of strata, which spares each a scan of its own."""


def survey(query: pl.LazyFrame, roles: Roles, rows: int, files: FileStamps) -> list[StratumData]:
    """Describe each stratum, with parts that read the query."""
    used, schema = query.select(roles.columns), query.collect_schema()
    for column in used.select(roles.measures).head(100_000).collect():
        measure(column)  # so that a response of text is refused before the long pass
    keeps = bool(roles.within and roles.sample) and rows * len(roles.measures) <= MOST_KEPT_VALUES
    names = list(dict.fromkeys([*roles.keys, *(roles.covariates if roles.sample else ())]))
    names = roles.columns if keeps or not names else names
    # Samples' text has few values, and as codes it is decoded and compared in half the time.
    text = {name for name in names if schema[name] == pl.String} - {*roles.by, *roles.within}
    codes = pl.col(text).cast(pl.Categorical(pl.Categories.random()))
    found: dict[str, _StratumSurvey] = {}
    offset = 0
    with reporting(math.ceil(rows / scan.BATCH_ROWS)) as report:
        for batch in _batches(used.select(names).with_columns(codes), roles):
            for frame, numbers in split_strata(batch, roles):
                key = pick(frame.head(1), roles.within)
                stratum = found.setdefault(repr(key.rows()), _StratumSurvey(key, roles, schema))
                stratum.add(frame, numbers, offset, keeps)
            offset += batch.height
            report(offset // scan.BATCH_ROWS)
    sliceable = is_sliceable(used)
    strata = [stratum.data(query, files, sliceable) for stratum in found.values()]
    if roles.keys and sum(data.rows.sum() for data in strata) < offset:
        # The rows that were skipped for being null may yet have a measure.
        keyless = used.filter(pl.nth(0).is_null(), pl.any_horizontal(pl.all().is_not_null()))
        usable_rows(keyless.head(1_000).collect(), roles)
    return strata


def _batches(query: pl.LazyFrame, roles: Roles) -> Iterator[pl.DataFrame]:
    """Batches that end with a whole gene, or a whole sample, so that they can be matrices."""
    rest = None
    for read in query.collect_batches(chunk_size=scan.BATCH_ROWS):
        # polars leaves text encoded until a column is taken, and would decode each slice again.
        batch = frame_of(on_threads(read.get_column, read.columns))
        batch = batch if rest is None else rest.vstack(batch)
        cut = min(_last_run(pick(batch, keys)) for keys in (roles.by, roles.sample)) or batch.height
        rest = batch[cut:]
        yield batch[:cut]
    if rest is not None:
        yield rest


def _last_run(keys: pl.DataFrame) -> int:
    """Where the last value starts, if values come in runs. Otherwise any row will do."""
    if not keys.width:
        return keys.height
    last, reach = keys.row(-1), 1
    while reach < keys.height and keys.row(-1 - reach) == last:
        reach = 2 * reach + 1
    start = max(keys.height - reach, 0)
    return bisect_left(range(keys.height - 1), True, start, key=lambda row: keys.row(row) == last)


@dataclass
class _KeyNumbering:
    """Numbers the keys of each tile in order of first appearance, many tiles at a time."""

    keys: pl.DataFrame | None = None
    waiting: list[pl.DataFrame] = field(default_factory=list)
    numbers: list[IntArray] = field(default_factory=list)

    def add(self, keys: pl.DataFrame) -> int:
        """Queue distinct keys, and give the place in ``numbers`` that `settle` fills for them."""
        if not self.waiting or not self.waiting[-1].equals(keys):
            if sum(frame.height for frame in self.waiting) > scan.BATCH_ROWS:
                self.settle()
            self.waiting.append(keys.rechunk())
        return len(self.numbers) + len(self.waiting) - 1

    def settle(self) -> pl.DataFrame:
        """Number the keys that are waiting, and give all keys so far."""
        known = self.waiting[0].clear() if self.keys is None else self.keys
        together = pl.concat([known, *self.waiting], rechunk=True)
        key = encode(together)
        edges = np.cumsum([frame.height for frame in (known, *self.waiting)])
        self.numbers += np.split(key.codes().astype(np.int32), edges[:-1])[1:]
        self.keys, self.waiting = key.distinct(together), []
        return self.keys


class _SeenTile(NamedTuple):
    """A tile whose genes and samples are yet to be numbered."""

    rows: range
    gene_place: int
    sample_place: int
    """With ``gene_place``, where to find its numbers in the two numberings."""
    order: Order | None
    sizes: IntArray
    """How many rows each of its genes has, or one number for them all."""


@dataclass
class _StratumSurvey:
    """What is known so far of one stratum."""

    key: pl.DataFrame
    roles: Roles
    schema: pl.Schema
    genes: _KeyNumbering = field(default_factory=_KeyNumbering)
    samples: _KeyNumbering = field(default_factory=_KeyNumbering)
    tables: list[pl.DataFrame] = field(default_factory=list)
    seen: list[_SeenTile] = field(default_factory=list)
    kept: list[tuple[pl.DataFrame, Key, Key]] = field(default_factory=list)
    """Each tile's values, and its rows' genes and samples, if values are being kept."""

    def add(self, frame: pl.DataFrame, numbers: Rows, offset: int, keeps: bool) -> None:
        """Note a tile: the rows of this stratum in a batch, which starts at ``offset``."""
        roles, order, samples = self.roles, None, pl.DataFrame(height=1)
        if roles.sample:
            layout = find_layout(frame, roles)
            layout.absent(pick(frame, roles.keys))
            gene, order = layout.gene, layout.order if isinstance(numbers, range) else None
            table = layout.samples
            self.tables.append(table.cast({name: self.schema[name] for name in table.columns}))
            samples = pick(self.tables[-1], roles.sample)
            if keeps:
                self.kept.append((pick(frame, roles.measures), gene, layout.sample))
        else:
            gene = encode(pick(frame, roles.by))
        span = range(offset + int(numbers[0]), offset + int(numbers[-1]) + 1)
        places = self.genes.add(gene.distinct(pick(frame, roles.by))), self.samples.add(samples)
        sizes = np.array([samples.height]) if order else gene.sizes()
        sizes = sizes.astype(np.min_scalar_type(sizes.max()))
        self.seen.append(_SeenTile(span, *places, order, sizes))

    def _sample_table(self, most_rows: int) -> pl.DataFrame:
        """Give a row for each sample, with the covariates that are the same for every gene."""
        if not self.roles.sample:
            return pl.DataFrame(height=most_rows)
        names = [name for name in self.tables[0].columns if all(name in t for t in self.tables)]
        table = pl.concat([pick(table, names) for table in self.tables])
        sample = encode(pick(table, self.roles.sample))
        return pick(table, [name for name in names if sample.determines(table[name])])[sample.first]

    def _kept_values(self, genes: pl.DataFrame, samples: pl.DataFrame) -> GeneValues | None:
        """Put the kept values together, unless gene-specific covariates have to be read anyway."""
        kept, self.kept = self.kept, []  # so that only one stratum at a time is in memory twice
        if not kept or self.roles.gene_specific(samples):
            return None
        collector = ValueCollector(self.roles, samples, genes, "F")
        for (frame, gene, sample), tile in zip(kept, self.seen, strict=True):
            collector.add_rows(
                frame,
                sample.by_row(self.samples.numbers[tile.sample_place]),
                gene.by_row(self.genes.numbers[tile.gene_place]),
            )
        return collector.values()

    def data(self, query: pl.LazyFrame, files: FileStamps, sliceable: bool) -> StratumData:
        roles, genes = self.roles, self.genes.settle()
        self.samples.settle()
        rows, tiles = np.zeros(genes.height, np.int64), []
        for span, gene_place, sample_place, order, sizes in self.seen:
            numbers = self.genes.numbers[gene_place]
            rows[numbers] += sizes
            # Rows that are no matrix are found by their keys, so their range of genes is enough.
            numbers = numbers if order else np.array([numbers.min(), numbers.max()])
            tiles.append(Tile(span, numbers, self.samples.numbers[sample_place], order))
        samples = self._sample_table(int(rows.max()))
        values = self._kept_values(genes, samples)
        width = samples.height * (len(roles.measures) + len(roles.gene_specific(samples)))
        parts = [
            LazyPart(
                genes=part,
                query=query,
                files=files,
                roles=roles,
                stratum=self.key,
                gene_keys=genes[np.arange(part.start, part.stop)],
                samples=samples,
                tiles=touching if sliceable else [replace(touching[0], rows=None, order=None)],
                rows=rows[part.start : part.stop],
                kept=None if values is None else values.window(part.start, part.stop),
            )
            for part, touching in _divide(tiles, genes.height, width, sliceable)
        ]
        return StratumData(self.key, genes, rows, parts, samples)


def _divide(
    tiles: list[Tile], genes: int, width: int, sliceable: bool
) -> Iterator[tuple[range, list[Tile]]]:
    """Ranges of genes, of ``width`` values each, that fit in memory; and their tiles."""
    lows = np.array([tile.genes.min() for tile in tiles])
    highs = np.array([tile.genes.max() + 1 for tile in tiles])
    edges, cells = [0, genes], LARGE_PART_CELLS
    if sliceable and (highs - lows).sum() < 2 * genes:
        edges, cells = sorted({*lows.tolist(), genes}), 2 * scan.BATCH_ROWS
    for low, high in pairwise(edges):
        pieces = min(math.ceil((high - low) * width / cells), high - low)
        for start, stop in pairwise(low + (high - low) * i // pieces for i in range(pieces + 1)):
            near = [tiles[i] for i in np.flatnonzero((lows < stop) & (highs > start))]
            part = range(start, stop)
            yield part, [tile for tile in near if not tile.order or len(tile.among(part))]
