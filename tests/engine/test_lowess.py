"""Binning speeds lowess up without moving it. R's own curve is checked through voom's weights."""

import numpy as np
import pytest

from tidygene.engine.lowess import lowess


@pytest.mark.parametrize("decimals", [8, 1])
@pytest.mark.parametrize("passes", [0, 3])
def test_binning_hardly_moves_the_curve(decimals, passes):
    rng = np.random.default_rng(0)
    x = rng.gamma(3, 2, 10_000).round(decimals)
    y = np.sin(x / 3) + rng.normal(size=len(x))
    exact, binned = (lowess(x, y, 0.5, passes, binned=choice)(x) for choice in (False, True))
    assert abs(binned - exact).max() < 1e-3
    assert np.median(abs(binned - exact)) < 1e-4
