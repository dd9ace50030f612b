"""Count models against R's results on the shipped studies, which tests/r/generate.R wrote."""

import pytest
from agreement import ITERATIVE, KEYS, assert_agree, assert_close, assert_values, paired
from r.inputs import counts
from r.tables import COUNT_MODEL, from_r

import tidygene as tg

# R's chi-square tests are compared on seven samples, where tidygene rightly calls them liberal.
few_samples = pytest.mark.filterwarnings("ignore::tidygene.TidygeneWarning")


@pytest.fixture(scope="module")
def expressed():
    return tg.filter_expressed(counts(), COUNT_MODEL, **KEYS)


def test_quasi_likelihood(expressed):
    """tests/r/quasi.py says which of these numbers R gave, and which a port of edgeR 4."""
    fit, expected = tg.glm_nb(expressed, COUNT_MODEL, heavy_tails=False, **KEYS), from_r("quasi")
    assert_values(fit.prior(), from_r("quasi_prior").to_dict(), rel=0.01)
    for table in fit.anova(drop="condition"), fit.tidy("condition"):
        assert_close(table, expected)
        assert_agree(table, expected, rel=1e-3, abs_=1e-3, columns=["log2_fold_change"])
    glance = fit.glance()
    assert_agree(glance, expected, rel=1e-3, columns=["mean_expression"])
    assert_agree(glance, expected, rel=0.01, columns=["sigma_moderated"])
    rise = fit.anova(drop="condition")["statistic"] * glance["sigma_moderated"] ** 2
    rises = glance.select("gene", deviance_rise=rise)
    assert_agree(rises, expected, rel=0.01, abs_=1e-3, columns=["deviance_rise"])


def test_the_default_differs_only_by_the_tail_factor(expressed):
    fit = tg.glm_nb(expressed, COUNT_MODEL, **KEYS)
    table = fit.anova(drop="condition")
    unguarded = table.with_columns(statistic=table["statistic"] * fit.glance()["tail_factor"])
    assert_agree(unguarded, from_r("quasi"), rel=0.01, abs_=1e-3, columns=["statistic"])


@few_samples
def test_known_dispersion(expressed):
    known = tg.glm_nb(expressed, COUNT_MODEL, dispersion=0.05, **KEYS)
    table = known.tidy("condition").select("gene", "log2_fold_change", "mean_expression")
    table = table.join(known.lrt(drop="condition"), on="gene")
    assert_agree(table, from_r("known_dispersion"), rel=1e-3, abs_=1e-3)


@few_samples
def test_glm_nb_for_each_gene(expressed):
    each = tg.glm_nb(expressed, COUNT_MODEL, dispersion="per_gene", **KEYS)
    expected = from_r("glm_nb").select
    # On its way to θ = ∞, glm.nb's likelihood becomes rounding noise.
    finite = from_r("glm_nb")["theta"] < 1e8
    assert_agree(each.tidy("condition"), expected("gene", "estimate", "std_error"), **ITERATIVE)
    assert_agree(each.glance(), expected("gene", "log_lik").filter(finite), **ITERATIVE)
    assert_agree(each.glance(), expected("gene", "theta").filter(finite), rel=0.01)
    tests = expected("gene", "statistic", "p_value").filter(finite)
    assert_agree(each.lrt(drop="condition"), tests, **ITERATIVE)
    assert paired(each.glance(), expected("gene").filter(~finite))[0]["theta"].is_infinite().all()
