"""The shortcuts that skip hashing, against the plain way."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidygene.data import keys

small = st.integers(1, 6)


@st.composite
def columns(draw):
    """Runs or cycles, often with one value out of place, in chunks."""
    values = np.arange(draw(small))
    values = draw(st.sampled_from([np.repeat, np.tile]))(values, draw(small))
    values = values[: draw(st.integers(1, len(values)))]
    for _ in range(draw(st.integers(0, 2))):
        values[draw(st.integers(0, len(values) - 1))] = draw(small)
    column = pl.Series("key", values).cast(draw(st.sampled_from([pl.Int8, pl.String, pl.Float64])))
    size = draw(small)
    return pl.concat(column[i : i + size].rechunk() for i in range(0, len(column), size))


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(keys, "_SHORTEST_CHUNK", 1)
    monkeypatch.setattr(keys, "_GLANCE", 4)


@settings(max_examples=400)
@given(columns(), columns())
def test_keys_are_numbered_by_first_appearance(column, other):
    rows = min(len(column), len(other))
    frame = pl.DataFrame({"a": column[:rows], "b": other[:rows]})
    for names in ["a"], ["a", "b"]:
        key, seen = keys.encode(frame.select(names)), {}
        assert key.codes().tolist() == [seen.setdefault(r, len(seen)) for r in frame[names].rows()]
        assert key.distinct(frame.select(names)).rows() == list(seen)
        assert key.determines(frame["b"]) == (frame.n_unique() == len(seen))
