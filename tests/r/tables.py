"""Read the tables that generate.R wrote."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from r.inputs import FOLDER

ARRAY_MODEL = "expression ~ lineage + age + sex"
COUNT_MODEL = "count ~ library_type + condition"
ITERATIVE = {"relative": 1e-4, "absolute": 1e-4}


def from_r(name, **where):
    table = pl.read_csv(FOLDER / f"{name}.csv", infer_schema=False)
    text = cs.by_name("gene", "sample", "term", "model", "formula", "normalize", require_all=False)
    table = table.cast({~text: pl.Float64})
    return table.filter(**where).drop(*where) if where else table


def models_of(name):
    return pytest.mark.parametrize("model", from_r(name)["model"].unique(maintain_order=True))


def matched(ours, expected):
    """Our row for each of R's."""
    keys = expected.select(cs.string())
    assert keys.height > 0
    rows = keys.join(ours.cast(keys.schema), on=keys.columns, maintain_order="left")
    assert rows.select(keys.columns).equals(keys), "a row of R's is missing or repeated"
    return rows


def assert_agree(ours, expected, relative=1e-8, absolute=0.0):
    rows = matched(ours, expected)
    for column in expected.select(cs.numeric()):
        # Small p-values would pass any absolute tolerance.
        tolerance = 0 if column.name.startswith("p_") else absolute
        np.testing.assert_allclose(
            rows[column.name], column, rtol=relative, atol=tolerance, err_msg=column.name
        )


def assert_close(ours, expected):
    """For methods whose details are open: 99% of -log10 p within 0.02 + 2%."""
    found = np.log10(matched(ours, expected)["p_value"].to_numpy())
    near = np.isclose(found, np.log10(expected["p_value"].to_numpy()), rtol=0.02, atol=0.02)
    assert near.mean() >= 0.99
