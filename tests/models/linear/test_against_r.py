"""Linear models against R's results on the shipped studies, which tests/r/generate.R wrote."""

import numpy as np
import polars.selectors as cs
import pytest
from agreement import ITERATIVE, KEYS, assert_agree, assert_close
from r.inputs import arrays, counts, repeats, two_genes
from r.tables import ARRAY_MODEL, COUNT_MODEL, from_r, models_of

import tidygene as tg


def lm(model):
    formula = from_r("models", model=model).item()
    return tg.lm(two_genes(), formula, weights="w" if model == "weights" else None, **KEYS)


@pytest.fixture(scope="module")
def fit():
    return tg.lm(arrays(), ARRAY_MODEL, **KEYS)


@pytest.fixture(scope="module")
def expressed():
    return tg.filter_expressed(counts(), COUNT_MODEL, **KEYS)


@models_of("lm_tidy")
def test_lm_tidy(model):
    table, expected = lm(model).tidy(), from_r("lm_tidy", model=model)
    assert table.height == expected.height
    assert_agree(table, expected)


@models_of("lm_glance")
def test_lm_glance(model):
    assert_agree(lm(model).glance(), from_r("lm_glance", model=model))


@models_of("lm_augment")
def test_lm_augment(model):
    assert_agree(lm(model).augment(), from_r("lm_augment", model=model))


@models_of("lm_nested")
def test_lm_nested_f(model):
    assert_agree(lm(model).anova("~ age"), from_r("lm_nested", model=model))


@models_of("lm_type_2")
def test_lm_type_2_anova(model):
    assert_agree(lm(model).anova(), from_r("lm_type_2", model=model))


def test_longley_is_as_accurate_as_in_r():
    formula = "employed ~ prices + gnp + unemployed + forces + people + year"
    assert_agree(tg.lm(from_r("longley"), formula).tidy(), from_r("longley_tidy"))


def test_prior(fit):
    expected = from_r("prior")
    np.testing.assert_allclose(fit.moderate().prior()[expected.columns], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("name", "moderate", "tidy"),
    [
        ("moderated", {}, {}),
        ("trend", {"trend": True}, {}),
        ("threshold", {}, {"threshold": 0.2}),
        ("log_odds", {}, {"log_odds": True}),
    ],
)
def test_moderated_t(fit, name, moderate, tidy):
    assert_agree(fit.moderate(**moderate).tidy("lineage", **tidy), from_r(name))


def test_moderated_t_with_weights():
    weighted = tg.lm(arrays(), ARRAY_MODEL, weights="w", **KEYS)
    assert_agree(weighted.moderate().tidy("lineage"), from_r("weighted"))


def test_moderated_f(fit):
    assert_agree(fit.moderate().anova("~ sex"), from_r("moderated_f"))


@pytest.mark.parametrize(("name", "trend"), [("robust", False), ("robust_trend", True)])
def test_robust_moderation(fit, name, trend):
    assert_close(fit.moderate(trend=trend, robust=True).tidy("lineage"), from_r(name))


@pytest.mark.parametrize("method", ["BH", "BY", "holm", "bonferroni", "qvalue"])
def test_adjusted_p_values(fit, method):
    expected = from_r("adjusted").select("gene", p_adjusted=method)
    table = fit.moderate().tidy("lineage", adjust=method)
    assert_agree(table, expected)
    assert_agree(table.select("gene", p_adjusted=tg.expr.p_adjust("p_value", method)), expected)


def test_array_weights():
    weighted = tg.lm(arrays(), ARRAY_MODEL, sample_weights=True, **KEYS)
    assert_agree(weighted.samples(), from_r("sample_weights"), rel=0.02)


def test_duplicate_correlation():
    blocked = tg.lm(repeats(), ARRAY_MODEL, block="donor", **KEYS).moderate()
    correlation = blocked.prior().select(cs.contains("correlation")).item()
    assert correlation == pytest.approx(from_r("block_correlation").item(), abs=0.005)
    assert_close(blocked.tidy("lineage"), from_r("block"))


def test_voom(expressed):
    voom = tg.voom(expressed, COUNT_MODEL, span=0.5, **KEYS)
    assert_agree(voom.augment(), from_r("voom_weights"), **ITERATIVE)
    assert_agree(voom.moderate().tidy("condition"), from_r("voom"), **ITERATIVE)
