"""Count models against R's results on public studies."""

import numpy as np
import polars as pl
import pytest
from agreement import ITERATIVE, KEYS, assert_agree, assert_close, paired
from scipy import stats

import tidygene as tg

GENE, TERM = ["gene"], ["gene", "term"]
MAMMARY, BOTTOMLY = "count ~ cell_type + stage", "count ~ C(experiment) + strain"
AS_EDGER = {"heavy_tails": False, **KEYS}


@pytest.fixture(scope="module")
def mammary(study):
    return tg.filter_expressed(study("mammary"), MAMMARY, **KEYS)


@pytest.fixture(scope="module")
def bottomly(study):
    return tg.filter_expressed(study("bottomly"), BOTTOMLY, **KEYS)


def assert_same_genes(counts, table):
    assert set(counts["gene"].cast(pl.String)) == set(table["gene"].cast(pl.String))


def assert_shares(fit, dispersion, scale, df):
    prior = fit.prior().row(0, named=True)
    assert prior["dispersion"] == pytest.approx(dispersion, rel=0.01)
    assert prior["quasi_scale"] == pytest.approx(scale, rel=0.01)
    assert prior["df_prior"] == pytest.approx(df, rel=0.02)


def test_mammary_library_sizes(mammary, reference):
    ours = tg.library_sizes(mammary, "count", **KEYS)
    assert_agree(ours, reference("mammary_library_sizes"), ["sample"])


def test_mammary_voom(mammary, reference):
    fit = tg.voom(mammary, MAMMARY, **KEYS).moderate()
    assert_same_genes(mammary, reference("mammary_voom_nested"))
    ours = fit.contrast({"pregnant_vs_virgin": tg.at(stage="pregnant") - tg.at(stage="virgin")})
    assert_agree(ours, reference("mammary_voom_contrast"), TERM, **ITERATIVE)
    assert_agree(fit.anova(drop="stage"), reference("mammary_voom_nested"), GENE, **ITERATIVE)


def test_mammary_quasi_likelihood(mammary, reference):
    fit = tg.glm_nb(mammary, MAMMARY, **AS_EDGER)
    assert_shares(fit, 0.10038, 1.0337, 2.544)
    assert_close(fit.anova(drop="stage"), reference("mammary_ql_nested"), GENE)


def test_bottomly_quasi_likelihood(bottomly, reference):
    fit, expected = tg.glm_nb(bottomly, BOTTOMLY, **AS_EDGER), reference("bottomly_ql")
    assert_same_genes(bottomly, expected)
    assert_shares(fit, 0.014321, 1.3941, 9.294)
    for ours in fit.anova(drop="strain"), fit.tidy("strain"):
        assert_close(ours, expected, GENE)
        assert_agree(ours, expected, GENE, rel=1e-3, abs_=1e-3, columns=["log2_fold_change"])


def test_bottomly_known_dispersion(bottomly, reference):
    ours = tg.glm_nb(bottomly, BOTTOMLY, dispersion=0.05, **KEYS).lrt(drop="strain")
    assert_agree(ours, reference("bottomly_known_dispersion"), GENE, rel=1e-3, abs_=1e-3)


def test_bottomly_per_gene(bottomly, reference):
    fit = tg.glm_nb(bottomly, BOTTOMLY, dispersion="per_gene", **KEYS)
    expected, glance, lrt = reference("bottomly_per_gene"), fit.glance(), fit.lrt(drop="strain")
    assert set(lrt["status"]) <= {"ok", "separated"}
    assert not lrt["p_value"].has_nulls()
    assert_agree(fit.tidy("strain"), expected, GENE, columns=["estimate", "std_error"], **ITERATIVE)

    # Where the maximum is at θ = ∞, glm.nb stops at 1e8 to 1e14, and its likelihood is rounding
    # noise: one reduced model's is +32. Those genes are checked against the Poisson instead.
    reduced = tg.glm_nb(bottomly, "count ~ C(experiment)", dispersion="per_gene", **KEYS)
    inner, inner_reduced = (f.glance().filter(pl.col("dispersion") > 0) for f in (fit, reduced))
    sound = expected.join(inner, on="gene", how="semi")
    assert sound.height == expected.filter(pl.col("theta") < 1e8).height
    assert_agree(glance, sound, GENE, columns=["log_lik"], **ITERATIVE)
    assert_agree(glance, sound, GENE, columns=["theta"], rel=0.01)
    assert (paired(glance, sound, GENE)[0]["log_lik"] >= sound["log_lik"] - 1e-8).all()
    sound = sound.join(inner_reduced, on="gene", how="semi")
    assert_agree(lrt, sound, GENE, columns=["statistic", "p_value"], **ITERATIVE)

    rows = fit.augment().join(glance.filter(dispersion=0), on="gene", how="semi")
    rows = rows.with_columns(log_lik=stats.poisson.logpmf(rows["count"], rows[".fitted"]))
    assert_agree(glance, rows.group_by("gene").agg(pl.sum("log_lik")), GENE)


def test_airway_paired(study, reference):
    counts = tg.filter_expressed(study("airway"), "count ~ donor + dex", **KEYS)
    assert_same_genes(counts, reference("airway_ql"))
    ours = tg.glm_nb(counts, "count ~ donor + dex", **AS_EDGER).anova(drop="dex")
    assert_close(ours, reference("airway_ql"), GENE)


def test_airway_block(study, reference):
    counts = tg.filter_expressed(study("airway"), "count ~ dex", **KEYS)
    with pytest.warns(tg.TidygeneWarning, match="differs between genes"):
        fit = tg.voom(counts, "count ~ dex", block="donor", **KEYS).moderate()
    assert fit.prior()["correlation"].item() == pytest.approx(0.5448, abs=0.005)
    assert_close(fit.tidy(), reference("airway_block"), TERM)


def test_unfiltered_airway_keeps_every_gene_and_a_sound_prior(study):
    data, formula = study("airway"), "count ~ donor + dex"
    empty = data.group_by("gene").agg(empty=pl.col("count").max() == 0)
    filtered = tg.glm_nb(tg.filter_expressed(data, formula, **KEYS), formula, **KEYS)
    fit = tg.glm_nb(data, formula, **KEYS)
    table = fit.anova(drop="dex").join(empty, on="gene")
    assert table.height == 64_102
    assert (table["status"] == "all_zero").equals(table["empty"], check_names=False)
    assert set(table["status"]) == {"ok", "separated", "all_zero"}
    assert table["p_value"].is_null().equals(table["empty"], check_names=False)
    ratio = fit.prior()["df_prior"].item() / filtered.prior()["df_prior"].item()
    assert abs(np.log2(ratio)) < 1
