"""A joint test of contrasts is the comparison of two nested models."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from agreement import assert_agree, assert_same_numbers, assert_values
from small_study import fit, frame_models, labels, quietly, small_study

from tidygene import TidygeneError, at
from tidygene.data import dataset

DATA = small_study()
group = pl.col("group")
EVERY_PAIR = ["b - a", "c - a", "c - b"]
TESTS = ["anova", "lrt", "wald", "score"]
# Gene g01 lacks one level and g02 two. The others have scattered holes.
HOLED = DATA.with_columns(
    y=pl.when(
        ~((pl.col("gene") == "g01") & (group == "a")),
        ~((pl.col("gene") == "g02") & (group != "c")),
        pl.col("own") < 1.5,
    ).then("y"),
    w=pl.col("own").abs() + 0.5,
)


def assert_same_test(ours, theirs):
    assert ours.columns == theirs.columns
    assert_same_numbers(ours, theirs, rel=1e-5)
    assert_values(ours, theirs.select("df", "df_residual").to_dict())


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("lm", {"weights": "w"}),
        ("lm", {"block": "stage"}),
        ("voom", {"normalize": None}),
        ("glm_nb", {"normalize": None}),
        ("glm_nb", {"normalize": None, "dispersion": "per_gene"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("formula", ["y ~ group + x", "y ~ 0 + group + own"])
def test_all_of_a_factors_contrasts_equal_dropping_it(model, options, formula, test):
    with quietly():
        verb = getattr(fit(model, HOLED, formula, **options), test)
        ours, theirs = verb(contrasts=EVERY_PAIR), verb(drop="group")
    assert ours["df"].head(3).to_list() == [2, 1, 0]
    assert labels(ours) == ["b - a, c - a, c - b"]
    assert_same_test(ours, theirs)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("model", ["lm", "voom"])
def test_the_same_holds_with_random_terms(model, test):
    options = {"weights": "w"} if model == "lm" else {"normalize": None}
    with quietly():
        fitted = fit(model, HOLED, "y ~ 0 + group + own + (1 | stage)", **options).moderate()
        verb = getattr(fitted, test)
        assert_same_test(verb(contrasts=EVERY_PAIR), verb(drop="group"))


@pytest.mark.parametrize("moderated", [False, True])
def test_random_terms_with_one_contrast_or_point(moderated):
    fitted = fit("lm", DATA, "y ~ group * own + offset(x) + (1 | stage)")
    fitted = fitted.moderate() if moderated else fitted
    joint, t = fitted.anova(contrasts="c - b"), fitted.contrast("c - b")
    assert_values(joint, {"p_value": t["p_value"], "df_residual": t["df"]}, 1e-6)
    means = fitted.predict(pl.DataFrame({"group": "b", "x": [0, 5]}), genes="g07")
    point = fitted.contrast(at(group="b", x=5)).filter(gene="g07")
    assert_values(means[1], point.select("estimate", "df", "conf_low").to_dict())
    assert means["estimate"].diff()[1] == pytest.approx(5)


@frame_models
@pytest.mark.parametrize("slope", ["x", "own"])
def test_contrasts_of_an_interaction(model, slope):
    fitted = fit(model, DATA, f"y ~ group * {slope}")

    def gap(level, value):
        return at(group=level, **{slope: value}) - at(group="a", **{slope: value})

    changes = [gap(level, 1) - gap(level, 0) for level in "bc"]
    assert_same_test(fitted.anova(contrasts=changes), fitted.anova(drop=f"group:{slope}"))
    everywhere = [*EVERY_PAIR, *changes, gap("b", 5)]
    assert_same_test(fitted.anova(contrasts=everywhere), fitted.anova(drop="group"))


@frame_models
@pytest.mark.parametrize("formula", ["y ~ group * x", "y ~ group * own + sex"])
def test_one_contrast_gives_the_square_of_its_t(model, formula):
    fitted = fit(model, DATA, formula)
    contrast = {"named": "(b + c) / 2 - a"}
    ours, t = fitted.anova(contrasts=contrast), fitted.contrast(contrast)
    assert labels(ours) == ["named"]
    assert_values(ours, {"statistic": t["statistic"] ** 2, "p_value": t["p_value"]}, 1e-4, 1e-6)
    if model != "lm":
        assert_values(ours, {"log2_fold_change": t["log2_fold_change"]})


@pytest.mark.parametrize("contrasts", [["sex[m] - sex[f]"], ["d1 - d0", "d2 - d0"]], ids=str)
def test_beside_a_factor_that_the_solver_absorbs(contrasts):
    data = DATA.with_columns(donor=pl.format("d{}", pl.int_range(pl.len()) % 18 // 2))
    merged = data.with_columns(pl.col("donor").replace(["d1", "d2"], "d0"))
    smaller = fit("lm", *((merged, "y ~ donor + sex") if contrasts[1:] else (data, "y ~ donor")))
    table = fit("lm", data, "y ~ donor + sex").anova(contrasts=contrasts)
    assert_values(table, {"rss_reduced": smaller.glance()["deviance"], "df": len(contrasts)})


def test_a_confounded_part_is_not_counted():
    with quietly():
        fitted = fit("lm", DATA.with_columns(lane=group == "c"), "y ~ group + lane")
    assert_same_test(fitted.anova(contrasts=EVERY_PAIR), fitted.anova(drop="group"))
    with pytest.raises(TidygeneError, match="cannot estimate"):
        fitted.anova(contrasts="c - a")


def test_a_gene_whose_covariate_is_constant():
    data = DATA.with_columns(pl.when(gene="g03").then(0.1).otherwise("own").alias("own"))
    fitted = fit("lm", data, "y ~ sex * own")
    table = fitted.anova(contrasts="m - f")
    assert_values(table, {"p_value": fitted.contrast("m - f")["p_value"], "df": 1})


def test_calendar_years_lose_no_accuracy():
    data = DATA.with_columns(year=2000 + pl.col("x") * 10, y=pl.col("y") + 1e9)
    fitted = fit("lm", data, "y ~ group + year + I(year^2)")
    changes = [at(year=year) - at(year=2010) for year in np.linspace(2012, 2030, 5)]
    assert_same_test(fitted.anova(contrasts=changes), fitted.anova(drop="year"))


def test_a_stratum_that_lacks_a_level_has_no_test():
    data = pl.concat([DATA.filter(group != "c").with_columns(t=1), DATA.with_columns(t=2)])
    table = fit("lm", data, "y ~ group", within="t").anova(contrasts=EVERY_PAIR)
    assert table.filter(t=1)["status"].unique().to_list() == ["not_estimable"]
    assert_same_numbers(table.filter(t=2), fit("lm", DATA, "y ~ group").anova())


class PicklingExecutor(ThreadPoolExecutor):
    def submit(self, function, *arguments):
        function, arguments = pickle.loads(pickle.dumps((function, arguments)))
        return super().submit(function, *arguments)


@frame_models
def test_files_and_executors_give_the_same_tables(model, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
    DATA.write_parquet(tmp_path / "study.parquet")
    expected = fit(model, DATA, "y ~ group * own + sex")
    with PicklingExecutor(2) as executor:
        query = pl.scan_parquet(tmp_path / "study.parquet")
        fitted = fit(model, query, "y ~ group * own + sex", executor=executor)
        for verb in (
            lambda f: f.anova(contrasts=EVERY_PAIR),
            lambda f: f.pairwise("group", by="sex"),
            lambda f: f.predict("group"),
            lambda f: f.predict("group", genes=["g00", "g39"]),
        ):
            assert_agree(verb(fitted), verb(expected), rel=1e-5, abs_=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"contrasts": ["b - a"], "drop": "x"}, "only one"),
        ({"contrasts": []}, "No contrast"),
        ({"contrasts": ["b - a", "d - a"]}, '"d" is not'),
        ({"contrasts": ["a - a"]}, "tests nothing"),
        ({"contrasts": [at(group="a")]}, "offset does not cancel"),
        ({"reduced": ["b - a"]}, "contrasts="),
    ],
)
def test_refused(arguments, message):
    with pytest.raises(TidygeneError, match=message):
        fit("lm", DATA, "y ~ group + offset(x)").anova(**arguments)
