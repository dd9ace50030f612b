"""The view of a fit that charts draw from. It is the same for every model family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tidygene.arguments import check_single_names
from tidygene.data.dataset import Dataset
from tidygene.data.roles import check_columns, pick
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.errors import ArgumentError, DataError, quote
from tidygene.execution.batches import GeneBatch
from tidygene.formula.values import Factor, level_label
from tidygene.parallel import Result
from tidygene.results.fit import Fit
from tidygene.results.protocol import StratumFit
from tidygene.results.scatter import Scatter, ScatterKind
from tidygene.results.tables import Columns


@dataclass(frozen=True)
class FitView:
    """What charts may know of a fit, beyond what its verbs give."""

    by: Sequence[str]
    sample: Sequence[str]
    formula: str
    value_title: str
    """Names the scale of `StratumView.values`."""
    variables: Sequence[str]
    """The columns in the formula's terms, in their order."""
    sample_variables: Sequence[str]
    """Those of them that are the same for every gene."""
    offset_variables: Sequence[str]
    strata: Sequence["StratumView"]
    unfitted: int
    """How many further strata could not be fitted."""

    @classmethod
    def of(cls, fit: Fit[Any]) -> "FitView":
        """View what must be a fit. Nothing is computed until it is asked for."""
        if not isinstance(fit, Fit):
            raise ArgumentError(
                f"This chart takes a fit, such as tg.lm gives, not {type(fit).__name__}."
            )
        strata: list[StratumFit] = fit._fitted
        formula, roles = strata[0].design.formula, fit._dataset.roles
        names = list(dict.fromkeys(name for atom in formula.atoms for name in atom.variables))
        return cls(
            by=roles.by,
            sample=roles.sample,
            formula=formula.text,
            value_title=strata[0].display().title,
            variables=names,
            sample_variables=[n for n in names if all(n in s.design.shared for s in strata)],
            offset_variables=[name for atom in formula.offsets for name in atom.variables],
            strata=[StratumView(s.data.key, s.data.genes, fit._dataset, s) for s in strata],
            unfitted=len(fit._strata) - len(strata),
        )


@dataclass(frozen=True)
class StratumView:
    """One fitted stratum. An argument called ``chosen`` is a mask over its genes."""

    key: pl.DataFrame
    """One row of the ``within`` columns."""
    genes: pl.DataFrame
    """The ``by`` columns."""
    _dataset: Dataset
    _fit: StratumFit

    @property
    def samples(self) -> pl.DataFrame:
        """The samples' keys or, if there are none, their places among a gene's rows."""
        data = self._fit.data
        if keys := self._dataset.roles.sample:
            return pick(data.samples, keys)
        places = np.arange(data.samples.height) if data.kept is None else data.kept
        return pl.DataFrame({"row": places + 1})

    def sample_weights(self) -> FloatArray | None:
        """Give the samples' quality weights, if they were estimated."""
        return self._fit.sample_columns().get("weight")

    def scatter(self, kind: ScatterKind) -> Scatter | None:
        """Give a point for each gene, or None if the model has no such chart."""
        return self._fit.scatter(kind)

    def values(self, chosen: BoolArray) -> FloatArray:
        """Give the response as samples × genes, on a scale where samples are comparable."""
        if not chosen.any():
            return np.empty((self.samples.height, 0))
        return self._fit.passes.only(chosen).map(self._fit.display().kernel)

    def as_values(self, chosen: BoolArray, predicted: FloatArray) -> FloatArray:
        """Put estimates of ``predict``, points × genes, on the scale of `values`.

        The points must leave out the variables of any offset.
        """
        display = self._fit.display()
        convert = display.of_predictions or partial(_less_mean_offset, display.kernel)
        return self._fit.passes.only(chosen).map(convert, predicted)

    def compute(self, step: Callable[[StratumFit], Result]) -> Result:
        """Run a step of the preprocessing, such as its principal components, on the fit's data."""
        return step(self._fit)

    def observations(self, chosen: BoolArray) -> pl.DataFrame:
        """Give a row for each gene and then sample, with its value, fit and diagnostics.

        Without a sample key, a gene with fewer rows than others is filled up with ``padding``.
        """
        diagnostics, samples = self._fit.diagnostics(), self.samples.height
        kernel = partial(_observations, self._fit.display().kernel, diagnostics.kernel)
        arrays = (array[..., chosen] for array in diagnostics.arrays)
        matrices = self._fit.passes.only(chosen).map(kernel, *arrays)
        beyond = np.arange(samples)[:, None] >= self._fit.data.rows[chosen]
        matrices["padding"] = beyond & (not self._dataset.roles.sample)
        return pl.DataFrame({name: m.T.ravel() for name, m in matrices.items()}, nan_to_null=True)

    def variable(self, name: str, chosen: BoolArray | None = None) -> pl.Series:
        """Give any column for each sample or, for chosen genes, beside their `observations`.

        One that the model takes as a factor is an Enum, with the model's order of levels.
        """
        check_single_names(variable=name)
        design, schema = self._fit.design, self._dataset.source.collect_schema()
        check_columns(schema, [name])
        value = design.shared.get(name)
        if chosen is not None and name in design.probe:
            value = next(self._fit.passes.only(chosen).specific_variables())[name]
        if value is None:
            column = self._look_up(name)
        elif isinstance(value, Factor):
            coded = (c.levels for atom, c in design.codings.items() if atom.variables == (name,))
            value = value.recoded(dict.fromkeys([*next(coded, ()), *value.levels]))
            labels = list(map(level_label, value.levels))
            column = pl.Series([*labels, None], dtype=pl.Enum(labels))[value.codes.T.ravel()]
        else:
            column = _restored(pl.Series(value.T.ravel(), nan_to_null=True), schema[name])
        rows = self.samples.height * (1 if chosen is None else int(chosen.sum()))
        return column.gather(np.arange(rows) % len(column)).alias(name)

    def _look_up(self, name: str) -> pl.Series:
        if not self._dataset.roles.sample:
            raise ArgumentError(
                f"{quote(name)} is not in the formula. To use it, fit with sample=."
            )
        found = self._dataset.look_up(self._fit.data, self.samples, [name])
        if found is None:
            raise DataError(
                f"{quote(name)} must be the same in all rows of a sample, but it varies."
            )
        return found.to_series()


def _restored(numbers: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Give a covariate its dtype again. A model counts dates in days, and times in seconds."""
    if dtype in (pl.Datetime, pl.Time, pl.Duration):
        unit = pl.Duration("us") if dtype == pl.Duration else pl.Datetime("us")
        numbers = (numbers * 1e6).round().cast(pl.Int64).cast(unit)
    return numbers.cast(dtype)


def _observations(
    display: Callable[..., FloatArray],
    diagnose: Callable[..., Columns],
    batch: GeneBatch,
    *arrays: Any,
) -> Columns:
    columns = diagnose(batch, *arrays)
    return {
        "value": display(batch),
        "fitted": display(batch, columns[".fitted"]),
        **{name: columns[f".{name}"] for name in ("std_resid", "hat", "cooksd")},
    }


def _less_mean_offset(
    display: Callable[..., FloatArray], batch: GeneBatch, predicted: FloatArray
) -> FloatArray:
    shift = np.ma.masked_invalid(display(batch, np.zeros(batch.y.shape))).mean(axis=0)
    return np.asarray(predicted + shift.filled(np.nan))
