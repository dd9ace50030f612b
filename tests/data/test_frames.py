"""Long frames as people have them give the clean numbers, or an error that names the cause."""

import datetime

import pandas as pd
import polars as pl
import pytest
from agreement import assert_same, assert_same_numbers
from small_study import every_model, fit, frame_models, small_study

import tidygene as tg
from tidygene import ArgumentError, DataError, TidygeneError, TidygeneWarning

DATA = small_study()
FORMULA = "y ~ group + x"
gene, group, sample, x, y = map(pl.col, ["gene", "group", "sample", "x", "y"])
ONE_CELL = (gene == "g01") & (sample == "s04")


def spoilt(column, value, where=ONE_CELL):
    return DATA.with_columns(pl.when(where).then(pl.lit(value)).otherwise(column).alias(column))


ARRANGED = {
    "shuffled": DATA.sample(fraction=1, shuffle=True, seed=0),
    "sample-major": DATA.sort("sample", "gene"),
    "chunks": pl.concat(DATA.iter_slices(7), rechunk=False),
    "slice": pl.concat([DATA.tail(5), DATA, DATA.head(5)], rechunk=True)[5:-5],
    "lazy": DATA.lazy().reverse(),
}


@every_model
@pytest.mark.parametrize("arrangement", ARRANGED)
def test_any_arrangement_gives_the_same_numbers(model, arrangement):
    data = ARRANGED[arrangement]
    table = fit(model, data, FORMULA).tidy()
    assert_same(table, fit(model, DATA, FORMULA).tidy(), rel=1e-6)
    first_seen = data.lazy().collect()["gene"].unique(maintain_order=True)
    assert table["gene"].unique(maintain_order=True).equals(first_seen)


@frame_models
def test_pandas_and_blank_rows(model):
    expected = fit(model, DATA, FORMULA).tidy()
    frame = pd.DataFrame(DATA.to_dict(as_series=False)).astype({"group": "category"})
    for data in (frame, frame.set_index(["gene", "sample"]), pl.concat([DATA.clear(2), DATA])):
        assert_same(fit(model, data, FORMULA).tidy(), expected)


@pytest.mark.parametrize("model", ["lm", "expr.lm", "expr.glm_nb"])
@pytest.mark.parametrize(
    "data", [spoilt("y", None), spoilt("y", float("nan")), DATA.remove(ONE_CELL)]
)
def test_a_missing_response_touches_its_gene_alone(model, data):
    table, clean = (fit(model, d, FORMULA).tidy() for d in (data, DATA))
    alone = fit(model, DATA.filter(gene == "g01", ~ONE_CELL), FORMULA).tidy()
    assert_same_numbers(table.filter(gene="g01"), alone, rel=1e-4)
    assert_same_numbers(table.remove(gene="g01"), clean.remove(gene="g01"), rel=1e-4)


@every_model
def test_an_infinite_response(model):
    evidence = "" if "expr" in model else '.*"g01"'
    with pytest.raises(DataError, match=f"(?s)infinite.*1 {evidence}.*log"):
        fit(model, spoilt("y", float("inf")), FORMULA).tidy()


@frame_models
def test_a_repeated_pair(model):
    with pytest.raises(DataError, match=r'\("g01", "s04"\)'):
        fit(model, pl.concat([DATA, DATA.filter(ONE_CELL)]), FORMULA)


@pytest.mark.parametrize("model", ["lm", "glm_nb"])
def test_two_probes_under_one_name_without_sample(model):
    options = {"normalize": None, "dispersion": "per_gene"} if model == "glm_nb" else {}
    data = DATA.with_columns(gene.replace("g02", "g01"))
    with pytest.warns(TidygeneWarning, match='1 gene with a multiple.*"g01"'):
        fit(model, data, FORMULA, sample=None, **options)


@frame_models
@pytest.mark.parametrize("key", ["gene", "sample"])
def test_a_null_key(model, key):
    with pytest.raises(DataError, match=f'"{key}" is null in 1 row'):
        fit(model, spoilt(key, None), FORMULA)


@every_model
@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(
    ("text", "option"), [("NA", "null_values"), ("1,5", "decimal_comma"), ("1,234", "thousands")]
)
def test_numbers_read_as_text(model, column, text, option):
    as_text = pl.when(sample="s04").then(pl.lit(text)).otherwise(pl.col(column).cast(pl.String))
    with pytest.raises(DataError, match=f'(?s)The column "{column}".*"{text}".*{option}'):
        fit(model, DATA.with_columns(as_text.alias(column)), FORMULA).tidy()


@every_model
@pytest.mark.parametrize("level", ["A", "a ", "NA", ""])
def test_suspect_levels_unless_an_enum(model, level):
    data = spoilt("group", level, sample.is_in(["s00", "s03"]))
    with pytest.raises(DataError, match=f'"group".*"{level}"'):
        fit(model, data, FORMULA).tidy()
    meant = data.cast({"group": pl.Enum(["a", "b", "c", level])})
    assert f"group[T.{level}]" in fit(model, meant, FORMULA).tidy()["term"]


@frame_models
@pytest.mark.parametrize("name", ["term", "estimate", "df", "weight"])
def test_a_column_named_like_a_result(model, name):
    expected = fit(model, DATA, FORMULA).tidy()
    fitted = fit(model, DATA.rename({"x": name}), f"y ~ group + {name}")
    assert_same_numbers(fitted.tidy(), expected)
    assert fitted.augment()[name].equals(DATA["x"], check_names=False)
    fitted = fit(model, DATA.rename({"gene": name}), FORMULA, by=name)
    if name in expected.columns:
        with pytest.raises(DataError, match=f'"{name}".*Rename'):
            fitted.tidy()
    else:
        assert fitted.tidy()[name].equals(expected["gene"], check_names=False)


@frame_models
def test_an_empty_frame(model):
    for data in (DATA.clear(), DATA.clear(3), DATA.lazy().filter(False)):
        with pytest.raises(DataError, match="no rows"):
            fit(model, data, FORMULA)


@pytest.mark.parametrize("model", ["expr.lm", "expr.glm_nb"])
def test_an_empty_frame_has_no_groups(model):
    assert fit(model, DATA.clear(), FORMULA).tidy().is_empty()


@pytest.mark.parametrize("genes", [1, 2])
def test_few_genes(genes):
    data = DATA.head(18 * genes)
    fitted = fit("lm", data, FORMULA)
    assert_same_numbers(fitted.tidy(), fit("lm", DATA, FORMULA).tidy().head(4 * genes))
    with pytest.raises(TidygeneError, match="genes"):
        fitted.moderate()
    with pytest.raises(TidygeneError, match="genes"):
        fit("glm_nb", data, FORMULA)


def test_gene_names_stay_text():
    fitted = fit("lm", DATA.with_columns(gene="<b>" + gene, group="<b>" + group), FORMULA)
    assert fitted.tidy()["gene"][0] == "<b>g00"
    assert "<b>" not in getattr(fitted, "_repr_html_", str)() + fitted.tidy()._repr_html_()


NUMBER = 100 - gene.rank("dense").cast(pl.Int32)
KEYS = {
    "UInt8": NUMBER.cast(pl.UInt8),
    "Int128": NUMBER.cast(pl.Int128),
    "Float32": (NUMBER / 10).cast(pl.Float32),
    "Decimal": NUMBER.cast(pl.Decimal(6, 2)),
    "Date": NUMBER.cast(pl.Date),
    "Datetime": NUMBER.cast(pl.Datetime("ms", "UTC")),
    "Binary": gene.cast(pl.Binary),
    "Categorical": gene.cast(pl.Categorical),
    "Enum": gene.cast(pl.Enum(["unused", *DATA["gene"].unique().sort(descending=True)])),
    "List": pl.concat_list(NUMBER, 1),
    "Array": pl.concat_arr(NUMBER, NUMBER),
    "Struct": pl.struct(gene, NUMBER.alias("n")),
}


@pytest.mark.parametrize("model", ["lm", "voom", "glm_nb"])
@pytest.mark.parametrize("dtype", KEYS)
def test_a_key_of_any_dtype_is_returned_unchanged(model, dtype):
    for rows in (DATA, ARRANGED["shuffled"]):
        data = rows.with_columns(gene=KEYS[dtype])
        table = fit(model, data, FORMULA).anova(drop="x")
        assert table["gene"].equals(data["gene"].unique(maintain_order=True), check_dtypes=True)
        assert_same_numbers(table, fit(model, rows, FORMULA).anova(drop="x"))


@every_model
def test_keys_of_several_columns(model):
    data = ARRANGED["shuffled"].with_columns(family=NUMBER // 7, member=NUMBER % 7)
    table = fit(model, data, FORMULA, by=["member", "family"], sample=["x", "sample"]).tidy()
    assert table.columns[:3] == ["member", "family", "term"]
    assert_same_numbers(table, fit(model, data, FORMULA).tidy())


@pytest.mark.parametrize("formula", [FORMULA, "y ~ group * own"])
@pytest.mark.parametrize("data", [DATA, ARRANGED["shuffled"], ARRANGED["shuffled"].head(700)])
def test_without_sample_each_row_is_an_observation(data, formula):
    ours, theirs = (fit("lm", data, formula, sample=key) for key in (None, "sample"))
    assert_same(ours.tidy(), theirs.tidy())
    assert_same(ours.augment(), theirs.augment())


@pytest.mark.parametrize("model", ["lm", "glm_nb"])
def test_without_by_there_is_one_model(model):
    table = getattr(tg, model)(DATA.filter(gene="g05"), FORMULA).tidy()
    assert table.columns[0] == "term"
    expected = fit(f"expr.{model}", DATA, FORMULA).tidy().filter(gene="g05")
    assert_same_numbers(table, expected, rel=1e-4)


@pytest.mark.parametrize(
    ("column", "unit"),
    [
        (pl.lit(datetime.date(1970, 1, 1)) + pl.duration(days="age"), 1),
        (pl.duration(minutes="age"), 60),
        (pl.time(0, 0, pl.col("age") // 2), 0.5),
    ],
)
def test_dates_count_in_days_and_times_in_seconds(column, unit):
    expected = fit("lm", DATA, f"y ~ I(age * {unit})").tidy()
    assert_same_numbers(fit("lm", DATA.with_columns(age=column), "y ~ age").tidy(), expected)


@frame_models
@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (DATA, {"by": "gen"}, DataError, 'Did you mean "gene"'),
        (DATA, {"by": 0}, ArgumentError, "by must be a name"),
        (DATA, {"by": pl.col("gene")}, ArgumentError, "by must be a name"),
        (DATA, {"sample": "gene"}, ArgumentError, "twice"),
        (DATA, {"by": "group"}, ArgumentError, "cannot be in the formula"),
        (DATA.with_columns(x=pl.concat_list(x)), {}, DataError, "no model can use"),
        (DATA.with_columns(y.cast(pl.Date)), {}, DataError, "must be numeric"),
        (DATA.with_columns(x=None), {}, TidygeneError, 'Every sample has a null in "x",'),
        ("counts.csv", {}, ArgumentError, "read_csv"),
    ],
)
def test_refused(model, data, options, error, message):
    with pytest.raises(error, match=message):
        fit(model, data, FORMULA, **options)


@pytest.mark.filterwarnings("ignore:.*[Ll]eft out")
@pytest.mark.parametrize("model", ["voom", "glm_nb"])
def test_a_null_in_one_genes_covariate_changes_no_library(model):
    ours, clean = (fit(model, d, "y ~ own").samples() for d in (spoilt("own", None), DATA))
    assert_same(*(table.select("sample", "library_size", "norm_factor") for table in (ours, clean)))


def test_a_warning_points_at_the_user_s_line():
    data = small_study().with_columns(twice=2 * pl.col("x"))
    with pytest.warns(tg.TidygeneWarning, match="confounded") as caught:
        tg.lm(data, "y ~ x + twice", by="gene", sample="sample")
    assert caught[0].filename == __file__
