"""The helpers that compare samples give the same numbers however the data come."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same
from hypothesis import given, settings
from hypothesis import strategies as st

import tidygene as tg
from tidygene.data import dataset
from tidygene.data.lazy import survey
from tidygene.execution import by_sample

HELPERS = {
    "vst": partial(tg.vst, count="count ~ group", **KEYS),
    "quantile": partial(tg.normalize, value="logged", **KEYS),
    "median": partial(tg.normalize, value="logged", method="median", **KEYS),
    "pca": partial(tg.pca, value="logged", genes=60, **KEYS),
    "hidden in counts": partial(tg.hidden_factors, formula="count ~ group", **KEYS),
    "hidden in logs": partial(tg.hidden_factors, formula="logged ~ group", n=2, **KEYS),
}
each_helper = pytest.mark.parametrize("helper", HELPERS.values(), ids=HELPERS)


@cache
def study(seed=0):
    """Counts with a batch, and their logs with ties and holes."""
    rng = np.random.default_rng(seed)
    data = tg.datasets.simulate_counts(220, 8, seed=seed).select("gene", "sample", "group", "count")
    batch = np.outer(rng.normal(0, 0.4, 220), rng.normal(size=8)).ravel()
    data = data.with_columns((pl.col("count") * np.exp(batch)).round())
    seen = pl.Series(rng.random(1760) > 0.05)
    return data.with_columns(logged=pl.when(seen).then(pl.col("count").log1p()))


class PicklingExecutor(ThreadPoolExecutor):
    def submit(self, *call):
        return super().submit(*pickle.loads(pickle.dumps(call)))


@each_helper
@settings(max_examples=3)
@given(seed=st.integers(0, 99))
def test_row_order_changes_nothing_signs_included(helper, seed):
    assert_same(helper(study().sample(fraction=1, shuffle=True, seed=seed)), helper(study()))


@each_helper
def test_each_stratum_is_as_if_alone(helper):
    data = pl.concat(study(seed).with_columns(stratum=seed) for seed in (1, 0))
    assert_same(helper(data, within="stratum").filter(stratum=0), helper(study()))


@each_helper
def test_a_sheet_is_as_if_joined(helper):
    sheet = study().select("sample", "group").unique().sort("sample", descending=True)
    ours, joined = helper(study().drop("group"), sheet=sheet), helper(study())
    assert_same(ours, joined.drop("group") if "gene" in joined.columns else joined)


@each_helper
def test_files_read_in_parts_and_by_workers(helper, tmp_path, monkeypatch):
    expected = helper(study())
    study().sort("sample").write_parquet(tmp_path / "study.parquet", row_group_size=200)
    scan = pl.scan_parquet(tmp_path / "study.parquet")
    monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
    monkeypatch.setattr(survey, "LARGE_PART_CELLS", 900)
    monkeypatch.setattr(by_sample, "LARGE_PART_CELLS", 1_400)
    with PicklingExecutor(2) as executor:
        assert_same(helper(scan, executor=executor), expected)
    if "gene" in expected.columns:
        assert_same(helper(scan, lazy=True).collect(), expected)


def test_signs_do_not_depend_on_order_when_the_farthest_samples_tie():
    pair = study().filter(pl.col("sample") < "sample3").drop_nulls()
    assert_same(HELPERS["pca"](pair.reverse()), HELPERS["pca"](pair))


@each_helper
def test_strata_may_be_in_the_sheet_alone(helper):
    data = pl.concat(
        study(seed).with_columns(pl.col("sample") + f"_{seed}", stratum=seed) for seed in (1, 0)
    )
    sheet = data.select("sample", "stratum").unique()
    ours = helper(data.drop("stratum"), within="stratum", sheet=sheet)
    joined = helper(data, within="stratum")
    assert_same(ours, joined.drop("stratum") if "gene" in joined.columns else joined)
