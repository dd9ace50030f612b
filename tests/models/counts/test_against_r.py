"""Count models against R's results on the shipped studies, which tests/r/generate.R wrote."""

import pytest
from agreement import ITERATIVE, KEYS, assert_agree, paired
from r.inputs import counts
from r.tables import COUNT_MODEL, from_r

import tidygene as tg

# R's chi-square tests are compared on seven samples, where tidygene rightly calls them liberal.
few_samples = pytest.mark.filterwarnings("ignore::tidygene.TidygeneWarning")


@pytest.fixture(scope="module")
def expressed():
    return tg.filter_expressed(counts(), COUNT_MODEL, **KEYS)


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
