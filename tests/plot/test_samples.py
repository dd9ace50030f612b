"""The charts of the samples show the numbers of the helpers, and stay small for many samples."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from agreement import assert_values
from charts import KEYS, NUMBER, render, rows

import tidygene as tg


@pytest.fixture(scope="module")
def counts():
    data = tg.datasets.simulate_counts(300, 8, changed=0.3).select(
        "gene", "sample", "count", "group"
    )
    return data.with_columns(plate=NUMBER % 2, lab=pl.lit("<b>one</b>"))


@pytest.fixture(scope="module")
def stable(counts):
    return tg.vst(counts, "count", **KEYS)


def test_any_two_components_of_a_table_with_shapes(stable):
    scores = tg.pca(stable, "vst", **KEYS)
    chart = tg.plot.samples(scores, color="group", shape="plate", components=(3, "PC1"))
    assert_values(rows(chart), {"pc1": scores["PC3"], "pc2": scores["PC1"]}, rel=1e-5)
    assert rows(chart)["shape"].to_list() == scores["plate"].cast(pl.String).to_list()
    assert f"PC3 ({scores['PC3_share'][0]:.0%})" in render(chart)


@pytest.mark.parametrize("model", [tg.glm_nb, tg.voom])
def test_a_fits_counts_are_stabilised_with_its_formula(counts, model):
    scores = tg.pca(tg.vst(counts, "count ~ group", **KEYS), "vst", genes=50, **KEYS)
    drawn = rows(tg.plot.samples(model(counts, "count ~ group", **KEYS), top=50, components=(1, 4)))
    assert_values(drawn, {"pc1": scores["PC1"], "pc2": scores["PC4"]}, rel=1e-5)


def test_a_tables_strata_are_panels(stable):
    scores = tg.pca(stable, "vst", within="group", **KEYS)
    for chart in (
        tg.plot.samples(scores),
        tg.plot.samples(scores.select("sample", pl.exclude("sample")), within="group"),
    ):
        assert [panel.split()[0] for panel in rows(chart)["panel"]] == scores["group"].to_list()
        assert rows(chart)["sample"].to_list() == scores["sample"].to_list()


def test_library_sizes_are_drawn_smallest_first(counts):
    sheet = counts.select("sample", "lab").unique()
    chart = tg.plot.library_sizes(counts.drop("lab"), "count", sheet=sheet, color="lab", **KEYS)
    totals = counts.group_by("sample").agg(pl.sum("count")).sort("count")
    assert rows(chart).select("sample", "size").rows() == totals.rows()
    assert "&lt;b&gt;one" in render(chart)


def test_boxes_are_the_observed_values_quantiles(stable):
    holed = stable.with_columns(vst=pl.when(pl.col("count") > 20, NUMBER > 1).then("vst"))
    chart = tg.plot.distributions(holed, "vst", color="plate", **KEYS)
    expected = holed.group_by("plate", "sample").agg(
        p25=pl.quantile("vst", 0.25, "linear"), missing=pl.col("vst").is_null().mean()
    )
    assert_values(rows(chart), expected.sort("plate", "sample")["p25", "missing"].to_dict(), 1e-5)
    assert "to 100% of the genes" in render(chart)


def test_distances_are_euclidean_and_similar_samples_are_neighbours(stable):
    chart = tg.plot.distances(stable, "vst", genes=None, color="group", **KEYS)
    values = stable.pivot("sample", index="gene", values="vst")
    cells = rows(chart)
    expected = [np.linalg.norm(values[a] - values[b]) for a, b in cells["first", "second"].rows()]
    assert len(expected) == 8 * 7
    assert_values(cells, {"distance": expected}, rel=1e-5)
    assert rows(chart, "strip")["color"].rle_id().max() == 1
    assert "sample1" in render(chart)


def test_a_thousand_samples_are_reduced_before_they_are_drawn():
    data = tg.datasets.simulate(20, 1000)
    assert rows(tg.plot.distributions(data, "expression", **KEYS)).height == 1000
    (records,) = tg.plot.distances(data, "expression", **KEYS).data.values()
    assert len(records) == 100 * 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": (1, 6)}, 'no component "PC6"'),
        ({"components": 2}, "must be a pair"),
        ({"components": (2, 2)}, "two different"),
        ({"color": "count"}, "same in all rows of a sample"),
        ({"shape": "sample"}, "has 8"),
        ({"top": 100}, "genes="),
    ],
)
def test_mistakes_are_named(stable, options, message):
    with pytest.raises(tg.TidygeneError, match=message):
        tg.plot.samples(tg.pca(stable, "vst", **KEYS), **options)


def test_numbered_batches_are_coloured_as_levels_and_other_numbers_are_not(stable):
    data = stable.with_columns(run=pl.when(NUMBER > 2).then(9 + NUMBER % 2), age=NUMBER + 20)
    for source in (tg.pca(data, "vst", **KEYS), tg.lm(data, "vst ~ group", **KEYS)):
        assert rows(tg.plot.samples(source, color="run"))["color"].dtype == pl.String
        assert rows(tg.plot.samples(source, color="age"))["color"].dtype.is_numeric()
    boxes = rows(tg.plot.distributions(data, "vst", color="run", **KEYS))
    assert boxes["color"].to_list()[:6] == ["9"] * 3 + ["10"] * 3


@pytest.mark.parametrize(
    ("chart", "value"),
    [(tg.plot.library_sizes, "count"), (tg.plot.distributions, "vst"), (tg.plot.distances, "vst")],
)
def test_strata_in_a_sheet_and_an_executor(stable, chart, value):
    options = {"within": "group", "color": "plate", **KEYS}
    sheet = stable.select("sample", "group").unique()
    with ThreadPoolExecutor(2) as executor:
        drawn = chart(stable.drop("group"), value, sheet=sheet, executor=executor, **options)
    assert rows(drawn).equals(rows(chart(stable, value, **options)))
    with pytest.raises(tg.ArgumentError, match="color must be one column"):
        chart(stable, value, color=["group", "plate"], **KEYS)


def test_hidden_factors_are_drawn_by_name(stable):
    hidden = tg.hidden_factors(stable, "vst ~ group", 2, **KEYS)
    with pytest.raises(tg.DataError, match="Name two hidden factors"):
        tg.plot.samples(hidden)
    drawn = rows(tg.plot.samples(hidden, components=("hidden1", "hidden2")))
    assert_values(drawn, {"pc2": hidden["hidden2"]}, rel=1e-5)
