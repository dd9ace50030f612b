"""Data that are read in parts, here or by workers, give the numbers of data in memory."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same
from polars.testing import assert_frame_equal

import tidygene as tg
from tidygene.data import dataset
from tidygene.data.lazy import scan, survey
from tidygene.execution import by_sample

FORMULA = "expression ~ group + age"


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
    monkeypatch.setattr(scan, "BATCH_ROWS", 500)
    monkeypatch.setattr(survey, "LARGE_PART_CELLS", 700)
    monkeypatch.setattr(by_sample, "LARGE_PART_CELLS", 1_400)


def study():
    rng = np.random.default_rng(1)
    data = tg.datasets.simulate_counts(120, 12, mean_count=200).select(
        "gene", "sample", "group", "count"
    )
    place = pl.int_range(pl.len()) % 12
    return data.with_columns(
        expression=pl.Series(np.where(rng.random(1440) < 0.05, np.nan, rng.normal(size=1440))),
        age=place**2,
        donor=place // 2,
        w=rng.uniform(0.5, 2, 1440),
        allele=pl.Series(rng.choice(["CC", "aC", "TT"], 1440)),
        peptides=pl.int_range(pl.len()) // 12 % 9,
    )


def write(folder, frames):
    for i, frame in enumerate(frames):
        frame.write_parquet(folder / f"{i:03}.parquet", row_group_size=100)
    return pl.scan_parquet(folder / "*.parquet")


def joined(folder, data):
    sheet = data.select("sample", "group", "age").unique()
    return write(folder, [data.drop("group", "age")]).join(sheet.lazy(), on="sample")


SPLITS = {
    "gene": lambda folder, data: write(folder, data.iter_slices(250)),
    "sample": lambda folder, data: write(folder, data.partition_by("sample")),
    "sample, genes in any order": lambda folder, data: write(
        folder,
        [
            f.sample(fraction=1, shuffle=True, seed=i)
            for i, f in enumerate(data.partition_by("sample"))
        ],
    ),
    "shuffled": lambda folder, data: write(folder, [data.sample(fraction=1, shuffle=True, seed=0)]),
    "joined": joined,
}
splits = pytest.mark.parametrize("split", SPLITS)


def assert_same_fit(ours, theirs, rel=1e-8):
    assert len(ours._strata[0].data.parts) > 1
    for verb in (
        lambda fit: fit.tidy(),
        lambda fit: fit.glance(),
        lambda fit: fit.anova("~ 1"),
        lambda fit: fit.pairwise("group"),
    ):
        assert_same(verb(ours), verb(theirs), rel, rel)


@splits
@pytest.mark.parametrize("absent", [False, True])
def test_linear(tmp_path, split, absent):
    data = study().filter(pl.col("expression").is_not_nan() | (not absent))
    query = SPLITS[split](tmp_path, data)
    ours, theirs = (tg.lm(d, FORMULA, **KEYS).moderate(trend="peptides") for d in (query, data))
    assert_same_fit(ours, theirs, rel=1e-6)
    assert_same(ours.augment().drop("expression"), theirs.augment().drop("expression"))
    if split != "joined":
        assert ours.augment().select(data.columns).equals(query.collect())
        assert ours.glance()["gene"].equals(query.collect()["gene"].unique(maintain_order=True))


@splits
@pytest.mark.parametrize("keys", [KEYS, {"by": "gene"}])
def test_weights_and_covariates_of_a_gene_s_own(tmp_path, split, keys):
    query, formula = (
        SPLITS[split](tmp_path, study()),
        "expression ~ group + allele + log(count + 1)",
    )
    assert_same_fit(*(tg.lm(d, formula, weights="w", **keys) for d in (query, study())))


@splits
def test_predicting_some_genes_reads_only_those(tmp_path, split, monkeypatch):
    data = study()
    query = SPLITS[split](tmp_path, data)
    ours, theirs = (tg.lm(d, "expression ~ group + allele", **KEYS) for d in (query, data))
    genes = ours.glance()["gene"][[3, 20, 119]]
    means = [fit.predict("allele", genes=genes).sort("gene", "allele") for fit in (ours, theirs)]
    assert_frame_equal(*means)

    loaded, load = [], scan.LazyPart.load
    monkeypatch.setattr(scan.LazyPart, "load", lambda part: loaded.append(part) or load(part))
    ours.predict(pl.DataFrame({"group": ["treated"]}), genes=genes[1])
    (part,) = loaded
    assert part.gene_keys["gene"].to_list() == [genes[1]]
    if split == "gene":
        assert sum(len(tile.rows) for tile in part.tiles) == 12


@pytest.mark.parametrize("split", ["gene", "sample"])
def test_pooled_steps(tmp_path, split):
    query = SPLITS[split](tmp_path, study())
    for fit in (
        lambda d: tg.voom(
            d, "count ~ group", block="donor", sample_weights=True, **KEYS
        ).moderate(),
        lambda d: tg.glm_nb(d, "count ~ group", normalize="rle", **KEYS),
    ):
        assert_same_fit(fit(query), fit(study()), rel=1e-5)
    for helper in tg.library_sizes, tg.log_cpm:
        assert_same(
            *(helper(d, "count", **KEYS).drop("expression", strict=False) for d in (query, study()))
        )
    kept = [
        tg.filter_expressed(d, "count ~ group", min_count=99, **KEYS)
        for d in (query, query.collect())
    ]
    assert kept[0].equals(kept[1])


@pytest.mark.parametrize("order", [["stratum", "gene"], ["gene", "stratum"]])
@pytest.mark.parametrize("most_kept", [0, 10_000])
def test_strata(tmp_path, monkeypatch, order, most_kept):
    monkeypatch.setattr(survey, "MOST_KEPT_VALUES", most_kept)
    second = (
        study().head(900).with_columns(stratum=pl.lit("y"), expression=pl.col("expression") * 2)
    )
    data = pl.concat([study().with_columns(stratum=pl.lit("x")), second]).sort(
        order, maintain_order=True
    )
    fits = (tg.lm(d, FORMULA, within="stratum", **KEYS) for d in (write(tmp_path, [data]), data))
    assert_same_fit(*fits)


@splits
@pytest.mark.parametrize("formula", [FORMULA, "expression ~ group + allele + w"])
def test_small_strata_are_read_once(tmp_path, split, formula):
    data = study().with_columns(stratum=pl.int_range(pl.len()) // 12 % 3).drop_nans()
    ours = tg.lm(SPLITS[split](tmp_path, data), formula, within="stratum", **KEYS)
    theirs = tg.lm(data, formula, within="stratum", **KEYS)
    assert_same(ours.anova(), theirs.anova())
    assert_same(ours.augment(), theirs.augment())
    if formula == FORMULA:
        assert all(part.kept for stratum in ours._strata for part in stratum.data.parts)


def test_lazy_augment_streams(tmp_path):
    fit = tg.lm(SPLITS["gene"](tmp_path, study()), FORMULA, **KEYS)
    fit.augment(lazy=True).sink_parquet(tmp_path / "out")
    assert pl.read_parquet(tmp_path / "out").equals(fit.augment())
    asked = lambda query: query.filter(pl.col(".resid") > 1).select("gene", ".hat").head(70)  # noqa: E731
    assert asked(fit.augment(lazy=True)).collect().equals(asked(fit.augment()))


@pytest.mark.parametrize("rows_in_memory", [0, 10_000])
def test_only_the_needed_columns_are_read(tmp_path, monkeypatch, rows_in_memory):
    monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", rows_in_memory)
    query = SPLITS["gene"](tmp_path, study()).with_columns(bad=pl.col("allele").cast(int))
    fit = tg.lm(query, FORMULA, **KEYS)
    assert_same(fit.anova(), tg.lm(study(), FORMULA, **KEYS).anova())
    with pytest.raises(tg.DataError, match="lazy query"):
        fit.augment()


@splits
def test_bad_rows_are_found_across_parts(tmp_path, split):
    data = study()
    for name, frame, message in [
        ("twice", pl.concat([data, data.head(1)]), "several rows"),
        ("null", pl.concat([data, data.head(1).select("expression")], how="diagonal"), "is null"),
        ("infinite", data.with_columns(expression=1 / pl.col("age")), "120 places"),
    ]:
        if name == "null" and split == "joined":
            continue  # the join drops that row
        (tmp_path / name).mkdir()
        with pytest.raises(tg.DataError, match=message):
            tg.lm(SPLITS[split](tmp_path / name, frame), FORMULA, **KEYS)


@pytest.mark.parametrize("lazy", [False, True])
def test_executor_and_a_fit_that_outlives_it(tmp_path, lazy):
    data = SPLITS["sample"](tmp_path, study()) if lazy else study()
    with ThreadPoolExecutor(2) as executor:
        fit = tg.lm(data, FORMULA, executor=executor, **KEYS)
        pickled = pickle.dumps(fit)
    expected = tg.lm(study(), FORMULA, **KEYS).anova()
    assert_same(fit.anova(), expected)
    assert_same(pickle.loads(pickled).anova(), expected)


def test_processes(tmp_path):
    query = SPLITS["gene"](tmp_path, study())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for model in tg.voom, tg.glm_nb:
            ours = model(query, "count ~ group", executor=executor, **KEYS)
            assert_same_fit(ours, model(study(), "count ~ group", **KEYS), rel=1e-5)
        with pytest.raises(tg.DataError, match="negative"):
            tg.glm_nb(query, "expression ~ group", executor=executor, **KEYS)


def test_workers_that_would_hang_or_fail_are_refused(tmp_path):
    query, own = SPLITS["gene"](tmp_path, study()), {"functions": {"f": lambda x: x}}
    for method, options, message in ("fork", {}, "spawn"), ("spawn", own, "top of a module"):
        if method in multiprocessing.get_all_start_methods():
            executor = ProcessPoolExecutor(1, multiprocessing.get_context(method))
            with executor, pytest.raises(tg.ArgumentError, match=message):
                tg.lm(query, FORMULA, executor=executor, **options, **KEYS)


def test_rounding_between_readings_is_no_change(tmp_path):
    fit = tg.lm(
        write(tmp_path, [study()]).with_columns(
            expression=pl.col("w").map_batches(
                lambda w: w + np.random.default_rng().normal(0, 1e-14, len(w)),
                pl.Float64,
                is_elementwise=True,
            )
        ),
        FORMULA,
        **KEYS,
    )
    assert_same(fit.anova(), tg.lm(study(), "w ~ group + age", **KEYS).anova())
