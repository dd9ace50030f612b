"""The means that `genes` draws are those of `predict`, on the scale of its points."""

import numpy as np
import polars as pl
import pytest
from charts import KEYS, NUMBER, notes, render, rows

import tidygene as tg


@pytest.fixture(scope="module")
def data():
    return tg.datasets.simulate(5, 24).with_columns(
        donor=(NUMBER - 1) // 2, part=(NUMBER - 1) // 2 % 2 == 1
    )


def test_curves_and_bands_are_predictions(data):
    fit = tg.lm(data, "expression ~ group * ns(age, 2)", **KEYS, within="part")
    gene = data["gene"][-1]
    drawn = rows(tg.plot.genes(fit, [gene, data["gene"][0]]), "fitted")
    drawn = drawn.filter(panel=f"{gene} / true")
    expected = fit.predict(drawn.select(age="x", group="color"), genes=gene).filter("part")
    assert drawn.height > 40
    np.testing.assert_allclose(
        drawn.select("fitted", "low", "high"),
        expected.select("estimate", "conf_low", "conf_high"),
        rtol=1e-5,
    )


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (tg.lm, "log2(count + 1) ~ group + offset(shift)", {}),
        (tg.lm, "log2(count + 1) ~ C(dose)", {}),
        (tg.lm, "log2(count + 1) ~ treated", {}),
        (tg.voom, "count ~ group", {}),
        (tg.glm_nb, "count ~ group", {}),
        (tg.glm_nb, "count ~ group", {"normalize": None}),
        (tg.glm_nb, "count ~ group + offset(shift)", {"normalize": "tmm"}),
        (tg.glm_nb, "count ~ group + offset(shift)", {"normalize": None}),
    ],
)
def test_means_are_on_the_scale_of_the_points(model, formula, options):
    treated = pl.col("group") == "treated"
    data = tg.datasets.simulate_counts(220, 8)
    data = data.with_columns(shift=2 + NUMBER / 50, treated=treated, dose=treated * 2.5)
    best = data.group_by("gene").agg(pl.min("count")).sort("count", "gene").tail(2)
    chart = tg.plot.genes(model(data, formula, **KEYS, **options), best)
    both = rows(chart).join(rows(chart, "fitted"), on=["panel", "x"])
    assert both.height == 16
    assert (both["low"] < both["fitted_right"]).all()
    np.testing.assert_allclose(both["fitted"], both["fitted_right"], rtol=1e-5)


@pytest.mark.parametrize("formula", ["group", "age + offset(age)", "factor(round(age / 30))"])
def test_fitted_values_stand_in_where_there_is_no_curve(data, formula):
    data = data.with_columns(age=(NUMBER % 2) * 60 + NUMBER / 10)
    chart = tg.plot.genes(tg.lm(data, f"expression ~ {formula}", **KEYS), data.head(1), x="age")
    assert "Dashes are fitted values" in notes(chart)
    assert rows(chart, "fitted").height == 24


@pytest.mark.parametrize("dtype", [pl.Int16, pl.Decimal(8, 2), pl.Date, pl.Duration("ms")])
def test_a_curve_spans_a_number_of_any_dtype(data, dtype):
    data = data.with_columns(pl.col("age").cast(pl.Int32).cast(dtype))
    chart = tg.plot.genes(tg.lm(data, "expression ~ age", **KEYS), data.head(1))
    points, curve = rows(chart).sort("x"), rows(chart, "fitted")
    np.testing.assert_allclose(
        curve.select("x", "fitted")[[0, -1]], points.select("x", "fitted")[[0, -1]], rtol=1e-5
    )


def test_each_donor_gets_a_line(data):
    fit = tg.lm(data, "expression ~ group", **KEYS)
    picture = render(tg.plot.genes(fit, data.head(1), join="donor"))
    assert picture.count("mark-line role-mark") == 12
