"""Build a part's arrays from rows that arrive in batches."""

from collections.abc import Callable
from itertools import chain
from threading import Lock
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.data.keys import rank_within
from tidygene.data.layout import repeated_pairs
from tidygene.data.roles import Roles, pick
from tidygene.data.stratum import GeneValues
from tidygene.data.variables import covariate, measure
from tidygene.engine.arrays import IntArray
from tidygene.formula.values import Factor, Variable, sorted_levels

Place = tuple[IntArray | slice, IntArray | slice]
"""An index into samples × genes."""


class ValueCollector:
    """Puts rows into arrays of samples × genes, and sees that no cell gets two."""

    def __init__(
        self, roles: Roles, samples: pl.DataFrame, genes: pl.DataFrame, order: Literal["C", "F"]
    ) -> None:
        self.roles, self.samples, self.genes = roles, pick(samples, roles.sample), genes
        self.absent = np.ones((samples.height, genes.height), bool, order)
        self.measures = {name: np.empty_like(self.absent, float) for name in roles.measures}
        specific = roles.gene_specific(samples)
        self.covariates = {name: np.full_like(self.absent, np.nan, float) for name in specific}
        self.levels: dict[str, list[tuple[Any, ...]]] = {}
        """The levels of each factor in each batch."""
        self.rows = 0
        self.lock = Lock()

    def add_rows(self, frame: pl.DataFrame, sample: IntArray, gene: IntArray) -> None:
        """Add rows that come in any order."""
        self.add(frame, (sample, gene), lambda values: values)
        if self.absent.size - np.count_nonzero(self.absent) < self.rows:
            again = rank_within(gene * len(self.absent) + sample) == 1
            raise self._repeated(sample[again], gene[again])

    def add(
        self, frame: pl.DataFrame, place: Place, arrange: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> None:
        """Add rows whose columns ``arrange`` turns into the shape of ``place``."""
        with self.lock:
            free = self.absent[place]
            if not free.all():
                grids = np.broadcast_arrays(*np.indices(self.absent.shape, sparse=True))
                raise self._repeated(*(grid[place][~free] for grid in grids))
            self.rows += free.size
            self.absent[place] = False
        is_block = all(isinstance(index, slice) for index in place)
        for name, array in self.measures.items():
            if is_block and frame.height == free.size == array.size:
                self.measures[name] = arrange(measure(frame[name]))  # spares a copy
            else:
                array[place] = arrange(measure(frame[name]))
        for name, array in self.covariates.items():
            variable = covariate(frame[name], name in self.roles.discrete)
            array[place] = arrange(self._numbers(name, variable))

    def _repeated(self, sample: IntArray, gene: IntArray) -> Exception:
        return repeated_pairs(self.genes[gene].hstack(self.samples[sample]))

    def _numbers(self, name: str, variable: Variable) -> NDArray[Any]:
        """A factor's codes count its levels in order of arrival, since batches differ in them."""
        if not isinstance(variable, Factor):
            return variable
        with self.lock:
            self.levels.setdefault(name, []).append(variable.levels)
            return variable.recoded(self._levels_so_far(name)).codes

    def _levels_so_far(self, name: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(chain(*self.levels[name])))

    def values(self) -> GeneValues:
        """Give all that has been added, with NaN in the cells that have no row."""
        absent = self.absent if self.rows < self.absent.size else None
        if absent is not None:
            for array in self.measures.values():
                array[absent] = np.nan
        covariates: dict[str, Variable] = dict(self.covariates)
        for name, batches in self.levels.items():
            codes = np.nan_to_num(self.covariates[name], nan=-1).astype(np.int32)
            factor = Factor(codes, self._levels_so_far(name))
            agreed = len(set(batches)) == 1
            covariates[name] = factor if agreed else factor.recoded(sorted_levels(factor.levels))
        return GeneValues(self.genes.height, self.measures, covariates, absent)
