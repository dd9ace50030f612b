"""Ordinary inputs at the edges of floating point, and of what can be estimated."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_values
from dense import each_gene, long
from scipy import stats

import tidygene as tg


def exact_least_squares(x, y):
    """The coefficients and their standard errors, in rational arithmetic."""
    x, y = (np.vectorize(Fraction, otypes=[object])(a) for a in (x, y))
    width = x.shape[1]
    rows = np.column_stack([x.T @ x, np.eye(width, dtype=int), x.T @ y])
    for j in range(width):
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    residuals = y - x @ rows[:, -1]
    variances = np.diag(rows[:, width:-1]) * (residuals @ residuals) / (len(y) - width)
    return {"estimate": rows[:, -1].astype(float), "std_error": np.sqrt(variances.astype(float))}


@pytest.mark.parametrize("value", [0.1, 0, 1e9 / 3])
@pytest.mark.parametrize("formula", ["y ~ x + group", "y ~ 0 + group + x", "y ~ donor + group"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_constant_gene_is_never_significant(value, formula, weights):
    rng, index = np.random.default_rng(0), np.arange(20)
    y = rng.normal(size=(20, 20))
    y[:2], y[1, 0] = value, np.nan
    sheet = {
        "group": np.where(index % 2, "b", "a"),
        "donor": np.char.add("d", (index // 2).astype(str)),
    }
    data = long(y, x=rng.normal(size=20), w=rng.uniform(1, 9, y.shape), **sheet)
    fit = tg.lm(data, formula, weights=weights, **KEYS)
    for table in (fit.tidy(), fit.anova(), fit.lrt(), fit.glance(), fit.moderate().tidy()):
        constant = table.filter(pl.col("gene") < 2)
        assert (constant["status"] == "constant").all()
        assert constant["p_value"].is_null().all()


def test_genes_with_little_data_keep_what_they_can_estimate():
    nan = np.nan
    y = [[nan] * 6, [1, nan, nan, 3, nan, nan], [1, 2, 3, 5, 6, 7]]
    data = long(np.array(y), group=list("aaabbb"), dose=[[1.0], [2.0], [3.0]])
    empty, little, flat = each_gene(tg.lm(data, "y ~ group + dose", **KEYS).tidy()).values()
    assert empty["status"].to_list() == ["no_data"] * 3
    assert_values(empty, {"estimate": nan, "p_value": nan, "nobs": 0})
    assert little["status"].to_list() == ["not_estimable", "no_residual_df", "not_estimable"]
    assert_values(little, {"estimate": [nan, 2, nan], "p_value": nan})
    assert flat["status"].to_list() == ["not_estimable", "ok", "not_estimable"]
    assert_values(flat[1], {"estimate": 4, "p_value": stats.ttest_ind([1, 2, 3], [5, 6, 7])[1]})


def test_without_the_baseline_the_other_comparisons_stand():
    data = long(np.array([np.nan, np.nan, 1, 2, 5, 7]), group=list("aabbcc"))
    fit = tg.lm(data, "y ~ group", **KEYS)
    assert_values(fit.tidy(), {"estimate": np.nan})
    p = stats.ttest_ind([1, 2], [5, 7])[1]
    assert_values(fit.pairwise("group"), {"estimate": [np.nan, np.nan, 4.5]})
    assert_values(fit.anova(), {"df": 1, "p_value": p})


LONGLEY = np.array(
    [
        [60323, 83.0, 234289, 2356, 1590, 107608, 1947],
        [61122, 88.5, 259426, 2325, 1456, 108632, 1948],
        [60171, 88.2, 258054, 3682, 1616, 109773, 1949],
        [61187, 89.5, 284599, 3351, 1650, 110929, 1950],
        [63221, 96.2, 328975, 2099, 3099, 112075, 1951],
        [63639, 98.1, 346999, 1932, 3594, 113270, 1952],
        [64989, 99.0, 365385, 1870, 3547, 115094, 1953],
        [63761, 100.0, 363112, 3578, 3350, 116219, 1954],
        [66019, 101.2, 397469, 2904, 3048, 117388, 1955],
        [67857, 104.6, 419180, 2822, 2857, 118734, 1956],
        [68169, 108.4, 442769, 2936, 2798, 120445, 1957],
        [66513, 110.8, 444546, 4681, 2637, 121950, 1958],
        [68655, 112.6, 482704, 3813, 2552, 123366, 1959],
        [69564, 114.2, 502601, 3931, 2514, 125368, 1960],
        [69331, 115.7, 518173, 4806, 2572, 127852, 1961],
        [70551, 116.9, 554894, 4007, 2827, 130081, 1962],
    ]
)
NOISE, YEAR = np.sin(np.arange(16.0) ** 2), LONGLEY[:, -1]
DELICATE = {
    "large mean": (1e9 + NOISE, [np.arange(16.0) % 2, np.arange(16.0)], 1e-12),
    "years squared": (NOISE, [YEAR, YEAR**2], 1e-9),
    "Longley": (LONGLEY[:, 0], list(LONGLEY.T[1:]), 1e-10),
}


@pytest.mark.parametrize(("y", "columns", "rel"), DELICATE.values(), ids=DELICATE)
@pytest.mark.parametrize("route", ["shared", "holes", "own", "drop"])
def test_ill_conditioned_fits_keep_their_digits(y, columns, rel, route):
    seen = np.arange(16) != (3 if route == "holes" else -1)
    named = {f"x{i}": [x, x + (route == "own")] for i, x in enumerate(columns)}
    data = long(np.array([np.where(seen, y, np.nan), y]), **named)
    aliased = "drop" if route == "drop" else "null"
    tidy = tg.lm(data, f"y ~ {' + '.join(named)}", aliased=aliased, **KEYS).tidy()
    expected = exact_least_squares(np.column_stack([np.ones(16), *columns])[seen], y[seen])
    assert_values(tidy.filter(gene=0), expected, rel, 0)


def test_tiny_p_values_keep_their_relative_accuracy():
    y = np.repeat([0.0, 1.0], 100) + 0.022 * np.sin(np.arange(200.0) ** 2)
    fit = tg.lm(long(y, group=np.repeat(["a", "b"], 100)), "y ~ group")
    p = stats.ttest_ind(y[:100], y[100:])[1]
    assert 1e-305 < p < 1e-290
    for table in (fit.tidy("group"), fit.anova(), fit.glance()):
        assert_values(table, {"p_value": p}, 1e-9)


def test_a_design_too_large_is_a_quick_error():
    data = pl.DataFrame({"y": np.arange(60_000.0), "probe": np.arange(60_000) // 2})
    with pytest.raises(tg.TidygeneError, match="limit is 2,000 coefficients"):
        tg.lm(data, "y ~ C(probe)")


def test_five_hundred_pairs_are_within_the_limit():
    y, index = np.random.default_rng(0).normal(size=(3, 1000)), np.arange(1000)
    data = long(y, donor=index // 2, time=index % 2)
    tidy = tg.lm(data, "y ~ C(donor) + time", **KEYS).tidy("time")
    assert_values(tidy, {"p_value": stats.ttest_rel(y[:, ::2], y[:, 1::2], axis=1)[1]})
