"""Every way of writing a contrast, against numpy."""

import numpy as np
import polars as pl
import pytest
from agreement import assert_same_numbers
from scipy import stats
from small_study import SAMPLES, every_model, fit, frame_models, labels, least_squares, small_study

from tidygene import ArgumentError, DesignError, TidygeneError, TidygeneWarning, at

DATA = small_study()
batch, group, sex, x = map(pl.col, ["batch", "group", "sex", "x"])
MEAN_X = DATA["x"].mean()


@pytest.mark.parametrize("model", ["lm", "expr.lm"])
@pytest.mark.parametrize(
    ("contrast", "weights"),
    [
        ("group[T.c] - group[T.b]", [0, -1, 1, 0, 0, 0]),
        ("-2*x+group[T.b]:x/4", [0, 0, 0, -2, 0.25, 0]),
        ("(b + c) / 2 - a", [0, 0.5, 0.5, 0, MEAN_X / 2, MEAN_X / 2]),
        ("c-b", [0, -1, 1, 0, -MEAN_X, MEAN_X]),
        ({"group[T.b]": 1, "group[T.b]:x": np.float32(2)}, [0, 1, 0, 0, 2, 0]),
        ({"named": {"b": 1, "a": -1}}, [0, 1, 0, 0, MEAN_X, 0]),
        (at(group="b", x=2) - at(group="a", x=2), [0, 1, 0, 0, 2, 0]),
        ((at(x=4) - at(x=1)) / 3, [0, 0, 0, 1, 1 / 3, 1 / 3]),
        (sum(at(group=level, x=0) for level in "bc"), [2, 1, 1, 0, 0, 0]),
        (at(), [1, 1 / 3, 1 / 3, MEAN_X, MEAN_X / 3, MEAN_X / 3]),
    ],
    ids=str,
)
def test_against_numpy(model, contrast, weights):
    sheet = DATA.head(SAMPLES)
    b, c, slope = sheet["group"] == "b", sheet["group"] == "c", sheet["x"]
    design = np.column_stack([np.ones(SAMPLES), b, c, slope, slope * b, slope * c])
    coefficients, rss, *_ = np.linalg.lstsq(design, DATA["y"].to_numpy().reshape(-1, SAMPLES).T)
    estimate = weights @ coefficients
    error = np.sqrt(weights @ np.linalg.inv(design.T @ design) @ weights * rss / 12)
    table = fit(model, DATA, "y ~ group * x").contrast(contrast)
    np.testing.assert_allclose(table["estimate"], estimate)
    np.testing.assert_allclose(table["std_error"], error)
    np.testing.assert_allclose(table["p_value"], 2 * stats.t.sf(abs(estimate / error), 12))


@every_model
def test_the_forms_agree_and_are_named(model):
    fitted = fit(model, DATA, "y ~ group + sex")
    written = ["c - a", {"group[c]": 1, "group[a]": -1}, at(group="c") - at(group="a")]
    names = ["c - a", "group[c] - group[a]", 'at(group="c") - at(group="a")']
    table = fitted.contrast(written)
    assert labels(table) == names
    for name in names:
        assert_same_numbers(table.filter(term=name), fitted.tidy("group[T.c]"))
    assert labels(fitted.contrast(dict(zip("uvw", written, strict=True)))) == ["u", "v", "w"]


def test_pairwise_averages_other_factors_evenly():
    cells = least_squares(DATA, *((group == g) & (sex == s) for g in "abc" for s in "fm"))
    a, b, c = cells.reshape(-1, 3, 2).mean(axis=2).T
    table = fit("lm", DATA, "y ~ group * sex").pairwise("group")
    assert labels(table) == ["b - a", "c - a", "c - b"]
    np.testing.assert_allclose(table["estimate"], np.column_stack([b - a, c - a, c - b]).ravel())


@pytest.mark.parametrize("curve", ["poly(x, 2)", "scale(x) + I(x^2)", "bs(x, degree=2)"])
def test_a_point_keeps_the_basis_of_the_data(curve):
    table = fit("lm", DATA, f"y ~ {curve}").contrast(at(x=2.5) - at(x=1.5))
    np.testing.assert_allclose(table["estimate"], least_squares(DATA, 1, x, x**2) @ [0, 1, 4])


def test_a_level_also_sets_its_variable_where_that_is_a_number():
    fitted = fit("lm", DATA, "y ~ C(batch) + batch:x")
    fit_by_hand = least_squares(DATA, 1, batch == 2, batch == 3, batch * x)
    for table in (
        fitted.pairwise("batch").filter(term="3 - 1"),
        fitted.contrast("batch[3] - C(batch)[1]"),
        fitted.contrast(at(batch=3) - at(batch=1.0)),
    ):
        np.testing.assert_allclose(table["estimate"], fit_by_hand @ [0, 0, 1, 2 * MEAN_X])


def test_the_level_of_a_comparison_is_not_that_of_its_variable():
    fitted = fit("lm", DATA.with_columns(flag=sex == "m"), "y ~ I(!flag)")
    expected = least_squares(DATA, 1, sex == "m")[:, 1]
    np.testing.assert_allclose(
        fitted.contrast(at(flag=True) - at(flag=False))["estimate"], expected
    )
    with pytest.raises(DesignError, match="not a coefficient or a level"):
        fitted.contrast("flag[True] - flag[False]")


def test_a_genes_own_number_is_held_at_its_own_mean():
    table = fit("lm", DATA, "y ~ sex * own").pairwise("sex")
    for gene in ("g00", "g39"):
        rows = DATA.filter(gene=gene)
        by_hand = least_squares(rows, 1, sex == "m", pl.col("own"), pl.col("own") * (sex == "m"))
        expected = by_hand @ [0, 1, 0, rows["own"].mean()]
        np.testing.assert_allclose(table.filter(gene=gene)["estimate"], expected)


def test_a_level_that_only_the_last_gene_has():
    copies = pl.when(gene="g39", batch=3).then(3).otherwise(batch % 2)
    fitted = fit("lm", DATA.with_columns(copies=copies), "y ~ C(copies)")
    table = fitted.contrast(at(copies=3) - at(copies=1))
    assert table.drop_nulls("estimate")["gene"].to_list() == ["g39"]


@every_model
@pytest.mark.parametrize(
    "levels",
    [
        ("wt", "wt-1", "C57BL/6J"),
        ("a b", "+/+", "-/-"),
        ("x[1]", "a:b", "(c)"),
        ("é", "5 µM", "k=1"),
    ],
)
def test_odd_levels(model, levels):
    renamed = group.replace_strict(list("abc"), levels, return_dtype=pl.Enum(levels))
    fitted = fit(model, DATA.with_columns(renamed), "y ~ group")
    expected = fit(model, DATA, "y ~ group").contrast("c - b")
    _, b, c = levels
    for text in (
        f"{c} - {b}",
        f"`{c}`-`{b}`",
        f"group[{c}]-group[{b}]",
        f"group[T.{c}]-group[T.{b}]",
    ):
        assert_same_numbers(fitted.contrast(text), expected)
    assert_same_numbers(fitted.pairwise("group").filter(term=f"{c} - {b}"), expected)


@pytest.mark.parametrize("model", ["lm", "glm_nb", "expr.lm"])
@pytest.mark.parametrize(
    ("contrast", "message"),
    [
        ("C = b - a", "equals sign"),
        ("b - a - 1", "threshold="),
        ("a - a", "tests nothing"),
        ("b - a - group[b] + group[a]", "tests nothing"),
        ({"b": 0}, "tests nothing"),
        ("a * b", "scaled by a finite number"),
        ("a / 0", "divided"),
        ("1e200 * a", "finite number"),
        ("(a - b", "not a weighted sum"),
        ("", "not a weighted sum"),
        ("group[T.d] - a", "Did you mean"),
        ([], "No contrast"),
        ([0, 1, -1], "A contrast is text"),
        ({"a": float("nan")}, "finite number"),
        ([{"b": 0.33333}, {"b": 0.33334}], "Two contrasts"),
        (at(grop="a"), 'Did you mean "group"'),
        (at(group="d"), 'no level "d"'),
        (at(x="high"), "is a number"),
    ],
    ids=str,
)
def test_refused(model, contrast, message):
    with pytest.raises(TidygeneError, match=message):
        fit(model, DATA, "y ~ group + x").contrast(contrast)


@pytest.mark.parametrize("value", [None, [1, 2], [[1], [1, 2]], {"a"}, pl.col("x")], ids=type)
def test_a_point_takes_single_values(value):
    with pytest.raises(ArgumentError, match="one value"):
        at(x=value)


def test_ambiguous_names_are_refused():
    fitted = fit("lm", DATA.with_columns(group.replace("c", "a-b")), "y ~ group")
    with pytest.raises(ArgumentError, match="backticks"):
        fitted.contrast("a-b")
    fitted = fit("lm", DATA.with_columns(sex.replace("f", "a")), "y ~ group + sex")
    with pytest.raises(DesignError, match="two factors"):
        fitted.contrast("(b + c) / 2 - a")


@pytest.mark.parametrize(
    ("factor", "message"),
    [("x", r"C\(x\)"), ("group:sex", "interaction"), ("grop", "Did you mean"), (["sex"], "one")],
)
def test_pairwise_needs_a_factor(factor, message):
    with pytest.raises(TidygeneError, match=message):
        fit("lm", DATA, "y ~ group * sex + x").pairwise(factor)


@frame_models
def test_a_stratum_that_lacks_a_level(model):
    whole = DATA.with_columns(group.replace({"a": "ko", "b": "wt", "c": "wt-1"}))
    part = whole.filter(group != "wt-1")
    data = pl.concat([part.with_columns(t=1), whole.with_columns(t=2)])
    fitted = fit(model, data, "y ~ group", within="t")
    table = fitted.contrast(["wt-1 - ko", "wt - ko"])
    lacking = table.filter(t=1, term="wt-1 - ko")
    assert lacking.height == 40 and (lacking["status"] == "not_estimable").all()
    assert_same_numbers(table.filter(t=2), fit(model, whole, "y ~ group").contrast(labels(table)))
    expected = fit(model, part, "y ~ group").pairwise("group")
    assert_same_numbers(table.filter(t=1, term="wt - ko"), expected)
    assert_same_numbers(fitted.pairwise("group").filter(t=1), expected)


def test_a_stratum_that_lacks_the_baseline():
    data = pl.concat([DATA.filter(group != "a").with_columns(t=1), DATA.with_columns(t=2)])
    with pytest.warns(TidygeneWarning, match='baseline of "group" differs'):
        fitted = fit("lm", data, "y ~ group", within="t")
    assert fitted.contrast("c - a").filter(t=1)["estimate"].is_null().all()
    table = fitted.contrast("c - b")
    np.testing.assert_allclose(table.filter(t=1)["estimate"], table.filter(t=2)["estimate"])


def test_strata_with_their_own_donors_need_no_warning():
    data = DATA.with_columns(donor=pl.format("{}{}", sex, batch))
    assert labels(fit("lm", data, "y ~ donor", within="sex").pairwise("donor"))[0] == "f2 - f1"


def test_a_level_with_its_factor_means_the_same_with_or_without_an_intercept():
    text = "(group[b] + group[c]) / 2 - group[a]"
    coded, means = (
        fit("lm", DATA, f).contrast(text) for f in ("y ~ group + x", "y ~ 0 + group + x")
    )
    np.testing.assert_allclose(coded["statistic"], means["statistic"])
    with pytest.raises(DesignError, match="ambiguous beside an interaction"):
        fit("lm", DATA, "y ~ group * x").contrast(text)


@pytest.mark.parametrize("contrast", ["group[T.b] - group[a]", {"group[T.b]": 1, "a": -1}])
def test_a_coefficient_less_a_level_is_refused(contrast):
    with pytest.raises(DesignError, match="mixes a level"):
        fit("lm", DATA, "y ~ group").contrast(contrast)
