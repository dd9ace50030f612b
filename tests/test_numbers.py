"""Ordinary inputs at the edges of floating point, and of what can be estimated."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from agreement import KEYS
from dense import assert_values, each_gene, long
from scipy import special, stats

import tidygene as tg
from tidygene.engine import tails

liberal = pytest.mark.filterwarnings("ignore:With under 10 residual df")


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


def test_a_statistic_just_below_zero_is_zero():
    for size in (1, 5000):
        statistic = np.full(size, -1e-12)
        for p in (tails.f_tail(statistic, 2, 5), tails.chi_square_tail(statistic, 1)):
            assert (p == 1).all()
    same = tg.glm_nb(long([3, 50, 17, 17, 3, 50], group=list("aaabbb")), "y ~ group").anova()
    assert same["statistic"].item() >= 0
    assert same["p_value"].item() == pytest.approx(1, abs=1e-5)


def test_tiny_p_values_keep_their_relative_accuracy():
    y = np.repeat([0.0, 1.0], 100) + 0.022 * np.sin(np.arange(200.0) ** 2)
    fit = tg.lm(long(y, group=np.repeat(["a", "b"], 100)), "y ~ group")
    p = stats.ttest_ind(y[:100], y[100:])[1]
    assert 1e-305 < p < 1e-290
    for table in (fit.tidy("group"), fit.anova(), fit.glance()):
        assert_values(table, {"p_value": p}, 1e-9)


@pytest.mark.parametrize("df", [1, 2, 3, 10, 200])
@pytest.mark.parametrize("df_residual", [1, 1.5, 2, 4.7, 36, 1e3, 1e5, np.inf])
def test_tabled_tails_agree_with_scipy(df, df_residual):
    statistic = np.concatenate(
        [[0], np.geomspace(1e-12, 1e300, 3000), np.linspace(0, 1400 / df**0.5, 3000) ** 1.01]
    )
    statistic = np.concatenate([statistic, np.linspace(0, 6, 2000)])
    if np.isinf(df_residual):
        expected = special.chdtrc(df, df * statistic)
    else:
        expected = special.fdtrc(df, df_residual, statistic)
    found, large = tails.f_tail(statistic, df, df_residual), expected > 1e-300
    np.testing.assert_allclose(found[large], expected[large], rtol=1e-9)
    assert (found[~large] <= 1.1e-300).all()


def test_tails_take_odd_values_among_usual_ones():
    t = np.append(np.linspace(-30, 30, 6000), [np.nan, np.inf, -np.inf, 2, 2, 2])
    df = np.append(np.full(6003, 7.5), [np.nan, 3, np.inf])
    with np.errstate(all="ignore"):  # as in every public call
        found = tails.t_tail(t, df)
    np.testing.assert_allclose(found, stats.t.sf(t, df), rtol=1e-9)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999, 0.999999])
def test_quantiles_agree_with_scipy(level):
    df = np.append(np.geomspace(1, 1e7, 2000), [np.inf, np.nan])
    expected = stats.t.isf((1 - level) / 2, df)
    np.testing.assert_allclose(tails.t_quantile(level, df), expected, rtol=1e-9)


def six(counts):
    return tg.glm_nb(long(counts, group=list("aaabbb")), "y ~ group")


def test_the_worked_example():
    counts = [1000, 400, 700, 2100, 3200, 1000]
    fit, null = six(counts), tg.glm_nb(long(counts), "y ~ 1")
    with pytest.warns(tg.TidygeneWarning, match="liberal"):
        lrt = fit.lrt("~ 1")
    for table, expected in [
        (null.glance(), {"theta": 2.319945, "log_lik": -48.500250}),
        (null.augment(), {".fitted": 1400}),
        (fit.glance(), {"theta": 5.918455, "log_lik": -45.444102}),
        (fit.tidy(), {"estimate": [6.551080, 1.098612]}),
        (lrt, {"statistic": 6.112296, "df": 1, "p_value": 0.013424}),
        (fit.anova("~ 1"), {"p_value": 0.056358}),
    ]:
        for name, value in expected.items():
            np.testing.assert_allclose(table[name], value, rtol=0, atol=5e-7, err_msg=name)


@pytest.mark.parametrize("counts", [[10, 10, 11, 20, 20, 21], [5] * 6])
def test_counts_with_little_spread_have_no_dispersion(counts):
    fit, totals = six(counts), np.array([sum(counts[:3]), sum(counts[3:])])
    assert fit.glance().select("dispersion", "theta", "status").row(0) == (0, np.inf, "ok")
    expected = {"estimate": np.log(totals[1] / totals[0]), "std_error": np.sqrt(sum(1 / totals))}
    assert_values(fit.tidy("group"), expected)
    assert 0 < fit.anova()["p_value"].item() <= 1


@liberal
def test_a_group_of_zeros_has_every_test_but_walds():
    fit = six([0, 0, 0, 50, 60, 90])
    for table in (fit.anova(), fit.lrt(), fit.tidy("group")):
        assert table["status"].item() == "separated"
        assert 0 < table["p_value"].item() < 0.05
    assert fit.wald().select("p_value", "status").row(0) == (None, "separated")
    for table in (fit.tidy("group"), fit.wald()):
        assert_values(table, {"log2_fold_change": np.log2((200 / 3 + 0.125) / 0.125)})


@pytest.mark.parametrize("large", [1e3, 1e9, 1e12])
def test_a_group_of_zeros_is_separated_at_any_depth(large):
    tidy = six(np.array([0, 0, 0, 1, 1, 1]) * large).tidy("group")
    assert tidy["status"].item() == "separated"
    assert_values(tidy, {"estimate": np.nan, "log2_fold_change": np.log2(8 * large + 1)})


@pytest.mark.parametrize(
    "counts", [[3, 5, 4, 6, 1e9, 5], [1e9, 1.1e9, 0.9e9, 2e9, 2.2e9, 1.7e9], [1e9] * 5 + [1e9 + 1]]
)
def test_huge_counts_converge(counts):
    tidy, means = six(counts).tidy(), np.reshape(counts, (2, 3)).mean(axis=1)
    assert (tidy["status"] == "ok").all()
    assert_values(tidy, {"estimate": np.log([means[0], means[1] / means[0]])})


COUNTS = np.random.default_rng(0).negative_binomial(5, 0.01, (30, 6)).astype(float)
each_count_model = pytest.mark.parametrize("model", [tg.voom, tg.glm_nb])


def fit_counts(model, counts, formula="y ~ group", **options):
    data = long(counts, group=list("aaabbb"), size=1e6).fill_nan(None)
    return model(data, formula, **options, **KEYS)


def changed(where, value):
    counts = COUNTS.copy()
    counts[where] = value
    return counts


@each_count_model
def test_an_all_zero_gene_has_a_status_and_changes_no_other(model):
    tidy = fit_counts(model, changed(0, 0)).tidy()
    assert (
        tidy.filter(gene=0).select("estimate", "p_value", "status").rows()
        == [(None, None, "all_zero")] * 2
    )
    without = fit_counts(model, COUNTS[1:]).tidy()
    assert_values(tidy[2:], without["estimate", "p_value", "p_adjusted"].to_dict())


@each_count_model
@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (changed(np.s_[:, 4], 0), "zero in 1 sample: .*4"),
        (changed((2, 3), -1), "negative"),
        (changed((2, 3), np.nan), "count is null"),
        (changed((2, 3), np.inf), "infinite"),
        (np.log2(COUNTS), "log values"),
        (COUNTS / COUNTS.sum(axis=0) * 1e6, "CPM or TPM"),
    ],
)
def test_what_is_not_counts_is_refused(model, counts, message):
    with pytest.raises(tg.TidygeneError, match=message):
        fit_counts(model, counts)


@each_count_model
def test_estimated_counts_are_accepted(model):
    assert fit_counts(model, COUNTS * 1.01).problems().is_empty()


@each_count_model
@pytest.mark.parametrize(
    "options", [{"normalize": None}, {"formula": "y ~ group + offset(log(size))"}]
)
def test_a_null_count_is_not_observed_unless_sizes_need_it(model, options):
    glance = fit_counts(model, changed((0, 3), np.nan), **options).glance()
    assert glance.select("nobs", "status").rows()[:2] == [(5, "ok"), (6, "ok")]


@each_count_model
def test_an_offset_that_is_not_a_log_is_refused(model):
    with pytest.raises(tg.TidygeneError, match=r"offset\(log"):
        fit_counts(model, COUNTS, "y ~ group + offset(size)")


def test_a_design_too_large_is_a_quick_error():
    data = pl.DataFrame({"y": np.arange(60_000.0), "probe": np.arange(60_000) // 2})
    with pytest.raises(tg.TidygeneError, match="limit is 2,000 coefficients"):
        tg.lm(data, "y ~ C(probe)")


def test_five_hundred_pairs_are_within_the_limit():
    y, index = np.random.default_rng(0).normal(size=(3, 1000)), np.arange(1000)
    data = long(y, donor=index // 2, time=index % 2)
    tidy = tg.lm(data, "y ~ C(donor) + time", **KEYS).tidy("time")
    assert_values(tidy, {"p_value": stats.ttest_rel(y[:, ::2], y[:, 1::2], axis=1)[1]})
