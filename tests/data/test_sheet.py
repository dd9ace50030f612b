"""A sample sheet gives the numbers of the joined frame, and the errors of from_wide."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from agreement import KEYS, assert_same

import tidygene as tg
from tidygene.data import dataset
from tidygene.data.lazy import scan

ROWS = tg.datasets.simulate_counts(40, 12, mean_count=200).select("gene", "sample", "count")
ROWS = ROWS.with_columns(y=(pl.col("count") + 1).log(2))
NAMES = ROWS["sample"].unique(maintain_order=True).cast(pl.String)
ORDERED = pl.DataFrame(
    {
        "sample": NAMES,
        "group": ["a", "b", "c"] * 4,
        "treated": [False, True, True] * 4,
        "age": np.arange(12.0) ** 1.5,
        "stratum": ["x"] * 6 + ["y"] * 6,
        "donor": np.arange(12) // 2,
        "w": np.linspace(1, 2, 12),
    }
)
SHEET = pl.concat([ORDERED.reverse(), ORDERED.head(1).with_columns(sample=pl.lit("unused"))])
JOINED = ROWS.join(SHEET, on="sample", maintain_order="left")


@pytest.fixture(params=["frame", "short query", "in parts"])
def rows(request, tmp_path, monkeypatch):
    if request.param == "frame":
        return ROWS
    if request.param == "in parts":
        monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
        monkeypatch.setattr(scan, "BATCH_ROWS", 240)
    ROWS.write_parquet(tmp_path / "rows.parquet")
    return pl.scan_parquet(tmp_path / "rows.parquet")


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (tg.lm, "y ~ group + age", {}),
        (tg.lm, "y ~ group + log(count + 1)", {"within": "stratum", "weights": "w"}),
        (tg.lm, "log((count + 1) / w) ~ group", {"block": "donor"}),
        (tg.lm, "y ~ group + (1 | donor)", {}),
        (tg.voom, "count ~ group", {"within": "stratum"}),
        (tg.glm_nb, "count ~ group + offset(log(w))", {}),
    ],
)
def test_models_give_the_numbers_of_the_joined_frame(rows, model, formula, options):
    ours = model(rows, formula, sheet=SHEET, **options, **KEYS)
    theirs = model(JOINED, formula, **options, **KEYS)
    assert repr(ours) == repr(theirs)
    for verb in lambda f: f.tidy(), lambda f: f.anova("~ treated"), lambda f: f.samples():
        assert verb(ours).columns == verb(theirs).columns
        assert_same(verb(ours), verb(theirs), 1e-6, 1e-8)
    expected = theirs.augment().drop(SHEET.columns[1:])
    for augmented in ours.augment(), ours.augment(lazy=True).collect():
        assert augmented.columns == expected.columns
        assert_same(augmented, expected, 1e-6, 1e-8)


def test_helpers_do_too_and_repeat_nothing(rows):
    for helper in (
        lambda d, **k: tg.filter_expressed(d, "count ~ group", min_count=150, **k),
        lambda d, **k: tg.log_cpm(d, "count", within="stratum", **k),
        lambda d, **k: tg.remove_effects(d, "y ~ group + age", remove="age", **k),
    ):
        ours, theirs = helper(rows, sheet=SHEET, **KEYS), helper(JOINED, **KEYS)
        assert ours.columns == theirs.drop(SHEET.columns[1:]).columns
        assert_same(ours, theirs.select(ours.columns))
    assert_same(
        tg.library_sizes(rows, "count", within="stratum", sheet=SHEET, **KEYS),
        tg.library_sizes(JOINED, "count", within="stratum", **KEYS),
    )


def test_plots_look_up_columns_of_the_sheet():
    pytest.importorskip("altair")
    fits = tg.lm(ROWS, "y ~ age", sheet=SHEET, **KEYS), tg.lm(JOINED, "y ~ age", **KEYS)
    ours, theirs = (tg.plot.genes(f, ROWS["gene"][0], x="age", color="stratum") for f in fits)
    assert ours.to_dict()["datasets"] == theirs.to_dict()["datasets"]


def test_a_sheet_may_have_a_row_for_each_sample_and_stratum():
    data = pl.concat(ROWS.with_columns(stratum=pl.lit(kind)) for kind in "BT")
    sheet = pl.concat(
        ORDERED.with_columns(pl.col("age").shuffle(seed), stratum=pl.lit(kind))
        for seed, kind in enumerate("TB")
    )
    joined = data.join(sheet, on=["sample", "stratum"])
    assert_same(
        tg.lm(data, "y ~ age", within="stratum", sheet=sheet, **KEYS).tidy(),
        tg.lm(joined, "y ~ age", within="stratum", **KEYS).tidy(),
    )


def test_a_null_in_the_sheet_leaves_its_sample_out(rows):
    gap = pl.when(pl.col("sample") != NAMES[3]).then("age")
    with pytest.warns(tg.TidygeneWarning, match=f'null in "age".*{NAMES[3]}'):
        fit = tg.lm(rows, "y ~ age", sheet=SHEET.with_columns(gap), **KEYS)
    assert_same(fit.anova(), tg.lm(JOINED.remove(sample=NAMES[3]), "y ~ age", **KEYS).anova())


def test_names_match_across_types_and_from_an_index():
    expected = tg.lm(JOINED, "y ~ age", **KEYS).tidy()
    number = pl.col("sample").str.extract(r"(\d+)")
    indexed = pd.DataFrame({"age": SHEET["age"].to_numpy()}, index=SHEET["sample"].to_list())
    for data, sheet in [
        (ROWS.with_columns(number), ORDERED.with_columns(number.cast(int))),
        (ROWS.with_columns(number.cast(int)), ORDERED.with_columns(number)),
        (ROWS.cast({"sample": pl.Categorical}), SHEET.lazy()),
        (ROWS, indexed),
    ]:
        assert_same(tg.lm(data, "y ~ age", sheet=sheet, **KEYS).tidy(), expected)


def test_an_executor_and_a_pickle_keep_the_sheet(rows):
    with ThreadPoolExecutor(2) as executor:
        fit = tg.lm(rows, "y ~ group", sheet=SHEET, executor=executor, **KEYS)
    expected = tg.lm(JOINED, "y ~ group", **KEYS).anova("~ treated")
    assert_same(pickle.loads(pickle.dumps(fit)).anova("~ treated"), expected)


@pytest.mark.parametrize("within", [None, "stratum"])
@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (SHEET.remove(sample=NAMES[0]), f'no row for 1 sample of the data: "{NAMES[0]}"'),
        (SHEET.with_columns(pl.col("sample").str.to_uppercase()), "is close to the sheet's"),
        (pl.concat([SHEET, SHEET.head(1)]), "more than one row"),
        (SHEET.with_columns(pl.col("sample").replace("unused", None)), "is missing for 1 row"),
        (SHEET.rename({"sample": "Sample"}), 'sheet has no column "sample".*"Sample"'),
        (SHEET.with_columns(count=1), 'both have the column "count"'),
        (SHEET.rename({"age": "Age"}), 'no column "age". Did you mean "Age"'),
        (SHEET.clear(), "sheet has no rows"),
        ("samples.csv", "sheet must be a polars DataFrame"),
    ],
)
def test_errors(sheet, message, within):
    with pytest.raises(tg.TidygeneError, match=message):
        tg.lm(ROWS, "y ~ age", sheet=sheet, within=within, **KEYS)


def test_names_that_are_the_same_number_are_refused():
    data = pl.DataFrame({"sample": ["7", "007", "8"], "y": [1.0, 2.0, 4.0]})
    with pytest.raises(tg.DataError, match="7 and 007"):
        tg.lm(data, "y ~ x", sample="sample", sheet=pl.DataFrame({"sample": [7, 8], "x": [0, 1]}))


def test_a_sheet_needs_a_sample_key():
    with pytest.raises(tg.ArgumentError, match="needs sample="):
        tg.lm(ROWS, "y ~ age", by="gene", sheet=SHEET)
