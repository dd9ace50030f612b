"""Counts at the edges of what can be estimated, and values that are not counts."""

import numpy as np
import pytest
from agreement import KEYS, assert_values
from dense import long

import tidygene as tg

liberal = pytest.mark.filterwarnings("ignore:With under 10 residual df")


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
