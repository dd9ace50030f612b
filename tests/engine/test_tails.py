"""Tail probabilities and quantiles, against scipy's."""

import numpy as np
import pytest
from dense import long
from scipy import special, stats

import tidygene as tg
from tidygene.engine import tails


def test_a_statistic_just_below_zero_is_zero():
    for size in (1, 5000):
        statistic = np.full(size, -1e-12)
        for p in (tails.f_tail(statistic, 2, 5), tails.chi_square_tail(statistic, 1)):
            assert (p == 1).all()
    same = tg.glm_nb(long([3, 50, 17, 17, 3, 50], group=list("aaabbb")), "y ~ group").anova()
    assert same["statistic"].item() >= 0
    assert same["p_value"].item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("df", [1, 2, 3, 10, 200])
@pytest.mark.parametrize("df_residual", [1, 1.5, 2, 4.7, 36, 1e3, 1e5, np.inf])
def test_tabled_tails_agree_with_scipy(df, df_residual):
    statistic = np.concatenate(
        [[0], np.geomspace(1e-12, 1e300, 3000), np.linspace(0, 1400 / df**0.5, 3000) ** 1.01]
    )
    statistic = np.concatenate([statistic, np.linspace(0, 6, 2000)])
    if np.isinf(df_residual):
        expected = special.chdtrc(df, df * statistic)
    else:
        expected = special.fdtrc(df, df_residual, statistic)
    found, large = tails.f_tail(statistic, df, df_residual), expected > 1e-300
    np.testing.assert_allclose(found[large], expected[large], rtol=1e-9)
    assert (found[~large] <= 1.1e-300).all()


def test_tails_take_odd_values_among_usual_ones():
    t = np.append(np.linspace(-30, 30, 6000), [np.nan, np.inf, -np.inf, 2, 2, 2])
    df = np.append(np.full(6003, 7.5), [np.nan, 3, np.inf])
    with np.errstate(all="ignore"):  # as in every public call
        found = tails.t_tail(t, df)
    np.testing.assert_allclose(found, stats.t.sf(t, df), rtol=1e-9)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999, 0.999999])
def test_quantiles_agree_with_scipy(level):
    df = np.append(np.geomspace(1, 1e7, 2000), [np.inf, np.nan])
    expected = stats.t.isf((1 - level) / 2, df)
    np.testing.assert_allclose(tails.t_quantile(level, df), expected, rtol=1e-9)
