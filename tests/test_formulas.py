"""Formulas and factors mean what they mean in R, or are refused with the reason."""

import numpy as np
import polars as pl
import pytest
from small_study import (
    assert_same_numbers,
    every_model,
    fit,
    frame_models,
    labels,
    least_squares,
    small_study,
)

import tidygene as tg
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


@frame_models
@pytest.mark.parametrize(
    ("column", "term", "expected"),
    [
        (group.cast(pl.Categorical), "f", ["f[T.b]", "f[T.c]"]),
        (sex.replace({"f": "Treated", "m": "control"}), "f", ["f[T.Treated]"]),
        (group.cast(pl.Enum(["b", "c", "a"])), "C(f)", ["C(f)[T.c]", "C(f)[T.a]"]),
        (group.cast(pl.Enum(["gone", "b", "a", "c"])), "f", ["f[T.a]", "f[T.c]"]),
        (x > 2, "f", ["f[T.True]"]),
        (batch, "f", ["f"]),
        (
            (batch % 2 + 10**17).cast(pl.Decimal(20, 0)),
            "C(f)",
            ["C(f)[T.100000000000000001]"],
        ),
        ((batch / 10).cast(pl.Float32), "C(f)", ["C(f)[T.0.2]", "C(f)[T.0.3]"]),
    ],
)
def test_levels_and_their_order(model, column, term, expected):
    data = DATA.reverse().with_columns(f=column)
    assert labels(fit(model, data, f"y ~ {term}").tidy()) == ["Intercept", *expected]


@every_model
@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Float32, pl.Decimal(10, 2), pl.Date])
def test_numbers_are_float64(model, dtype):
    formula = "y ~ age + I(-age * age)"
    ours = fit(model, DATA.with_columns(age.cast(dtype)), formula).tidy()
    assert_same_numbers(ours, fit(model, DATA, formula).tidy())


def test_the_summary_shows_each_coding():
    summary = repr(fit("lm", DATA, "y ~ batch + group"))
    assert "a slope" in summary and 'baseline "a"' in summary


@pytest.mark.parametrize("model", ["lm", "voom", "glm_nb"])
@pytest.mark.parametrize("term", ["group", "I(group == 'b')"])
def test_one_level_in_one_stratum_stops_nothing(model, term):
    data = pl.concat([DATA.with_columns(t=1), DATA.with_columns(t=2, group=pl.lit("a"))])
    with pytest.warns(TidygeneWarning, match="1 stratum could not be fitted"):
        table = fit(model, data, f"y ~ {term}", within="t").tidy()
    assert_same_numbers(table.filter(t=1), fit(model, DATA, f"y ~ {term}").tidy())
    assert table.filter(t=2)["estimate"].is_null().all()
    assert table.filter(t=2)["gene"].n_unique() == 40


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
        ("y ~ x + (1 | batch)", FormulaError, "block="),
        ("y ~ .", FormulaError, "Name them"),
        ("y ~ x + y", FormulaError, "both sides"),
        ("~ x", FormulaError, "no response"),
        ("y ~ x + 2", FormulaError, "only numbers"),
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


@every_model
def test_confounded_terms_are_null_and_spelt_out(model):
    data = DATA.with_columns(lane=group == "c")
    with pytest.warns(TidygeneWarning, match=r"lane\[T.True\] = group\[T.c\]"):
        table = fit(model, data, "y ~ group + lane").tidy()
    assert labels(table.filter(pl.col("estimate").is_null())) == ["group[T.c]", "lane[T.True]"]
    expected = fit(model, DATA, "y ~ group").tidy("group[T.b]")
    assert_same_numbers(table.filter(term="group[T.b]"), expected)


@pytest.mark.filterwarnings("ignore:Terms are confounded")
@pytest.mark.parametrize("formula", ["y ~ stage + age", "y ~ stage + age + own"])
def test_dropping_a_confounded_coefficient_is_refused(formula):
    with pytest.raises(DesignError, match="leaves the same model"):
        fit("lm", DATA, formula).anova(drop="stage[T.old]")


@every_model
@pytest.mark.parametrize(
    ("reduced", "message"),
    [
        ("~ group + batch", 'cannot represent the term "batch"'),
        ("~ group + own", 'cannot represent the term "own"'),
        ("~ x + C(group)", "same as the full model"),
        ("~ group * x", '(?s)"group:x".*swapped'),
        ("own ~ x", "another response"),
        ("group", "drop="),
    ],
)
def test_a_reduced_model_must_be_smaller(model, reduced, message):
    with pytest.raises(TidygeneError, match=message):
        fit(model, DATA, "y ~ group + x").anova(reduced)


@every_model
@pytest.mark.parametrize("full", ["stage", "C(age)"])
def test_nesting_is_by_span(model, full):
    expected = fit(model, DATA, "y ~ poly(age, 3)").anova("~ poly(age, 1)")
    table = fit(model, DATA, f"y ~ {full}").anova("~ age")
    assert_same_numbers(table, expected, rel=1e-4)
    assert (table["df"] == 2).all()


def test_a_genes_own_factor_is_not_mistaken_for_a_slope():
    data = DATA.with_columns(copies=pl.col("own").rank().over("gene") % 3)
    full = fit("lm", data, "y ~ C(copies) + sex")
    with pytest.raises(FormulaError, match=r"as.numeric\(copies\)"):
        full.anova("~ copies")
    expected = fit("lm", data, "y ~ poly(copies, 2) + sex").anova("~ copies")
    assert_same_numbers(full.anova("~ as.numeric(copies)"), expected)


@pytest.mark.parametrize("model", ["lm", "expr.lm"])
def test_no_replication(model):
    with pytest.warns(TidygeneWarning, match="no replication"):
        table = fit(model, DATA.filter(pl.col("sample") < "s03"), "y ~ group").tidy()
    assert not table["estimate"].has_nulls() and table["p_value"].is_null().all()


@every_model
def test_what_is_printed_is_accepted_back(model):
    data = DATA.with_columns(sex.replace({"f": "C57BL/6J", "m": "wt-1 [a:b]"}))
    fitted = fit(model, data, "y ~ sex * log(x,2) + C(batch, contr.sum)")
    table, tests = fitted.tidy(), fitted.anova()
    for label in labels(table):
        assert_same_numbers(fitted.tidy(label), table.filter(term=label))
        assert_same_numbers(fitted.contrast(label), table.filter(term=label))
        assert (fitted.anova(drop=label)["df"] >= 1).all()
    for label in labels(tests)[2:]:
        assert_same_numbers(fitted.anova(drop=label), tests.filter(term=label))
    assert_same_numbers(fitted.anova(drop="x:sex"), tests.filter(term="sex:log(x, 2)"))


def test_a_name_must_match_in_every_part():
    fitted = fit("lm", DATA, "y ~ x:log(x) + C(batch):age + offset(own)")
    assert (fitted.anova(drop="C(batch)")["df"] == 3).all()
    for name in ("x:sex", "own"):
        with pytest.raises(DesignError, match=f'variable "{name}". (?!Did you mean "{name}")'):
            fitted.anova(drop=name)


@every_model
@pytest.mark.parametrize("term", ["0 + group", "C(group, contr.sum)", "C(group, contr.poly)"])
def test_the_coding_changes_no_test(model, term):
    ours, plain = (fit(model, DATA, f"y ~ {t} + x") for t in (term, "group"))
    assert_same_numbers(ours.anova(), plain.anova(), rel=1e-4)
    assert_same_numbers(ours.anova(drop="group"), plain.anova("~ x"), rel=1e-4)
    assert_same_numbers(ours.pairwise("group"), plain.pairwise("group"), rel=1e-4)


def test_sum_coding_and_group_means():
    means = least_squares(DATA, *(group == level for level in "abc"))
    table = tg.lm(DATA, "y ~ 0 + group", by="gene").tidy()
    assert labels(table) == ["group[a]", "group[b]", "group[c]"]
    np.testing.assert_allclose(table["estimate"], means.ravel())
    table = tg.lm(DATA, "y ~ C(group, contr.sum)", by="gene").tidy("group")
    deviations = means - means.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(table["estimate"], deviations[:, :2].ravel())


def test_a_genes_own_factor_crossed_with_a_shared_one():
    data = DATA.with_columns(high=pl.col("own") > 0)
    table = fit("lm", data, "y ~ high:sex").augment()
    means = data.select(pl.col("y").mean().over("gene", "high", "sex"))["y"]
    np.testing.assert_allclose(table[".fitted"], means)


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
