"""Tables as columns of structs, and the dtypes that polars must know before it runs a query."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.roles import pick
from tidygene.engine.arrays import IntArray
from tidygene.errors import DataError, listing
from tidygene.results.glossary import STATUS
from tidygene.results.inference import Test
from tidygene.results.protocol import ResultSchema

_EFFECT = (
    "term estimate std_error statistic df p_value conf_low conf_high mean_expression nobs status"
)
_TEST = "term df df_residual statistic p_value status"
_GLANCE = "statistic p_value df log_lik aic bic deviance df_residual nobs mean_expression status"


def _struct(names: Iterable[str], integers: Iterable[str]) -> pl.Struct:
    types: dict[str, Any] = {"term": pl.String, "component": pl.String, "status": STATUS}
    types |= dict.fromkeys(integers, pl.Int64)
    return pl.Struct({name: types.get(name, pl.Float64) for name in names})


def effect_dtype(schema: ResultSchema, by: Sequence[str] = ()) -> pl.Struct:
    """Give the fields of one coefficient or contrast, after the levels of any ``by`` factors.

    Those are text, like ``term``: polars fixes an expression's dtype at its first use, so a dtype
    taken from the data would make it fail on the next frame.
    """
    names = [*_EFFECT.split(), *schema.effects, *schema.carried_by_effects]
    if clashes := [name for name in by if name in names]:
        raise DataError(f"The column {listing(clashes)} has the name of a result. Rename it.")
    return pl.Struct(dict.fromkeys(by, pl.String) | _struct(names, ["nobs"]).to_schema())


def test_dtype(schema: ResultSchema, test: Test) -> pl.Struct:
    """Give the fields of one test."""
    carried = schema.carried_by_anova if test == "anova" else ()
    return _struct([*_TEST.split(), *schema.tests, *carried], ["df"])


def component_dtype() -> pl.Struct:
    """Give the fields of one variance component."""
    return _struct(["component", "variance", "share", "correlation", "status"], [])


def glance_dtype(schema: ResultSchema) -> pl.Struct:
    """Give the fields of one group's measures of fit."""
    return _struct([*schema.glance, *_GLANCE.split()], ["df", "df_residual", "nobs"])


def fields_of(dtype: pl.DataType) -> dict[str, Any]:
    """Give the fields of a struct or a list of them. A plain number counts as ``value``."""
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    return dict(inner.to_schema()) if isinstance(inner, pl.Struct) else {"value": inner}


def nest(table: pl.DataFrame, group: IntArray, groups: int, dtype: pl.DataType) -> pl.Series:
    """Make a value for each group from its rows, which are consecutive; null if it has none."""
    fields = fields_of(dtype)
    # Groups that were not fitted have nothing but a status.
    nulls = [pl.lit(None, kind).alias(name) for name, kind in fields.items() if name not in table]
    table = table.with_columns(nulls) if nulls else table
    table = pick(table, list(fields))
    values = table.to_struct() if table.width > 1 else table.to_series()
    if isinstance(dtype, pl.List):
        rows = pl.DataFrame({"group": pl.Series(group).set_sorted(), "values": values})
        lists = rows.group_by("group", maintain_order=True).agg("values")
        values, group = lists["values"], lists["group"].to_numpy()
    if len(group) < groups:
        positions = pl.Series(dtype=pl.UInt32).clear(groups).scatter(group, np.arange(len(group)))
        values = values.gather(positions)
    return values
