import numpy as np
import pytest

from tidygene.engine.search import falling_root, minimum


@pytest.mark.parametrize(
    ("function", "root"),
    [
        (np.cos, np.pi / 2),
        (lambda x: np.exp(-9 * x) - 1e-4, np.log(1e4) / 9),
        (lambda x: (1 - x) ** 3, 1),
    ],
)
def test_root(function, root):
    assert falling_root(function, 0, 3) == pytest.approx(root, abs=1e-10)


def test_a_root_outside_gives_the_nearer_end():
    assert falling_root(lambda x: 5 - x, 0, 3) == 3
    assert falling_root(lambda x: -1 - x, 0, 3) == 0


@pytest.mark.parametrize(
    ("function", "least", "most_calls"),
    [
        (lambda x: np.exp(x) - 2 * x, np.log(2), 12),
        (lambda x: abs(x - 0.3), 0.3, 40),
        (lambda x: x, 0, 40),
        (lambda x: -x, 2, 40),
    ],
)
def test_minimum(function, least, most_calls):
    calls = []
    found = minimum(lambda x: calls.append(x) or function(x), 0, 0.8, 2, 1e-5)
    assert found == pytest.approx(least, abs=2e-5)
    assert len(calls) <= most_calls
