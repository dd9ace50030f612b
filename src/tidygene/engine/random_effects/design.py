"""The matrix Z of random effects, as something to multiply by, for a batch of genes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tidygene.engine.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class GroupedColumns:
    """Effects that each level of a grouping has, and that may be correlated with each other."""

    levels: IntArray
    """Samples × genes: an integer label of each sample's level."""
    values: FloatArray
    """Effects × samples × genes: ones for an intercept, and the covariate for a slope."""


@dataclass(frozen=True)
class Effect:
    """One effect of a term, such as the donors' slopes: a column of Z for each level."""

    term: int
    values: FloatArray
    """Samples × genes."""
    position: IntArray
    """Samples × genes: which of this effect's columns of Z each sample is in."""
    absorbed: bool
    rows: slice
    """Where its levels are, in a vector of all random effects."""
    columns: slice
    """Where it is among the columns of an absorbed group's block, or among the dense columns."""

    @property
    def size(self) -> int:
        """The number of its columns of Z."""
        return int(self.rows.stop - self.rows.start)

    @property
    def rows_in_part(self) -> slice:
        """Where its levels are among the absorbed effects, or among the dense ones."""
        return self.rows if self.absorbed else self.columns

    @cached_property
    def _indicators(self) -> "csr_array[np.float64, tuple[int, int]]":
        samples = len(self.position)
        places = (self.position[:, 0], np.arange(samples))
        return csr_array((np.ones(samples), places), shape=(self.size, samples))

    def project(self, values: FloatArray) -> FloatArray:
        """Compute Z′v for this effect, from samples × genes to levels × genes."""
        terms = values * self.values
        genes = self.position.shape[1]
        if genes == 1:
            return np.asarray(self._indicators @ terms)
        cells = self.position * genes + np.arange(genes)
        sums = np.bincount(
            cells.ravel(), np.broadcast_to(terms, cells.shape).ravel(), self.size * genes
        )
        return np.asarray(sums, np.float64).reshape(self.size, genes)

    def at_samples(self, levels: FloatArray) -> FloatArray:
        """Give each sample its level's entry, from levels × genes to samples × genes."""
        if self.position.shape[1] == 1:
            return levels[self.position[:, 0]]
        return np.take_along_axis(levels, self.position, axis=0)


@dataclass(frozen=True)
class RandomDesign:
    """Z, with its columns in order: the absorbed effects first, and then the dense ones."""

    effects: list[Effect]
    """In the order of the terms, whatever their place in Z."""
    groups: int
    """m: the number of absorbed groups."""
    block_width: int
    """k: the number of effects that each absorbed group has."""
    dense_width: int

    @property
    def absorbed(self) -> int:
        """The number of absorbed columns of Z."""
        return self.groups * self.block_width

    def project(self, values: FloatArray) -> FloatArray:
        """Compute Z′v, from samples × genes to random effects × genes."""
        ordered = sorted(self.effects, key=lambda effect: effect.rows.start)
        sums = [effect.project(values) for effect in ordered]
        genes = max(part.shape[1] for part in sums)
        return np.concatenate([np.broadcast_to(part, (len(part), genes)) for part in sums])

    def expand(self, effects: FloatArray) -> FloatArray:
        """Compute Zu, from random effects × genes to samples × genes."""
        parts = [e.at_samples(effects[e.rows]) * e.values for e in self.effects]
        return sum(parts[1:], parts[0])

    def columns(self, absorbed: bool) -> Iterator[FloatArray]:
        """Give the dense columns of Z, or the k absorbed ones with all groups in each."""
        for effect in self.effects:
            if effect.absorbed == absorbed:
                column = effect.position // self.groups if absorbed else effect.position
                for index in range(effect.columns.stop - effect.columns.start):
                    yield effect.values * (column == index)

    def block_of(self, matrix: FloatArray) -> FloatArray:
        """Lay a matrix between effects (genes × effects × effects) over a group's k columns."""
        result = np.zeros((len(matrix), self.block_width, self.block_width))
        index = np.arange(self.block_width)
        for a, first in enumerate(self.effects):
            for b, second in enumerate(self.effects):
                if first.term == second.term and first.absorbed:
                    result[:, index[first.columns], index[second.columns]] = matrix[:, a, b, None]
        return result


def arrange(terms: Sequence[GroupedColumns], fixed_rank: int) -> RandomDesign:
    """Lay out Z, absorbing the grouping that leaves the least work.

    Terms that are nested in that grouping are absorbed with it. No grouping is absorbed where the
    fixed effects are the many ones, as with paired donors on a few plates, because absorbing
    makes the fixed effects dense columns.
    """
    levels = [_number_levels(term.levels) for term in terms]

    def work(design: RandomDesign) -> int:
        width = design.block_width
        dense = design.dense_width + (fixed_rank if width else 0)
        # The small products within groups are far slower, for each multiplication, than the rest.
        within_groups = 20 * design.absorbed * (width - 1) * (width + dense)
        return dense**2 * (design.absorbed + 3 * dense) + within_groups

    return min((_absorbing(outer, terms, levels) for outer in [*levels, None]), key=work)


def _absorbing(
    outer: IntArray | None, terms: Sequence[GroupedColumns], levels: list[IntArray]
) -> RandomDesign:
    groups = 0 if outer is None else int(outer.max()) + 1
    places = [None if outer is None else _place_within(outer, level) for level in levels]
    block_width = sum(
        len(term.values) * (int(place.max()) + 1)
        for term, place in zip(terms, places, strict=True)
        if place is not None
    )
    effects, in_block, dense = [], 0, 0
    for index, (term, level, place) in enumerate(zip(terms, levels, places, strict=True)):
        for values in term.values:
            if place is None or outer is None:
                columns = slice(dense, dense + int(level.max()) + 1)
                start = groups * block_width
                rows, position = slice(start + columns.start, start + columns.stop), level
                dense = columns.stop
            else:
                columns = slice(in_block, in_block + int(place.max()) + 1)
                rows = slice(groups * columns.start, groups * columns.stop)
                position, in_block = place * groups + outer, columns.stop
            effects.append(Effect(index, values, position, place is not None, rows, columns))
    return RandomDesign(effects, groups, block_width, dense)


def _number_levels(labels: IntArray) -> IntArray:
    """Number each gene's distinct labels from 0, in their order."""
    order = np.argsort(labels, axis=0)
    ordered = np.take_along_axis(labels, order, axis=0)
    numbers = np.empty(labels.shape, np.int64)
    changes = np.diff(ordered, axis=0, prepend=ordered[:1]) != 0
    np.put_along_axis(numbers, order, changes.cumsum(axis=0), axis=0)
    return numbers


def _place_within(outer: IntArray, inner: IntArray) -> IntArray | None:
    """Number the inner levels from 0 within each outer one. None unless they are nested in it."""
    pairs = _number_levels(outer * (inner.max() + 1) + inner)
    if (pairs.max(axis=0) > inner.max(axis=0)).any():
        return None
    genes = np.arange(pairs.shape[1])
    first = np.full((int(outer.max()) + 1, len(genes)), len(pairs))
    np.minimum.at(first, (outer, genes), pairs)
    place: IntArray = pairs - first[outer, genes]
    return place
