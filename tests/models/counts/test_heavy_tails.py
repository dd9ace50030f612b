"""The guard against genes that owe their significance to one or two very high counts."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS
from dense import long

import tidygene as tg

GENES, SAMPLES = 300, 40


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    spread = rng.lognormal(-1.5, 0.5, (GENES, 1))
    y = rng.poisson(200 * rng.lognormal(0, spread, (GENES, SAMPLES))).astype(float)
    y[0, 1] *= 50
    return y


@pytest.fixture(scope="module")
def fits(counts):
    data = long(counts, group=np.tile(["a", "b"], SAMPLES // 2))
    return [
        tg.glm_nb(data, "y ~ group", normalize=None, heavy_tails=guard, **KEYS)
        for guard in (True, False)
    ]


def test_the_tail_factor_follows_its_formula(counts, fits):
    guarded, plain = (fit.glance() for fit in fits)
    phi = fits[0].prior().select(pl.col("dispersion") / pl.col("quasi_scale")).item()
    mean = fits[0].augment()[".fitted"].to_numpy().reshape(counts.shape)
    pearson = ((counts - mean) ** 2 / (mean + phi * mean**2)).sum(axis=1)
    k = np.maximum(1, pearson / (1.25 * guarded["deviance"].to_numpy()))
    own_share = (SAMPLES - 2) / (SAMPLES - 2 + guarded["df_prior"].to_numpy())
    np.testing.assert_allclose(guarded["tail_factor"], 1 + (k - 1) * own_share, rtol=1e-6)
    assert (plain["tail_factor"] == 1).all()
    assert guarded["sigma_moderated"].equals(plain["sigma_moderated"])


def test_one_high_count_does_not_make_a_hit(fits):
    guarded, plain = (fit.tidy("group").row(0, named=True) for fit in fits)
    assert plain["p_value"] < 0.01
    assert guarded["p_value"] > 0.05


def test_a_large_group_does_not_hide_the_spread_in_a_small_one(counts):
    small = np.arange(SAMPLES) < 8
    data = long(counts, group=np.where(small, "a", "b"))
    fit = tg.glm_nb(data, "y ~ group", normalize=None, **KEYS)
    phi = fit.prior().select(pl.col("dispersion") / pl.col("quasi_scale")).item()
    mean = fit.augment()[".fitted"].to_numpy().reshape(counts.shape)
    squares = (counts - mean) ** 2 / (mean + phi * mean**2)
    weighted = np.average(squares, axis=1, weights=np.where(small, 1 / 8, 1 / 32) ** 2)
    pearson = SAMPLES * np.maximum(weighted, squares.mean(axis=1))
    glance = fit.glance()
    k = np.maximum(1, pearson / (1.25 * glance["deviance"].to_numpy()))
    own_share = (SAMPLES - 2) / (SAMPLES - 2 + glance["df_prior"].to_numpy())
    np.testing.assert_allclose(glance["tail_factor"], 1 + (k - 1) * own_share, rtol=1e-6)
    assert weighted[0] > 3 * squares[0].mean()  # the very high count is in the small group


@pytest.mark.parametrize("test", ["anova", "lrt", "wald", "score", "glance"])
def test_every_test_is_divided_by_it(fits, test):
    guarded, plain = (getattr(fit, test)()["statistic"] for fit in fits)
    np.testing.assert_allclose(guarded * fits[0].glance()["tail_factor"], plain)


@pytest.mark.parametrize(
    "verb",
    [
        lambda fit: fit.tidy("group"),
        lambda fit: fit.tidy("group", threshold=0.1),
        lambda fit: fit.contrast("group[b] - group[a]"),
        lambda fit: fit.pairwise("group"),
    ],
)
def test_every_estimate_is_widened_by_it(fits, verb):
    guarded, plain = map(verb, fits)
    root = fits[0].glance()["tail_factor"].sqrt()
    np.testing.assert_allclose(guarded["statistic"] * root, plain["statistic"])
    np.testing.assert_allclose(guarded["std_error"], plain["std_error"] * root)
    widths = [table["conf_high"] - table["conf_low"] for table in (guarded, plain)]
    np.testing.assert_allclose(widths[0], widths[1] * root)
