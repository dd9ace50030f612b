"""Compare tables. Whatever the absolute tolerance, p-values are compared by ratio."""

import numpy as np
import polars as pl
import polars.selectors as cs

KEYS = {"by": "gene", "sample": "sample"}
ITERATIVE = {"rel": 1e-4, "abs_": 1e-4}
"""The tolerance for results that R and we both reach by iterating."""


def assert_values(table, expected, rel=1e-7, abs_=1e-9):
    """Row by row. ``expected`` is a mapping of columns, or a list of rows, with NaN for null."""
    if isinstance(expected, list):
        expected = {name: [row[name] for row in expected] for name in expected[0]}
    for name, values in expected.items():
        column = table[name].cast(pl.Float64)
        assert not column.is_nan().any(), f"NaN in {name}"
        # Small p-values would pass any absolute tolerance.
        slack = 0 if name.startswith("p_") else abs_
        np.testing.assert_allclose(column.to_numpy(), values, rel, slack, err_msg=name)


def assert_same_numbers(ours, theirs, rel=1e-6):
    """The statuses, estimates and tests of two of our tables, whatever their keys and labels."""
    assert ours["status"].to_list() == theirs["status"].to_list()
    names = {"estimate", "std_error", "statistic", "p_value"} & set(theirs.columns)
    assert_values(ours, {name: theirs[name].to_numpy() for name in names}, rel, abs_=1e-7)


def paired(ours, theirs, on=None):
    """Our row for each of theirs, and theirs. The keys are by default their columns of text."""
    on = theirs.select(cs.string()).columns if on is None else on
    ours, theirs = (table.with_columns(pl.col(on).cast(pl.String)) for table in (ours, theirs))
    matched = theirs.select(on).join(ours, on=on, maintain_order="left")
    assert theirs.height > 0
    assert matched.select(on).equals(theirs.select(on)), "a row is missing or repeated"
    return matched, theirs


def assert_agree(ours, theirs, on=None, rel=1e-8, abs_=0.0, columns=None):
    """Every value that they have, and the same nulls, with rows matched by key."""
    ours, theirs = paired(ours, theirs, on)
    for name in columns or theirs.columns:
        assert ours[name].is_null().equals(theirs[name].is_null()), f"nulls of {name}"
        if ours[name].dtype.is_numeric():
            assert_values(ours, {name: theirs[name].cast(pl.Float64).to_numpy()}, rel, abs_)
        else:
            assert ours[name].to_list() == theirs[name].to_list(), name


def assert_same(ours, theirs, rel=1e-8, abs_=1e-10):
    """Two of our own tables, with their rows in any order."""
    assert ours.height == theirs.height
    keys = ("stratum", "gene", "sample", "term")
    assert_agree(ours, theirs, [key for key in keys if key in theirs.columns], rel, abs_)


def assert_close(ours, theirs, on=None):
    """For 99% of genes -log10 p within 0.02 + 2%, and nearly the same genes at FDR 0.05."""
    ours, theirs = paired(ours, theirs, on)
    assert ours["p_value"].is_null().equals(theirs["p_value"].is_null())
    a, b = (-np.log10(table["p_value"].drop_nulls().to_numpy()) for table in (ours, theirs))
    assert np.mean(abs(a - b) <= 0.02 + 0.02 * b) >= 0.99
    if "p_adjusted" in theirs.columns:
        a, b = ((table["p_adjusted"] < 0.05).fill_null(False) for table in (ours, theirs))
        assert (a & b).sum() >= 0.98 * (a | b).sum()
