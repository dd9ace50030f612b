from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tidygene import ArgumentError, DataError
from tidygene.data.convert import to_polars

FRAME = pl.DataFrame({"gene": ["a", None], "x": [1.5, 2.0]})
DAY = datetime(2020, 1, 2)


def test_polars_frames():
    assert to_polars(FRAME) is FRAME
    assert_frame_equal(to_polars(FRAME.lazy()), FRAME)
    with pytest.raises(DataError, match="lazy query"):
        to_polars(FRAME.lazy().select("absent"))


@pytest.mark.parametrize(
    ("column", "dtype", "values"),
    [
        (pd.Series(["a", np.nan, None, pd.NA], dtype=object), pl.String, ["a", None, None, None]),
        (pd.Series(["a", None]), pl.String, ["a", None]),
        (pd.Series(["a", None], dtype="string"), pl.String, ["a", None]),
        (pd.Series([None, None], dtype=object), pl.String, [None, None]),
        (pd.Series([1, "a", None], dtype=object), pl.String, ["1", "a", None]),
        (pd.Series([1, None], dtype=object), pl.Int64, [1, None]),
        (pd.Series([1, 2.5, None], dtype=object), pl.Float64, [1, 2.5, None]),
        (pd.Series([True, np.nan], dtype=object), pl.Boolean, [True, None]),
        (pd.Series([2**62 + 1, None], dtype="Int64"), pl.Int64, [2**62 + 1, None]),
        (pd.Series([1, 2], dtype="UInt8"), pl.UInt8, [1, 2]),
        (pd.Series([False, None], dtype="boolean"), pl.Boolean, [False, None]),
        (pd.Series([0.5, None], dtype="Float32"), pl.Float32, [0.5, None]),
        (pd.Series([np.inf, np.nan]), pl.Float64, [np.inf, None]),
        (pd.Series([0, 3], dtype=pd.SparseDtype("int64", 0)), pl.Int64, [0, 3]),
        (pd.Series([DAY.date(), None]), pl.Date, [date(2020, 1, 2), None]),
        (pd.Series([DAY, None], dtype="datetime64[s]"), pl.Datetime, [DAY, None]),
        (pd.Series([DAY]).dt.tz_localize("UTC"), pl.Datetime, [DAY.replace(tzinfo=UTC)]),
        (pd.Series([timedelta(days=1)]), pl.Duration, [timedelta(days=1)]),
        (pd.Categorical(["a", None], ["z", "a"]), pl.Enum(["z", "a"]), ["a", None]),
        (pd.Categorical([10, 2]), pl.Enum(["2", "10"]), ["10", "2"]),
        (pd.cut([1], [0, 5]), pl.Enum(["(0, 5]"]), ["(0, 5]"]),
    ],
)
def test_pandas_columns(column, dtype, values):
    converted = to_polars(pd.DataFrame({"x": column}))["x"]
    assert converted.dtype == dtype
    assert converted.to_list() == values


def test_an_index_is_kept_unless_it_only_numbers_the_rows():
    table = pd.DataFrame({"gene": ["a", "b"], "id": [7, 9], 3: [1.0, 2.0]})
    assert to_polars(table.iloc[[1]]).columns == ["gene", "id", "3"]
    assert to_polars(table.set_index("id")).columns == ["id", "gene", "3"]
    assert to_polars(table.set_index(["id", "gene"])).row(0) == (7, "a", 1.0)
    assert to_polars(table.set_index("id", drop=False)).columns == ["gene", "id", "3"]
    assert to_polars(table.set_axis(["x", "y"]))["index"].to_list() == ["x", "y"]


def test_repeated_names_are_refused():
    with pytest.raises(DataError, match='more than one column named "1"'):
        to_polars(pd.DataFrame([[1, 2]], columns=[1, "1"]))


@pytest.mark.parametrize("name", ["", "*", "^a$"])
@pytest.mark.parametrize("dtype", ["category", "string", "Int64", "datetime64[ns, UTC]"])
def test_odd_names_are_kept(name, dtype):
    assert to_polars(pd.DataFrame({name: [1, None]}).astype(dtype)).columns == [name]


def test_no_memory_is_shared_with_pandas():
    table = pd.DataFrame({"x": [1, 2]})
    converted = to_polars(table)
    table.iloc[0, 0] = 9
    assert converted["x"].to_list() == [1, 2]


def test_any_arrow_stream():
    class Stream:
        def __arrow_c_stream__(self, requested_schema=None):
            return FRAME.__arrow_c_stream__(requested_schema)

    assert_frame_equal(to_polars(Stream()), FRAME)


def test_pyarrow_tables_and_columns():
    pa = pytest.importorskip("pyarrow")
    assert_frame_equal(to_polars(FRAME.to_arrow()), FRAME)
    assert_frame_equal(to_polars(FRAME.to_pandas(use_pyarrow_extension_array=True)), FRAME)
    ordered = pd.DataFrame({"x": pd.Categorical(["a", "z"], ["z", "a"], ordered=True)})
    assert to_polars(pa.table(ordered))["x"].dtype == pl.Enum(["z", "a"])


@pytest.mark.parametrize(
    "other", ["a.csv", {"a": [1]}, np.eye(2), None, FRAME["x"], pd.Series([1])]
)
def test_anything_else_is_refused(other):
    with pytest.raises(ArgumentError, match="samples must be a polars DataFrame"):
        to_polars(other, "samples")


@given(st.lists(st.none() | st.text() | st.integers() | st.floats() | st.booleans() | st.dates()))
def test_any_objects_convert_with_their_gaps_and_stay_unchanged(values):
    table = pd.DataFrame({"x": pd.Series(values, dtype=object)})
    before = table.copy()
    assert to_polars(table)["x"].is_null().to_list() == table["x"].isna().tolist()
    assert table.equals(before)
