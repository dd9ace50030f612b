"""Build a part's arrays from rows that arrive in batches."""

from collections.abc import Callable
from threading import Lock
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.keys import rank_within
from tidygene.data.layout import repeated_pairs
from tidygene.data.roles import Roles
from tidygene.data.stratum import GeneValues
from tidygene.data.variables import covariate, measure
from tidygene.engine.arrays import IntArray
from tidygene.formula.values import Factor, Variable, sorted_levels

Place = tuple[IntArray | slice, IntArray | slice]
"""An index into samples × genes."""


class ValueCollector:
    """Puts rows into arrays of samples × genes, and sees that no cell gets two."""

    def __init__(
        self,
        roles: Roles,
        gene_specific: tuple[str, ...],
        samples: pl.DataFrame,
        genes: pl.DataFrame,
        order: Literal["C", "F"],
    ) -> None:
        self.roles, self.samples, self.genes = roles, samples, genes
        self.absent = np.ones((samples.height, genes.height), bool, order)
        self.measures = {name: np.empty_like(self.absent, np.float64) for name in roles.measures}
        self.gene_specific = {
            name: np.empty_like(self.absent, np.float64) for name in gene_specific
        }
        self.orders: dict[str, set[tuple[Any, ...]]] = {}
        self.codes: dict[str, dict[Any, int]] = {}
        self.rows = 0
        self.lock = Lock()

    def add_rows(self, frame: pl.DataFrame, sample: IntArray, gene: IntArray) -> None:
        """Rows in any order."""
        self.add(frame, (sample, gene), lambda values: values)
        if self.absent.size - np.count_nonzero(self.absent) < self.rows:
            again = rank_within(gene * len(self.absent) + sample) == 1
            raise self._repeated(sample[again], gene[again])

    def add(
        self, frame: pl.DataFrame, place: Place, arrange: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> None:
        """Rows whose columns ``arrange`` turns into the shape of ``place``."""
        with self.lock:
            free = self.absent[place]
            if not free.all():
                grids = np.broadcast_arrays(*np.indices(self.absent.shape, sparse=True))
                raise self._repeated(*(grid[place][~free] for grid in grids))
            self.rows += free.size
            self.absent[place] = False
        whole = frame.height == self.absent.size and all(isinstance(i, slice) for i in place)
        for name, array in self.measures.items():
            if whole and free.size == frame.height:
                self.measures[name] = arrange(measure(frame[name]))  # spares a copy
            else:
                array[place] = arrange(measure(frame[name]))
        for name, array in self.gene_specific.items():
            variable = covariate(frame[name], name in self.roles.discrete)
            with self.lock:
                numbers = self._numbers(name, variable)
            array[place] = arrange(numbers)

    def _repeated(self, sample: IntArray, gene: IntArray) -> Exception:
        return repeated_pairs(self.genes[gene].hstack(self.samples[sample]))

    def _numbers(self, name: str, variable: Variable) -> NDArray[Any]:
        """A factor's codes count its levels in order of arrival, since batches differ in them."""
        if not isinstance(variable, Factor):
            return variable
        self.orders.setdefault(name, set()).add(variable.levels)
        codes = self.codes.setdefault(name, {})
        for level in variable.levels:
            codes.setdefault(level, len(codes))
        return variable.recoded(codes).codes

    def cells(self) -> GeneValues:
        """What has been added."""
        absent = self.absent if self.rows < self.absent.size else None
        if absent is not None:
            for array in (*self.measures.values(), *self.gene_specific.values()):
                array[absent] = np.nan
        gene_specific: dict[str, Variable] = dict(self.gene_specific)
        for name, codes in self.codes.items():
            factor = Factor(
                np.nan_to_num(self.gene_specific[name], nan=-1).astype(np.int32), tuple(codes)
            )
            agreed = len(self.orders[name]) == 1
            gene_specific[name] = factor if agreed else factor.recoded(sorted_levels(codes))
        return GeneValues(self.genes.height, self.measures, gene_specific, absent)
