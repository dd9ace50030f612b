"""On data from the hierarchical model, each estimator finds the prior."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same, assert_values
from dense import long
from scipy import stats

import tidygene as tg

GROUP = list("aaaabbbb")


@cache
def simulated(df_prior, unequal=False, trend=False, genes=12_000):
    """A frame of null genes, and each one's prior variance."""
    rng = np.random.default_rng(0)
    mean, peptides = rng.uniform(0, 100, (genes, 1)), rng.integers(1, 30, (genes, 1))
    prior = 0.25 * np.exp({False: 0 * mean, True: -mean / 50, "peptides": -peptides / 15}[trend])
    variance = (
        prior if np.isinf(df_prior) else prior * df_prior / rng.chisquare(df_prior, mean.shape)
    )
    y = mean + np.sqrt(variance) * rng.normal(size=(genes, 8))
    if unequal:
        y[rng.random(y.shape) < 0.25] = np.nan
    return long(y, group=GROUP, peptides=peptides), prior[:, 0]


def moderated(data, **options):
    return tg.lm(data, "y ~ group", **KEYS).moderate(**options)


def assert_uniform(table):
    p = table["p_value"].drop_nulls().to_numpy()
    assert stats.kstest(p, "uniform").pvalue > 0.001
    assert stats.binomtest((p < 0.01).sum(), len(p), 0.01).pvalue > 0.001


unequal_or_not = pytest.mark.parametrize("unequal", [False, True])
robust_or_not = pytest.mark.parametrize("robust", [False, True])
any_trend = pytest.mark.parametrize("trend", [False, True, "peptides"])


@pytest.mark.parametrize("df_prior", [3, 10])
@unequal_or_not
@any_trend
@robust_or_not
def test_the_prior_is_recovered_and_null_p_values_are_uniform(df_prior, unequal, trend, robust):
    data, variance = simulated(df_prior, unequal, trend)
    fit = moderated(data, trend=trend, robust=robust)
    assert fit.prior()["df_prior"].item() == pytest.approx(df_prior, rel=0.15)
    ratio = fit.glance()["sigma_prior"].to_numpy() ** 2 / variance
    assert np.nanmedian(ratio) == pytest.approx(1, abs=0.05)
    assert np.nanquantile(abs(np.log(ratio)), 0.9) < 0.1
    assert_uniform(fit.tidy("group"))


@unequal_or_not
@any_trend
@robust_or_not
def test_equal_variances_give_a_large_prior_df_and_valid_tests(unequal, trend, robust):
    fit = moderated(simulated(np.inf, unequal, trend)[0], trend=trend, robust=robust)
    assert fit.prior()["df_prior"].item() > 50
    tidy = fit.tidy("group", log_odds=True).filter(status="ok")
    assert np.isfinite(tidy["log_odds", "conf_low", "p_value"].to_numpy()).all()
    assert_uniform(fit.anova())


@robust_or_not
def test_an_infinite_prior_df_is_capped_at_the_pooled_df(robust):
    y = np.random.default_rng(1).normal(size=(50, 1)) * np.repeat([0, 1], 4) + [1, -1] * 4
    fit = moderated(long(y, group=GROUP), robust=robust)
    assert fit.prior()["df_prior"].item() == np.inf
    sigma = fit.prior()["sigma_prior"].item()
    assert robust or sigma == pytest.approx(np.sqrt(8 / 6))
    p = 2 * stats.t.sf(abs(y[:, 4] - y[:, 0]) / sigma * np.sqrt(2), 300)
    assert_values(fit.tidy("group"), {"df": 300, "p_value": p})
    assert_values(fit.anova(), {"p_value": p})


@unequal_or_not
@pytest.mark.parametrize("trend", [False, True])
@robust_or_not
def test_constant_and_empty_genes_stay_out_of_the_prior(unequal, trend, robust):
    data = simulated(4, unequal, trend, genes=500)[0]
    values = np.append(np.linspace(-0.1, 200, 50), np.nan)[:, None] * np.ones(8)
    idle = long(values, group=GROUP).with_columns(pl.col("gene") + 500)
    fit, alone = (
        moderated(rows, trend=trend, robust=robust)
        for rows in (pl.concat([data, idle], how="diagonal"), data)
    )
    assert_same(fit.tidy().filter(pl.col("gene") < 500), alone.tidy())
    assert fit.tidy().filter(pl.col("gene") >= 500)["p_value"].is_null().all()


@unequal_or_not
def test_robust_gives_outliers_less_prior_df_and_the_others_more(unequal):
    data = simulated(10, unequal)[0]
    data = data.with_columns(y=pl.when(pl.col("gene") < 200).then(pl.col("y") * 10).otherwise("y"))
    plain, robust = (moderated(data, robust=r).glance()["df_prior"] for r in (False, True))
    assert robust[:200].median() < 2
    assert plain[0] < 7 < robust[200:].median()


def test_the_posterior_and_the_threshold_follow_their_formulas():
    fit = tg.lm(simulated(4, True, genes=300)[0], "y ~ group", **KEYS)
    glance, own = fit.moderate().glance(), fit.tidy("group")
    d, d0, s, s0 = glance["df_residual", "df_prior", "sigma", "sigma_prior"].to_numpy().T
    error = own["std_error"].to_numpy() / s * np.sqrt((d0 * s0**2 + d * s**2) / (d0 + d))
    size, known = abs(own["estimate"].to_numpy()), ~np.isnan(error)
    p = stats.t.sf((size - 0.3) / error, d + d0) + stats.t.sf((size + 0.3) / error, d + d0)
    table = fit.moderate().tidy("group", threshold=0.3).filter(known)
    assert_values(table, {"std_error": error[known], "p_value": p[known]})


@unequal_or_not
@any_trend
@robust_or_not
@pytest.mark.parametrize("genes", [3, 4, 10])
def test_a_few_genes_are_enough(unequal, trend, robust, genes):
    fit = moderated(simulated(4, unequal, trend, genes)[0], trend=trend, robust=robust)
    tidy = fit.tidy("group", log_odds=True).filter(status="ok")
    assert tidy.height >= 3
    assert np.isfinite(tidy["p_value", "log_odds", "std_error"].to_numpy()).all()
