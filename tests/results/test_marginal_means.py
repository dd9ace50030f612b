"""predict and pairwise(by=), against emmeans and against the other verbs."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_agree, assert_same_numbers, assert_values
from r.inputs import FOLDER, repeats, two_genes
from small_study import fit, frame_models, quietly, small_study

import tidygene as tg
from tidygene import TidygeneError, at

DATA = small_study()
group, sex = pl.col("group"), pl.col("sex")
NUMBERS = ["estimate", "std_error", "df", "conf_low", "conf_high"]
MODELS = {
    "cells": "batch * sex + lineage + age",
    "splines": "batch * ns(age, 2) + sex",
    "weights": "batch * sex + poly(age, 2) * lineage",
    "by_gene": "batch * w + sex + age",
    "offset": "batch + sex * bs(age, df=3) + offset(log(w)) + offset(w)",
}
CURVE = pl.DataFrame({"age": [18.0, 33.5, 50.0]}).join(
    pl.DataFrame({"batch": ["b0", "b1", "b2"]}), how="cross"
)
VERBS = {
    "cells": lambda fit: fit.predict(["batch", "sex"], conf_level=0.9),
    "curve": lambda fit: fit.predict(CURVE, conf_level=0.9),
    "pairs": lambda fit: fit.pairwise("batch", by="sex"),
    "reference": lambda fit: fit.pairwise("batch", by="sex", reference="b1"),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("verb", VERBS)
def test_against_emmeans(model, verb):
    weights = "w" if model == "weights" else None
    ours = VERBS[verb](tg.lm(two_genes(), f"expression ~ {MODELS[model]}", weights=weights, **KEYS))
    theirs = pl.read_csv(FOLDER / f"emmeans_{verb}.csv").filter(model=model).drop("model")
    assert ours.height == theirs.height
    keys = [name for name in ("gene", "term", "batch", "sex", "age") if name in theirs.columns]
    assert_agree(ours, theirs, keys, rel=1e-8, abs_=1e-12)


def test_random_terms_against_emmeans():
    theirs = pl.read_csv(FOLDER / "emmeans_mixed.csv")
    data = repeats().filter(gene=theirs["gene"][0])
    fitted = tg.lm(data, "expression ~ batch * sex + (1 | donor)", weights="w", **KEYS)
    assert_agree(fitted.predict(["batch", "sex"]), theirs, rel=1e-5)  # lmer's own convergence


@pytest.mark.parametrize("model", ["lm", "voom"])
def test_a_prediction_is_a_single_point(model):
    with quietly():
        fitted = fit(model, DATA, "y ~ group * own + x").moderate()
    table = fitted.predict(pl.DataFrame({"group": ["c", "a", "c"], "x": [1, 2, 1]}))
    assert table.columns == ["gene", "group", "x", *NUMBERS, "status"]
    points = {"1": at(group="c", x=1), "2": at(group="a", x=2), "3": at(group="c", x=1)}
    assert_values(table, fitted.contrast(points).select(NUMBERS).to_dict())


@pytest.mark.parametrize("model", ["lm", "expr.lm"])
@pytest.mark.parametrize("base", ["x", "own"])
def test_a_point_includes_a_linear_models_offset(model, base):
    fitted = fit(model, DATA, f"y ~ group + offset({base})")
    means = DATA.group_by("gene", maintain_order=True).agg(
        (pl.col("y") - pl.col(base)).filter(group="b").mean(), pl.col(base).mean()
    )
    assert_values(fitted.contrast(at(group="b")), {"estimate": means["y"] + means[base]})
    assert_values(fitted.contrast(at(group="b", **{base: 7})), {"estimate": means["y"] + 7})
    assert_same_numbers(fitted.contrast("b - a"), fitted.tidy("group[T.b]"))


@pytest.mark.parametrize("dispersion", ["shared", "per_gene", 0.1])
@pytest.mark.parametrize("offset", ["", " + offset(log(size))"])
def test_counts_are_log2_cpm(dispersion, offset):
    data = DATA.with_columns(size=pl.col("y").sum().over("sample"))
    options = {"dispersion": dispersion} | ({} if offset else {"normalize": "total"})
    with quietly():
        fitted = fit("glm_nb", data, f"y ~ group * sex{offset}", **options)
    table = fitted.predict(["group", "sex"])
    cpm = fitted.augment().select(
        "gene", "group", "sex", estimate=(1e6 * pl.col(".fitted") / pl.col("size")).log(2)
    )
    assert_agree(table, cpm.unique(["gene", "group", "sex"]), rel=1e-7)
    point = fitted.contrast(at(group="b", sex="m"))
    assert_values(table.filter(group="b", sex="m"), {"std_error": point["std_error"] / np.log(2)})


def test_a_length_offset_leaves_the_cpm_of_the_gene():
    data = DATA.with_columns(length=pl.col("gene").rank("dense") * 100.0)
    plain, with_length = (
        fit("glm_nb", data, formula, normalize="tmm", dispersion=0.1).predict("group")
        for formula in ("y ~ group", "y ~ group + offset(log(length))")
    )
    assert_same_numbers(with_length, plain)


@frame_models
def test_only_the_genes_asked_for(model):
    fitted = fit(model, DATA, "y ~ group + own")
    expected = fitted.predict("group").filter(pl.col("gene").is_in(["g03", "g17"]))
    for genes in (["g17", "g03", "g17"], expected["gene"], expected, np.array(["g03", "g17"])):
        assert_agree(fitted.predict("group", genes=genes), expected)
        assert fitted.predict("group", genes=genes).height == 6
    assert fitted.predict("group", genes="g03").height == 3


def test_other_genes_are_not_computed():
    sizes = []

    def spy(values):
        sizes.append(len(values))
        return values

    fitted = fit("lm", DATA, "y ~ group + spy(own)", functions={"spy": spy})
    sizes.clear()
    fitted.predict("group", genes=["g03"])
    assert 0 < max(sizes) <= 19


def test_genes_with_two_keys_or_whole_numbers():
    data = DATA.with_columns(entrez=pl.col("gene").rank("dense"))
    fitted = fit("lm", data, "y ~ group", by=["gene", "entrez"])
    for genes in ([("g02", 3)], pl.DataFrame({"entrez": ["3"]})):
        assert fitted.predict("group", genes=genes)["gene"].to_list() == ["g02"] * 3
    assert fit("lm", data, "y ~ sex", by="entrez").predict("sex", genes=3).height == 2


def test_nobs_shows_a_group_with_no_value():
    gone = (pl.col("gene") == "g01") & (group == "a") | (pl.col("sample") == "s01")
    data = DATA.with_columns(y=pl.when(~gone).then("y"), high=pl.col("own") > 0)
    table = fit("lm", data, "y ~ group").predict("group").filter(gene="g01")
    assert table["nobs"].to_list() == [0, 5, 6]
    assert table["status"].to_list() == ["not_estimable", "ok", "ok"]
    assert table.select(NUMBERS).row(0) == (None,) * 5
    expected = data.group_by("gene", "high", "sex").agg(nobs=pl.col("y").count())
    table = fit("lm", data, "y ~ high + sex").predict(["high", "sex"])
    assert_agree(table, expected, ["gene", "high", "sex"])


def test_variables_keep_their_names_and_dtypes():
    data = DATA.with_columns(
        group.cast(pl.Enum(["c", "b", "a"])),
        dose=(pl.col("batch") / 10).cast(pl.Float32),
        day=pl.date(2024, 1, 1) + pl.duration(days=pl.col("x") * 100 // 1),
    )
    fitted = fit("lm", data, "y ~ group + C(dose) + I(age > 10) + day")
    table = fitted.predict(["group", "C(dose)", "age"], genes="g00")
    assert table.schema.names()[1:4] == ["group", "dose", "I(age > 10)"]
    assert table.schema.dtypes()[1:4] == [data.schema["group"], pl.Float32, pl.Boolean]
    assert_same_numbers(fitted.predict(table[:, 1:4], genes="g00"), table)
    days = pl.DataFrame({"day": [dt.date(2024, 5, 1), dt.date(2024, 5, 2)]})
    for points in (days, days.cast(pl.Datetime)):
        step = fitted.predict(points, genes="g00")["estimate"].diff()[1]
        assert step == pytest.approx(fitted.tidy("day")["estimate"][0])


@frame_models
def test_strata_that_lack_a_level_or_a_fit(model):
    parts = [DATA.filter(group != "c"), DATA, DATA.filter(group="a")]
    data = pl.concat(part.with_columns(t=t) for t, part in enumerate(parts))
    with quietly():
        fitted = fit(model, data, "y ~ group * sex", within="t")
    alone = [fit(model, part, "y ~ group * sex") for part in parts[:2]]
    points = pl.DataFrame({"group": ["c", "b"]})
    table = fitted.predict(points, genes=["g05"])
    statuses = ["not_estimable", "ok", "ok", "ok", "no_design", "no_design"]
    assert table["status"].to_list() == statuses
    assert_same_numbers(table[1], alone[0].predict(points[1], genes="g05"))
    cells, pairs = fitted.predict("group"), fitted.pairwise("sex", by="group")
    for t in (0, 1):
        assert_agree(cells.filter(t=t), alone[t].predict("group"))
        assert_agree(pairs.filter(t=t), alone[t].pairwise("sex", by="group"))
    assert pairs.filter(t=2).select("group", "term").row(0) == ("a", "m - f")
    lacking = fitted.pairwise("group", by="sex", reference="c").filter(t=0)
    assert lacking["status"].unique().to_list() == ["not_estimable"]


@frame_models
def test_pairs_by_level_are_contrasts_adjusted_one_by_one(model):
    fitted = fit(model, DATA, "y ~ group * sex + C(batch)")
    table = fitted.pairwise("group", by=["sex", "batch"], reference="b", shrink=True)
    assert table.columns[:4] == ["gene", "sex", "batch", "term"]
    assert table.height == 40 * 2 * 2 * 3
    cell = {"sex": "m", "batch": 2}
    contrast = {"a - b": at(group="a", **cell) - at(group="b", **cell)}
    expected = fitted.contrast(contrast, shrink=True)
    assert_agree(table.filter(term="a - b", **cell), expected, rel=1e-6, abs_=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.predict(pl.DataFrame({"group": ["a", "d"]})), 'no level "d"'),
        (lambda f: f.predict(pl.DataFrame({"batch": [4]})), "no level 4"),
        (lambda f: f.predict(pl.DataFrame({"grop": ["a"]})), 'Did you mean "group"'),
        (lambda f: f.predict(pl.DataFrame({"x": [1, None]})), "has a null"),
        (lambda f: f.predict(pl.DataFrame({"x": [np.nan]})), "is a number"),
        (lambda f: f.predict(pl.DataFrame({"x": ["1"]})), "is a number"),
        (lambda f: f.predict(pl.DataFrame({"x": [dt.date(2024, 1, 1)]})), "Date"),
        (lambda f: f.predict(pl.DataFrame({"x": [-1]})), "undefined"),
        (lambda f: f.predict(DATA.select("x").clear()), "no rows"),
        (lambda f: f.predict("x"), "in a frame"),
        (lambda f: f.predict(["batch", "C(batch)"]), "twice"),
        (lambda f: f.predict("group", genes=["g1"]), 'no gene "g1". Did you mean'),
        (lambda f: f.predict("group", genes=[]), "no gene"),
        (lambda f: f.predict("group", conf_level=95), "between 0 and 1"),
        (lambda f: f.pairwise("group", by="group"), "are to be compared"),
        (lambda f: f.pairwise("group", by="x"), "is a number"),
        (lambda f: f.pairwise("group", reference="A"), 'Did you mean "a"'),
    ],
)
def test_refused(call, message):
    with pytest.raises(TidygeneError, match=message):
        call(fit("lm", DATA, "y ~ group + C(batch) + log(x)"))


def test_a_point_cannot_name_a_random_group():
    fitted = fit("lm", DATA, "y ~ group + (1 | stage)")
    with pytest.raises(TidygeneError, match="only in a random term"):
        fitted.predict(pl.DataFrame({"stage": ["old"]}))
    with pytest.raises(TidygeneError, match="only in a random term"):
        fitted.contrast(at(group="a", stage="old"))


def test_an_unknown_factor_is_answered_with_factors_only():
    model = tg.lm(DATA, "y ~ group * sex + x", **KEYS)
    with pytest.raises(tg.DesignError, match=r'no factor "tissue".*are "group", "sex"\.$'):
        model.predict("tissue")
