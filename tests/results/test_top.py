"""The top table holds `tidy`'s numbers, best first, and says what they compare."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same
from small_study import small_study

import tidygene as tg

LINEAR = ["estimate", "conf_low", "conf_high"]
LOG2 = ["log2_fold_change", "log2_conf_low", "log2_conf_high"]
FITS = {
    "lm": lambda data, **more: tg.lm(data, "log2(y) ~ group + x", **KEYS, **more).moderate(),
    "voom": lambda data, **more: tg.voom(data, "y ~ group + x", **KEYS, **more).moderate(),
    "glm_nb": lambda data, **more: tg.glm_nb(data, "y ~ group + x", **KEYS, **more),
}


@pytest.mark.parametrize("model", FITS)
@pytest.mark.parametrize("options", [{}, {"threshold": 0.1, "shrink": True}])
def test_it_is_the_head_of_each_term_of_tidy(model, options):
    fit = FITS[model](small_study())
    top, tidy = fit.top(n=5, **options), fit.tidy(["group", "x"], **options)
    expected = ["gene", "term", "comparison", *(LINEAR if model == "lm" else LOG2)]
    expected += ["mean_expression", "p_value", "p_adjusted", "status"]
    assert top.columns == expected + ["shrunk", "shrunk_sd", "lfsr"] * bool(options)
    terms = tidy.partition_by("term", maintain_order=True)
    heads = pl.concat(term.sort("p_value").head(5) for term in terms)
    assert top.drop("comparison").equals(heads.select(top.drop("comparison").columns))


def test_untested_genes_come_last_and_alpha_leaves_them_out():
    effect = (pl.col("gene") >= "g37") & (pl.col("group") == "b")
    data = small_study().with_columns(
        y=pl.when(gene="g00").then(7).otherwise("y") * (1 + 9 * effect)
    )
    fit = FITS["lm"](data)
    every = fit.top("b - a", n=None)
    assert every.height == 40
    assert every["p_value"].head(39).is_sorted()
    assert every.select("gene", "p_value", "status").row(-1) == ("g00", None, "constant")
    assert sorted(fit.top("b - a", n=None, alpha=0.01)["gene"]) == ["g37", "g38", "g39"]
    assert fit.top("b - a", n=2, alpha=0.01).equals(every.head(2))
    assert fit.top("x", alpha=1e-9).schema == every.schema


def test_p_values_of_zero_are_ordered_by_their_statistics():
    x = np.arange(200.0)
    noise = np.random.default_rng(0).normal(size=200)
    genes = [
        pl.DataFrame({"gene": g, "x": x, "y": slope * x + noise})
        for g, slope in enumerate([5, -9, 7])
    ]
    top = tg.lm(pl.concat(genes), "y ~ x", by="gene").top(n=2)
    assert top["p_value"].to_list() == [0, 0]
    assert top["gene"].to_list() == [1, 2]


def test_each_stratum_has_its_own_best_genes():
    parts = {
        "whole": small_study(),
        "no c": small_study().remove(group="c"),
        "only a": small_study().filter(group="a"),
    }
    data = pl.concat(rows.with_columns(stratum=pl.lit(name)) for name, rows in parts.items())
    with pytest.warns(tg.TidygeneWarning, match="could not be fitted"):
        top = FITS["lm"](data.lazy(), within="stratum").top(["b - a", "c - a"], n=3, shrink=True)
    assert top.columns[:4] == ["stratum", "gene", "term", "comparison"]
    alone = FITS["lm"](parts["whole"]).top(["b - a", "c - a"], n=3, shrink=True)
    assert_same(top.filter(stratum="whole"), alone)
    assert top["status"].to_list() == ["ok"] * 9 + ["not_estimable"] * 3 + ["no_design"] * 6


def test_effects_of_every_kind_can_be_mixed_and_named():
    fit = FITS["lm"](small_study())
    point = tg.at(group="c") - tg.at(group="b")
    listed = fit.top(["x", "group", "c - b", point, {"group[T.c]": 2}], n=1)
    assert listed["term"].to_list()[:4] == ["x", "group[T.b]", "group[T.c]", "c - b"]
    assert listed["comparison"].to_list()[3:] == ["c - b", "c - b", "2 × c - 2 × a"]
    named = fit.top({"slope": "x", "arm": "group", "late": point}, n=1)
    assert named["term"].to_list() == ["slope", "arm: group[T.b]", "arm: group[T.c]", "late"]


@pytest.mark.parametrize(
    ("formula", "effect", "words"),
    [
        ("group + sex", "group[T.c]", "c - a"),
        ("group + sex", "group[T.c] - group[T.b]", "c - b"),
        ("relevel(group, 'c')", "group", "a - c"),
        ("group", "(b + c) / 2 - a", "mean of (b, c) - a"),
        ("x", "x", "change per unit of x"),
        ("C(batch)", "batch", "batch 2 - batch 1"),
        ("I(x > 2)", "x", "I(x > 2) True - I(x > 2) False"),
        ("group * sex", "sex", "m - f, where group is a"),
        ("sex * group", "sex:group", "(m - f) in b - (m - f) in a"),
        ("sex * x", "sex", "m - f, where x is 0"),
        ("sex * x", "x", "change per unit of x where sex is f"),
        ("sex * x", "sex:x", "m - f, change per unit of x"),
        ("0 + group + sex", "group", "mean where group is a and sex is f"),
        ("0 + group + sex", "group[b] - group[a]", "b - a"),
        ("sex + sex:group", "sex:group", "b - a, where sex is f"),
        ("C(group, contr.sum)", "group", "a - the mean of all levels"),
        ("sex * x", tg.at(sex="m", x=2) - tg.at(sex="f", x=2), "m - f, where x is 2"),
        ("sex * x", tg.at(x=3) - tg.at(x=1), "x 3 - x 1, averaged over sex"),
        ("sex * group + x", "m - f", "m - f, averaged over group"),
        (
            "sex * C(batch) + sex * ns(x, 2)",
            "m - f",
            "m - f, averaged over batch, at the mean of x",
        ),
        ("sex + group * x", "m - f", "m - f"),
        ("sex * scale(x)", "sex", "m - f, where x is at its mean"),
        ("sex * ns(x, 2)", "sex", "m - f, where x is at its lowest"),
        ("sex * group", tg.at(sex="m", group="b") - tg.at(sex="f", group="a"), "(m, b) - (f, a)"),
    ],
)
def test_comparisons_in_words(formula, effect, words):
    assert tg.lm(small_study(3), f"y ~ {formula}", **KEYS).top(effect)["comparison"][0] == words


def test_the_words_of_a_coefficient_name_the_contrast_that_it_is():
    fit = tg.lm(small_study(3), "y ~ group * sex", **KEYS)
    coefficient = fit.top("sex")
    spelt_out = fit.top(tg.at(sex="m", group="a") - tg.at(sex="f", group="a"))
    assert_same(coefficient.drop("term"), spelt_out.drop("term"))


@pytest.mark.parametrize(
    ("atom", "place"), [("ns(x, 2)", "min"), ("bs(x, df=3)", "min"), ("scale(x)", "mean")]
)
def test_a_transformed_number_is_zero_where_the_words_say(atom, place):
    data = small_study(3)
    fit, x = tg.lm(data, f"y ~ sex * {atom}", **KEYS), getattr(data["x"], place)()
    spelt_out = fit.top(tg.at(sex="m", x=x) - tg.at(sex="f", x=x))
    np.testing.assert_allclose(fit.top("sex")["estimate"], spelt_out["estimate"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"effect": "grop"}, 'no coefficient, term or variable "grop". Did you mean "group"'),
        ({"effect": "b - d"}, '"d" is not a coefficient or a level'),
        ({"effect": 10}, "not 10. For the best 10 genes, write n=10"),
        ({"n": 0}, "n must be a whole number"),
        ({"alpha": 5}, "alpha must be above 0"),
        ({"shrink": "yes"}, "shrink must be one of"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(tg.TidygeneError, match=message):
        FITS["lm"](small_study()).top(**arguments)
