"""Charts of gene sets, variance components and comparisons within levels."""

import numpy as np
import polars as pl
import pytest
from charts import KEYS, NUMBER, charts_of, render, rows

import tidygene as tg


@pytest.fixture(scope="module")
def data():
    data = tg.datasets.simulate(80, 24)
    return data.with_columns(donor=(NUMBER - 1) // 4, visit=pl.format("v{}", (NUMBER - 1) // 2 % 2))


@pytest.fixture(scope="module")
def fit(data):
    return tg.lm(data, "expression ~ group + age + (1 | donor)", **KEYS).moderate()


@pytest.fixture(scope="module")
def sets(fit):
    ranked = fit.tidy("group").sort("statistic")["gene"].to_list()
    return {"constructor": ranked[-12:], "low": ranked[:10], "even": ranked[4::8]}


def test_every_chart_draws_a_mixed_fit(fit, data):
    for chart in [*charts_of(fit, data.head(1)), tg.plot.shrinkage(fit)]:
        assert rows(chart).height


@pytest.mark.parametrize("test", ["fry", "camera", "overlap"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_the_top_sets_of_each_effect(data, fit, sets, test, is_mixed):
    fit = fit if is_mixed else tg.lm(data, "expression ~ group + age", **KEYS)
    table = fit.gene_sets(sets, ["group", "age"], test=test)
    chart = tg.plot.gene_sets(table, n=2)
    best = table.sort("p_value", maintain_order=True).group_by("term").head(2)
    drawn = rows(chart).sort("panel", "p_value")
    np.testing.assert_allclose(drawn["p_value"], best.sort("term", "p_value")["p_value"], rtol=1e-5)
    assert "constructor" in render(chart)


def test_a_barcode_ranks_the_members(fit, sets):
    table = fit.top("group", n=None)
    chart = tg.plot.barcode(table, sets, "low")
    assert set(rows(chart)["gene"]) == set(sets["low"])
    assert rows(chart)["rank"].max() <= 12
    curve = rows(chart, "curve")["enrichment"]
    assert curve[0] > 5 > 0.01 > curve[-1]
    even = rows(tg.plot.barcode(table, sets["even"]), "curve")["enrichment"]
    np.testing.assert_allclose(even, 1, atol=0.3)
    for name, message in [(None, "Name the set"), ("lwo", "no set")]:
        with pytest.raises(tg.TidygeneError, match=message):
            tg.plot.barcode(table, sets, name)


def test_a_barcode_asks_for_the_table_of_all_genes(fit, sets):
    for table in (fit.gene_sets(sets, "group"), fit.tidy("group").sort("statistic").tail(12)):
        with pytest.raises(tg.TidygeneError, match="n=None"):
            tg.plot.barcode(table, sets, "low")


def test_shares_of_variance(fit):
    table = fit.variance_components()
    chart = tg.plot.variance_components(fit)
    medians = table.group_by("component", maintain_order=True).agg(pl.median("share"))
    np.testing.assert_allclose(rows(chart, "quartiles")["median"], medians["share"], atol=1e-5)
    assert rows(chart)["genes"].sum() == 160
    bars = rows(tg.plot.variance_components(table.head(6)))
    np.testing.assert_allclose(bars["high"] - bars["low"], table["share"][:6], atol=1e-5)
    np.testing.assert_allclose(bars.filter(component="residual")["high"], 1)


def test_each_level_of_by_gets_a_panel(data):
    table = tg.lm(data, "expression ~ group * visit", **KEYS).pairwise("group", by="visit")
    for shown in (table, table.sort("p_value").head(100)):
        drawn = rows(tg.plot.volcano(shown))
        assert set(drawn["panel"]) == {"v0 / treated - control", "v1 / treated - control"}
        assert set(drawn["gene"]) <= set(data["gene"])
