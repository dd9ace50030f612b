"""Warnings and errors name the true cause, whichever way the data come in."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same_numbers
from small_study import small_study

import tidygene as tg

UNLOGGED = "raw counts or unlogged intensities"


def unlogged_studies():
    leukemia = tg.datasets.leukemia().head(500 * 123)
    yield tg.datasets.pasilla().head(3500).rename({"count": "y", "condition": "x"})
    yield leukemia.with_columns(y=2 ** pl.col("expression"), x="lineage")


@pytest.mark.parametrize("data", list(unlogged_studies()), ids=["counts", "intensities"])
def test_unlogged_values_are_warned_of_and_their_logs_are_not(data):
    with pytest.warns(tg.TidygeneWarning, match=UNLOGGED):
        tg.lm(data, "y ~ x", **KEYS).moderate(trend=True)
    with pytest.warns(tg.TidygeneWarning, match=UNLOGGED):
        tg.remove_effects(data.lazy(), "y ~ x", "x", **KEYS)
    # Any warning below would be an error.
    assert tg.lm(data, "log2(y + 1) ~ x", **KEYS).moderate().tidy().height
    assert tg.remove_effects(data, "log2(y + 1) ~ x", "x", **KEYS).height
    negative = data.with_columns(y=pl.when(pl.int_range(pl.len()) > 0).then("y").otherwise(-1e-3))
    assert tg.lm(negative, "y ~ x", **KEYS).moderate().tidy().height


def broken_strata():
    data = small_study()
    return [
        data.with_columns(tissue=pl.lit("gut"), group=pl.lit("a")),
        data.with_columns(tissue=pl.lit("skin"), x=pl.lit(None, pl.Float64)),
    ]


BOTH_CAUSES = r'"gut"\. "group" has only one level.*\n"skin"\. Every sample has a null in "x"'


@pytest.mark.filterwarnings("ignore:Left out")
def test_each_stratum_fails_for_its_own_reason():
    whole = small_study().with_columns(tissue=pl.lit("lung"))
    with pytest.warns(tg.TidygeneWarning, match=BOTH_CAUSES):
        tg.lm(pl.concat([whole, *broken_strata()]), "y ~ group + x", within="tissue", **KEYS)
    with pytest.raises(tg.DesignError, match=BOTH_CAUSES):
        tg.lm(pl.concat(broken_strata()), "y ~ group + x", within="tissue", **KEYS)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: tg.lm(data, "y ~ group", **KEYS).moderate(),
        lambda data: tg.lm(data, "y ~ group", block="batch", **KEYS),
        lambda data: tg.voom(data, "y ~ group", normalize=None, **KEYS),
        lambda data: tg.glm_nb(data, "y ~ group", normalize=None, **KEYS),
    ],
)
def test_a_response_that_is_null_throughout_is_named(fit):
    with pytest.raises(tg.TidygeneError, match=r"null or NaN.* in every row"):
        fit(small_study().with_columns(y=pl.lit(None, pl.Float64)))


def test_moderating_constant_genes_says_that_they_are_constant():
    with pytest.raises(tg.DesignError, match="40 genes with the status constant"):
        tg.lm(small_study().with_columns(y=1.5), "y ~ group", **KEYS).moderate()


@pytest.mark.parametrize(
    ("method", "expected"),
    [  # From R's p.adjust.
        ("fdr", [0.04, 0.04, 0.5, 0.04]),
        ("hochberg", [0.04, 0.06, 0.5, 0.06]),
        ("none", [0.01, 0.03, 0.5, 0.025]),
    ],
)
def test_r_s_names_for_adjustments(method, expected):
    table = pl.DataFrame({"p": [0.01, 0.03, 0.5, 0.025]})
    np.testing.assert_allclose(table.select(tg.expr.p_adjust("p", method))["p"], expected)
    fit = tg.lm(small_study(), "y ~ x", **KEYS)
    adjusted = fit.tidy("x", adjust=method)
    assert adjusted["p_adjusted"].equals(adjusted.select(tg.expr.p_adjust("p_value", method))[:, 0])


@pytest.mark.parametrize("model", [tg.lm, tg.voom, tg.glm_nb])
@pytest.mark.parametrize("dtype", [pl.String, pl.Enum(list("abc"))])
def test_a_label_has_one_meaning_in_all_strata(model, dtype):
    study = small_study().cast({"group": dtype})
    parts = {"no a": study.remove(group="a"), "no b": study.remove(group="b")}
    data = pl.concat(rows.with_columns(tissue=pl.lit(name)) for name, rows in parts.items())
    with pytest.warns(tg.TidygeneWarning, match="baseline of .group. differs between strata"):
        fit = model(data, "y ~ group * x", within="tissue", **KEYS)
    first = fit.tidy().filter(gene="g00")["term"].to_list()
    assert first[:4] == ["Intercept[group=b]", "group[c - b]", "x[group=b]", "group[c - b]:x"]
    assert first[4:] == ["Intercept", "group[T.c]", "x", "group[T.c]:x"]
    assert fit.tidy("group[T.c]").filter(tissue="no a")["estimate"].is_null().all()
    alone = model(parts["no a"], "y ~ group * x", **KEYS)
    assert_same_numbers(fit.tidy().filter(tissue="no a"), alone.tidy())
    assert_same_numbers(fit.anova().filter(tissue="no a"), alone.anova())
