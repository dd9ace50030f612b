"""A user's table, as panels, with the way back to its rows and other columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from tidygene.data.changes import FileStamps, changed_query
from tidygene.data.convert import Table, to_polars
from tidygene.data.keys import encode, positions_in
from tidygene.data.lazy.plan import is_in_memory, scanned_paths
from tidygene.data.lazy.survey import survey
from tidygene.data.memory import lay_out, strata
from tidygene.data.roles import Roles, check_columns, pick, select, with_plain_names
from tidygene.data.stratum import StratumData
from tidygene.data.variables import check_text, measure
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.errors import DataError, listing, quote
from tidygene.parallel import Result, Task, on_threads

ROWS_IN_MEMORY = 5_000_000
"""A lazy query with more rows is read a part at a time."""


@contextmanager
def reading(what: str = "The lazy query given as data") -> Iterator[None]:
    """Report the failure of a user's lazy query as ours."""
    try:
        yield
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"{what} failed.\n{error}") from error
    except pl.exceptions.PanicException as error:
        raise DataError(
            f"{what} failed. If a file has been rewritten, scan it again and fit again."
        ) from error


def _is_worth_threads(rows: Sequence[int]) -> bool:
    """Strata too small for threads to share their genes take a thread each, unless tiny."""
    return 80_000 < max(rows, default=0) < min(sum(rows) / 3, 1_000_000)


def _sorting_order(frame: pl.DataFrame) -> pl.Series:
    frame = with_plain_names(frame)
    return frame.select(pl.arg_sort_by(frame.columns)).to_series()


@dataclass(frozen=True)
class Dataset:
    """The input of one analysis."""

    source: pl.DataFrame | pl.LazyFrame
    roles: Roles
    strata: Sequence[StratumData]
    held: pl.DataFrame | None
    """The columns that are used, if they are in memory."""
    files: FileStamps

    @classmethod
    def read(cls, data: Table, roles: Roles, in_parts: bool = False) -> "Dataset":
        """Check a table and lay it out. ``in_parts`` leaves even a short lazy query unread."""
        source = data if isinstance(data, pl.LazyFrame) else to_polars(data).clone()
        held: pl.DataFrame | None = None
        files = FileStamps({})
        if isinstance(source, pl.DataFrame):
            check_columns(source.schema, roles.columns)
            held = pick(source, roles.columns)
        else:
            with reading():
                check_columns(source.collect_schema(), roles.columns)
                files = FileStamps.of(scanned_paths(source))
                scans = not is_in_memory(source)
                rows = source.select(pl.len()).collect(engine="streaming").item() if scans else 0
                if not scans or (rows <= ROWS_IN_MEMORY and not in_parts):
                    held = select(source, roles.columns).collect()
                else:
                    for column in select(source, roles.measures).head(100_000).collect():
                        measure(column)
                    strata_data = survey(source, roles, rows, files)
        if held is not None:
            pieces = list(strata(held, roles))
            threaded = _is_worth_threads([frame.height for frame, _ in pieces])
            strata_data = on_threads(lambda piece: lay_out(*piece, roles), pieces, threaded)
        if not strata_data:
            raise DataError("The data have no rows. Check any filter or join that made them.")
        for name in roles.within:
            if strata_data[0].key.schema[name] in (pl.String, pl.Categorical):
                levels = tuple(
                    dict.fromkeys(stratum_data.key[name][0] for stratum_data in strata_data)
                )
                check_text(name, levels, True, False)
        return cls(source, roles, strata_data, held, files)

    def each(self, function: Callable[[Task], Result], strata: Sequence[Task]) -> list[Result]:
        """Map over something for each stratum."""
        rows = [int(data.rows.sum()) for data in self.strata]
        return on_threads(function, strata, self.held is not None and _is_worth_threads(rows))

    def look_up(
        self, data: StratumData, keys: pl.DataFrame, values: Sequence[str | pl.Expr]
    ) -> pl.DataFrame | None:
        """Other columns or expressions, at each row of ``keys``; None unless the keys fix them."""
        self.files.check()
        query, names = self.source.lazy(), [*data.key.columns, *keys.columns]
        with reading(f"Looking up {listing([str(v) for v in values])} in the data"):
            check_columns(query.collect_schema(), [v for v in values if isinstance(v, str)])
            wanted = [pl.col(v) if isinstance(v, str) else v for v in (*names, *values)]
            query = query.select(column.alias(str(i)) for i, column in enumerate(wanted))
            for i, level in enumerate(data.key):
                query = query.filter(pl.nth(i).is_in(level.implode()))
            found = query.unique().head(20 * keys.height + 100_000).collect(engine="streaming")
        key = encode(keys)
        position = positions_in(
            keys[key.first], pick(found, found.columns[data.key.width : len(names)])
        )
        if (np.bincount(position + 1, minlength=len(key) + 1)[1:] != 1).any():
            return None
        return pick(found, found.columns[len(names) :])[
            np.argsort(position)[-len(key) :][key.codes()]
        ]

    def gene_values(self, data: StratumData, value: str | pl.Expr, what: str) -> FloatArray:
        """A number for each gene, from a column or an expression. NaN where it is null."""
        found = self.look_up(data, data.genes, [value])
        if found is None:
            raise DataError(
                f"{what} must be the same in all rows of a gene, but {quote(value)} varies."
            )
        return measure(found.to_series().alias(str(value))).astype(np.float64)

    def null_covariates(self, names: Sequence[str]) -> pl.DataFrame:
        """The rows that have a response, but a null or NaN in one of these columns."""
        query = select((self.source if self.held is None else self.held).lazy(), self.roles.columns)
        schema = query.collect_schema()

        def is_null(name: str) -> pl.Expr:
            return (
                pl.col(name).fill_nan(None) if schema[name].is_float() else pl.col(name)
            ).is_null()

        if (
            self.held is not None
            and not self.held.select(pl.any_horizontal(is_null(n).any() for n in names)).item()
        ):
            return self.held.clear()
        with reading():
            rows = query.filter(
                pl.any_horizontal(map(is_null, names)), ~is_null(self.roles.measures[0])
            )
            return rows.collect(engine="streaming")

    def rows(self, numbers: IntArray) -> pl.DataFrame:
        """These rows of a table that is in memory, in ascending order, with all its columns."""
        assert self.held is not None
        source, held = self.source, self.held
        if isinstance(source, pl.LazyFrame):
            self.files.check()
            with reading():
                source = source.collect()
            again = pick(source, held.columns)
            if not again.equals(held):
                # A join may give its rows in another order each time.
                old, new = _sorting_order(held), _sorting_order(again)
                if not again[new].equals(held[old]):
                    raise changed_query()
                source = source[new.gather(old.arg_sort())]
        return source if len(numbers) == source.height else source[numbers]

    def check_unused(self, names: Sequence[str]) -> None:
        """Refuse to add a column that the table already has."""
        if taken := [name for name in names if name in self.source.collect_schema()]:
            raise DataError(
                f"The data already have the column {listing(taken)}. Rename or drop it."
            )
