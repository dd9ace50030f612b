"""Mixed models of public studies, against lme4 with Kenward and Roger's df."""

import polars as pl
import pytest
from agreement import ITERATIVE, KEYS, assert_agree

import tidygene as tg

CROSSED = "log_cpm ~ status * treatment + (1|individual) + (1|infection_date) + (1|master_mix)"


def fit_of(data, formula, theirs):
    return tg.lm(data.join(theirs.select("gene"), on="gene", how="semi"), formula, **KEYS)


def table_of(fit):
    return fit.tidy().join(fit.glance().select("gene", "log_lik"), on="gene")


def test_one_intercept_with_unbalanced_donors(study, reference):
    levels = pl.Enum(["NS", "GAG-", "GAG+", "LIPO5"])
    data, theirs = study("vac18").cast({"stimulation": levels}), reference("vac18_mixed")
    fit = fit_of(data, "expression ~ stimulation + (1 | subject)", theirs)
    assert_agree(table_of(fit), theirs, **ITERATIVE)


def test_three_crossed_intercepts(study, reference):
    theirs = reference("tuberculosis_crossed")
    fit = fit_of(tg.log_cpm(study("tuberculosis"), "count", **KEYS), CROSSED, theirs)
    assert_agree(table_of(fit), theirs, **ITERATIVE)
    assert_agree(fit.variance_components(), reference("tuberculosis_components"), **ITERATIVE)


def test_a_correlated_slope_agrees_or_has_a_higher_likelihood(study, reference):
    theirs = reference("endotoxin_slope")
    fit = fit_of(study("endotoxin"), "expression ~ treatment * hours + (hours | subject)", theirs)
    ours = table_of(fit)
    gain = theirs.join(ours, on=["gene", "term"], maintain_order="left").select(
        pl.col("log_lik_right") - pl.col("log_lik")
    )[:, 0]
    assert gain.min() == pytest.approx(0, abs=1e-8)
    assert (gain > 1e-6).mean() < 0.05
    assert_agree(ours, theirs.filter(gain <= 1e-6), **ITERATIVE)
