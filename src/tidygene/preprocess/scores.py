"""Read a table of components, and measure how far each follows each of the samples' variables."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tidygene.arguments import Names, as_optional_names
from tidygene.data.convert import Table, to_polars
from tidygene.data.roles import check_columns, pick
from tidygene.data.sheet import matched_rows, read_sheet
from tidygene.engine.arrays import FloatArray
from tidygene.engine.tails import f_tail
from tidygene.errors import DataError, listing
from tidygene.parallel import working
from tidygene.results import tables

_COMPONENT = re.compile(r"(PC|hidden)[1-9]\d*")
_MOST_NUMBERED_LEVELS = 12
_SCHEMA = {
    "component": pl.String,
    "share": pl.Float64,
    "variable": pl.String,
    "coding": pl.String,
    "df": pl.Int64,
    "r_squared": pl.Float64,
    "adj_r_squared": pl.Float64,
    "p_value": pl.Float64,
}


@dataclass(frozen=True)
class ScoreTable:
    """A table from `pca` or `hidden_factors`, and the part that each of its columns plays."""

    table: pl.DataFrame
    within: list[str]
    sample: list[str]
    components: list[str]

    @classmethod
    def read(cls, scores: Table, within: Names) -> "ScoreTable":
        """Check the table, and find the strata unless they are given."""
        table = to_polars(scores)
        numbers = [column.name for column in table if column.dtype.is_float()]
        components = list(filter(_COMPONENT.fullmatch, numbers))
        if not components:
            raise DataError(
                f'The table has no column "PC1", only {listing(table.columns, 8)}. '
                "Pass the result of tg.pca."
            )
        if table.is_empty():
            raise DataError("The table has no rows. Check any filter that made it.")
        # The helpers put their keys first, so these are the fewest columns that name each row.
        others = [name for name in table.columns if not _is_result(name)]
        prefixes = (others[:width] for width in range(1, len(others)))
        keys = next((p for p in prefixes if not pick(table, p).is_duplicated().any()), others)
        strata = as_optional_names("within", within)
        check_columns(table.schema, strata)
        if within is None:
            strata = _strata(table, keys, components[0])
        return cls(table, strata, [name for name in keys if name not in strata], components)

    def with_sheet(self, sheet: Table) -> "ScoreTable":
        """Add a sample sheet's variables. Those that the table has already must agree with it."""
        keys = pick(self.table, [*self.within, *self.sample])
        matched = matched_rows(read_sheet(sheet, "sheet", self.sample), keys)
        shared = [name for name in matched.columns if name in self.table]
        if unlike := [name for name in shared if not matched[name].equals(self.table[name])]:
            raise DataError(
                f"The scores and the sample sheet differ in the column {listing(unlike)}. "
                "Rename or drop one of them."
            )
        added = [column for column in matched if column.name not in shared]
        return replace(self, table=self.table.hstack(added))

    def variables(self) -> list[str]:
        """List the columns that describe the samples."""
        return [n for n in self.table.columns if not _is_result(n) and n not in self.within]


def _is_result(name: str) -> bool:
    return bool(_COMPONENT.fullmatch(name.removesuffix("_share")))


def _strata(table: pl.DataFrame, keys: list[str], component: str) -> list[str]:
    """Find the leading keys that are strata: each has its own shares, and its scores sum to 0."""
    score, share = pl.col(component), f"{component}_share"
    for width in range(len(keys) - 1, 0, -1):
        centred = (score.sum().abs() <= 1e-9 * score.abs().sum()).over(keys[:width])
        if table.select(centred.all()).item():
            return keys[:width]
    # A table that has been filtered no longer sums to 0.
    if share in table.columns and table[share].n_unique() > 1:
        for width in range(1, len(keys)):
            if table.select((pl.col(share).n_unique().over(keys[:width]) == 1).all()).item():
                return keys[:width]
    return []


@working("explain_components")
def explain_components(
    scores: Table, variables: Names = None, *, within: Names = None, sheet: Table | None = None
) -> pl.DataFrame:
    """How far each component follows each variable, strongest first, to show up a batch.

    Each row regresses one component on one variable alone, so variables that go together share
    the credit. Compare them by ``adj_r_squared``, since many levels raise ``r_squared`` by chance.
    Whole numbers with up to 12 values, each repeated, are taken as a factor, as a batch's are.

    Args:
        scores: The table from `pca` or `hidden_factors`.
        variables: The columns to try. By default, all that can be tested.
        within: The strata, if the table no longer starts with its keys.
        sheet: A table of more of the samples' variables, as in `lm`.

    Returns:
        ``component``, its ``share`` of the variance, ``variable``, its ``coding`` (``factor`` or
        ``slope``), ``df``, ``r_squared``, ``adj_r_squared`` and ``p_value``.

    Examples:
        >>> import tidygene as tg
        >>> scores = tg.pca(tg.datasets.leukemia(), "expression", by="gene", sample="sample")
        >>> tg.explain_components(scores, ["lineage", "sex", "age"]).row(0)[:3:2]
        ('PC1', 'lineage')
    """
    read = ScoreTable.read(scores, within)
    read = read if sheet is None else read.with_sheet(sheet)
    names = as_optional_names("variables", variables)
    check_columns(read.table.schema, names)
    parts = []
    for stratum in read.table.partition_by(read.within) if read.within else [read.table]:
        rows = [
            (component, _share(stratum, component), name, *_regress(stratum, component, name))
            for component in read.components
            for name in names or read.variables()
        ]
        part = pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)
        order = [pl.col("component").rle_id(), -pl.col("adj_r_squared")]
        part = part.sort(order, nulls_last=True, maintain_order=True)
        part = part if names else part.drop_nulls("p_value")
        keys = [key.new_from_index(0, part.height) for key in pick(stratum, read.within)]
        parts.append(tables.keyed(keys, part.get_columns()))
    table = pl.concat(parts)
    if table.is_empty():
        raise DataError(
            f"The scores have no variable to test, only {listing(read.variables(), 8)}. One must "
            "differ between samples, and not merely name them. Pass the sample sheet as sheet=."
        )
    return table


def _share(stratum: pl.DataFrame, component: str) -> float | None:
    name = f"{component}_share"
    return stratum[name][0] if name in stratum.columns else None


def _regress(
    stratum: pl.DataFrame, component: str, name: str
) -> tuple[str, int, float, float, float]:
    """Give the coding, df, R², adjusted R² and p-value, from the samples that have both values."""
    variable = stratum[name]
    variable = variable.fill_nan(None) if variable.dtype.is_float() else variable
    known = variable.is_not_null() & stratum[component].is_not_null()
    variable, score = variable.filter(known), stratum[component].filter(known).to_numpy()
    is_slope = is_continuous(variable)
    coding, df = "slope" if is_slope else "factor", max(variable.n_unique() - 1, 0)
    df = min(df, 1) if is_slope else df
    df_residual = len(score) - df - 1
    if df < 1 or df_residual < 1:
        return coding, df, np.nan, np.nan, np.nan
    r_squared = np.minimum(_explained(score - score.mean(), variable, is_slope), 1)
    statistic = r_squared / df / ((1 - r_squared) / df_residual)
    adjusted = 1 - (1 - r_squared) * (len(score) - 1) / df_residual
    return coding, df, r_squared, adjusted, f_tail(np.array([statistic]), df, df_residual)[0]


def is_continuous(variable: pl.Series) -> bool:
    """Whether a variable with no nulls is a quantity, and not levels such as numbered batches."""
    if not (variable.dtype.is_numeric() or variable.dtype.is_temporal()):
        return False
    is_whole = variable.dtype.is_temporal() or (variable.cast(pl.Float64) % 1 == 0).all()
    is_few = variable.n_unique() <= _MOST_NUMBERED_LEVELS
    return not (is_whole and is_few and variable.is_duplicated().all())


def _explained(centred: FloatArray, variable: pl.Series, is_slope: bool) -> np.float64:
    """Give the share of a centred score's variance that a line, or the levels' means, explain."""
    if is_slope:
        x = (variable.to_physical() if variable.dtype.is_temporal() else variable).cast(pl.Float64)
        direction = x.to_numpy() - x.to_numpy().mean()
        explained = (direction @ centred) ** 2 / (direction @ direction)
    else:
        levels = pl.DataFrame({"level": variable, "score": centred})
        explained = levels.select((pl.mean("score").over("level") ** 2).sum()).item()
    return np.float64(explained / (centred @ centred))
