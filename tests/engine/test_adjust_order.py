"""Adjustment sorts p-values by their leading bits, and must still tell near ties apart."""

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from tidygene.engine.adjust import adjust


@pytest.mark.parametrize("size", [1, 2, 1_024, 5_000])
def test_ties_near_ties_and_extremes(size):
    rng = np.random.default_rng(size)
    p = rng.choice([*rng.random(50), 0.0, -0.0, 1e-300, 1.0], size)
    p *= 1 - rng.integers(0, 2_000, size) * 2.0**-52
    np.testing.assert_allclose(adjust(p, "BH"), false_discovery_control(p), rtol=1e-15)
