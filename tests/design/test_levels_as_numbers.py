"""A level that is a number is never confused with a position or a weight."""

import numpy as np
import polars as pl
import pytest
from agreement import assert_same_numbers
from small_study import every_model, fit, labels, least_squares, small_study

from tidygene import ArgumentError, FormulaError, TidygeneError

DATA = small_study().with_columns(
    dose=pl.col("stage").rank("dense").replace_strict([1, 2, 3, 4], [0, 1, 10, 100]),
    time=pl.col("group").replace_strict({"a": 0, "b": 6, "c": 24}),
)


@every_model
@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("as.numeric(factor(dose))", 'level "0".*position, 1'),
        ("as.numeric(as.factor(dose))", "position"),
        ("as.numeric(C(x > 2))", "position"),
        ("as.numeric(factor(group))", "position"),
        ("as.numeric(relevel(factor(batch), '2'))", "position"),
        ("relevel(factor(dose), ref=1)", 'in quotes: "1" or "0"'),
        ("C(dose, contr.treatment(base=1))", "in quotes"),
        ("relevel(factor(batch, levels=c(3, 2, 1)), 1)", 'in quotes: "1" or "3"'),
    ],
)
def test_a_value_that_disagrees_with_its_position_is_refused(model, term, message):
    with pytest.raises(FormulaError, match=message):
        fit(model, DATA, f"y ~ {term}").tidy()


@pytest.mark.parametrize(
    ("term", "columns"),
    [
        ("as.numeric(factor(batch))", [pl.col("batch")]),
        ("as.numeric(dose)", [pl.col("dose")]),
        ("as.numeric(x > 2)", [pl.col("x") > 2]),
        ("relevel(factor(batch), ref=2)", [pl.col("batch") == level for level in (1, 3)]),
        ("relevel(factor(dose), ref='1')", [pl.col("dose") == level for level in (0, 10, 100)]),
        ("relevel(factor(dose), ref=10)", [pl.col("dose") == level for level in (0, 1, 100)]),
    ],
)
def test_a_value_with_one_meaning_is_taken(term, columns):
    table = fit("lm", DATA, f"y ~ {term}").tidy()
    np.testing.assert_allclose(table["estimate"], least_squares(DATA, 1, *columns).ravel())


@every_model
@pytest.mark.parametrize("contrast", ["`24` - `6`", "24 - 6", "24-6", {"24": 1, "6": -1}], ids=str)
def test_numbered_levels_in_a_contrast(model, contrast):
    fitted = fit(model, DATA, "y ~ C(time) + x")
    assert_same_numbers(fitted.contrast(contrast), fitted.contrast("time[24] - time[6]"))


@pytest.mark.parametrize(
    "levels",
    [(0, 6, 24), (-1, 0.5, 1e-7), ("ctrl", "6", "24"), ("f", "m", "a - b"), ("+", "-", "1")],
)
def test_the_labels_of_pairwise_are_accepted_back(levels):
    levels = list(map(str, levels))
    renamed = pl.col("group").replace_strict(list("abc"), levels, return_dtype=pl.Enum(levels))
    fitted = fit("lm", DATA.with_columns(renamed), "y ~ group * x + C(batch)")
    table = fitted.pairwise("group")
    assert_same_numbers(fitted.contrast(labels(table)), table)


def test_a_number_elsewhere_is_a_weight():
    fitted = fit("lm", DATA, "y ~ group + C(batch)")
    expected = fitted.contrast({"b": 0.5, "c": 0.5, "a": -1})
    assert_same_numbers(fitted.contrast("1/2 * (b + c) - 1 * a"), expected)
    expected = fitted.contrast("(batch[2] + batch[3]) / 2 - batch[1]")
    assert_same_numbers(fitted.contrast("(`2` + `3`) / 2 - `1`"), expected)
    for text, message in [("b - 1", "threshold="), ("b - a - 1", "threshold="), ("2 + 3", "tick")]:
        with pytest.raises(TidygeneError, match=message):
            fitted.contrast(text)


def test_a_pair_that_two_factors_have_is_refused():
    data = DATA.with_columns(lane=pl.col("sex").rank("dense"))
    with pytest.raises(ArgumentError, match="two factors"):
        fit("lm", data, "y ~ C(batch) + C(lane)").contrast("2 - 1")


def test_a_stratum_that_lacks_a_numbered_level():
    data = pl.concat([DATA.filter(pl.col("time") < 24).with_columns(t=1), DATA.with_columns(t=2)])
    table = fit("lm", data, "y ~ C(time)", within="t").contrast("24 - 6")
    assert table.select("t", "status").unique().sort("t").rows() == [
        (1, "not_estimable"),
        (2, "ok"),
    ]


@every_model
def test_an_enum_has_positions_and_text_has_none(model):
    text = DATA.cast({"dose": pl.String})
    expected = fit(model, DATA, "y ~ dose").tidy()
    assert_same_numbers(fit(model, text, "y ~ as.numeric(dose)").tidy(), expected)
    declared = text.cast({"dose": pl.Enum(["0", "1", "10", "100"])})
    with pytest.raises(FormulaError, match="position"):
        fit(model, declared, "y ~ as.numeric(dose)").tidy()
