"""Turn a table with a row for each sample into the fields that charts of samples draw."""

from collections.abc import Sequence

import polars as pl

from tidygene.arguments import check_single_names
from tidygene.data.roles import pick
from tidygene.errors import DataError, quote, suggestion
from tidygene.plot._common import canvas
from tidygene.plot._common.variables import ChartVariable


def table_variable(
    table: pl.DataFrame, name: str | None, argument: str = "color"
) -> ChartVariable | None:
    """Read one of the samples' variables, if the chart's ``argument`` names one."""
    if name is None:
        return None
    check_single_names(**{argument: name})
    if name not in table.columns:
        raise DataError(
            f"The samples have no variable {quote(name)}, which must be a column that is the same "
            f"in all rows of a sample. {suggestion(name, table.columns)}"
        )
    return ChartVariable.of_column(table[name]).with_numbered_levels()


def sample_rows(
    table: pl.DataFrame, within: Sequence[str], sample: Sequence[str], hue: ChartVariable | None
) -> pl.DataFrame:
    """Give the fields ``panel`` and ``sample``, and for a hue ``color`` and ``color_label``."""
    rows = pl.DataFrame(
        {"panel": canvas.text(pick(table, within)), "sample": canvas.text(pick(table, sample))}
    )
    canvas.check_panels(rows["panel"].n_unique(), "Keep fewer strata.")
    return rows if hue is None else rows.with_columns(color=hue.values, color_label=hue.labels)


def sample_tips(sample: Sequence[str], hue: ChartVariable | None) -> dict[str, str]:
    """Give the titles of those fields, for `canvas.tooltips`."""
    return {"sample": canvas.title_of(*sample), "color_label": "" if hue is None else hue.title}
