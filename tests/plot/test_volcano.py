"""Volcano and MA plots: thinning, labels, guides and the effect that is shown."""

import re
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from charts import KEYS, notes, render, rows

import tidygene as tg


@pytest.fixture(scope="module")
def crowded():
    rng = np.random.default_rng(0)
    changed = rng.random(15_000) < 0.35
    t = rng.normal(size=15_000) * np.where(changed, 6, 0.7)
    table = pl.DataFrame({"gene": range(15_000), "estimate": t * rng.uniform(0.1, 0.4, 15_000)})
    return table.with_columns(p_value=np.exp(-abs(t) * 2))


@pytest.fixture(scope="module")
def fit():
    return tg.lm(tg.datasets.simulate(200, 12), "expression ~ group", **KEYS).moderate()


def test_thinning_keeps_the_share_of_each_colour(crowded):
    drawn, share = rows(tg.plot.volcano(crowded)), (crowded["p_value"] < 0.05).mean()
    called = drawn["call"] != "neither"
    assert drawn.height <= 6_000
    assert called.mean() == pytest.approx(share, abs=0.06)
    assert drawn["n"].sum() == pytest.approx(15_000, rel=0.01)
    assert drawn["n"].filter(called).sum() / 15_000 == pytest.approx(share, abs=0.01)


def test_thinning_can_be_turned_off(crowded):
    chart = tg.plot.volcano(crowded.head(7_000), thin=False)
    assert rows(chart).height == 7_000
    assert "Thinned" not in notes(chart)


def test_names_have_leader_lines_and_keep_apart(fit):
    picture = render(tg.plot.volcano(fit.tidy("group"), alpha=1, label=15))
    texts = picture.split("mark-text role-mark")[-1].split("</g>")[0]
    at = re.findall(r'text-anchor="(\w+)" transform="translate\(([\d.]+),([\d.]+)\)"', texts)
    width, shift = 7 * 5.5, {"start": 0, "middle": 0.5, "end": 1}
    corners = [(float(x) - width * shift[anchor], float(y)) for anchor, x, y in at]
    assert len(corners) == 15
    assert all(
        abs(a[0] - b[0]) > width or abs(a[1] - b[1]) > 10 for a, b in combinations(corners, 2)
    )
    leaders = picture.split("mark-rule role-mark")[-1].split("</g>")[0]
    lengths = [np.hypot(*map(float, end)) for end in re.findall(r'x2="(.*?)" y2="(.*?)"', leaders)]
    assert len(lengths) == 15
    assert min(lengths) > 5


@pytest.mark.parametrize("draw", [tg.plot.volcano, tg.plot.ma])
def test_the_top_table_is_drawn_shrunken_and_named_in_words(fit, draw):
    table = fit.top("group", n=None, shrink=True)
    assert draw(table).to_dict()["title"]["text"].endswith(": treated - control")
    for shrink, column in [(None, "shrunk"), (False, "estimate")]:
        both = rows(draw(table, shrink=shrink)).join(table, on="gene")
        np.testing.assert_allclose(both["effect"], both[column], rtol=1e-5)
    with pytest.raises(tg.DataError, match="shrink=True"):
        draw(fit.tidy(), shrink=True)


def test_thresholds_are_drawn(fit):
    table = fit.tidy("group")
    guides = rows(tg.plot.volcano(table, threshold=0.5, alpha=0.2), "guides")
    assert guides["effect"].drop_nulls().to_list() == [-0.5, 0, 0.5]
    weakest = table.filter(pl.col("p_adjusted") < 0.2)["p_value"].max()
    assert guides["minus_log10_p"].max() == pytest.approx(-np.log10(weakest), rel=1e-5)


def test_completion_offers_charts_only():
    assert dir(tg.plot) == sorted(tg.plot.__all__)
    assert all(callable(getattr(tg.plot, name)) for name in dir(tg.plot))
