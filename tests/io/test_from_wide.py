import re

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tidygene import ArgumentError, DataError, TidygeneError, TidygeneWarning
from tidygene.io import from_wide

VALUES = pl.DataFrame({"gene": ["z", "a"], "wt-1": [1, 2], "ko-1": [3, None]})
SHEET = pl.DataFrame({"sample": ["ko-1", "spare", "wt-1"], "group": ["KO", "KO", "WT"]})
LONG = pl.DataFrame(
    {
        "gene": ["z", "z", "a", "a"],
        "sample": ["wt-1", "ko-1"] * 2,
        "expression": [1, 3, 2, None],
        "group": ["WT", "KO"] * 2,
    }
)


def test_samples_are_matched_by_name_and_laid_out_gene_by_gene():
    assert_frame_equal(from_wide(VALUES, SHEET), LONG)
    assert_frame_equal(from_wide(VALUES.lazy(), SHEET.reverse()), LONG)
    assert_frame_equal(from_wide(VALUES), LONG.drop("group"))


@pytest.mark.parametrize("keys", [[10, 2], [10.0, 2.0], ["10", "2"]])
def test_integer_and_text_keys_match_and_keep_their_dtypes(keys):
    sheet = pl.DataFrame({"sample": keys})
    long = from_wide(pd.DataFrame({2: [0.2], 10: [1.0]}, index=[7157]), sheet)
    assert long.rows() == [(7157, keys[1], 0.2), (7157, keys[0], 1.0)]
    assert long["sample"].dtype == sheet["sample"].dtype


def test_zeros_lost_from_a_sheet_match_only_if_that_is_unambiguous():
    sheet = pl.DataFrame({"sample": [7]})
    assert from_wide(pl.DataFrame({"gene": ["a"], "007": [5]}), sheet).rows() == [("a", 7, 5)]
    with pytest.raises(DataError, match="both match"):
        from_wide(pl.DataFrame({"gene": ["a"], "007": [5], "7": [6]}), sheet)


@pytest.mark.parametrize("name", [None, "gene", "Geneid"])
def test_ids_in_a_pandas_index(name):
    values = pd.DataFrame({"wt-1": [1, 2], "ko-1": [3, None]}, pd.Index(["z", "a"], name=name))
    sheet = pd.DataFrame({"group": ["KO", "WT"]}, ["ko-1", "wt-1"])
    assert_frame_equal(from_wide(values, sheet), LONG, check_dtypes=False)


def test_ids_under_a_blank_header():
    assert_frame_equal(from_wide(VALUES.rename({"gene": ""}), SHEET.rename({"sample": ""})), LONG)


@pytest.mark.parametrize(
    "values",
    [
        pd.DataFrame({"wt-1": [1, 2]}),
        pd.DataFrame({"genes": ["a", "b"], "wt-1": [1, 2]}, index=[3, 8]),
        pl.DataFrame({"": [1, 2], "genes": ["a", "b"], "wt-1": [1, 2]}),
    ],
)
def test_row_numbers_are_not_ids(values):
    with pytest.raises(ArgumentError, match='no column "gene"'):
        from_wide(values, SHEET)


def test_annotation_is_kept():
    values = VALUES.select(
        pl.lit(0.5).alias("tau"), "gene", Chr=pl.Series(["1", "X"]), Length=900, EntrezID=7
    ).hstack(VALUES.drop("gene").with_columns(odd=1.5, symbol=pl.lit("Nrl")))
    long = from_wide(values, SHEET, annotations="odd")
    assert long.columns[4:] == ["tau", "Chr", "Length", "EntrezID", "odd", "symbol"]
    assert_frame_equal(long.select(LONG.columns), LONG)
    with pytest.raises(DataError, match=r'(?s)"odd".*annotations='):
        from_wide(values, SHEET)


def test_without_a_sheet_a_length_is_not_silently_a_sample():
    values = VALUES.with_columns(Length=900)
    with pytest.warns(TidygeneWarning, match='"Length"'):
        assert from_wide(values).height == 4
    assert from_wide(values, annotations="Length").height == 4
    assert from_wide(values, annotations=[]).height == 6


@pytest.mark.parametrize("lost", ["start", "mid", "end"])
def test_a_sample_with_no_row_is_never_annotation(lost):
    values = pl.DataFrame({"gene": ["a"], "start": [1], "mid": [2], "end": [3]})
    with pytest.raises(DataError, match=f'no row for 1 column of values: "{lost}"'):
        from_wide(values, pl.DataFrame({"sample": values.drop("gene", lost).columns}))


@pytest.mark.parametrize("name", ["wt.1", "WT-1", "wt-1 ", "bam/wt-1.bam"])
def test_near_matches_are_shown_and_not_taken(name):
    with pytest.raises(DataError, match='is close to the sheet\'s "wt-1"'):
        from_wide(VALUES.rename({"wt-1": name}), SHEET)


@pytest.mark.parametrize(
    ("values", "sheet", "message"),
    [
        (pl.concat([VALUES, VALUES[1]]), SHEET, 'more than one row.*"a"'),
        (VALUES, pl.concat([SHEET, SHEET[0]]), 'more than one row.*"ko-1"'),
        (VALUES.with_columns(gene=pl.Series(["a", None])), SHEET, '"gene" is missing for 1 row'),
        (VALUES, SHEET.with_columns(sample=None), '"sample" is missing'),
        (VALUES.with_columns(gene=pl.Series(["a", "Total"])), SHEET, "looks like a total"),
        (VALUES.with_columns(pl.Series("ko-1", ["3", "NA"])), SHEET, "null_values"),
        (VALUES.with_columns(pl.Series("ko-1", ["3", "1,5"])), None, "decimal_comma"),
        (VALUES.with_columns(pl.Series("ko-1", ["3", "<5"])), None, '"<5"'),
        (VALUES.with_columns(pl.Series("ko-2", ["3", "NA"])), SHEET, 'no row.*"ko-2"'),
        (VALUES.with_columns(group=pl.lit("x")), SHEET, 'two columns named "group"'),
        (VALUES, SHEET.with_columns(expression=1), 'two columns named "expression"'),
        (VALUES, SHEET.with_columns(gene=1), 'two columns named "gene"'),
        (VALUES, pl.DataFrame({"sample": ["z", "a"]}), "not the reverse"),
        (VALUES.select("gene"), None, "no numeric column"),
        (VALUES.clear(), SHEET, "values has no rows"),
        (pl.DataFrame(), SHEET, 'no column "gene"'),
        (VALUES.rename({"gene": "Gene"}), SHEET, 'Did you mean "Gene"'),
        (pl.read_csv(b"gene;a\nx;1\n"), None, "separator="),
        (pl.read_csv(b"gene,a\rx,1\r"), None, "eol_char="),
        (pl.read_csv(b"Title,,\ngene,a,b\nx,1,2\n"), None, "skip_lines="),
        (pl.read_csv(b"gene,wt-1,wt-1\nx,1,2\n"), SHEET, "header repeats"),
    ],
)
def test_errors_name_the_cause(values, sheet, message):
    with pytest.raises(TidygeneError, match=message):
        from_wide(values, sheet)


def test_a_spreadsheets_blank_rows_and_columns_are_skipped():
    values = pl.read_csv(b"gene,wt-1,ko-1,,\nz,1,3,,\n,,,,\n  \na,2,,,\n\n")
    assert_frame_equal(from_wide(values, SHEET), LONG)


def test_several_columns_can_name_a_gene():
    values = VALUES.with_columns(gene=pl.lit("a"), probe=pl.Series([1, 2]))
    assert from_wide(values, by=["gene", "probe"]).row(2) == ("a", 2, "wt-1", 2)


def test_mixed_columns_lose_nothing():
    values = pl.DataFrame({"gene": ["g"], "a": pl.Series([-1], dtype=pl.Int8), "b": [2**62 + 1]})
    assert from_wide(values)["expression"].to_list() == [-1, 2**62 + 1]
    values = values.with_columns(b=0.5, c=pl.lit(None, pl.String))
    assert from_wide(values)["expression"].to_list() == [-1, 0.5, None]


NAMES = st.text(min_size=1).filter(str.strip) | st.sampled_from(["*", "^a.*$", "0", "1", "a b"])
DTYPES = st.sampled_from([pl.UInt8, pl.Int32, pl.Int64, pl.Float32, pl.Float64, pl.Decimal(9, 2)])


@given(st.lists(NAMES, min_size=5, max_size=9, unique=True), st.data())
def test_every_value_keeps_its_gene_and_sample(names, data):
    by, sample, value, covariate, *samples = names
    key_dtype = data.draw(st.sampled_from([pl.String, pl.Categorical, pl.Int16]))
    genes = pl.Series(by, ["3", "1", "2"]).cast(key_dtype)
    cells = st.lists(st.none() | st.integers(0, 200), min_size=3, max_size=3)
    columns = [pl.Series(name, data.draw(cells), data.draw(DTYPES)) for name in samples]
    values = pl.DataFrame([genes, *columns])
    values = pl.concat([values[:1], values[1:]], rechunk=False)
    shuffled = data.draw(st.permutations(samples))
    sheet = pl.DataFrame({sample: shuffled, covariate: [samples.index(s) for s in shuffled]})
    before = values.rows()

    long = from_wide(values, sheet, by=by, sample=sample, value=value)

    assert long.columns == [by, sample, value, covariate]
    assert long.rows() == [
        (gene, column.name, column[row], place)
        for row, gene in enumerate(genes)
        for place, column in enumerate(columns)
    ]
    assert long[by].dtype == key_dtype
    assert set(long.n_chunks("all")) == {1}
    assert values.rows() == before


CELLS = [st.integers(0, 3), st.floats(), st.booleans(), st.sampled_from(["a", "1", "NA", ""])]
TABLES = st.dictionaries(
    st.sampled_from(["gene", "sample", "a", "1", "", "*", "Length"]),
    st.one_of(st.lists(st.none() | cell, min_size=2, max_size=2) for cell in CELLS),
    min_size=2,
)


@given(TABLES, st.none() | TABLES, st.sampled_from([pl.DataFrame, pd.DataFrame]))
@pytest.mark.filterwarnings("ignore::tidygene.TidygeneWarning")
def test_any_tables_give_a_frame_or_our_error(values, sheet, make):
    try:
        long = from_wide(make({"gene": ["x", "y"], **values}), sheet and make(sheet))
    except TidygeneError:
        return
    assert long.height == long["gene"].n_unique() * long["sample"].n_unique()


@pytest.mark.parametrize("ids", [("a", "b"), (7157, 672)])
@pytest.mark.parametrize("by", ["gene", "wt-1"])
def test_a_header_that_is_one_field_short_is_refused(ids, by):
    text = "wt-1,ko-1\n{},1,3\n{},2,4\n".format(*ids)
    shifted = pl.read_csv(text.encode(), truncate_ragged_lines=True)
    with pytest.raises(TidygeneError, match=r'(?s)"wt-1".*write\.table'):
        from_wide(shifted, SHEET, by=by)


@pytest.mark.parametrize("name", ["__no_feature", "X__ambiguous", "not_aligned", "N_unmapped"])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_counters_summary_rows_are_refused_with_a_filter_that_works(name, dtype):
    values = pl.concat([VALUES[0].with_columns(gene=pl.lit(name)), VALUES]).cast({"gene": dtype})
    with pytest.raises(DataError, match=f'1 summary row.*"{name}"') as error:
        from_wide(values, SHEET)
    remedy = str(error.value).split("as in ")[1].removesuffix(".")
    assert from_wide(eval(remedy, {"values": values, "pl": pl}), SHEET).rows() == LONG.rows()


def test_genes_may_resemble_summary_rows():
    assert from_wide(VALUES.with_columns(gene=pl.Series(["N_ras", "ambiguous"]))).height == 4


@pytest.mark.parametrize("first", ["\twt-1", " wt-1", '\t"wt-1"', "\ufeffWT.1", "wt-1"])
@pytest.mark.parametrize("by_first", [True, False])
@pytest.mark.parametrize("sheet", [pl.DataFrame({"sample": ["wt-1", "wt-2"]}), None])
def test_a_short_header_is_refused_however_its_first_name_is_spelt(first, by_first, sheet):
    shifted = pl.DataFrame({first: ["a", "b"], "wt-2": [1, 2]})
    with pytest.raises(TidygeneError, match=r"write\.table"):
        from_wide(shifted, sheet, by=first if by_first else "gene")


def test_made_up_column_names_are_no_shifted_header():
    values = pl.read_csv(b"a,1,2\nb,3,4\n", has_header=False)
    assert from_wide(values, by=values.columns[0]).height == 4


@pytest.mark.parametrize(
    ("header", "hint"),
    [
        (r"D:\ko_10_pilot\wt_1.raw", "wt_1"),
        ("/data/wt_10/20240101_wt_1.mzML", "wt_1"),
        ("/data/wt_1/wt_10.d", "wt_10"),
        ("/data/run_wt_1_2.raw", "wt_1"),
        ("/data/wt_1_b.raw", "wt_1_b"),
        ("salmon/ko_10/quant.sf", "ko_10"),
        ("/data/wt_1_vs_ko/wt_3.raw", None),
        ("/data/wt_100.raw", None),
        ("/data/wt_1_and_ko_10.raw", None),
        ("wt_2", None),
    ],
)
def test_a_hint_names_the_right_sample_or_none(header, hint):
    sheet = pl.DataFrame({"sample": ["wt_1", "wt_10", "wt_12", "ko_10", "wt_1_b"]})
    with pytest.raises(DataError) as error:
        from_wide(pl.DataFrame({"gene": ["a"], header: [1.0]}), sheet)
    hints = re.findall('close to the sheet\'s "(.*)"', str(error.value))
    assert hints == ([hint] if hint else [])


def test_no_hint_gives_one_sample_to_two_columns():
    values = pl.DataFrame({"gene": ["a"], "wt_1.raw": [1.0], "ko_1.raw": [2.0]})
    with pytest.raises(DataError, match="unmatched samples are") as error:
        from_wide(values, pl.DataFrame({"sample": [1, 2]}))
    assert "close to" not in str(error.value)
