import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import sparse

from tidygene import DataError, TidygeneError, TidygeneWarning
from tidygene.io import from_anndata, pseudobulk, summing

anndata = pytest.importorskip("anndata")

COUNTS = np.array([[1, 0], [2, 5], [0, 7], [40, 1], [3, 3]])
FORMATS = [np.array, sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array, sparse.csc_array]


def make_cells(matrix=COUNTS, **changes):
    obs = {
        "sample": ["b", "a", "b", "a", "a"],
        "cell_type": ["T", "T", "T", "B", "T"],
        "condition": pd.Categorical(["KO", "WT", "KO", "WT", "WT"], ["WT", "KO"]),
        "depth": [1.0, 7.0, 7.0, 41.0, 6.0],
    }
    return anndata.AnnData(
        matrix,
        obs=pd.DataFrame(obs | changes, index=list("vwxyz")),
        var=pd.DataFrame({"id": [9, 4], "kind": ["x", "x"]}, index=["Rho", "Nrl"]),
    )


@pytest.mark.parametrize("store", FORMATS)
def test_from_anndata(store):
    long = from_anndata(make_cells(store(COUNTS)), sample="cell", obs="condition", var="id")
    assert long.columns == ["gene", "cell", "expression", "condition", "id"]
    assert long["expression"].to_list() == COUNTS.T.ravel().tolist()
    assert long.row(7) == ("Nrl", "x", 7, "KO", 4)
    assert long["condition"].dtype == pl.Enum(["WT", "KO"])


def test_layers_views_and_keys_from_columns():
    adata = make_cells(np.log1p(COUNTS))
    adata.layers["counts"] = COUNTS
    long = from_anndata(adata[:2, ["Nrl"]], layer="counts", by="id", obs=[])
    assert long.rows() == [(4, "b", 0), (4, "a", 5)]
    assert_frame_equal(pseudobulk(adata, layer="counts"), pseudobulk(make_cells()))


def test_pseudobulk_keeps_what_the_cells_share():
    sums = pseudobulk(make_cells(), within="cell_type")
    assert sums.columns == ["cell_type", "gene", "sample", "count", "n_cells", "condition"]
    assert sums.rows() == [
        ("B", "Rho", "a", 40, 1, "WT"),
        ("B", "Nrl", "a", 1, 1, "WT"),
        ("T", "Rho", "a", 5, 2, "WT"),
        ("T", "Rho", "b", 1, 2, "KO"),
        ("T", "Nrl", "a", 8, 2, "WT"),
        ("T", "Nrl", "b", 7, 2, "KO"),
    ]
    assert sums["condition"].dtype == pl.Enum(["WT", "KO"])
    assert set(sums.n_chunks("all")) == {1}
    with pytest.warns(TidygeneWarning, match=r'1 sum of fewer .*: \("B", "a"\)\.') as caught:
        assert_frame_equal(pseudobulk(make_cells(), within="cell_type", min_cells=2), sums[2:])
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("name", "levels"), [("cond", "xy"), ("TimePoint", [0, 6]), ("label", ["ctrl", "stim"])]
)
def test_summing_over_a_condition_warns(name, levels):
    adata = make_cells(**{name: [levels[i] for i in (0, 0, 1, 1, 0)]})
    with pytest.warns(TidygeneWarning, match=rf"sample=\['sample', '{name}'\]") as caught:
        pseudobulk(adata)
    assert len(caught) == 1
    pseudobulk(adata, obs="condition")
    pseudobulk(adata, within=name)


def test_summing_over_the_cells_own_labels_is_quiet():
    labels = ["leiden", "phase", "cell_group", "predicted_doublet", "pseudotime"]
    pseudobulk(make_cells(**dict.fromkeys(labels, (0, 0, 1, 1, 0))))


def test_a_near_miss_does_not_rename_the_index():
    adata = make_cells()
    for by in ("ID", "ids"):
        with pytest.raises(TidygeneError, match='Did you mean "id"'):
            pseudobulk(adata, by=by)
    with pytest.raises(TidygeneError, match='Did you mean "depth"'):
        from_anndata(adata, sample="Depth")
    adata.var["Gene"] = ["x", "y"]
    assert pseudobulk(adata)["gene"][0] == "Rho"


def test_several_columns_can_name_a_sample():
    adata = make_cells()
    adata.obs = adata.obs.rename(columns={"sample": "donor"})
    sums = pseudobulk(adata, sample=["donor", "cell_type"]).filter(gene="Rho")
    assert sums.select("sample", "donor", "count").rows() == [
        ("a_B", "a", 40),
        ("a_T", "a", 5),
        ("b_T", "b", 1),
    ]


@pytest.mark.parametrize(("dtype", "count"), [("uint8", 255), ("float32", 2**24 - 1), ("bool", 1)])
def test_sums_outgrow_the_matrixs_dtype(dtype, count):
    sums = pseudobulk(make_cells(sparse.csr_matrix(np.full((5, 2), count, dtype))))["count"]
    assert sums.dtype == pl.Int64
    assert sums[0] == 3 * count


def test_odd_names_are_not_patterns():
    adata = make_cells()
    adata.obs.columns = ["^s$", "*", "^c.*$", ""]
    sums = pseudobulk(adata, sample="^s$", within="*", by="^g$", value="^v$")
    assert sums.rows() == pseudobulk(make_cells(), within="cell_type").rows()


def test_estimated_counts_are_accepted():
    assert pseudobulk(make_cells(COUNTS + 0.25))["count"][0] == 45.75


@pytest.mark.parametrize("store", FORMATS[:3])
def test_a_matrix_on_disk(store, tmp_path):
    adata = make_cells(store(COUNTS))
    adata.write_h5ad(tmp_path / "cells.h5ad")
    backed = anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_frame_equal(pseudobulk(backed), pseudobulk(adata))
    assert_frame_equal(from_anndata(backed, sample="cell"), from_anndata(adata, sample="cell"))


@pytest.mark.parametrize(
    ("adata", "arguments", "message"),
    [
        (make_cells(np.log1p(COUNTS)), {}, "log values"),
        (make_cells(1e4 * COUNTS / COUNTS.sum(1, keepdims=True)), {}, "normalised"),
        (make_cells(COUNTS - 1), {}, "negative"),
        (make_cells(COUNTS * np.nan), {}, "missing or infinite"),
        (make_cells(None), {}, "no X"),
        (make_cells()[:0], {}, "empty"),
        (make_cells(sample=["a", None, "a", "b", "b"]), {}, '"sample" is missing for 1 cell'),
        (make_cells(count=1), {}, 'two columns named "count"'),
        (make_cells(), {"obs": "cell_type"}, 'cells of "a" differ in "cell_type"'),
        (make_cells(), {"within": "celltype"}, 'Did you mean "cell_type"'),
        (make_cells(), {"within": "sample"}, "both"),
        (make_cells(), {"layer": "counts"}, "no layer"),
        (make_cells(), {"by": "kind"}, "var_names_make_unique"),
        (make_cells(), {"min_cells": 4}, "the most is 3"),
        (make_cells(), {"min_cells": "4"}, "whole number"),
        (
            make_cells(x=["a_b", *"aaaa"], y=["c", *["b_c"] * 4]),
            {"sample": ["x", "y"]},
            '"a_b_c"',
        ),
        (pl.DataFrame(), {}, "must be an AnnData"),
    ],
)
def test_errors_name_the_cause(adata, arguments, message):
    with pytest.raises(TidygeneError, match=message):
        pseudobulk(adata, **arguments)


def test_cells_are_not_taken_for_samples():
    with pytest.raises(DataError, match="pseudobulk"):
        from_anndata(make_cells())
    with pytest.raises(DataError, match="the limit is 500,000,000"):
        from_anndata(anndata.AnnData(sparse.csr_matrix((30_000, 20_000))))


def test_the_matrix_is_never_copied_whole(monkeypatch):
    monkeypatch.setattr(summing, "_BLOCK_VALUES", 10_000)
    matrix = sparse.csr_matrix(np.random.default_rng(0).poisson(0.1, (4000, 1000)))
    adata = anndata.AnnData(matrix, obs={"sample": np.arange(4000) % 4})
    tracemalloc.start()
    pseudobulk(adata)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.data.nbytes / 2


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2)), min_size=1, max_size=30),
    st.sampled_from(FORMATS),
    st.integers(1, 50),
)
def test_sums_agree_with_a_group_by(labels, store, block_values):
    counts = np.random.default_rng(len(labels)).poisson(1, (len(labels), 4))
    obs = pd.DataFrame(labels, columns=["sample", "kind"]).rename(index=str)
    adata = anndata.AnnData(store(counts), obs=obs)
    expected = (
        from_anndata(adata, sample="cell")
        .group_by("kind", "gene", "sample")
        .agg(count=pl.sum("expression"), n_cells=pl.len().cast(pl.Int64))
        .sort("kind", "gene", "sample")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summing, "_BLOCK_VALUES", block_values)
        assert_frame_equal(pseudobulk(adata, within="kind"), expected)
    assert (sparse.csr_array(adata.X).toarray() == counts).all()
