"""Run a kernel over all genes of a stratum: part by part, in batches, on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.convert import reading
from tidygene.data.memory import InMemoryPart
from tidygene.data.roles import GROUP, list_keys, pick
from tidygene.data.stratum import GeneValues, LocatedRows, Part, StratumData
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.errors import DataError, counted
from tidygene.execution.batches import BatchReader, Fault, FaultyCells, masked_covariates
from tidygene.execution.executors import on_executor
from tidygene.formula.values import Variables
from tidygene.parallel import Result, on_threads, thread_count

# Smaller batches would fit a nearer cache, but threads then lose more in waiting for the GIL.
BLOCK_CELLS = 250_000
_SMALLEST_BATCH, _MOST_CELLS = 48, 2_000_000

PerGene = Sequence[NDArray[Any]]
"""Arrays whose last axis is genes."""


@dataclass
class Passes:
    """Maps kernels over the genes of one stratum, and sees that each pass reads the same values."""

    data: StratumData
    reader: BatchReader
    sample_keys: tuple[str, ...]
    executor: Executor | None
    gene_cells: int
    """About how many numbers a kernel holds for each gene."""
    checksums: FloatArray | None = None
    """Columns × genes, as the first pass found them."""

    def __getstate__(self) -> dict[str, Any]:
        """A pickled fit leaves its executor behind."""
        return vars(self) | {"executor": None}

    @property
    def sample_names(self) -> pl.DataFrame:
        """The samples' keys. The frame has no columns if the user named none."""
        return pick(self.data.samples, self.sample_keys)

    def map(self, kernel: Callable[..., Result], *per_gene: NDArray[Any]) -> Result:
        """Call ``kernel(batch, *its genes of per_gene)`` on each batch, and join along genes.

        A kernel gives arrays, or tuples, lists and dicts of them, and is picklable.
        """
        try:
            return self._run(partial(_on_batch, self.reader, kernel), per_gene)
        except FaultyCells as error:
            raise self._fault_error(error.fault) from None

    def map_located(
        self, kernel: Callable[..., Result], part: Part, located: LocatedRows, per_gene: PerGene
    ) -> Result:
        """Map over the values that were loaded with some of a part's rows."""
        self._check(part, located.genes, part.checksums(located.values))
        job = partial(_on_batch, self.reader, kernel)
        return _in_batches(job, self.gene_cells, located.values, _cut(per_gene, located.genes))

    def only(self, chosen: BoolArray) -> "Passes":
        """Hold some of the genes in memory, for repeated passes.

        Each part is read only from its first chosen gene to its last.
        """
        needed = []
        for part in self.data.parts:
            if len(inside := np.flatnonzero(chosen[part.genes.start : part.genes.stop])):
                needed.append(part.narrowed(part.genes[inside[0] : inside[-1] + 1]))
        values = self._run(GeneValues.of_genes, [chosen], needed)
        parts = [InMemoryPart(range(values.genes), values)]
        data = replace(self.data, genes=self.data.genes.filter(chosen), parts=parts)
        return replace(self, data=data, executor=None, checksums=None)

    def specific_variables(self, most: int | None = None) -> Iterator[Variables]:
        """Give the gene-specific covariates of each part, or of its first ``most`` genes."""
        for part in self.data.parts:
            covariates = replace(_load(part), measures={}).window(0, most or len(part.genes))
            yield masked_covariates(covariates.packed(self.data.kept))[0]

    def _run(
        self, job: Callable[..., Result], per_gene: PerGene, only: Sequence[Part] = ()
    ) -> Result:
        parts = only or self.data.parts
        if self.executor is not None:
            pieces = self.data.genes.height * self.gene_cells // _MOST_CELLS + 2
            parts = [piece for part in parts for piece in part.split(pieces)]
        tasks = [(part, _cut(per_gene, part.genes)) for part in parts]
        run = partial(_on_part, job, self.gene_cells)
        if self.executor is not None:
            done = on_executor(run, tasks, self.executor)
        else:
            # Many small parts take a thread each, so that one is read while another is fitted.
            small = max(len(part.genes) for part in parts) * self.gene_cells < 4 * _MOST_CELLS
            done = on_threads(run, tasks, small and len(parts) > 2 * thread_count())
        for part, (checksums, _) in zip(parts, done, strict=True):
            self._check(part, part.genes, checksums)
        if self.checksums is None and not only:
            self.checksums = np.hstack([checksums for checksums, _ in done])
        joined: Result = _join([result for _, result in done])
        return joined

    def _check(self, part: Part, genes: range, checksums: FloatArray) -> None:
        if self.checksums is not None:
            part.check_unchanged(self.checksums[:, genes.start : genes.stop], checksums)

    def _fault_error(self, fault: Fault) -> DataError:
        """Count a fault over all genes, and name some of the places that have it."""
        counts, samples = self._run(partial(_find, self.reader, fault), ())
        genes = np.flatnonzero(counts)
        places = self.data.with_key(
            self.data.genes[genes].hstack(self.sample_names[samples[genes]])
        )
        where = "" if places.columns in ([], [GROUP]) else f", such as {list_keys(places, 3)}"
        problem, remedy = fault.value
        return DataError(
            f"{problem} in {counted(int(counts.sum()), 'place')} of "
            f"{counted(len(genes), 'gene')}{where}.\n{remedy}"
        )


def _on_batch(
    reader: BatchReader, kernel: Callable[..., Result], values: GeneValues, *arrays: Any
) -> Result:
    return kernel(reader.batch(values), *arrays)


def _find(reader: BatchReader, fault: Fault, values: GeneValues) -> tuple[IntArray, IntArray]:
    """Find how often each gene has the fault, and in which sample first."""
    try:
        reader.batch(values)
    except FaultyCells as error:
        if error.fault is fault:
            return error.mask.sum(axis=0), error.mask.argmax(axis=0)
    return np.zeros(values.genes, int), np.zeros(values.genes, int)


def _load(part: Part) -> GeneValues:
    with reading("Reading the lazy query again, whose files must stay as they are,"):
        return part.load()


def _on_part(
    job: Callable[..., Result], gene_cells: int, task: tuple[Part, PerGene]
) -> tuple[FloatArray, Result]:
    """Load a part and run the job, on whichever worker has the task. Checksums come first."""
    part, per_gene = task

    def with_checksums(values: GeneValues, *arrays: Any) -> tuple[FloatArray, Result]:
        return part.checksums(values), job(values, *arrays)

    return _in_batches(with_checksums, gene_cells, _load(part), per_gene)


def _in_batches(
    job: Callable[..., Result], gene_cells: int, values: GeneValues, per_gene: PerGene
) -> Result:
    size = max(BLOCK_CELLS // gene_cells, min(_SMALLEST_BATCH, _MOST_CELLS // gene_cells), 1)
    batches, threads = math.ceil(values.genes / size), thread_count()
    if batches > 1:  # Every thread gets the same number.
        batches = min(threads * math.ceil(batches / threads), values.genes)
    edges = [values.genes * i // batches for i in range(batches + 1)]

    def run(genes: range) -> Result:
        with np.errstate(all="ignore"):  # as in `working`, which does not reach other processes
            return job(values.window(genes.start, genes.stop), *_cut(per_gene, genes))

    joined: Result = _join(on_threads(run, [range(*pair) for pair in pairwise(edges)]))
    return joined


def _cut(per_gene: PerGene, genes: range) -> PerGene:
    return [array[..., genes.start : genes.stop] for array in per_gene]


def _join(results: list[Any]) -> Any:
    """Join the results of several batches, along the axis of genes."""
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
