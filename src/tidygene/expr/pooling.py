"""The expressions that pool across genes, and so take a whole column.

A linear model's structs carry the few further fields that moderation needs, and uses up.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile

import numpy as np
import polars as pl

from tidygene.arguments import check_choice, check_flags, check_not_negative
from tidygene.data.scales import looks_unlogged, warn_of_unlogged
from tidygene.data.variables import measure
from tidygene.engine import shrinkage
from tidygene.engine.adjust import ADJUSTMENTS, Adjustment, adjust
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.prior import FEWEST_FOR_PRIOR
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DataError
from tidygene.expr import structs
from tidygene.expr.groups import positions_of_each
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.models.mixed.stratum import MixedStratumFit
from tidygene.parallel import working
from tidygene.results import inference, tables
from tidygene.results.estimates import SHRUNKEN
from tidygene.results.inference import Scale
from tidygene.results.moderation import Variances, cannot_moderate


def moderate(
    column: str | pl.Expr,
    trend: bool | str | pl.Expr = False,
    robust: bool = False,
    *,
    adjust: Adjustment | None = "BH",
    threshold: float = 0,
) -> pl.Expr:
    """The output of a linear model's ``tidy()`` or ``anova()``, moderated, with ``p_adjusted``.

    Args:
        column: That output, with a row for each gene: moderate before you explode it.
        trend: True for a trend on mean expression, or a column to put the trend on.
        robust: Keep outlying variances from distorting the prior.
        adjust: As in a fit's ``tidy``.
        threshold: Likewise.
    """
    check_flags(robust=robust)
    check_choice("adjust", adjust, ADJUSTMENTS)
    check_not_negative(threshold=threshold)
    # polars finds the result's dtype by a trial on made-up rows, so real ones are checked apart.
    results = _expression(column, "column").map_batches(_check_moderable, pl.self_dtype())
    inputs = [results] if isinstance(trend, bool) else [results, _expression(trend, "trend")]

    def pooled(columns: Sequence[pl.Series]) -> pl.Series:
        covariate = trend if isinstance(trend, bool) else measure(columns[1]).astype(np.float64)
        return _moderate(columns[0], covariate, robust, adjust, threshold)

    return pl.map_batches(inputs, pooled)


def p_adjust(column: str | pl.Expr, method: Adjustment | None = "BH") -> pl.Expr:
    """Adjust p-values as one family, leaving nulls out. For several, use ``.over("term")``."""
    check_choice("method", method, ADJUSTMENTS)
    return _expression(column, "column").map_batches(partial(_adjusted, method), pl.Float64)


def shrink(estimate: str | pl.Expr, std_error: str | pl.Expr) -> pl.Expr:
    """Shrink any table's estimates, as a struct of ``shrunk``, ``shrunk_sd`` and ``lfsr``.

    The rows share one prior, so pass every gene, and use ``.over("term")`` for several effects.
    The standard errors are taken as known; a fit's ``shrink=True`` allows for their df.

    Examples:
        >>> import tidygene as tg
        >>> fit = tg.lm(tg.datasets.leukemia(), "expression ~ lineage", by="gene").moderate()
        >>> shrunken = tg.expr.shrink("estimate", "std_error").struct.unnest()
        >>> table = fit.tidy("lineage").with_columns(shrunken)
    """
    inputs = [_expression(estimate, "estimate"), _expression(std_error, "std_error")]
    dtype = pl.Struct(dict.fromkeys(SHRUNKEN, pl.Float64))
    return pl.map_batches(inputs, _shrunken, dtype).alias("shrink")


@working("shrink")
def _shrunken(columns: Sequence[pl.Series]) -> pl.Series:
    estimate, std_error = np.broadcast_arrays(*(measure(c).astype(np.float64) for c in columns))
    if (negative := std_error < 0).any():
        raise DataError(
            f'"{columns[1].name}" holds {std_error[negative][0]}, which is not a standard error. '
            "Pass the estimates first, then their standard errors."
        )
    posterior = zip(SHRUNKEN, shrinkage.shrink(estimate, std_error), strict=True)
    return pl.DataFrame([tables.series(*column) for column in posterior]).to_struct()


def _adjusted(method: Adjustment | None, column: pl.Series) -> pl.Series:
    p = measure(column).astype(np.float64)
    if (outside := (p < 0) | (p > 1)).any():
        raise DataError(f'"{column.name}" holds {p[outside][0]}, which is not a p-value.')
    return pl.Series(adjust(p, method), nan_to_null=True)


def _expression(column: str | pl.Expr, argument: str) -> pl.Expr:
    if not isinstance(column, str | pl.Expr):
        raise ArgumentError(f"{argument} must be a column's name or an expression, not {column!r}.")
    return pl.col(column) if isinstance(column, str) else column


def _carried_by(dtype: pl.DataType) -> Sequence[str]:
    """Name the fields that are there for moderation. A column that has none cannot be moderated."""
    fields, is_list = structs.fields_of(dtype), isinstance(dtype, pl.List)
    own = pl.Struct(dict(dropwhile(lambda field: field[0] != "term", fields.items())))
    for schema in (LinearStratumFit.schema, MixedStratumFit.schema):
        if is_list and own == structs.effect_dtype(schema):
            return schema.carried_by_effects
        if own == structs.test_dtype(schema, "anova"):
            return schema.carried_by_anova
    return ()


def _labels(table: pl.DataFrame) -> pl.DataFrame:
    """Give the columns that say which effect a row is of: ``term``, after any ``by`` factors."""
    return table[:, : table.get_column_index("term") + 1]


def _sigma(table: pl.DataFrame) -> FloatArray:
    """Give the root of the variance to moderate: the gene's, or else the row's own."""
    return table["sigma" if "sigma" in table else "sigma_term"].to_numpy()


def _check_moderable(column: pl.Series) -> pl.Series:
    if not _carried_by(column.dtype):
        raise ArgumentError(
            f'moderate cannot use the column "{column.name}". It takes the output of tidy(), '
            "contrast() or anova() of tg.expr.lm, unchanged and once: moderate first, then explode."
        )
    first = column.list.first() if isinstance(column.dtype, pl.List) else column
    genes = first.drop_nulls().struct.unnest()
    status = genes["status"].to_physical().to_numpy()
    if 0 < len(column) < FEWEST_FOR_PRIOR or (len(status) and (status == Status.NO_DATA).all()):
        raise cannot_moderate(status)
    if looks_unlogged(genes["mean_expression"].to_numpy(), _sigma(genes)):
        warn_of_unlogged("Differences in depth or loading will then pass for effects.")
    return column


@working("moderate")
def _moderate(
    column: pl.Series,
    trend: bool | FloatArray,
    robust: bool,
    method: Adjustment | None,
    threshold: float,
) -> pl.Series:
    """Pool the genes of a column, each a struct or a list of them."""
    carried, listed = _carried_by(column.dtype), isinstance(column.dtype, pl.List)
    if not carried:
        return column  # This is polars' trial: real rows of this kind have been refused.
    sizes = (column.list.len().fill_null(0) if listed else column.is_not_null()).to_numpy()
    flat = column.explode(empty_as_null=False, keep_nulls=False) if listed else column.drop_nulls()
    table, gene = flat.struct.unnest(), np.arange(len(column)).repeat(sizes)
    if threshold and "estimate" not in table.columns:
        raise ArgumentError("threshold is for the output of tidy() or contrast(), not of anova().")
    adjusted, columns = np.empty(table.height), {}
    if table.height:
        covariate = trend[gene] if isinstance(trend, np.ndarray) else None
        if trend is True:
            covariate = table["mean_expression"].to_numpy()
        columns = _retested(table, _moderated_scale(table, gene, covariate, robust), threshold)
        for rows in positions_of_each(_labels(table)):
            adjusted[rows] = adjust(columns["p_value"][rows], method)
    names = [name for name in table.columns if name not in carried]
    names.insert(names.index("p_value") + 1, "p_adjusted")
    columns["p_adjusted"] = adjusted
    table = table.with_columns(tables.series(*item) for item in columns.items()).select(names)
    dtype = pl.List(pl.Struct(table.schema)) if listed else pl.Struct(table.schema)
    return structs.nest(table, gene, len(column), dtype).alias(column.name)


def _moderated_scale(
    table: pl.DataFrame, gene: IntArray, covariate: FloatArray | None, robust: bool
) -> Scale:
    """Give the variance for every row, with a prior for all terms or, if mixed, one for each."""
    variance, df = _sigma(table) ** 2, table["df_residual"].to_numpy()
    status = table["status"].to_physical().to_numpy()
    if covariate is not None and (~np.isfinite(covariate) & (variance > 0)).any():
        raise ArgumentError("The trend's column is null or infinite for some genes. Fill it in.")
    if "sigma_term" in table:
        scale = Scale(np.empty(len(df)), np.empty(len(df)), status.copy())
        for rows in positions_of_each(_labels(table)):
            term = Variances(variance[rows], df[rows], status[rows])
            term = term.moderate(None if covariate is None else covariate[rows], robust, True)
            scale.variance[rows], scale.df[rows], scale.status[rows] = term.scale()
        return scale
    _, first, sizes = np.unique(gene, return_index=True, return_counts=True)
    genes = Variances(variance[first], df[first], status[first])
    prior = genes.moderate(None if covariate is None else covariate[first], robust).prior
    if prior is not None:
        posterior, total_df = prior.posterior_variance.repeat(sizes), prior.total_df.repeat(sizes)
        prior = replace(prior, posterior_variance=posterior, total_df=total_df)
    return Variances(variance, df, status, moderated=True, prior=prior).scale()


def _retested(table: pl.DataFrame, scale: Scale, threshold: float) -> tables.Columns:
    """Give the columns that change when the rows are tested against other variances."""
    old = {
        column.name: column.to_numpy() for column in table.drop(*_labels(table).columns, "status")
    }
    if "estimate" in old:
        level = np.fmax.reduce(old["conf_level"], initial=0) or 0.95
        unscaled = old["std_unscaled"] ** 2
        columns = inference.effect_columns(old["estimate"], unscaled, scale, level, threshold)
    else:
        gain = old.get("sum_of_squares")
        if gain is None:
            gain = old["statistic"] * old["df"] * old["sigma"] ** 2
            gain = np.where(np.isnan(gain), old["rss_reduced"] - old["rss"], gain)
        columns = inference.test_columns("anova", gain / scale.variance, old["df"], scale.df)
        del columns["df"]
    return columns | {"status": scale.status}
