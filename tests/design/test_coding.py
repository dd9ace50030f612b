"""Factors are coded, and models are nested, as in R."""

import numpy as np
import polars as pl
import pytest
from agreement import assert_same_numbers
from small_study import every_model, fit, frame_models, labels, least_squares, small_study

import tidygene as tg
from tidygene import DesignError, FormulaError, TidygeneError, TidygeneWarning

DATA = small_study()
age, batch, group, sex, x = map(pl.col, ["age", "batch", "group", "sex", "x"])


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
