"""Read the tables that generate.R wrote."""

import polars as pl
import polars.selectors as cs
import pytest
from r.inputs import FOLDER

ARRAY_MODEL = "expression ~ lineage + age + sex"
COUNT_MODEL = "count ~ library_type + condition"


def from_r(name, **where):
    table = pl.read_csv(FOLDER / f"{name}.csv", infer_schema=False)
    text = cs.by_name("gene", "sample", "term", "model", "formula", "normalize", require_all=False)
    table = table.cast({~text: pl.Float64})
    return table.filter(**where).drop(*where) if where else table


def models_of(name):
    return pytest.mark.parametrize("model", from_r(name)["model"].unique(maintain_order=True))
