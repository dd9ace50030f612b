"""Tables as columns of structs, for expressions, and their moderation after the fact.

A linear model's structs carry the few further fields that moderation needs, and uses up.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.keys import encode
from tidygene.data.scales import looks_unlogged, warn_of_unlogged
from tidygene.engine.adjust import Adjustment, adjust
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.prior import FEWEST_FOR_PRIOR, estimate_prior
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.parallel import working
from tidygene.results import inference, tables
from tidygene.results.glossary import STATUS
from tidygene.results.inference import Scale, Test
from tidygene.results.kinds import cannot_moderate

_EFFECT = (
    "term estimate std_error statistic df p_value conf_low conf_high mean_expression nobs status"
)
_EFFECT_CARRIES = "sigma df_residual std_unscaled conf_level"
_TEST = "term df df_residual statistic p_value status"
_TEST_CARRIES = "sigma mean_expression"
_GLANCE = "statistic p_value df log_lik aic bic deviance df_residual nobs mean_expression status"


def _struct(names: str, whole: str) -> pl.Struct:
    types: dict[str, Any] = {
        "term": pl.String,
        "status": STATUS,
        **dict.fromkeys(whole.split(), pl.Int64),
    }
    return pl.Struct({name: types.get(name, pl.Float64) for name in names.split()})


def effect_dtype(counts: bool) -> pl.Struct:
    """Of one coefficient or contrast."""
    return _struct(f"{_EFFECT} {'log2_fold_change' if counts else _EFFECT_CARRIES}", "nobs")


def test_dtype(test: Test, counts: bool) -> pl.Struct:
    """Of one test."""
    linear = f"rss rss_reduced {_TEST_CARRIES if test == 'anova' else ''}"
    return _struct(f"{_TEST} {'log2_fold_change' if counts else linear}", "df")


def glance_dtype(counts: bool) -> pl.Struct:
    """Of one gene."""
    first = "dispersion theta" if counts else "r_squared adj_r_squared sigma"
    return _struct(f"{first} {_GLANCE}", "df df_residual nobs")


def carried(stratum: object) -> tables.Columns:
    """The columns that moderation will need."""
    if not isinstance(stratum, LinearStratumFit):
        return {}
    return {
        "sigma": np.sqrt(stratum.variances()),
        "df_residual": stratum.residual_df(),
        "mean_expression": stratum.summary.mean,
    }


def nest(table: pl.DataFrame, group: IntArray, groups: int, dtype: pl.DataType) -> pl.Series:
    """A value for each group from its rows, which are consecutive. Null for a group with none."""
    inner = dtype.inner if isinstance(dtype, pl.List) else dtype
    fields = inner.to_schema() if isinstance(inner, pl.Struct) else {"value": inner}
    # Groups that were not fitted have nothing but a status.
    nulls = [pl.lit(None, kind).alias(name) for name, kind in fields.items() if name not in table]
    table = (table.with_columns(nulls) if nulls else table).select(list(fields))
    values = table.to_struct() if isinstance(inner, pl.Struct) else table.to_series()
    if isinstance(dtype, pl.List):
        rows = pl.DataFrame({"group": pl.Series(group).set_sorted(), "values": values})
        lists = rows.group_by("group", maintain_order=True).agg("values")
        values, group = lists["values"], lists["group"].to_numpy()
    if len(group) < groups:
        values = values.gather(
            pl.Series(dtype=pl.UInt32).clear(groups).scatter(group, np.arange(len(group)))
        )
    return values


def check_moderable(column: pl.Series) -> pl.Series:
    """Refuse a column that `moderate` cannot work on."""
    if not _carries(column):
        raise ArgumentError(
            f'moderate cannot use the column "{column.name}". It takes the output of tidy(), '
            "contrast() or anova() of tg.expr.lm, unchanged and once: moderate first, then explode."
        )
    first = column.list.first() if isinstance(column.dtype, pl.List) else column
    genes = first.drop_nulls().struct.unnest()
    status = genes["status"].to_physical().to_numpy()
    if 0 < len(column) < FEWEST_FOR_PRIOR or (len(status) and (status == Status.NO_DATA).all()):
        raise cannot_moderate(status)
    if looks_unlogged(genes["mean_expression"].to_numpy(), genes["sigma"].to_numpy()):
        warn_of_unlogged("Differences in depth or loading will then pass for effects.")
    return column


def _carries(column: pl.Series) -> list[str]:
    inner = column.dtype.inner if isinstance(column.dtype, pl.List) else column.dtype
    if inner == effect_dtype(counts=False) and isinstance(column.dtype, pl.List):
        return _EFFECT_CARRIES.split()
    if inner == test_dtype("anova", counts=False):
        return _TEST_CARRIES.split()
    return []


@working("moderate")
def moderate(
    column: pl.Series,
    trend: bool | FloatArray,
    robust: bool,
    method: Adjustment | None,
    threshold: float,
) -> pl.Series:
    """Pool the genes of a column, each a struct or a list of them."""
    carried, listed = _carries(column), isinstance(column.dtype, pl.List)
    if not carried:
        return column  # only in the trial; check_moderable refuses real rows
    sizes = (
        (column.list.len().fill_null(0) if listed else column.is_not_null()).to_numpy().astype(int)
    )
    flat = column.explode(empty_as_null=False, keep_nulls=False) if listed else column.drop_nulls()
    table, genes = flat.struct.unnest(), np.flatnonzero(sizes)
    if threshold and "estimate" not in table.columns:
        raise ArgumentError("threshold is for the output of tidy() or contrast(), not of anova().")
    columns: tables.Columns = {"p_adjusted": np.zeros(0)}
    if table.height:
        covariate = trend[genes] if isinstance(trend, np.ndarray) else trend
        columns = _moderated(table, sizes[genes], covariate, robust, threshold)
        columns["p_adjusted"] = np.empty(table.height)
        term = encode(table.select("term"))
        for rows in np.split(np.argsort(term.codes(), kind="stable"), term.sizes().cumsum()[:-1]):
            columns["p_adjusted"][rows] = adjust(columns["p_value"][rows], method)
    names = [name for name in table.columns if name not in carried]
    names.insert(names.index("p_value") + 1, "p_adjusted")
    table = table.with_columns(tables.series(*item) for item in columns.items()).select(names)
    dtype = pl.Struct(table.schema)
    group = genes.repeat(sizes[genes])
    return nest(table, group, len(column), pl.List(dtype) if listed else dtype).alias(column.name)


def _moderated(
    table: pl.DataFrame, sizes: IntArray, trend: bool | FloatArray, robust: bool, threshold: float
) -> tables.Columns:
    def numbers(name: str) -> FloatArray:
        return table[name].to_numpy()

    first, variance = sizes.cumsum() - sizes, numbers("sigma") ** 2
    covariate = (
        trend
        if isinstance(trend, np.ndarray)
        else numbers("mean_expression")[first]
        if trend
        else None
    )
    if covariate is not None and (~np.isfinite(covariate) & (variance[first] > 0)).any():
        raise ArgumentError("The trend's column is null or infinite for some genes. Fill it in.")
    prior = estimate_prior(variance[first], numbers("df_residual")[first], covariate, robust)
    if prior is not None:
        posterior, total_df = prior.posterior_variance.repeat(sizes), prior.total_df.repeat(sizes)
        prior = replace(prior, posterior_variance=posterior, total_df=total_df)
    scale = Scale.moderated(prior, table["status"].to_physical().to_numpy())
    if "estimate" in table.columns:
        level: Any
        unscaled, level = numbers("std_unscaled") ** 2, table["conf_level"].max()
        columns = inference.effect_columns(
            numbers("estimate"), unscaled, scale, level or 0.95, threshold
        )
    else:
        gain = numbers("statistic") * numbers("df") * variance
        gain = np.where(np.isnan(gain), numbers("rss_reduced") - numbers("rss"), gain)
        columns = inference.test_columns(
            "anova", gain / scale.variance, table["df"].to_numpy(), scale.df
        )
        del columns["df"]
    return columns | {"status": scale.status}
