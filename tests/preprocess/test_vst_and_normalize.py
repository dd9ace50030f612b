"""The two helpers that add a column of values on which samples can be compared."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_agree, assert_same, paired
from r.inputs import counts
from r.quality_control import intensities
from r.tables import from_r

import tidygene as tg


def matrix(frame, column):
    return frame[column].to_numpy().reshape(-1, frame["sample"].n_unique())


@pytest.mark.parametrize("model", ["~ 1", "~ library_type + condition"])
def test_vst_follows_deseq2(model):
    ours, theirs = paired(tg.vst(counts(), f"count {model}", **KEYS), from_r("vst", model=model))
    assert np.corrcoef(ours["vst"], theirs["vst"])[0, 1] > 0.999


@pytest.mark.parametrize("expected", from_r("vst_shares").rows(), ids=str)
def test_components_of_public_studies_have_deseq2s_shares(study, expected):
    name, model, *shares = expected
    scores = tg.pca(tg.vst(study(name), f"count {model}", **KEYS), "vst", **KEYS)
    assert scores["PC1_share", "PC2_share"].row(0) == pytest.approx(shares, abs=0.03)


def test_vst_evens_out_the_variance_and_approaches_log2():
    data = tg.datasets.simulate_counts(
        3000, 12, mean_count=150, library_spread=0, scatter=0, changed=0
    )
    stabilized = tg.vst(data, "count", normalize=None, **KEYS)
    y, values = matrix(data, "count"), matrix(stabilized, "vst")
    spread, mean = values.std(axis=1, ddof=1), y.mean(axis=1)
    by_level = [spread[(mean > low) & (mean < 3 * low)].mean() for low in (5, 50, 500)]
    assert by_level == pytest.approx([np.sqrt(0.04) / np.log(2)] * 3, rel=0.1)
    np.testing.assert_allclose(values[y > 3000], np.log2(y[y > 3000]), atol=0.03)


def test_vst_of_counts_with_no_excess_variance_is_finite_and_increasing():
    data = tg.datasets.simulate_counts(300, 4).with_columns(count=pl.col("gene").rle_id())
    values = matrix(tg.vst(data, "count", **KEYS), "vst")
    assert np.isfinite(values).all()
    assert (np.diff(values, axis=0) > 0).all()


def test_vst_without_replicates_is_blind():
    pair = counts().filter(pl.col("sample").is_in(counts()["sample"][[0, -1]].implode()))
    assert_same(tg.vst(pair, "count ~ condition", **KEYS), tg.vst(pair, "count", **KEYS))


def test_vst_leaves_null_counts_null_where_they_are_allowed():
    data = counts().with_columns(count=pl.when(pl.int_range(pl.len()) % 50 > 0).then("count"))
    with pytest.raises(tg.DataError, match="count is null"):
        tg.vst(data, "count", **KEYS)
    stabilized = tg.vst(data, "count", normalize=None, **KEYS)
    assert stabilized["vst"].is_null().equals(data["count"].is_null())


def test_quantiles_equal_limmas_with_ties_and_holes():
    assert intensities()["expression"].null_count() > 400
    assert_agree(tg.normalize(intensities(), "expression", **KEYS), from_r("quantiles"), rel=1e-12)


def test_median_normalisation_only_shifts_each_sample():
    shifted = tg.normalize(intensities(), "expression", method="median", **KEYS)
    median = pl.median("expression").over("sample")
    target = intensities().group_by("sample").agg(pl.median("expression"))["expression"].mean()
    expected = intensities().with_columns(normalized=pl.col("expression") - median + target)
    assert_same(shifted, expected)


@pytest.mark.parametrize("method", ["quantile", "median"])
def test_an_empty_sample_changes_no_other(method):
    first = intensities()["sample"][0]
    empty = intensities().filter(sample=first).with_columns(sample=pl.lit("x"), expression=None)
    data = pl.concat([intensities(), empty], how="vertical_relaxed")
    ours = tg.normalize(data, "expression", method, **KEYS)
    assert ours.filter(sample="x")["normalized"].is_null().all()
    assert_same(
        ours.filter(pl.col("sample") != "x"),
        tg.normalize(intensities(), "expression", method, **KEYS),
    )


def test_values_on_the_wrong_scale_are_noticed():
    with pytest.warns(tg.TidygeneWarning, match="unlogged"):
        tg.normalize(counts(), "count", **KEYS)
    with pytest.raises(tg.DataError, match="log"):
        tg.vst(intensities().drop_nulls("expression"), "expression", absent="zero", **KEYS)
    with pytest.raises(tg.DataError, match="infinite"):
        tg.normalize(counts().with_columns(pl.col("count").log()), "count", **KEYS)
    with pytest.raises(tg.DataError, match='already have the column "vst"'):
        tg.vst(counts().with_columns(vst=0), "count", **KEYS)
    with pytest.raises(tg.ArgumentError, match="method"):
        tg.normalize(intensities(), "expression", "mean", **KEYS)
