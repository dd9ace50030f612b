"""A user's table, checked and laid out in strata. Only here does it matter how it is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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
from tidygene.data.sheet import joined, matched_rows, sheet_for, with_row_columns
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
    table: pl.LazyFrame
    """The input, with all its columns."""
    used: pl.LazyFrame
    """The columns of the input that have a role, from memory if they have been kept."""
    rows: InputRows
    files: FileStamps
    sheet: pl.DataFrame | None = None
    """The ``within`` and ``sample`` keys of each sample, and its row of the user's sheet."""

    @classmethod
    def read(
        cls, table: Table, roles: Roles, in_parts: bool = False, sheet: Table | None = None
    ) -> "Dataset":
        """Check a table and lay it out. ``in_parts`` leaves even a short lazy query unread."""
        table = table if isinstance(table, pl.LazyFrame) else to_polars(table).clone()
        with reading():
            schema = table.collect_schema()
            sheet = None if sheet is None else sheet_for(sheet, roles, schema)
            check_columns(schema, roles.sample)
            check_columns(schema if sheet is None else {**sheet.schema, **schema}, roles.columns)
            # The sheet's covariates wait until the samples are known.
            in_rows = tuple(name for name in roles.covariates if name in schema)
            dataset = cls._lay_out(table, replace(roles, covariates=in_rows), in_parts, sheet)
        if not dataset.strata:
            raise DataError("The data have no rows. Check any filter or join that made them.")
        for levels in pl.concat(data.key for data in dataset.strata):
            if levels.dtype in (pl.String, pl.Categorical):
                check_text(levels.name, tuple(dict.fromkeys(levels)), True, False)
        return dataset._with_covariates(roles, sheet)

    @classmethod
    def _lay_out(
        cls,
        table: pl.DataFrame | pl.LazyFrame,
        roles: Roles,
        in_parts: bool,
        sheet: pl.DataFrame | None,
    ) -> "Dataset":
        query, schema = table.lazy(), table.collect_schema()
        own_columns = [name for name in roles.columns if name in schema]
        if isinstance(table, pl.DataFrame):
            used, files = pick(table, own_columns), FileStamps()
            rows: InputRows = FrameRows(table)
        else:
            files = FileStamps.of(scanned_paths(query))
            if not is_in_memory(query):
                height = query.select(pl.len()).collect(engine="streaming").item()
                if height > ROWS_IN_MEMORY or in_parts:
                    scanned = with_row_columns(query, sheet, roles)
                    strata, rows = (
                        survey(scanned, roles, height, files),
                        ScannedRows(schema.names()),
                    )
                    return cls(roles, strata, query, scanned.select(roles.columns), rows, files)
            used = query.select(own_columns).collect()
            rows = CollectedRows(used, query, files)
        used = with_row_columns(used, sheet, roles)
        return cls(roles, lay_out(used, roles), query, used.lazy(), rows, files)

    def _with_covariates(self, roles: Roles, sheet: pl.DataFrame | None) -> "Dataset":
        """Give each stratum the covariates that its genes share, from the data and the sheet."""
        tables = [data.samples for data in self.strata]
        if sheet is not None:
            samples = (data.with_key(pick(data.samples, roles.sample)) for data in self.strata)
            sheet = matched_rows(sheet, pl.concat(samples))
            names = [name for name in roles.covariates if name not in self.roles.covariates]
            added, start = pick(sheet, names), 0
            for index, table in enumerate(tables):
                tables[index] = table.hstack(added.slice(start, table.height))
                start += table.height
        strata = [d.with_covariates(t, roles) for d, t in zip(self.strata, tables, strict=True)]
        return replace(self, roles=roles, strata=strata, sheet=sheet)

    @property
    def source(self) -> pl.LazyFrame:
        """The input as if it had been joined with the sheet."""
        return self.table if self.sheet is None else joined(self.table, self.sheet)

    def each(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        """Map a function over tasks, of which there is one for each stratum."""
        rows = [int(data.rows.sum()) for data in self.strata]
        return on_threads(function, tasks, is_worth_threads(rows))

    def look_up(
        self, data: StratumData, keys: pl.DataFrame, values: Sequence[str | pl.Expr]
    ) -> pl.DataFrame | None:
        """Give other columns or expressions at each row of ``keys``, if the keys determine them."""
        if self.roles.sample and all(name in keys for name in self.roles.sample):
            keys = pick(keys, [name for name in keys.columns if name in self.roles.keys])
        with reading(f"Looking up {listing([str(v) for v in values])} in the data"):
            check_columns(self.source.collect_schema(), [v for v in values if isinstance(v, str)])
            wanted = [pl.col(v) if isinstance(v, str) else v for v in values]
            named = {f"tidygene value {i}": column for i, column in enumerate(wanted)}
            query = self._holding([*data.key.columns, *keys.columns], wanted)
            query = query.select(*data.key.columns, *keys.columns, **named)
            distinct = matching(query, data.key).unique().head(20 * keys.height + 100_000)
            found = distinct.collect(engine="streaming")
        key = encode(keys)
        position = positions_in(keys[key.first], pick(found, keys.columns))
        rows = np.flatnonzero(position >= 0)
        if (np.bincount(position[rows], minlength=len(key)) != 1).any():
            return None
        row_of_key = rows[np.argsort(position[rows])]
        return pick(found, list(named))[row_of_key[key.codes()]]

    def _holding(self, keys: Sequence[str], values: Sequence[pl.Expr]) -> pl.LazyFrame:
        """Choose the table that has these columns and is the quickest to read."""
        names = {*keys, *(name for value in values for name in value.meta.root_names())}
        if self.sheet is not None and names <= set(self.sheet.columns):
            return self.sheet.lazy()
        self.files.check()
        return self.table if names <= set(self.table.collect_schema()) else self.source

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
        if taken := [name for name in names if name in self.table.collect_schema()]:
            raise DataError(
                f"The data already have the column {listing(taken)}. Rename or drop it."
            )
