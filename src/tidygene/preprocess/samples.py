"""What the helpers that compare samples share: reading the data, and tables by sample."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Required, TypedDict

import polars as pl

from tidygene.arguments import Names
from tidygene.data.convert import Table, reading
from tidygene.data.dataset import Dataset
from tidygene.data.roles import pick
from tidygene.data.stratum import Unfitted
from tidygene.engine.arrays import FloatArray
from tidygene.formula.parse import Formula
from tidygene.models.analysis import Analysis
from tidygene.results import tables

SampleColumns = Mapping[str, FloatArray]
"""A value for each sample of a stratum, by column name."""


class LayoutArguments(TypedDict, total=False):
    """The arguments that say where a helper's genes and samples are, for its overloads."""

    by: Required[Names]
    sample: Required[Names]
    within: Names
    sheet: Table | None
    executor: Executor | None


def read_by_sample(
    helper: str,
    data: Table,
    formula: Formula,
    by: Names,
    sample: Names,
    within: Names,
    sheet: Table | None,
    executor: Executor | None = None,
) -> Analysis:
    """Check and lay out the data of a helper that needs both genes and samples."""
    analysis = Analysis.read(data, formula, by, sample, within, sheet=sheet, executor=executor)
    analysis.needs_samples(helper)
    return analysis


def sample_table(dataset: Dataset, strata: Sequence[SampleColumns | Unfitted]) -> pl.DataFrame:
    """Make a row for each sample, with its keys and its stratum's columns. NaN becomes null."""
    parts = []
    for data, columns in zip(dataset.strata, strata, strict=True):
        samples = pick(data.samples, dataset.roles.sample)
        named = {} if isinstance(columns, Unfitted) else columns
        series = [pl.Series(name, values, nan_to_null=True) for name, values in named.items()]
        parts.append(tables.keyed([*tables.stratum_keys(data, samples.height), *samples], series))
    return tables.stack(parts)


def sample_variables(dataset: Dataset) -> pl.DataFrame:
    """Give the keys of a `sample_table`, and every column that is constant within each sample."""
    roles, schema = dataset.roles, dataset.table.collect_schema()
    keys, unwanted = [*roles.within, *roles.sample], {*roles.keys, *roles.measures}
    columns = {
        name: pl.nth(position)
        for position, (name, dtype) in enumerate(schema.items())
        if name not in unwanted and dtype != pl.Object
    }
    # Comparing hashes serves any dtype and nulls, and holds no more than a row for each sample.
    agrees = {f"tidygene {n}": c.hash().min() == c.hash().max() for n, c in columns.items()}
    in_data = [name for name in keys if name in schema]  # a stratum may be in the sheet alone
    query = dataset.table.group_by(in_data).agg(*(c.first() for c in columns.values()), **agrees)
    dataset.files.check()
    with reading():
        found = query.collect(engine="streaming")
    constant = [name for name in columns if found[f"tidygene {name}"].all()]
    table = sample_table(dataset, [{}] * len(dataset.strata))
    for more, on in ((pick(found, [*in_data, *constant]), in_data), (dataset.sheet, keys)):
        if more is not None:
            table = table.join(more, on=on, how="left", maintain_order="left")
    return table
