"""Times and large numbers are drawn exactly, and any text can be a name."""

import re
from datetime import date, datetime, time, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from charts import KEYS, NUMBER, charts_of, render, rows

import tidygene as tg

START, STEPS = datetime(2024, 3, 1, 11), range(12)
HALF_HOURS = pl.Series([START + timedelta(minutes=30 * i) for i in STEPS])


def study(when):
    data = tg.datasets.simulate(4, 12)
    return data.with_columns(when=pl.lit(when).gather(NUMBER - 1))


def words(chart):
    """All text in the picture, which must be well-formed XML for a PNG to be made of it."""
    return [node.text for node in ElementTree.fromstring(render(chart)).iter() if node.text]


@pytest.mark.parametrize(
    ("when", "second", "tick"),
    [
        (HALF_HOURS, "2024-03-01 11:30:00", "01 Mar 14:00"),
        (HALF_HOURS.dt.replace_time_zone("Asia/Tokyo"), "2024-03-01 11:30:00+09:00", "when (UTC)"),
        (pl.Series([time(11 + i // 2, i % 2 * 30) for i in STEPS]), "11:30:00", "14:00"),
        (pl.Series([date(2024, 3, 1 + i) for i in STEPS]), "2024-03-02", "04 Mar"),
        (HALF_HOURS - START, "0:30:00", "when (hours)"),
        (pl.Series([1_700_000_001 + 1_800 * i for i in STEPS]), "1700001801", "1,700,010,000"),
    ],
)
def test_times_are_exact_and_shown_as_times(when, second, tick):
    data = study(when)
    for formula in ("when", "group"):
        fit = tg.lm(data, f"expression ~ {formula}", **KEYS)
        chart = tg.plot.genes(fit, data.head(1), x="when")
        steps = np.diff(rows(chart)["x"])
        assert steps[0] > 0
        np.testing.assert_allclose(steps, steps[0], rtol=1e-12)
        assert rows(chart)["x_label"][1] == second
    assert tick in words(chart)


def test_times_as_colours_are_shown_as_times():
    data = study(HALF_HOURS)
    fit = tg.lm(data, "expression ~ when", **KEYS)
    for chart in (tg.plot.samples(fit), tg.plot.heatmap(fit, data)):
        assert any(re.search(r"\d\d:[03]0$", word) for word in words(chart))


@pytest.mark.parametrize(("shift", "unit"), [(1e9, 1), (0, 1e-12)])
def test_the_spread_of_a_response_survives_rounding(shift, unit):
    plain = tg.datasets.simulate(4, 12)
    first = pl.col("gene") == plain["gene"][0]
    moved = plain.with_columns(expression=pl.col("expression") * unit + first * shift)
    before, after = (tg.lm(data, "expression ~ age", **KEYS) for data in (plain, moved))
    for draw, field in [(tg.plot.genes, "value"), (tg.plot.diagnostics, "fitted")]:
        expected, drawn = (rows(draw(fit, plain))[field][:12] for fit in (before, after))
        np.testing.assert_allclose((drawn - shift) / unit, expected, atol=1e-3)
    expected, drawn = (rows(tg.plot.heatmap(fit, plain))["value"] for fit in (before, after))
    np.testing.assert_allclose(drawn, expected, atol=1e-3)


@pytest.mark.parametrize("names", [("a\x01", "a\x00\uffff\n"), ("constructor", "__proto__")])
def test_any_text_is_drawn(names):
    data = tg.datasets.simulate(5, 12)
    data = data.with_columns(
        pl.col("gene").replace(data["gene"].unique().sort()[:2], names),
        pl.col("sample").replace(data["sample"][:2], names),
        pl.col("group").replace(["control", "treated"], names),
        part=pl.lit(pl.Series(names)).gather((NUMBER - 1) // 2 % 2),
    ).rename({"group": names[0]})
    fit = tg.lm(data, f"expression ~ `{names[0]}`", **KEYS, within="part")
    for chart in charts_of(fit, list(names)):
        assert any(word.startswith(("a<U+0001>", "constructor")) for word in words(chart))
    assert rows(tg.plot.genes(fit, list(names)))["gene"].n_unique() == 2
