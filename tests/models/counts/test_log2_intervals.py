"""The interval beside a count model's log2 fold change."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_values
from dense import long

import tidygene as tg

MODES = ["shared", "per_gene", 0.1]
GROUP = np.resize(["a", "b"], 8)
COLUMNS = ["log2_conf_low", "log2_fold_change", "log2_conf_high"]


def study(fold_change, low=3, genes=1500):
    rng = np.random.default_rng(0)
    mean = np.exp(rng.uniform(low, 7, (genes, 1))) * np.resize([1, fold_change], len(GROUP))
    return long(rng.negative_binomial(10, 10 / (10 + mean)).astype(float), group=GROUP)


def fit(data, mode):
    return tg.glm_nb(data, "y ~ group", dispersion=mode, normalize=None, **KEYS)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("level", [0.95, 0.8])
def test_it_holds_the_fold_change_and_agrees_with_the_test(mode, level):
    table = fit(study(2, low=-2), mode).tidy("group", conf_level=level)
    table = table.filter(pl.col("status") != "all_zero")
    assert "separated" in table["status"]
    low, change, high = table[COLUMNS].to_numpy().T
    assert np.isfinite([low, high]).all()
    assert ((low < change) & (change < high)).all()
    assert (pl.Series(low * high > 0) == (table["p_value"] < 1 - level)).all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("fold_change", [1, 1.5, 30])
def test_it_covers_the_truth(mode, fold_change):
    low, _, high = fit(study(fold_change), mode).tidy("group")[COLUMNS].to_numpy().T
    truth = np.log2(fold_change)
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_every_verb_has_it_whatever_the_threshold(mode):
    fitted = fit(study(2, genes=50), mode)
    expected = fitted.tidy("group")[COLUMNS].to_dict()
    assert_values(fitted.pairwise("group"), expected, 1e-6)
    assert_values(fitted.contrast("group[b] - group[a]", threshold=1), expected, 1e-6)


def test_expressions_and_voom_have_it():
    data = study(2, genes=50)
    model = tg.expr.glm_nb("y ~ group", normalize=None)
    nested = data.group_by("gene", maintain_order=True).agg(model.tidy("group"))
    expected = fit(data, "per_gene").tidy("group")[COLUMNS].to_dict()
    assert_values(nested.explode("tidy").unnest("tidy"), expected, 1e-6)
    table = tg.voom(data, "y ~ group", **KEYS).moderate().tidy()
    assert table[COLUMNS].rows() == table["conf_low", "estimate", "conf_high"].rows()
