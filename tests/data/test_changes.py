"""Data that change under a fit are an error, and a query's plan is judged by its steps."""

import io
import os

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same

import tidygene as tg
from tidygene.data import dataset
from tidygene.data.lazy import plan, scan, survey

FORMULA = "expression ~ group + age"
STUDY = tg.datasets.simulate(300, 8).select("gene", "sample", "group", "age", "expression")
PLACE = pl.int_range(pl.len())


@pytest.fixture
def in_parts(monkeypatch):
    monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
    monkeypatch.setattr(scan, "BATCH_ROWS", 1_000)
    monkeypatch.setattr(survey, "LARGE_PART_CELLS", 1_400)


def reversed_in_genes(*names):
    return STUDY.with_columns(pl.col(*names).reverse().over("gene"))


def with_one_value(value):
    return STUDY.with_columns(pl.when(PLACE != 11).then("expression").otherwise(value))


REWRITES = {
    "samples in another order": reversed_in_genes("sample", "group", "age", "expression"),
    "values moved": reversed_in_genes("expression"),
    "samples relabelled": reversed_in_genes("sample"),
    "genes relabelled": STUDY.with_columns(pl.col("gene").reverse()),
    "a factor changed": reversed_in_genes("group"),
    "a number changed": reversed_in_genes("age"),
    "one value changed": with_one_value(STUDY["expression"][12]),
    "one value null": with_one_value(None),
    "shorter": STUDY.head(800),
    "longer": pl.concat([STUDY, STUDY.head(8).with_columns(gene=pl.lit("new"))]),
}


def save(frame, path):
    """Write a file, and give its scan. A CSV file keeps its size when its values only move."""
    if path.suffix == ".csv":
        frame.write_csv(path, float_precision=4, float_scientific=True)
        return pl.scan_csv(path)
    frame.write_parquet(path, compression="uncompressed")
    return pl.scan_parquet(path)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewritten_file_is_an_error(tmp_path, in_parts, capfd, rewrite, suffix):
    path = tmp_path / f"study.{suffix}"
    fit = tg.lm(save(STUDY, path), FORMULA, **KEYS)
    save(REWRITES[rewrite], path)
    verbs = [fit.anova, fit.glance, lambda: fit.pairwise("group")]
    # augment places each row by its keys, so their order does not matter to it.
    for verb in verbs + [fit.augment] * (rewrite != "samples in another order"):
        with pytest.raises(tg.DataError, match="lazy query"):
            verb()
    assert "panic" not in capfd.readouterr().err


@pytest.mark.parametrize("model", [tg.voom, tg.glm_nb])
def test_count_models_notice_too_though_the_file_looks_untouched(tmp_path, in_parts, model):
    counts, path = tg.datasets.simulate_counts(60, 8), tmp_path / "counts.csv"
    fit, before = model(save(counts, path), "count ~ group", **KEYS), path.stat()
    save(counts.with_columns(pl.col("count").reverse().over("gene")), path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    for verb in fit.anova, fit.augment:
        with pytest.raises(tg.DataError, match="no longer gives"):
            verb()


def test_a_file_saved_again_as_it_was_is_no_change(tmp_path, in_parts):
    fit = tg.lm(save(STUDY, tmp_path / "study.parquet"), FORMULA, **KEYS)
    tests, rows = fit.anova(), fit.augment()
    save(STUDY, tmp_path / "study.parquet")
    assert_same(fit.anova(), tests)
    assert_same(fit.augment(), rows)


@pytest.mark.parametrize("rewrite", ["shorter", "a factor changed"])
def test_a_short_query_keeps_its_values_but_not_its_other_columns(tmp_path, rewrite):
    fit = tg.lm(save(STUDY, tmp_path / "study.parquet"), FORMULA, **KEYS)
    save(REWRITES[rewrite], tmp_path / "study.parquet")
    assert_same(fit.anova(), tg.lm(STUDY, FORMULA, **KEYS).anova())
    with pytest.raises(tg.DataError, match="lazy query"):
        fit.augment()


@pytest.mark.parametrize("changed", ["expression", "w", "dose"])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_changed_array_is_not_blamed_on_files(changed, lazy):
    rng = np.random.default_rng(0)
    arrays = {name: rng.uniform(1, 2, STUDY.height) for name in ("expression", "w", "dose")}
    data = STUDY.with_columns(pl.Series(name, array) for name, array in arrays.items())
    fit = tg.lm(data.lazy() if lazy else data, "expression ~ group + dose", weights="w", **KEYS)
    arrays[changed][[8, 9]] = arrays[changed][[9, 8]]
    for verb in fit.anova, fit.augment:
        with pytest.raises(tg.DataError, match="NumPy array") as caught:
            verb()
        assert "file" not in str(caught.value)


def test_plans_are_judged_by_their_steps(tmp_path):
    query = save(STUDY, tmp_path / "study.parquet")
    STUDY.write_ipc(tmp_path / "study.ipc")
    in_buffer = pl.scan_parquet(io.BytesIO((tmp_path / "study.parquet").read_bytes()))
    for source in query, pl.scan_ipc(tmp_path / "study.ipc"), in_buffer:
        assert plan.is_sliceable(source.with_columns(pl.col("age").log()).drop("group"))
        assert not plan.is_in_memory(source.join(STUDY.lazy(), on="gene"))
        for moved in (
            source.filter(pl.col("age") > 1),
            source.sort("age"),
            source.with_columns(pl.col("age").shuffle()),
            source.map_batches(pl.DataFrame.reverse),
            source.join(STUDY.lazy(), on=["gene", "sample"], how="left"),
            source.unique().with_columns(pl.lit("SLICE: Positive { offset: 7919, len: 3 }")),
        ):
            assert not plan.is_sliceable(moved)
    assert plan.is_in_memory(STUDY.with_columns(SCAN_DATE=1).lazy().filter(pl.col("SCAN_DATE") > 0))
    assert plan.scanned_paths(query.join(query, on="gene"))[0].endswith("study.parquet")


def test_a_column_called_scan_date_leaves_a_query_in_memory(in_parts):
    data = STUDY.rename({"age": "SCAN_DATE"})
    fit = tg.lm(data.lazy(), "expression ~ SCAN_DATE", **KEYS)
    assert len(fit._strata[0].data.parts) == 1


def test_a_horizontal_concat_with_an_unordered_side(tmp_path, in_parts):
    ordered = save(pl.DataFrame({"w": np.ones(STUDY.height)}), tmp_path / "weights.parquet")
    unordered = save(STUDY, tmp_path / "study.parquet").group_by("gene").agg(pl.all())
    query = pl.concat([ordered, unordered.explode(pl.exclude("gene"))], how="horizontal")
    ours = tg.lm(query, FORMULA, weights="w", **KEYS)
    assert_same(ours.anova(), tg.lm(STUDY, FORMULA, **KEYS).anova())


def test_a_short_query_may_give_its_rows_in_another_order_each_time():
    query = STUDY.lazy().map_batches(lambda frame: frame.sample(fraction=1, shuffle=True))
    assert_same(tg.lm(query, FORMULA, **KEYS).augment(), tg.lm(STUDY, FORMULA, **KEYS).augment())
