"""Read a table of results: which columns name the genes, and which make the panels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import polars as pl

from tidygene.arguments import Names, as_optional_names
from tidygene.data.convert import Table, to_polars
from tidygene.data.roles import check_columns, pick
from tidygene.data.text import is_text
from tidygene.errors import ArgumentError, DataError, listing, quote
from tidygene.plot._common.canvas import MOST_PANELS, check_panels, panels_of, text, title_of
from tidygene.plot._common.crowding import drawable
from tidygene.results.fit import Fit
from tidygene.results.glossary import COLUMNS

HEIGHT = "minus_log10_p"


@dataclass(frozen=True)
class ResultTable:
    """A table from ``tidy``, ``contrast``, ``anova`` or their like."""

    table: pl.DataFrame
    names: pl.DataFrame
    """Each row's ``gene`` in full, the ``name`` to set beside its point, and its ``panel``."""
    keys: pl.DataFrame
    """The columns that name the genes."""
    gene_title: str
    note: str

    @classmethod
    def read(cls, data: Table, by: Names, within: Names) -> "ResultTable":
        """Check the table, and find the keys that are not given."""
        table = as_frame(data, "tidy()", "p_value")
        chosen = as_optional_names("by", by)
        genes, strata = split_keys(table, chosen, within)
        terms, note = ["term"] if "term" in table.columns else [], ""
        if terms:
            intercept = text(pick(table, terms)).str.contains(r"^Intercept(\[.*\])?$")
            if intercept.any() and not intercept.all():
                table, note = table.filter(~intercept), "The intercept is left out."
        if terms and "comparison" in table:
            # Two terms may read alike in words, and must then keep their labels as well.
            distinct = table["comparison"].n_unique() == table.n_unique(["term", "comparison"])
            terms = ["comparison"] if distinct else ["term", "comparison"]
        keys = pick(table, genes)
        names = pl.DataFrame(
            {
                "gene": text(keys, "model"),
                "name": _short_names(keys, chosen or _most_readable(keys)),
                "panel": text(pick(table, strata + terms)),
            }
        )
        check_panels(names["panel"].n_unique(), 'Choose terms, as in tidy("group"), or filter.')
        return cls(table, names, keys, title_of(*genes) or "gene", note)

    @property
    def panels(self) -> list[str]:
        """The terms and strata, in order of first appearance."""
        return panels_of(self.names)

    @property
    def basis(self) -> str:
        """The column that decides significance."""
        return "p_adjusted" if "p_adjusted" in self.table else "p_value"

    def title(self, kind: str) -> str:
        """Make the chart's title. It names a lone panel, which has no header of its own."""
        panels = self.panels
        return f"{kind}: {panels[0]}" if len(panels) == 1 and panels[0] else kind

    def with_p_values(self) -> pl.DataFrame:
        """Give the ``names`` with ``p_value``, and with ``p_adjusted`` if the table has it."""
        return self.names.with_columns(map(self.numbers, dict.fromkeys(["p_value", self.basis])))

    def calls(self, effect: pl.Series, alpha: float) -> pl.Expr:
        """Call each row up, down or neither."""
        side = pl.when(effect > 0).then(pl.lit("up")).otherwise(pl.lit("down"))
        return pl.when(self.numbers(self.basis) < alpha).then(side).otherwise(pl.lit("neither"))

    def numbers(self, *choices: str) -> pl.Series:
        """The first of these columns that the table has."""
        name = next((name for name in choices if name in self.table.columns), None)
        if name is None:
            raise DataError(
                f"The table has no column {' or '.join(map(quote, choices))}. Pass the result of "
                "tidy(), contrast() or pairwise(). For that of anova(), try tg.plot.p_values."
            )
        column = self.table[name]
        if not column.dtype.is_numeric() and column.dtype != pl.Null:
            raise DataError(f"The column {quote(name)} must hold numbers, not {column.dtype}.")
        column = column.cast(pl.Float64).fill_nan(None)
        if name.startswith("p_") and not column.is_between(0, 1).all():
            raise DataError(
                f"The column {quote(name)} must be between 0 and 1, but runs from "
                f"{column.min()!r} to {column.max()!r}."
            )
        return column


def as_frame(data: Table, verb: str, *needed: str) -> pl.DataFrame:
    """Read what must be a table from this verb, with some rows and the needed columns."""
    if isinstance(data, Fit):
        raise ArgumentError(f"This chart takes a table, not a fit. Pass fit.{verb}.")
    table = to_polars(data)
    if lacking := [name for name in needed if name not in table]:
        raise DataError(
            f"The table has no column {listing(lacking)}, only {listing(table.columns, 8)}. "
            f"Pass the result of a verb such as fit.{verb}."
        )
    if table.is_empty():
        raise DataError("The table has no rows. Check any filter that made it.")
    return table


def with_heights(rows: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Add −log10 p, and count the p-values of zero, which go just above the others of a panel."""
    height, zero = -pl.col("p_value").log10(), pl.col("p_value") == 0
    ceiling = (height.filter(~zero).max().fill_null(300) * 1.05 + 1).over("panel")
    rows = rows.with_columns(pl.when(zero).then(ceiling).otherwise(height).alias(HEIGHT))
    return rows, rows.filter(zero).height


def with_results(rows: pl.DataFrame, *needed: str, noun: str = "row") -> tuple[pl.DataFrame, str]:
    """Keep the rows that have these results, of which there must be some, and note the others."""
    if_none = (
        f"No row has a value for {' and '.join(needed)}, so there is nothing to plot. See the "
        "status column. A test of several coefficients has no one effect: use tg.plot.p_values."
    )
    return drawable(rows, *needed, noun=noun, if_none=if_none)


def split_keys(
    table: pl.DataFrame, chosen: list[str], within: Names
) -> tuple[list[str], list[str]]:
    """Find the gene's columns and the stratum's. A verb puts both before its own columns."""
    keys = list(takewhile(lambda name: name not in COLUMNS, table.columns))
    keys = keys or [c.name for c in table if c.name not in COLUMNS and not c.dtype.is_float()]
    if within is None:
        cells = _cells(table, keys)
        strata = _strata(table, keys[: len(keys) - len(cells)]) + cells
        strata = [name for name in strata if name not in chosen]
    else:
        strata = as_optional_names("within", within)
    genes = list(dict.fromkeys([*(name for name in keys if name not in strata), *chosen]))
    check_columns(table.schema, [*genes, *strata])
    return genes, strata


def _most_readable(keys: pl.DataFrame) -> list[str]:
    """The shortest text that tells most genes apart, as a symbol does beside an ID; or else all."""
    if keys.width < 2:
        return keys.columns
    half = keys.n_unique() / 2
    lengths = {
        key.name: text(key.to_frame()).str.len_chars().sum()
        for key in keys
        if is_text(key) and key.n_unique() > half
    }
    return [min(lengths, key=lengths.__getitem__)] if lengths else keys.columns


def _short_names(keys: pl.DataFrame, chosen: Sequence[str]) -> pl.Series:
    """The chosen columns as a label. A gene that has no symbol goes by its other keys."""
    names = text(pick(keys, chosen), "model")
    others = [name for name in keys.columns if name not in chosen]
    if len(chosen) != 1 or not others:
        return names
    known = keys[chosen[0]].is_not_null() & (names.str.strip_chars() != "")
    return names.zip_with(known, text(pick(keys, others)))


def _cells(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """Find the factors of ``pairwise(by=)``: last keys whose few values genes repeat."""
    if "term" not in table or not text(pick(table, ["term"])).str.contains(" - ").all():
        return []
    for split in range(1, len(keys)):
        genes, cells = (pick(table, part).n_unique() for part in (keys[:split], keys[split:]))
        # Most genes have all the values, unless the table was filtered.
        if 1 < cells < min(genes, MOST_PANELS) and genes * 1.2 < pick(table, keys).n_unique():
            return list(keys[split:])
    return []


def _strata(table: pl.DataFrame, keys: Sequence[str]) -> list[str]:
    """The leading keys that are few in value, and across which the other keys repeat."""
    for split in range(len(keys) - 1, 0, -1):
        strata, genes = (pick(table, part).n_unique() for part in (keys[:split], keys[split:]))
        if strata == 1 or (
            strata <= min(genes, MOST_PANELS) and genes < pick(table, keys).n_unique()
        ):
            return list(keys[:split])
    return []
