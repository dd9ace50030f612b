"""A heatmap's strips, and its choice and order of samples."""

import numpy as np
import polars as pl
import pytest
from charts import KEYS, NUMBER, render, rows

import tidygene as tg


@pytest.fixture(scope="module")
def data():
    data = tg.datasets.simulate(6, 12).with_columns(batch=pl.format("b{}", NUMBER % 3))
    return data.with_columns(pl.col("expression") + 20 * (NUMBER % 3))


@pytest.fixture(scope="module")
def fit(data):
    return tg.lm(data, "expression ~ group", **KEYS)


def test_each_strip_shows_its_column(fit, data):
    chart = tg.plot.heatmap(fit, data, color=["batch", "group", "age"])
    for number, name in enumerate(["batch", "group", "age"]):
        strip = rows(chart, f"strip{number}").select("sample", "color")
        assert set(strip.rows()) == set(data.select("sample", name).rows())
    assert rows(chart, "strip0")["color"].is_sorted()
    assert render(chart).count('class="mark-group role-legend"') == 4
    assert rows(tg.plot.heatmap(fit, data, color=[]), "strip0").is_empty()


def test_chosen_samples_are_centred_among_themselves(fit, data):
    chosen = data.filter(batch="b1")
    centered = chosen.with_columns(pl.col("expression") - pl.mean("expression").over("gene"))
    names = chosen["sample"].unique().sort(descending=True).to_list()
    for samples in (chosen, names):
        drawn = rows(tg.plot.heatmap(fit, data, samples=samples, scale=False, color=[]))
        both = drawn.join(centered, on=["gene", "sample"])
        assert drawn.height == both.height == 24
        np.testing.assert_allclose(both["value"], both["expression"], atol=1e-4)
    assert drawn["sample"].unique(maintain_order=True).to_list() == names
    with pytest.raises(tg.DataError, match=r'no sample "sample1".*Did you mean'):
        tg.plot.heatmap(fit, data, samples=["sample1"])


def test_clustering_finds_a_batch_that_the_model_lacks(fit, data):
    order = rows(tg.plot.heatmap(fit, data, cluster_samples=True), "strip0")["sample"]
    batches = order.replace(dict(data.select("sample", "batch").rows()))
    assert batches.rle().len() == 3
