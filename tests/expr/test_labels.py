"""In an expression a label has one meaning, and a group that lacks a level stops no query."""

import numpy as np
import polars as pl
import pytest
from agreement import assert_same
from expression_plans import SHEET, flatten, ragged
from small_study import quietly

import tidygene as tg

WHOLE = SHEET.with_columns(gene=pl.lit("whole"), y=np.random.default_rng(0).normal(size=24))
LACKING = WHOLE.remove(arm="A").with_columns(gene=pl.lit("lacking"))
BOTH = pl.concat([WHOLE, LACKING])
ARMS = pl.Enum(list("ABCD"))


def run(data, question):
    return flatten(data.group_by("gene").agg(result=question))


def terms(table, gene):
    return table.filter(gene=gene)["term"].to_list()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("arm + age", ["Intercept[arm=B]", "arm[C - B]", "arm[D - B]", "age"]),
        ("age * sex", ["Intercept[sex=f]", "age[sex=f]", "sex[m - f]", "age:sex[m - f]"]),
        ("age + age:sex", ["Intercept", "age[sex=f]", "age:sex[m - f]"]),
        ("0 + sex + flag", ["sex[f]", "sex[m]", "flag[T.True]"]),
        ("0 + flag + sex", ["flag[False][sex=f]", "flag[True][sex=f]", "sex[m - f]"]),
        (
            "flag * sex",
            ["Intercept[sex=f]", "flag[T.True][sex=f]", "sex[m - f]", "flag[T.True]:sex[m - f]"],
        ),
        (
            "sex + C(dose)",
            ["Intercept[sex=f, C(dose)=0]", "sex[m - f]", "C(dose)[5 - 0]", "C(dose)[20 - 0]"],
        ),
        ("I(age > 0)", ["Intercept", "I(age > 0)[T.True]"]),
        ("relevel(arm, 'C')", ["Intercept", "relevel(arm, 'C')[T.B]", "relevel(arm, 'C')[T.D]"]),
        ("C(sex, levels=['m', 'f'])", ["Intercept", "C(sex, levels=['m', 'f'])[T.f]"]),
        (
            "C(sex, contr.sum)",
            ["Intercept[C(sex, contr.sum)=mean(f, m)]", "C(sex, contr.sum)[S.f of f, m]"],
        ),
    ],
)
def test_labels_spell_out_the_baselines_that_they_depend_on(formula, expected):
    table = run(BOTH, tg.expr.lm(f"y ~ {formula}").tidy()).filter(gene="lacking")
    assert table["term"].to_list() == expected
    alone = tg.lm(LACKING, f"y ~ {formula}").tidy()
    for name in "estimate", "std_error", "p_value":
        np.testing.assert_allclose(table[name], alone[name], rtol=1e-8)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_level_with_only_null_responses_is_not_a_level_of_the_group(dtype):
    nulls = WHOLE.with_columns(gene=pl.lit("lacking"), y=pl.when(pl.col("arm") != "A").then("y"))
    question = tg.expr.lm("y ~ arm * age").tidy()
    assert_same(run(pl.concat([WHOLE, nulls]).cast({"arm": dtype}), question), run(BOTH, question))


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [
        ("arm", ARMS),
        ("relevel(arm, 'A')", pl.String),
        ("C(arm, levels=c('A', 'B', 'C', 'D'))", pl.String),
    ],
)
def test_a_group_without_the_declared_baseline_gets_nulls(factor, dtype):
    question = tg.expr.lm(f"y ~ {factor}").tidy(factor)
    together = run(BOTH.cast({"arm": dtype}), question).filter(gene="lacking")
    with pytest.warns(tg.TidygeneWarning, match='Some groups have no row at "A"'):
        assert_same(run(LACKING.cast({"arm": dtype}), question), together)
    assert together["term"].to_list() == [f"{factor}[T.{level}]" for level in "BCD"]
    assert set(together["status"]) == {"not_estimable"}
    assert together["estimate"].is_null().all()


def test_an_unused_enum_level_keeps_its_row():
    data = WHOLE.remove(arm="C").cast({"arm": ARMS})
    table = run(data, tg.expr.lm("y ~ arm").tidy("arm"))
    assert table["status"].to_list() == ["ok", "not_estimable", "ok"]


def test_a_group_with_one_level_keeps_its_other_terms():
    data, model = WHOLE.filter(arm="B"), tg.expr.lm("y ~ arm + age")
    table = run(data, model.tidy())
    assert table["term"].to_list() == ["Intercept[arm=B]", "arm", "age"]
    assert table["status"].to_list() == ["ok", "not_estimable", "ok"]
    assert table["p_value"][2] == pytest.approx(tg.lm(data, "y ~ age").tidy("age")["p_value"][0])
    with quietly():
        for question in model.pairwise("arm"), model.anova(drop="arm"), model.anova("~ age"):
            assert run(data, question).select("term", "status").rows() == [("arm", "not_estimable")]
        means = run(data, model.contrast([tg.at(arm="A"), tg.at(arm="B")]))
    assert means["estimate"].to_list() == [None, pytest.approx(data["y"].mean())]


def test_a_group_with_no_usable_row_gets_a_status():
    data = BOTH.with_columns(age=pl.when(gene="whole").then("age"))
    model = tg.expr.lm("y ~ arm + age")
    with quietly():
        for rows in data, data.filter(gene="lacking"):
            for question in model.tidy(), model.glance(), model.anova(drop="arm"):
                assert run(rows, question).filter(gene="lacking")["status"].to_list() == ["no_data"]
            fitted = rows.with_columns(model.fitted().over("gene"))
            assert fitted["fitted"].is_null().equals(rows["age"].is_null())


def test_new_labels_can_be_asked_for():
    model = tg.expr.lm("y ~ arm + age")
    wanted = run(BOTH, model.tidy()).filter(term="arm[C - A]")["p_value"].item()
    label = "arm[C - A]"
    for question in model.tidy(label), model.contrast(label), model.anova(drop=label):
        lacking, whole = run(BOTH, question).select("term", "p_value", "status").rows()
        assert lacking == (label, None, "not_estimable")
        assert whole == (label, pytest.approx(wanted), "ok")


@pytest.mark.parametrize(
    ("verb", "argument", "message"),
    [
        ("tidy", "amr", 'Did you mean "arm"'),
        ("tidy", "amr[C - A]", "no coefficient"),
        ("tidy", "arm[T.C]", "cast the column to pl.Enum"),
        ("contrast", "arm[T.C] - arm[T.B]", "cast the column to pl.Enum"),
        ("contrast", "arm[C] - amr[B]", "not a coefficient or a level"),
        ("contrast", "sex[n] - sex[f]", "not a coefficient or a level"),
        ("contrast", tg.at(sex="n"), 'no level "n"'),
        ("contrast", tg.at(amr="C"), "no variable"),
        ("pairwise", "amr", 'Did you mean "arm"'),
        ("pairwise", "age", "is a number"),
        ("anova", "~ arm + sex + age", "same as the full model"),
        ("anova", "~ arm * sex", "not nested"),
        ("anova", "arm", "pass it as drop="),
    ],
)
def test_what_no_group_could_have_is_an_error(verb, argument, message):
    data = BOTH.cast({"sex": pl.Enum(["f", "m"])})
    with pytest.raises(tg.TidygeneError, match=message):
        run(data, getattr(tg.expr.lm("y ~ arm + sex + age"), verb)(argument))


def test_a_level_that_no_group_has_gives_nulls_and_a_warning():
    with pytest.warns(tg.TidygeneWarning, match=r'Some groups get nulls.*Did you mean "arm\[C\]"'):
        table = run(BOTH, tg.expr.lm("y ~ arm").contrast("arm[c] - arm[B]"))
    assert table["status"].to_list() == ["not_estimable"] * 2
    with pytest.warns(tg.TidygeneWarning, match='"c", which some groups lack. Did you mean "C"'):
        run(WHOLE, tg.expr.lm("y ~ I(arm == 'c')").tidy())


def test_each_group_may_have_levels_of_its_own():
    data = pl.DataFrame({"gene": np.arange(40).repeat(24), "y": np.sin(np.arange(960) ** 2)})
    number = pl.int_range(pl.len()) % 8
    peptide = (
        pl.when(number == 0).then(pl.lit("all")).otherwise(pl.format("p{}_{}", "gene", number))
    )
    table = run(data.with_columns(peptide=peptide), tg.expr.lm("y ~ peptide").tidy("peptide"))
    assert terms(table, 7) == [f"peptide[p7_{i} - all]" for i in range(1, 8)]
    assert set(table["status"]) == {"ok"}


def test_moderation_pools_all_genes_and_adjusts_each_label_apart():
    data = ragged(0, genes=120).filter(tissue="x").with_columns(pl.col("y").log())
    with quietly():
        table = data.group_by("gene").agg(result=tg.expr.lm("y ~ arm").tidy("arm"))
        theirs = tg.lm(data, "y ~ arm", by="gene").moderate().pairwise("arm")
    ours = flatten(table.with_columns(tg.expr.moderate("result"))).filter(status="ok")
    assert {"arm[C - A]", "arm[C - B]"} <= set(ours["term"])
    pairs = ours.with_columns(pl.col("term").str.slice(4, 5)).join(theirs, on=["gene", "term"])
    assert pairs.height == ours.height
    np.testing.assert_allclose(pairs["p_value"], pairs["p_value_right"], rtol=1e-6)
    apart = ours.select(tg.expr.p_adjust("p_value").over("term")).to_series()
    np.testing.assert_allclose(ours["p_adjusted"], apart)
