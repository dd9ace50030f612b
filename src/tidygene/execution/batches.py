"""A cache-sized batch of genes, evaluated and checked: what every kernel starts from."""

from dataclasses import dataclass
from enum import Enum
from typing import Literal

import numpy as np

from tidygene.data.stratum import GeneValues
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.errors import DataError, FormulaError, quote
from tidygene.formula.evaluate import check_finite, evaluate
from tidygene.formula.functions import numbers
from tidygene.formula.parse import Formula
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Variables, masked, missing

_LARGEST_OFFSET = 100


class Fault(Enum):
    """What can be wrong with a cell, and the remedy."""

    INFINITE = (
        "The response is infinite",
        "If that comes from log(0), and a zero means not detected, as in proteomics, make the "
        'zeros null first: pl.col("x").replace(0, None). If they are counts, use tg.voom or '
        "tg.glm_nb. Use log2(x + 1) only where zero is a measured value.",
    )
    UNDEFINED = (
        "The response's function is undefined",
        "Check for negative values under a log or a root; the data may be logged already.",
    )
    WEIGHT = (
        "The weight is negative, infinite or null",
        "Give each observed value a finite weight, or 0 to leave it out.",
    )
    NEGATIVE = (
        "The count is negative",
        "Count models need raw counts. For log values, use tg.lm.",
    )
    NULL_COUNT = (
        "The count is null",
        "Library sizes need every count. Fill in zeros if that is what they are, or drop those "
        "genes. A formula with an offset(...) leaves nulls out, and so does normalize=None, which "
        "also ignores sequencing depth.",
    )
    ABSENT = (
        "There is no row",
        'An absent count could be zero or missing. Pass absent="zero" if it is zero, or add rows '
        "with a null count.",
    )
    ABSENT_COVARIATE = (
        "A covariate or offset that varies by gene is unknown, because there is no row",
        'absent="zero" cannot fill that in. Add the rows, with a count of zero.',
    )


class FaultyCells(Exception):
    """Raised by one batch. The pass that catches it counts the fault over all genes."""

    def __init__(self, fault: Fault, mask: BoolArray) -> None:
        super().__init__(fault, mask)
        self.fault, self.mask = fault, mask


def _refuse(fault: Fault, mask: BoolArray) -> None:
    if mask.any():
        raise FaultyCells(fault, mask)


@dataclass(frozen=True)
class GeneBatch:
    """What a kernel takes. Its arrays are samples × genes, and must not be changed."""

    y: FloatArray
    """The response; NaN where it is not observed."""
    observed: BoolArray | None
    """Where the response is observed, or None if it is everywhere."""
    weights: FloatArray | None
    offset: FloatArray | None
    gene_specific: Variables
    measured: FloatArray
    """The response before null covariates and zero weights are left out."""
    sums: FloatArray
    """Each gene's sum of ``y``, which is NaN unless all of it is observed."""

    def exposure(self, library: FloatArray) -> FloatArray:
        """Each sample's library size (samples × 1), times the exponential of any offset."""
        if self.offset is None:
            return library
        if (largest := abs(self.offset).max()) > _LARGEST_OFFSET:
            raise DataError(
                f"The offset reaches {largest:.6g} in size, too much for a natural log. "
                "Pass a size as offset(log(library_size))."
            )
        return library * np.exp(self.offset)

    def relative_exposure(self) -> FloatArray:
        """The exponential of the offset over its geometric mean in each gene; 1 if not observed."""
        offset = np.log(self.exposure(np.ones((len(self.y), 1))))
        if self.observed is not None:
            offset = np.where(self.observed, offset, np.nan)
        centre = np.nansum(offset, axis=0) / (~np.isnan(offset)).sum(axis=0)
        relative: FloatArray = np.exp(np.nan_to_num(offset - centre))
        return relative


@dataclass(frozen=True)
class CountRules:
    """What to make of counts that are not there."""

    absent: Literal["error", "zero", "missing"]
    allows_null: bool


@dataclass(frozen=True)
class BatchReader:
    """Turns a stratum's values into batches."""

    formula: Formula
    shared: Variables
    kept: IntArray | None
    weights: str | None = None
    counts: CountRules | None = None

    def batch(self, values: GeneValues) -> GeneBatch:
        """Evaluate the response, weights and offset of some genes."""
        values = values.packed(self.kept)
        gene_specific, gaps = masked_covariates(values)
        y = self._response(values)
        if self.counts is not None:
            _check_counts(y, values, gaps, self.counts)
        measured = y
        if gaps is not None:
            y = np.where(gaps, np.nan, y)
        weights = None
        if self.weights is not None:
            weights = np.asarray(values.measures[self.weights], np.float64)
            if not 0 < weights.min() <= weights.max() < np.inf:
                _refuse(Fault.WEIGHT, ~((weights >= 0) & (weights < np.inf)) & ~np.isnan(y))
                y = np.where(weights > 0, y, np.nan)
        observed, sums = None, y.sum(axis=0)
        if not np.isfinite(sums).all():
            _refuse(Fault.INFINITE, np.isinf(y))
            observed = ~np.isnan(y)
            if weights is not None:
                weights = np.where(observed, weights, 0)
        offset = self._offset(gene_specific)
        return GeneBatch(y, observed, weights, offset, gene_specific, measured, sums)

    def _response(self, values: GeneValues) -> FloatArray:
        atom = self.formula.response
        measures = {name: np.asarray(values.measures[name], np.float64) for name in atom.variables}
        if self.counts and self.counts.absent == "zero" and values.absent is not None:
            measures = {name: np.where(values.absent, 0, m) for name, m in measures.items()}
        y = self._numbers(atom, measures)
        if all(y is not measure for measure in measures.values()):
            _refuse(Fault.UNDEFINED, np.isnan(y) & ~np.isnan(list(measures.values())).any(axis=0))
        return y

    def _offset(self, gene_specific: Variables) -> FloatArray | None:
        variables, total = {**gene_specific, **self.shared}, None
        for atom in self.formula.offsets:
            value = self._numbers(atom, variables)
            check_finite(atom, value, variables)
            total = np.nan_to_num(value) + (0 if total is None else total)
        return total

    def _numbers(self, atom: Atom, variables: Variables) -> FloatArray:
        value = evaluate(atom, variables, self.formula.functions)
        try:
            return numbers(value)
        except TypeError:
            raise FormulaError(f"{quote(atom.label)} must be one column of numbers.") from None


def masked_covariates(values: GeneValues) -> tuple[Variables, BoolArray | None]:
    """Give the gene-specific covariates, all made missing where any is, and those places."""
    covariates = values.gene_specific
    gaps = np.logical_or.reduce([missing(variable) for variable in covariates.values()])
    if not gaps.any():
        return covariates, None
    return {name: masked(variable, gaps) for name, variable in covariates.items()}, gaps


def _check_counts(
    y: FloatArray, values: GeneValues, gaps: BoolArray | None, rules: CountRules
) -> None:
    absent = np.False_ if values.absent is None else values.absent
    if values.absent is not None and rules.absent == "error":
        _refuse(Fault.ABSENT, values.absent)
    if gaps is not None and rules.absent == "zero":
        _refuse(Fault.ABSENT_COVARIATE, gaps & absent)
    if not y.min() >= 0:
        _refuse(Fault.NEGATIVE, y < 0)
        if not rules.allows_null:
            _refuse(Fault.NULL_COUNT, np.isnan(y) & ~absent)
