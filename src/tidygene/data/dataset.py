"""A user's table, checked and laid out in strata. Only here does it matter how it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidygene.data.changes import FileStamps
from tidygene.data.convert import Table, reading, to_polars
from tidygene.data.input_rows import CollectedRows, FrameRows, InputRows, ScannedRows
from tidygene.data.keys import encode, positions_in
from tidygene.data.lazy.plan import is_in_memory, scanned_paths
from tidygene.data.lazy.survey import survey
from tidygene.data.memory import is_worth_threads, lay_out
from tidygene.data.roles import Roles, check_columns, matching, pick
from tidygene.data.stratum import StratumData
from tidygene.data.variables import check_text, measure
from tidygene.engine.arrays import FloatArray
from tidygene.errors import DataError, listing, quote
from tidygene.parallel import Result, Task, on_threads

ROWS_IN_MEMORY = 5_000_000
"""A lazy query with more rows is read a part at a time."""


@dataclass(frozen=True)
class Dataset:
    """The input of one analysis."""

    roles: Roles
    strata: Sequence[StratumData]
    source: pl.LazyFrame
    """The input, with all its columns."""
    used: pl.LazyFrame
    """The columns that have a role, from memory if they have been kept."""
    rows: InputRows
    files: FileStamps

    @classmethod
    def read(cls, table: Table, roles: Roles, in_parts: bool = False) -> "Dataset":
        """Check a table and lay it out. ``in_parts`` leaves even a short lazy query unread."""
        if isinstance(table, pl.LazyFrame):
            with reading():
                dataset = cls._of_query(table, roles, in_parts)
        else:
            frame = to_polars(table).clone()
            check_columns(frame.schema, roles.columns)
            used = pick(frame, roles.columns)
            strata = lay_out(used, roles)
            dataset = cls(roles, strata, frame.lazy(), used.lazy(), FrameRows(frame), FileStamps())
        if not dataset.strata:
            raise DataError("The data have no rows. Check any filter or join that made them.")
        for levels in pl.concat(data.key for data in dataset.strata):
            if levels.dtype in (pl.String, pl.Categorical):
                check_text(levels.name, tuple(dict.fromkeys(levels)), True, False)
        return dataset

    @classmethod
    def _of_query(cls, query: pl.LazyFrame, roles: Roles, in_parts: bool) -> "Dataset":
        check_columns(query.collect_schema(), roles.columns)
        files, used = FileStamps.of(scanned_paths(query)), query.select(roles.columns)
        if not is_in_memory(query):
            rows = query.select(pl.len()).collect(engine="streaming").item()
            if rows > ROWS_IN_MEMORY or in_parts:
                strata = survey(query, roles, rows, files)
                return cls(roles, strata, query, used, ScannedRows(), files)
        frame = used.collect()
        kept = CollectedRows(frame, query, files)
        return cls(roles, lay_out(frame, roles), query, frame.lazy(), kept, files)

    def each(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Map a function over tasks, of which there is one for each stratum."""
        rows = [int(data.rows.sum()) for data in self.strata]
        return on_threads(function, tasks, is_worth_threads(rows))

    def look_up(
        self, data: StratumData, keys: pl.DataFrame, values: Sequence[str | pl.Expr]
    ) -> pl.DataFrame | None:
        """Give other columns or expressions at each row of ``keys``, if the keys determine them."""
        self.files.check()
        with reading(f"Looking up {listing([str(v) for v in values])} in the data"):
            check_columns(self.source.collect_schema(), [v for v in values if isinstance(v, str)])
            wanted = [pl.col(v) if isinstance(v, str) else v for v in values]
            named = {f"tidygene value {i}": column for i, column in enumerate(wanted)}
            query = self.source.select(*data.key.columns, *keys.columns, **named)
            distinct = matching(query, data.key).unique().head(20 * keys.height + 100_000)
            found = distinct.collect(engine="streaming")
        key = encode(keys)
        position = positions_in(keys[key.first], pick(found, keys.columns))
        rows = np.flatnonzero(position >= 0)
        if (np.bincount(position[rows], minlength=len(key)) != 1).any():
            return None
        row_of_key = rows[np.argsort(position[rows])]
        return pick(found, list(named))[row_of_key[key.codes()]]

    def gene_values(self, data: StratumData, value: str | pl.Expr, what: str) -> FloatArray:
        """Give a number for each gene, from a column or an expression. NaN stands for null."""
        found = self.look_up(data, data.genes, [value])
        if found is None:
            raise DataError(
                f"{what} must be the same in all rows of a gene, but {quote(value)} varies."
            )
        return measure(found.to_series().alias(str(value))).astype(np.float64)

    def null_covariates(self, names: Sequence[str]) -> pl.DataFrame:
        """Give the rows that have a response, but a null or NaN in one of these columns."""
        query = self.used.with_columns(pl.selectors.float().fill_nan(None))
        has_gap = pl.any_horizontal(pl.col(names).is_null())
        with reading():
            rows = query.filter(has_gap, pl.col(self.roles.measures[0]).is_not_null())
            return rows.collect(engine="streaming")

    def check_unused(self, names: Sequence[str]) -> None:
        """Refuse to add a column that the table already has."""
        if taken := [name for name in names if name in self.source.collect_schema()]:
            raise DataError(
                f"The data already have the column {listing(taken)}. Rename or drop it."
            )
