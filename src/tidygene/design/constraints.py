"""The smaller model in which some contrasts are zero.

Each contrast is solved for one coefficient, its pivot, which is then substituted into the model.
The pivot's column becomes zero, and the other columns take up its part. So any family can test
contrasts together by comparing two nested fits.
"""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from tidygene.design.contrasts import Contrast, contrast_rows
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.basis import build_basis
from tidygene.engine.groups import Groups
from tidygene.engine.solver import spans
from tidygene.formula.parse import Term
from tidygene.formula.values import Variables

_CANCELLED = 1e-10
"""A difference this small, beside the numbers that gave it, is rounding error."""


@dataclass(frozen=True, kw_only=True)
class ConstrainedDesign(Design):
    """Spans the means that ``full`` can give while every one of the contrasts is zero."""

    full: Design
    contrasts: list[Contrast]

    @classmethod
    def of(cls, full: Design, contrasts: list[Contrast]) -> "ConstrainedDesign":
        """Constrain a design."""
        settings = {field.name: getattr(full, field.name) for field in fields(Design)}
        return cls(**settings, full=full, contrasts=contrasts)

    @cached_property
    def _coefficients(self) -> list[tuple[Term, str]]:
        return self.full._coefficients

    @cached_property
    def matrix(self) -> FloatArray:
        """The shared columns, which no gene-specific pivot enters."""
        rows, pivots = self._solved(self.probe)
        weights = rows[:, :, 0].T * ~self.gene_specific[:, None]
        matrix = self.full.matrix
        pivot_columns = matrix[pivots[:, 0]]
        size = abs(matrix) + abs(weights) @ abs(pivot_columns)
        return _without_rounding(matrix - weights @ pivot_columns, size)

    def specific_columns(self, gene_specific: Variables) -> FloatArray:
        """The columns that differ between genes: columns × samples × genes."""
        original = self.full.specific_columns(gene_specific)
        place = np.cumsum(self.gene_specific) - 1
        columns, size = original, abs(original)
        for row, pivot in zip(*self._solved(gene_specific), strict=True):
            own = np.take_along_axis(original, place[pivot][None, None], axis=0)[0]
            pivot_column = np.where(self.gene_specific[pivot], own, self.full.matrix[pivot].T)
            part = row[self.gene_specific][:, None] * pivot_column
            columns, size = columns - part, size + abs(part)
        return _without_rounding(columns, size)

    def _solved(self, gene_specific: Variables) -> tuple[FloatArray, IntArray]:
        rows = contrast_rows(self.full, self.contrasts, gene_specific)
        return _eliminate(rows, self.full.shared_basis.norms, ~self.gene_specific)

    def _largest_factor(self) -> Groups | None:
        """The full model's, unless a contrast constrains those groups' means."""
        groups = self.full.shared_basis.groups
        return groups if groups is not None and spans(build_basis(self.matrix), groups) else None


def _eliminate(
    rows: FloatArray, norms: FloatArray, is_shared: BoolArray
) -> tuple[FloatArray, IntArray]:
    """Gauss-Jordan elimination of contrasts × coefficients × genes, with each one's pivot.

    A contrast that follows from the others becomes zero. A shared column is preferred as the
    pivot, because then the shared columns stay the same for every gene.
    """
    genes, pivots = np.arange(rows.shape[2]), []
    for i in range(len(rows)):
        size = abs(rows[i]) / norms[:, None]
        if size[is_shared].any():
            size[~is_shared] = 0
        pivot = size.argmax(axis=0)
        leading = rows[i, pivot, genes]
        row = rows[i] / np.where(leading == 0, 1, leading)
        part = rows[:, pivot, genes][:, None] * row
        rows = _without_rounding(rows - part, abs(rows) + abs(part))
        rows[i] = row
        pivots.append(pivot)
    return rows, np.array(pivots)


def _without_rounding(difference: FloatArray, size: FloatArray) -> FloatArray:
    """Make exact the zeros of a difference. Left as noise, they would add to the model's rank."""
    return np.where(abs(difference) > _CANCELLED * size, difference, 0)
