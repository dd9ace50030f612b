"""Changes that must not matter to a mixed fit, and the other ways to reach the same one."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from agreement import ITERATIVE, KEYS, assert_agree, assert_same, assert_values
from hypothesis import given, settings
from hypothesis import strategies as st
from trial import trial

import tidygene as tg

RANDOM = ["(1 | donor)", "(1 | donor/tissue) + (1 | batch)", "(hours | donor)"]
CHANGE = tg.at(arm="drug", visit="v2") - tg.at(arm="placebo", visit="v2")


def results(data, random, keys=KEYS, **options):
    fit = tg.lm(data, f"y ~ arm * visit + {random}", **keys, **options)
    tables = [fit.contrast({"change": CHANGE}), fit.anova()]
    shares = fit.variance_components().rename({"component": "term", "share": "statistic"})
    return pl.concat([*tables, shares], how="diagonal_relaxed").select(
        "gene", "term", "statistic", "df", "df_residual", "p_value", "status"
    )


@settings(max_examples=6)
@given(st.sampled_from(RANDOM), st.integers(0, 99))
def test_row_order_labels_baseline_and_units(random, seed):
    data = trial(4, donors=8, seed=seed, missing=0.1)
    changed = data.sample(fraction=1, shuffle=True, seed=seed).with_columns(
        pl.col("donor", "sample").str.reverse(),
        pl.col("visit").cast(pl.Enum(["v2", "v0", "v1"])),
        batch=(9 - pl.col("batch")).cast(pl.String),
        hours=2020 + pl.col("hours") / 24,
        y=1e6 + 1000 * pl.col("y"),
        w=pl.col("w") / 1e4,
    )
    assert_same(
        results(changed, random, weights="w"), results(data, random, weights="w"), 1e-5, 1e-7
    )


@pytest.mark.parametrize("random", RANDOM)
def test_each_gene_equals_its_fit_alone(random):
    data = trial(3, missing=0.1).with_columns(
        y=pl.when(gene="g0000").then(pl.col("y").fill_null(8)).otherwise("y")
    )
    data = data.filter((pl.col("gene") != "g0001") | (pl.col("donor") != "d00"))
    alone = [results(rows.drop_nulls("y"), random) for rows in data.partition_by("gene")]
    assert_same(results(data, random), pl.concat(alone), 1e-6, 1e-8)


def test_a_grouping_may_differ_between_genes():
    genes = trial(4).partition_by("gene")
    genes = [
        rows.with_columns(pl.col("batch").shuffle(seed) + seed) for seed, rows in enumerate(genes)
    ]
    for random in ["(1 | donor) + (1 | batch)", "(1 | batch/tissue)"]:
        alone = pl.concat(results(rows, random) for rows in genes)
        assert_same(results(pl.concat(genes), random), alone, 1e-6, 1e-8)
        assert_same(results(pl.concat(genes), random, {"by": "gene"}), alone, 1e-6, 1e-8)


def test_log_likelihood_of_a_gene_that_lacks_a_level_or_has_its_own_covariate():
    data = trial(3).filter((pl.col("gene") != "g0001") | (pl.col("visit") != "v0"))
    formula = "y ~ visit + copies + (1 | donor)"
    alone = [tg.lm(rows, formula, **KEYS).glance() for rows in data.partition_by("gene")]
    together = tg.lm(data, formula, **KEYS).glance()
    assert_agree(together, pl.concat(alone).select("gene", "log_lik", "aic", "p_value"))


def test_strata_are_fitted_apart():
    data, formula = trial(20), "y ~ arm + visit + (1 | donor)"
    fit = tg.lm(data, formula, within="tissue", **KEYS).moderate()
    skin = tg.lm(data.filter(tissue="skin"), formula, **KEYS).moderate()
    assert_same(fit.tidy().filter(tissue="skin"), skin.tidy())
    assert_agree(fit.variance_components().filter(tissue="skin"), skin.variance_components())


def test_files_executors_and_pickles_give_the_same_voom_fit(tmp_path):
    data, formula = trial(250, donors=4), "count ~ arm + visit + (1 | donor)"
    data.write_parquet(tmp_path / "trial.parquet")
    expected = tg.voom(data, formula, **KEYS).moderate()
    with ThreadPoolExecutor(2) as executor:
        lazy = pl.scan_parquet(tmp_path / "trial.parquet")
        fit = tg.voom(lazy, formula, executor=executor, **KEYS).moderate()
        assert_same(fit.anova(), expected.anova())
    fit = pickle.loads(pickle.dumps(fit))
    assert_same(fit.pairwise("visit"), expected.pairwise("visit"))
    assert_same(fit.augment(), expected.augment())


def test_a_balanced_design_gives_the_classical_tests():
    data = trial(30).filter(tissue="blood")
    fit = tg.lm(data, "y ~ arm + visit + (1 | donor)", **KEYS)
    positive = fit.variance_components().filter(pl.col("variance") > 0, component="donor")["gene"]
    assert 20 < len(positive) < 30
    means = data.group_by("gene", "donor", "arm").agg(pl.col("y").mean())
    between = tg.lm(means, "y ~ arm", by="gene").anova()
    within = tg.lm(data, "y ~ donor + visit", **KEYS).anova(drop="visit")
    expected = pl.concat([between, within]).filter(pl.col("gene").is_in(positive.implode()))
    assert_agree(fit.anova(), expected.select("gene", "term", "statistic", "p_value"), rel=1e-6)
    # The df are those of the design, even for a gene whose donors do not differ.
    assert_values(fit.anova(), {"df_residual": np.tile([10, 22], 30)})


@pytest.mark.parametrize("random", [*RANDOM, "(tissue || donor)"])
def test_expressions_equal_the_verbs_whichever_genes_they_are_given(random):
    data = trial(12, missing=0.1).cast({"arm": pl.Enum(["drug", "placebo"])})
    data = data.filter((pl.col("gene") != "g0001") | (pl.col("donor") != "d00"))
    formula = f"y ~ arm + hours + {random}"
    model, fit = tg.expr.lm(formula, weights="w"), tg.lm(data, formula, weights="w", **KEYS)
    nested = data.group_by("gene").agg(
        tidy=model.tidy(), anova=model.anova(), glance=model.glance()
    )
    assert_same(nested.select("gene", "glance").unnest("glance"), fit.glance(), 1e-6)
    moderated = nested.with_columns(
        tg.expr.moderate(name, True, True) for name in ("tidy", "anova")
    )
    for name in ("tidy", "anova"):
        table = moderated.select("gene", name).explode(name).unnest(name)
        assert_same(table, getattr(fit.moderate(trend=True, robust=True), name)(), 1e-5)
    parts = data.group_by("gene").agg(c=model.variance_components()).explode("c").unnest("c")
    assert_agree(parts, fit.variance_components(), **ITERATIVE)
    one = data.filter(gene="g0001").group_by("gene").agg(tidy=model.tidy())
    everyone = nested.filter(gene="g0001").select("gene", "tidy")
    assert_same(*(each.explode("tidy").unnest("tidy") for each in (one, everyone)), 1e-6)
