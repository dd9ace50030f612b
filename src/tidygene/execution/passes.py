"""Run a kernel over all genes of a stratum: in blocks, on threads, and part by part."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tidygene.data.dataset import reading
from tidygene.data.memory import InMemoryPart
from tidygene.data.roles import GROUP, list_keys, pick
from tidygene.data.stratum import GeneValues, Located, Part, StratumData
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.errors import DataError, counted
from tidygene.execution.batches import BatchReader, Fault, FaultyCells
from tidygene.formula.values import Variables
from tidygene.parallel import on_executor, on_threads, thread_count

Result = TypeVar("Result")

# Smaller blocks would fit a nearer cache, but threads then lose more in waiting for the GIL.
BLOCK_CELLS = 250_000
_SMALLEST_BATCH, _MOST_CELLS = 48, 2_000_000


@dataclass(frozen=True)
class Workers:
    """A user's executor, which a pickled fit leaves behind."""

    executor: Executor | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Workers, ()


class Checksums:
    """Each gene's checksums from its first reading, against which later ones are compared."""

    def __init__(self) -> None:
        self.first: FloatArray | None = None

    def check(self, part: Part, genes: range, now: FloatArray) -> None:
        """Refuse values of these genes of a part that differ from the first reading."""
        if self.first is not None:
            part.check_unchanged(self.first[:, genes.start : genes.stop], now)


@dataclass(frozen=True)
class Passes:
    """The genes of one stratum, as something to map kernels over."""

    data: StratumData
    reader: BatchReader
    sample_keys: tuple[str, ...]
    workers: Workers
    gene_cells: int
    """About how many numbers a kernel holds for each gene."""
    checksums: Checksums = field(default_factory=Checksums)

    def map(self, kernel: Callable[..., Result], *per_gene: NDArray[Any]) -> Result:
        """Call ``kernel(chunk, *its part of per_gene)`` on each block, and join along genes.

        A kernel gives arrays, or tuples and lists of them, and is picklable.
        """
        try:
            return self._run(partial(_on_chunk, self.reader, kernel), per_gene)
        except FaultyCells as error:
            raise self._explain(error.fault) from None

    def map_located(
        self, kernel: Callable[..., Result], located: Located, *per_gene: NDArray[Any]
    ) -> Result:
        """The same, on the values that were loaded with some of the input's rows."""
        part = next(part for part in self.data.parts if located.genes.start in part.genes)
        self.checksums.check(part, located.genes, part.checksums(located.cells))
        arrays = [array[..., located.genes.start : located.genes.stop] for array in per_gene]
        job = partial(_on_chunk, self.reader, kernel)
        return _in_blocks(job, self.gene_cells, located.cells, arrays)

    def only(self, chosen: BoolArray) -> "Passes":
        """Some of the genes, held in memory for repeated passes."""
        cells = self._run(GeneValues.of_genes, [chosen])
        held = InMemoryPart(range(cells.genes), cells)
        data = replace(self.data, genes=self.data.genes.filter(chosen), parts=[held])
        return replace(self, data=data, workers=Workers(), checksums=Checksums())

    def specific_variables(self, most: int | None = None) -> Iterator[Variables]:
        """The covariates that differ between genes, a part at a time."""
        for part in self.data.parts:
            with reading():
                cells = part.load()
            gene_specific = GeneValues(cells.genes, {}, cells.gene_specific, None).window(
                0, most or cells.genes
            )
            yield self.reader.specific_variables(gene_specific.packed(self.reader.kept))[0]

    def _run(self, job: Callable[..., Result], per_gene: Sequence[NDArray[Any]]) -> Result:
        parts, executor = self.data.parts, self.workers.executor
        if executor is not None:
            pieces = self.data.genes.height * self.gene_cells // _MOST_CELLS + 2
            parts = [piece for part in parts for piece in part.split(pieces)]
        tasks = [(p, [a[..., p.genes.start : p.genes.stop] for a in per_gene]) for p in parts]
        run = partial(_on_part, job, self.gene_cells)
        largest = max(len(part.genes) for part in parts) * self.gene_cells
        if executor is None and len(parts) > 2 * thread_count() and largest < 4 * _MOST_CELLS:
            done = on_threads(run, tasks)  # so that one part is read while another is fitted
        else:
            done = on_executor(run, tasks, executor)
        for part, (checksums, _) in zip(parts, done, strict=True):
            self.checksums.check(part, part.genes, checksums)
        if self.checksums.first is None:
            self.checksums.first = np.hstack([checksums for checksums, _ in done])
        joined: Result = _join([result for _, result in done])
        return joined

    def _explain(self, fault: Fault) -> DataError:
        counts, samples = self._run(partial(_find, self.reader, fault), ())
        genes = np.flatnonzero(counts)
        examples = self.data.key[np.zeros(len(genes), int)].hstack(self.data.genes[genes])
        examples = examples.hstack(pick(self.data.sheet.table, self.sample_keys)[samples[genes]])
        where = (
            f", such as {list_keys(examples, 3)}" if examples.columns not in ([], [GROUP]) else ""
        )
        problem, remedy = fault.value
        return DataError(
            f"{problem} in {counted(int(counts.sum()), 'place')} of "
            f"{counted(len(genes), 'gene')}{where}.\n{remedy}"
        )


def _on_chunk(
    reader: BatchReader, kernel: Callable[..., Result], cells: GeneValues, *arrays: Any
) -> Result:
    return kernel(reader.batch(cells), *arrays)


def _find(reader: BatchReader, fault: Fault, cells: GeneValues) -> tuple[IntArray, IntArray]:
    """How often each gene has the fault, and in which sample first."""
    try:
        reader.batch(cells)
    except FaultyCells as error:
        if error.fault is fault:
            return error.mask.sum(axis=0), error.mask.argmax(axis=0)
    return np.zeros(cells.genes, int), np.zeros(cells.genes, int)


def _on_part(
    job: Callable[..., Result], gene_cells: int, task: tuple[Part, list[NDArray[Any]]]
) -> tuple[FloatArray, Result]:
    with reading("Reading the lazy query again, whose files must stay as they are,"):
        cells = task[0].load()
    return _in_blocks(partial(_with_checksums, task[0], job), gene_cells, cells, task[1])


def _with_checksums(
    part: Part, job: Callable[..., Result], cells: GeneValues, *arrays: NDArray[Any]
) -> tuple[FloatArray, Result]:
    return part.checksums(cells), job(cells, *arrays)


def _in_blocks(
    job: Callable[..., Result], gene_cells: int, cells: GeneValues, arrays: Sequence[NDArray[Any]]
) -> Result:
    size = max(BLOCK_CELLS // gene_cells, min(_SMALLEST_BATCH, _MOST_CELLS // gene_cells), 1)
    blocks = -(-cells.genes // size)
    if blocks > 1:
        blocks = min(blocks + -blocks % thread_count(), cells.genes)
    edges = [cells.genes * i // blocks for i in range(blocks + 1)]

    def run(block: tuple[int, int]) -> Result:
        return job(cells.window(*block), *(array[..., slice(*block)] for array in arrays))

    joined: Result = _join(on_threads(run, list(pairwise(edges))))
    return joined


def _join(results: list[Any]) -> Any:
    """Blocks' results as one, along the axis of genes."""
    first = results[0]
    if len(results) == 1 or first is None:
        return first
    if isinstance(first, np.ndarray):
        return np.concatenate(results, axis=-1)
    if isinstance(first, GeneValues):
        return GeneValues.join(results)
    if isinstance(first, dict):
        return {name: _join([result[name] for result in results]) for name in first}
    fields = [_join(list(values)) for values in zip(*results, strict=True)]
    return type(first)(*fields) if hasattr(first, "_fields") else type(first)(fields)
