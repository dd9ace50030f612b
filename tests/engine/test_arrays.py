"""Tiled products, against the plain ones."""

import numpy as np
import pytest

from tidygene.data import keys
from tidygene.engine.arrays import matmul


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(keys, "_SHORTEST_CHUNK", 1)
    monkeypatch.setattr(keys, "_GLANCE", 4)


@pytest.mark.parametrize(
    "shape", [(3, 40, 9_000), (3, 9_000, 40), (9_000, 3, 40), (1, 30_000, 1), (300, 301, 33)]
)
def test_tiled_products(shape):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=shape[:2]), rng.normal(size=shape[1:])
    np.testing.assert_allclose(matmul(a, b), a @ b, atol=1e-10)
