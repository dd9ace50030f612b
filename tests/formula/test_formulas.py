"""Formulas mean what they mean in R, or are refused with the reason."""

import numpy as np
import polars as pl
import pytest
from agreement import assert_same_numbers
from small_study import every_model, fit, frame_models, labels, least_squares, small_study

from tidygene import DataError, DesignError, FormulaError, TidygeneError, TidygeneWarning
from tidygene.formula.parse import parse, term_label

DATA = small_study()
age, batch, group, sex, x = map(pl.col, ["age", "batch", "group", "sex", "x"])

CALLS = {
    "I(age^2)": age**2,
    "I((x + age)^2)": (x + age) ** 2,
    "I(-x^2)": -(x**2),
    "I(2^-x)": 2**-x,
    "I(x^2^0.5)": x ** (2**0.5),
    "I(age - x - 1)": age - x - 1,
    "I(x * age %% 5)": x * (age % 5),
    "I(x * age %/% 5)": x * (age // 5),
    "I(x + batch %in% c(1, 3))": x + batch.is_in([1, 3]),
    "I(!age > 10 | x > 2 & batch == 2)": ~(age > 10) | ((x > 2) & (batch == 2)),
    "I((x > 2) == 1)": x > 2,
    "I(log(batch - 1) > -1)": batch > 1,
    "I('b' != group)": group != "b",
    "{x / 2}": x / 2,
    "sqrt(x)": x.sqrt(),
    "log(x, 2)": x.log(2),
    "np.log(x)": x.log(),
    "ifelse(age > 10, x, 0)": pl.when(age > 10).then(x).otherwise(0),
    "ifelse(sex == 'm', x > 2, 3)": pl.when(sex == "m").then(x > 2).otherwise(3),
    "ifelse(age > 10, 'u', 'v')": age <= 10,
    "poly(x, 1, raw=T)": x,
    "scale(x)": ((x - x.mean()) / x.std()).over("gene"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_the_column_that_r_would_compute(call):
    table = fit("lm", DATA, f"y ~ {call}").tidy()
    np.testing.assert_allclose(table["estimate"], least_squares(DATA, 1, CALLS[call]).ravel())


@every_model
@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("y ~ I(age^2) + log(x, 2)", "y ~ square + logged"),
        ("y ~ factor(batch) + relevel(group, ref='c')", "y ~ lot + turned"),
        ("y ~ as.factor(batch) + C(group, contr.treatment('c'))", "y ~ lot + turned"),
        ("y ~ C(batch) + C(group, levels=['c', 'a', 'b'])", "y ~ lot + turned"),
        ("y ~ (sex + x)^2", "y ~ sex + x + sex:x"),
        ("y ~ sex / x", "y ~ sex + sex:x"),
        ("y ~ sex * x - sex:x", "y ~ sex + x"),
    ],
)
def test_spellings_agree(model, formula, plain):
    data = DATA.with_columns(
        square=age**2,
        logged=x.log(2),
        lot=pl.format("lot{}", batch),
        turned=group.cast(pl.Enum(["c", "a", "b"])),
    )
    assert_same_numbers(fit(model, data, formula).tidy(), fit(model, data, plain).tidy())


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("(0 + a) * b", "a b a:b"),
        ("a * (b - 1)", "a b a:b"),
        ("a - 1 + 1", "Intercept a"),
        ("a - (b - 1) - 0", "Intercept a"),
        ("-1 + a:b + b:a + c", "c a:b"),
        ("a + -1", "a"),
        ("a - -0", "a"),
        ("(a + b)^1 + (a + b)**2^1", "Intercept a b a:b"),
        ("a * b %in% c", "Intercept a b:c a:b:c"),
        ("a %in% b", "Intercept a:b"),
        ("a + b %in% (a + c)", "Intercept a b:a:c"),
        ("(a + b) / c", "Intercept a b a:b:c"),
        ("a / b:c", "Intercept a a:b:c"),
        ("(a + b + c)^99 - c:a", "Intercept a b c a:b b:c a:b:c"),
    ],
)
def test_terms_expand_as_in_r(right, terms):
    assert list(map(term_label, parse(f"y ~ {right}").terms)) == terms.split()


@pytest.mark.parametrize("model", ["lm", "expr.lm"])
@pytest.mark.parametrize(
    ("formula", "response"),
    [("log2(y + 1) ~ group", (pl.col("y") + 1).log(2)), ("y ~ group + offset(x)", pl.col("y") - x)],
)
def test_transformed_response(model, formula, response):
    expected = fit(model, DATA.with_columns(y=response), "y ~ group").tidy()
    assert_same_numbers(fit(model, DATA, formula).tidy(), expected)


@every_model
@pytest.mark.parametrize(
    ("curve", "same_span"),
    [("ns(x, 1)", "x"), ("bs(x, df=3)", "poly(x, 3)"), ("poly(x, 2)", "x + I(x^2)")],
)
def test_curves_span_what_they_should(model, curve, same_span):
    ours, theirs = (fit(model, DATA, f"y ~ {t}").anova(drop="x") for t in (curve, same_span))
    assert_same_numbers(ours, theirs, rel=1e-4)


@every_model
def test_own_functions(model):
    functions = {"shifted": lambda value, By: value + By}
    ours = fit(model, DATA, "y ~ group + shifted(own, By=x)", functions=functions)
    plain = fit(model, DATA, "y ~ group + I(own + x)")
    assert_same_numbers(ours.tidy(), plain.tidy())
    assert_same_numbers(ours.anova("~ shifted(own, By=x)"), plain.anova(drop="group"), rel=1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [(np.mean, "one number for each"), (lambda v: {}["k"], "KeyError"), (3, "must map names")],
)
def test_faulty_own_function(function, message):
    with pytest.raises(TidygeneError, match=message):
        fit("lm", DATA, "y ~ f(x)", functions={"f": function})


@every_model
@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Float32, pl.Decimal(10, 2), pl.Date])
def test_numbers_are_float64(model, dtype):
    formula = "y ~ age + I(-age * age)"
    ours = fit(model, DATA.with_columns(age.cast(dtype)), formula).tidy()
    assert_same_numbers(ours, fit(model, DATA, formula).tidy())


@every_model
@pytest.mark.parametrize("gap", [None, float("nan")])
def test_a_missing_covariate_leaves_both_models(model, gap):
    holed = DATA.with_columns(x=pl.when(sample="s03").then(gap).otherwise(x))
    named = 'Left out the rows.*"x"' if "expr" in model else 'Left out 1 sample.*"x".*"s03"'
    with pytest.warns(TidygeneWarning, match=named):
        ours = fit(model, holed, "y ~ group + scale(x)").anova("~ group")
    rest = DATA.filter(pl.col("sample") != "s03")
    assert_same_numbers(ours, fit(model, rest, "y ~ group + scale(x)").anova("~ group"))


@every_model
@pytest.mark.parametrize("name", ["cell.type", "`Stage (DPC)`", "class", "C", "größe", "`a:b`"])
def test_awkward_column_names(model, name):
    bare = name.strip("`")
    data = DATA.rename({"sex": bare, "x": "cell_type"})
    ours = fit(model, data, f"y ~ {name} + scale(cell_type) + C(batch)").tidy(bare)
    assert labels(ours) == [f"{bare}[T.m]"]
    assert_same_numbers(ours, fit(model, DATA, "y ~ sex + scale(x) + C(batch)").tidy("sex"))


@every_model
@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ C(group, levels=['a', 'b'])", DataError, 'omit "c"'),
        ("y ~ relevel(group, 'z')", DesignError, 'baseline "z"'),
        ("y ~ I(group == 'B')", DesignError, 'Did you mean "b"'),
        ("y ~ log(batch - 1)", DataError, "where batch is 1"),
        ("y ~ exp(4 * age)", DataError, "where age is 100"),
        ("y ~ log(group)", FormulaError, "needs numbers"),
        ("y ~ log(x, bass=2)", FormulaError, "it got an unexpected keyword argument 'bass'"),
        ("y ~ x.mean()", FormulaError, "not a function"),
        ("y ~ I((x).real)", FormulaError, "Cannot read"),
        ("y ~ __import__('os')", FormulaError, "not a function"),
        ("y ~ I((lambda: x)())", FormulaError, "Cannot read"),
        ("y ~ I(1 < x < 2)", FormulaError, "Cannot read"),
        ("y ~ x + 1 | batch", FormulaError, "brackets of its own"),
        ("y ~ .", FormulaError, "Name them"),
        ("y ~ x + y", FormulaError, "both sides"),
        ("~ x", FormulaError, "no response"),
        ("y ~ x + 2", FormulaError, "only numbers"),
        ("y ~ (x + age)^sex", FormulaError, "whole power"),
        ("y ~ (x *) age", FormulaError, "Cannot read the terms"),
        ("y ~", FormulaError, "Cannot read the terms"),
        ("y ~ log(poly(x, 2))", FormulaError, "one column"),
        ("y ~ 1 * x", FormulaError, "only numbers"),
        ("y ~ 0", DesignError, "no coefficient"),
    ],
)
def test_refused(model, formula, error, message):
    with pytest.raises(error, match=message):
        fit(model, DATA, formula).tidy()


@frame_models
@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ I(x > 0)", DesignError, "only one level"),
        ("y ~ ns(x, knots=9)", DesignError, "range"),
        ("y ~ ns(own, knots=median(own))", FormulaError, "same for all genes"),
    ],
)
def test_refused_for_a_study_though_not_for_one_group(model, formula, error, message):
    with pytest.raises(error, match=message):
        fit(model, DATA, formula).tidy()


@pytest.mark.parametrize("model", ["lm", "voom", "glm_nb"])
def test_a_misspelt_column_is_not_taken_from_the_caller(model):
    gruop = DATA["group"]  # noqa: F841
    with pytest.raises(DataError, match='Did you mean "group"'):
        fit(model, DATA, "y ~ gruop")


@pytest.mark.parametrize("test", ["dose > 0.1", "dose == 0.1", "0.1 >= dose"])
def test_a_float32_column_compares_as_it_reads(test):
    data = small_study().with_columns(
        dose=pl.col("group").replace_strict({"a": 0.05, "b": 0.1, "c": 0.2})
    )
    wide, narrow = (
        fit("lm", d, f"y ~ I({test})").tidy() for d in (data, data.cast({"dose": pl.Float32}))
    )
    assert narrow.equals(wide)


@every_model
def test_a_function_may_name_its_r_package(model):
    formula = "y ~ splines::ns(x, 2) * C(sex, stats::contr.sum) + base::log(age)"
    ours = fit(model, DATA, formula)
    plain = fit(model, DATA, "y ~ ns(x, 2) * C(sex, contr.sum) + log(age)")
    assert_same_numbers(ours.tidy(), plain.tidy())
    assert "splines::ns(x, 2)[1]" in labels(ours.tidy())
    assert_same_numbers(ours.anova(drop="sex:splines::ns(x, 2)"), plain.anova(drop="x:sex"))
    with pytest.raises(FormulaError, match='"rms::rcs" is not a function'):
        fit(model, DATA, "y ~ rms::rcs(x, 3)")
