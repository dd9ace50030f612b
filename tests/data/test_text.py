import re

import polars as pl
import pytest
from agreement import KEYS
from hypothesis import given
from hypothesis import strategies as st

import tidygene as tg
from tidygene import DataError
from tidygene.data.text import check_levels, check_not_numbers, not_numeric

SPOILT = [
    (["1", "NA", "2.5"], r"\"NA\".*null_values=\['NA'\]"),
    (["1", "", "2"], "null_values"),
    (["1", "#DIV/0!"], "#DIV/0!.*null_values"),
    (["1,5", "2", "1,234"], '"1,5".*decimal_comma=True'),
    (["0,125"], "decimal_comma=True"),
    (["1,234", "12"], '"1,234".*decimal_comma.*thousands'),
    (["1,234,567", "1,234"], '"1,234,567".*thousands'),
    (["1.520", "12", "NA"], 'point in "1.520" separates thousands'),
    (["1.234,5"], "thousands"),
    (["1\u00a0234"], "thousands"),
    ([" 1", "2"], '" 1".*strip_chars'),
    (["10.5", "28", "about 12"], '"about 12"'),
    (["−1.5", "2"], "minus"),
    (["1,5", "NA"], "(?s)decimal_comma.*null_values"),
]


@pytest.mark.parametrize(("values", "message"), SPOILT)
def test_spoilt_numbers_are_diagnosed(values, message):
    column = pl.Series("^age$", [*values, None])
    with pytest.raises(DataError, match=message) as caught:
        check_not_numbers(column)
    assert '"^age$"' in str(caught.value)
    with pytest.raises(DataError, match=message):
        raise not_numeric(column.cast(pl.Categorical))


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "03"],
        ["WT", "NA"],
        ["1", "2", "3a"],
        ["0.1", "1", "vehicle"],
        ["NA"],
        [None],
        [],
        ["a,b", "1,2"],
    ],
)
def test_factors_pass(values):
    check_not_numbers(pl.Series("x", values, pl.String))


@pytest.mark.parametrize(
    ("values", "message"), [(["1", "<5"], '"<5"'), (["1", "2"], "cast"), ([True], "Boolean")]
)
def test_any_other_column_gets_an_error_too(values, message):
    assert message in str(not_numeric(pl.Series("x", values)))


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["WT", "KO", "wt", "WT "], '"WT", "wt", "WT "'),
        (["WT", "NA"], "null_values"),
        (["1 \u00b5M", "1 \u03bcM"], "Unicode form"),
        (["WT", ""], "missing value"),
    ],
)
def test_suspect_levels(levels, message):
    with pytest.raises(DataError, match=message):
        check_levels("genotype", levels)


@pytest.mark.parametrize("levels", [["WT", "KO", "WT"], ["NA"], ["none", "low"], ["-", "+"], []])
def test_plain_levels(levels):
    check_levels("genotype", levels)


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.lists(st.text()))
def test_any_numbers_are_spoilt_by_a_marker_and_any_text_has_a_message(numbers, words):
    clean = [str(number) for number in numbers]
    check_not_numbers(pl.Series("x", clean))
    with pytest.raises(DataError):
        check_not_numbers(pl.Series("x", [*clean, "NA"]))
    assert isinstance(not_numeric(pl.Series("x", words, pl.String)), DataError)


def with_covariate(values):
    """Three genes, and a sample for each value."""
    samples = pl.DataFrame({"x": values}).with_row_index("sample")
    data = pl.DataFrame({"gene": ["a", "b", "c"]}).join(samples, how="cross")
    return data.with_columns(count=pl.int_range(pl.len()) * 7 % 11 + 20)


AGES = [str(age) for age in [*range(40, 66), *range(40, 53)]]
WAYS_IN = {
    "lm": lambda data: tg.lm(data, "count ~ x", **KEYS),
    "without samples": lambda data: tg.lm(data.slice(1), "count ~ x", by="gene"),
    "voom": lambda data: tg.voom(data.lazy(), "count ~ x", **KEYS),
    "glm_nb": lambda data: tg.glm_nb(data, "count ~ x", **KEYS),
    "filter_expressed": lambda data: tg.filter_expressed(data, "count ~ x", **KEYS),
    "remove_effects": lambda data: tg.remove_effects(data, "count ~ x", remove="x", **KEYS),
}


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_ages_with_one_bound_are_no_factor(way_in):
    with pytest.raises(DataError, match=r'numbers as text.*"90\+".*C\(x\)'):
        WAYS_IN[way_in](with_covariate([*AGES, "90+"]))


@pytest.mark.parametrize(
    ("numbers", "odd"),
    [
        (AGES[:9], "ninety"),
        (AGES[:12] * 3, ">89"),
        (AGES[:12] * 3, "90 or older"),
        (AGES * 9, "?!"),
    ],
)
def test_other_odd_values_among_measurements_are_named(numbers, odd):
    with pytest.raises(DataError, match=re.escape(f'Correct "{odd}"')):
        WAYS_IN["lm"](with_covariate([*numbers, odd]))


@pytest.mark.parametrize(
    "levels", [[*"01234", "5+"], ["1", "3", "10", "30", "100", "vehicle"], AGES[:26]]
)
def test_repeated_bins_doses_and_donors_are_factors(levels):
    assert WAYS_IN["lm"](with_covariate(levels * 2)).tidy().height == 3 * len(levels)
