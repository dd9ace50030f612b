"""Preprocessing against R's results on the shipped studies, which tests/r/generate.R wrote."""

import polars as pl
import pytest
from agreement import KEYS, assert_agree
from r.inputs import arrays, counts
from r.tables import COUNT_MODEL, from_r

import tidygene as tg


@pytest.fixture(scope="module")
def expressed():
    return tg.filter_expressed(counts(), COUNT_MODEL, **KEYS)


def test_remove_batch_effect():
    cleaned = tg.remove_effects(arrays(), "expression ~ lineage + batch", remove="batch", **KEYS)
    # We keep each gene's mean, where limma keeps the mean of its batches' means.
    centred = pl.col("expression") - pl.col("expression").mean().over("gene")
    assert_agree(cleaned.with_columns(centred), from_r("batch_removed").with_columns(centred))


def test_filter_by_expression(expressed):
    assert expressed["gene"].unique(maintain_order=True).equals(from_r("expressed")["gene"])


@pytest.mark.parametrize("normalize", ["tmm", "rle", "upperquartile"])
def test_norm_factors(expressed, normalize):
    sizes = tg.library_sizes(expressed, "count", normalize=normalize, **KEYS)
    assert_agree(sizes, from_r("library_sizes", normalize=normalize))


def test_log_cpm(expressed):
    assert_agree(tg.log_cpm(expressed, "count", **KEYS), from_r("log_cpm"))
