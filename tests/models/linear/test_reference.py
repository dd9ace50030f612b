"""Linear models against R's results on public studies."""

import polars as pl
import pytest
from agreement import KEYS, assert_agree, assert_close, paired

import tidygene as tg

GENE, TERM = ["gene"], ["gene", "term"]
LEUKEMIA = "expression ~ lineage + age + sex"


@pytest.fixture(scope="module")
def photorec(study):
    return tg.lm(study("photorec"), "expression ~ age * genotype", **KEYS)


@pytest.fixture(scope="module")
def leukemia(study):
    with pytest.warns(tg.TidygeneWarning, match="Left out 5 samples"):
        return tg.lm(study("leukemia"), LEUKEMIA, **KEYS)


@pytest.mark.filterwarnings("ignore:Terms are confounded")
def test_photorec_tidy(study, reference):
    for (formula,), expected in reference("photorec_tidy").group_by("formula"):
        ours = tg.lm(study("photorec"), formula, aliased="drop", **KEYS).tidy()
        assert_agree(ours, expected.drop("formula"), TERM)


def test_photorec_glance_and_augment(photorec, reference):
    assert_agree(photorec.glance(), reference("photorec_glance"), GENE)
    assert_agree(photorec.augment(), reference("photorec_augment"), ["gene", "sample"])


@pytest.mark.parametrize(("verb", "prefix"), [("anova", "f"), ("lrt", "lrt")])
def test_photorec_nested(photorec, reference, verb, prefix):
    expected = reference("photorec_nested").select(
        "gene", statistic=f"{prefix}_statistic", p_value=f"{prefix}_p_value"
    )
    assert_agree(getattr(photorec, verb)("~ age"), expected, GENE)
    assert_agree(getattr(photorec, verb)(drop="genotype"), expected, GENE)


def test_photorec_type_two(study, reference):
    fit = tg.lm(study("photorec"), "expression ~ dev_stage * genotype", **KEYS)
    assert_agree(fit.anova(), reference("photorec_anova"), TERM)


def test_leukemia_moderated(leukemia, reference):
    fit = leukemia.moderate()
    assert_agree(fit.tidy(log_odds=True), reference("leukemia_moderated"), TERM)
    assert_agree(fit.anova("~ lineage"), reference("leukemia_nested"), GENE)
    assert_agree(fit.tidy(threshold=0.5), reference("leukemia_threshold"), TERM)
    prior = fit.prior().row(0, named=True)
    assert prior["df_prior"] == pytest.approx(3.03645498, rel=1e-8)
    assert prior["sigma_prior"] ** 2 == pytest.approx(0.0847942317, rel=1e-8)


def test_leukemia_trend(leukemia, reference):
    assert_agree(leukemia.moderate(trend=True).tidy(), reference("leukemia_trend"), TERM)


def test_leukemia_robust(leukemia, reference):
    ours = leukemia.moderate(trend=True, robust=True).tidy()
    assert_close(ours, reference("leukemia_robust"), TERM)


@pytest.mark.filterwarnings("ignore:Left out")
def test_leukemia_sample_weights(study, reference):
    fit = tg.lm(study("leukemia"), LEUKEMIA, sample_weights=True, **KEYS)
    assert_agree(fit.samples(), reference("leukemia_sample_weights"), ["sample"], rel=0.02)


def test_yeast_within(study, reference):
    ours = tg.lm(study("yeast"), "expression ~ rate", within="nutrient", **KEYS).moderate().tidy()
    expected, on = reference("yeast_within"), ["nutrient", *TERM]
    assert_close(ours, expected, on)
    # Some slopes are zero but for rounding.
    assert_agree(ours, expected, on, abs_=1e-13, columns=["estimate"])


def test_proteins_with_holes(study, reference):
    data = study("proteins")
    levels = sorted(data["condition"].unique().cast(pl.String), key=lambda name: name != "S2R")
    data = data.with_columns(pl.col("condition").cast(pl.String).cast(pl.Enum(levels)))
    ours = tg.lm(data, "expression ~ condition", **KEYS).moderate().tidy()
    expected = reference("proteins_moderated")
    assert_close(ours, expected, TERM)
    assert_agree(ours, expected, TERM, columns=["estimate"])
    ours, expected = paired(ours, expected, TERM)
    assert ours["df"].is_null().equals(expected["df"].is_null())
