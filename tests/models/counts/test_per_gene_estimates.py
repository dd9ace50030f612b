"""With a dispersion for each gene, estimates are tested as ``anova`` tests them."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS
from dense import long

import tidygene as tg


def fit_to(y, formula="y ~ group", **columns):
    group = np.resize(["a", "b"], y.shape[1])
    data = long(y.astype(float), group=group, **columns)
    return tg.glm_nb(data, formula, dispersion="per_gene", normalize=None, **KEYS)


def counts(fold_change, genes=2000, samples=6, low=3):
    rng = np.random.default_rng(0)
    mean = np.exp(rng.uniform(low, 7, (genes, 1))) * np.resize([1, fold_change], samples)
    return rng.negative_binomial(10, 10 / (10 + mean))


@pytest.mark.parametrize("other", ["x", "C(donor)"])
def test_the_statistic_is_the_signed_root_of_f(other):
    y = counts(2, genes=200, samples=8, low=-1)
    fit = fit_to(y, f"y ~ {other} + group", x=np.arange(8) ** 2, donor=np.arange(8) // 2)
    test = fit.anova(drop="group")
    assert "separated" in test["status"]
    for table in fit.tidy("group"), fit.pairwise("group"), fit.contrast("group[b] - group[a]"):
        np.testing.assert_allclose(table["statistic"] ** 2, test["statistic"], 1e-4, 1e-6)
        np.testing.assert_allclose(table["p_value"], test["p_value"], 1e-3)
        assert table["df"].equals(test["df_residual"])
        assert (table["statistic"] * table["estimate"] > -1e-9).all()


@pytest.mark.parametrize("fold_change", [1, 2, 20])
def test_three_against_three_holds_its_rates(fold_change):
    fit = fit_to(counts(fold_change))
    table = fit.tidy("group")
    covers = pl.lit(np.log(fold_change)).is_between("conf_low", "conf_high")
    assert table.select(covers.mean()).item() == pytest.approx(0.95, abs=0.02)
    excludes_zero = table["conf_low"] * table["conf_high"] > 0
    assert (excludes_zero == (table["p_value"] < 0.05)).all()
    at_the_threshold = fit.tidy("group", threshold=np.log2(fold_change))
    assert (at_the_threshold["p_value"] < 0.05).mean() < 0.065
    assert at_the_threshold["conf_low"].equals(table["conf_low"])
