"""Genes and designs that a mixed model cannot fit, or only just can."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same_numbers, assert_values
from trial import trial

import tidygene as tg
from tidygene.models.mixed import newton

FORMULA = "y ~ visit + (1 | donor)"
Y, DONOR = pl.col("y"), pl.col("donor")


def with_odd_gene(response):
    data = trial(8)
    return data, data.with_columns(y=pl.when(gene="g0000").then(response).otherwise(Y))


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (pl.lit(None), "no_data"),
        (pl.lit(0.1), "constant"),
        (pl.when(DONOR == "d03").then(Y), "too_few_groups"),
        (pl.when(pl.int_range(pl.len()) % 7 == 0).then(Y), "too_few_groups"),
        (pl.when(donor="d03", tissue="skin").then(Y), "no_residual_df"),
        (Y.mean().over("gene", "donor"), "perfect_fit"),
        (Y.mean().over("gene", "visit"), "perfect_fit"),
    ],
)
def test_an_odd_gene_gets_a_status_and_stops_no_other(response, status):
    data, odd = with_odd_gene(response)
    fit = tg.lm(odd, FORMULA, **KEYS)
    assert fit.problems().select("gene", "status").rows() == [("g0000", status)]
    moderated = fit.moderate()
    for table in (fit.tidy(), moderated.tidy(), moderated.anova(), fit.lrt(), fit.glance()):
        assert table.filter(gene="g0000")["p_value"].is_null().all()
        assert set(table.filter(gene="g0000")["status"]) <= {status, "not_estimable"}
    assert fit.variance_components().filter(gene="g0000")["variance"].is_null().all()
    assert fit.augment().height == data.height
    assert_same_numbers(fit.tidy()[3:], tg.lm(data, FORMULA, **KEYS).tidy()[3:])


def test_a_search_that_does_not_end_gives_no_test(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 1)
    table = tg.lm(trial(8), FORMULA, **KEYS).tidy()
    assert (table["status"] == "not_converged").any()
    assert table["p_value"].is_null().equals(table["status"] == "not_converged")


def test_a_variance_of_zero_is_exact_and_gives_least_squares():
    data = trial(5).with_columns(y=Y - Y.mean().over("gene", "donor"))
    fit = tg.lm(data, FORMULA, **KEYS)
    donor = fit.variance_components().filter(component="donor")
    assert donor.select("variance", "share", "status").unique().rows() == [(0, 0, "ok")]
    plain = tg.lm(data, "y ~ visit", **KEYS).tidy()
    assert_values(fit.tidy(), {name: plain[name] for name in ("estimate", "std_error")})


@pytest.mark.parametrize("ratio", [1e2, 1e4])
def test_donors_that_differ_hugely_give_the_paired_test(ratio):
    shift = DONOR.str.slice(1).cast(pl.Float64).sin() * ratio
    data = trial(5).with_columns(y=Y + shift)
    paired = tg.lm(data, "y ~ visit + donor", **KEYS).tidy("visit")
    assert_same_numbers(tg.lm(data, FORMULA, **KEYS).tidy("visit"), paired, rel=1e-4)


def test_the_residual_variance_may_be_zero_where_the_effects_fit_every_sample():
    # One donor alone has two visits, and the fixed term takes up their difference.
    data = trial(40).filter(tissue="blood").filter(pl.col("visit") != "v2")
    data = data.filter((pl.col("visit") == "v0") == (DONOR < "d06")).vstack(
        data.filter(donor="d00", visit="v1")
    )
    fit = tg.lm(data, FORMULA, **KEYS)
    components = fit.variance_components()
    assert set(components["status"]) == {"ok"}
    vanishing = components.filter(pl.col("share") < 1e-3, component="residual")["gene"]
    # The difference between visits then rests on that donor, and nothing measures its error.
    table = fit.tidy().filter(pl.col("gene").is_in(vanishing.implode()))
    assert set(table.select("term", "status").rows()) == {
        ("Intercept", "ok"),
        ("visit[T.v1]", "too_few_groups"),
    }
    assert set(vanishing) <= set(fit.problems()["gene"])
    assert fit.tidy()["df"].drop_nulls().is_between(0.5, 11.01).all()


@pytest.mark.filterwarnings("ignore:With under 10 residual df")
@pytest.mark.parametrize("moderated", [False, True])
def test_a_hypothesis_with_next_to_no_df_is_not_tested(moderated):
    data = trial(60, missing=0.9).cast({"visit": pl.Enum(["v0", "v1", "v2"])})
    fit = tg.lm(data, FORMULA, **KEYS)
    model = tg.expr.lm(FORMULA)
    genes = data.group_by("gene", maintain_order=True).agg(model.tidy(), model.glance())
    if moderated:
        fit, genes = fit.moderate(), genes.with_columns(tg.expr.moderate("tidy"))
    fitted = fit.variance_components().filter(component="donor", status="ok").select("gene")
    for table, df in [
        (fit.tidy(), "df"),
        (fit.pairwise("visit"), "df"),
        (fit.predict("visit", genes=fitted), "df"),
        (fit.anova(), "df_residual"),
        (fit.wald(), "df_residual"),
    ]:
        table = table.join(fitted, on="gene")
        assert "too_few_groups" in table["status"].to_list()
        assert table[df].is_not_null().equals(table["status"] == "ok")
        assert table[df].min() >= 0.5
    assert fit.glance().filter(status="ok")["p_value"].null_count() == 0
    by_expression = genes.select("gene", "tidy").explode("tidy").unnest("tidy")
    assert by_expression["status"].equals(fit.tidy()["status"])
    np.testing.assert_allclose(by_expression["p_value"], fit.tidy()["p_value"], rtol=1e-2)


def test_moderated_predictions_of_some_genes_use_the_priors_of_all():
    fit = tg.lm(trial(20, missing=0.2), FORMULA, **KEYS).moderate(trend=True)
    assert fit.predict("visit", genes="g0003").equals(fit.predict("visit").filter(gene="g0003"))


def test_genes_that_are_constant_within_donors_are_a_perfect_fit_of_nested_terms():
    means = pl.when(Y.is_not_null()).then(Y.mean().over("gene", "donor"))
    data = trial(12, donors=4, missing=0.2).with_columns(y=means)
    fit = tg.lm(data, "y ~ arm + (1 | donor/tissue)", **KEYS)
    assert fit.problems()["status"].to_list() == ["perfect_fit"] * 12


def test_asking_for_a_test_of_a_random_term_points_to_its_variance():
    fit = tg.lm(trial(3), FORMULA, **KEYS)
    for ask in (
        lambda: fit.lrt("~ visit"),
        lambda: fit.anova(drop="donor"),
        lambda: fit.lrt(drop="(1|donor)"),
        lambda: fit.tidy("donor"),
    ):
        with pytest.raises(tg.DesignError, match="variance_components"):
            ask()


@pytest.mark.parametrize(
    ("refused", "remedy"),
    [
        ("y ~ batch + (1 | batch)", "y ~ I(batch) + (1 | batch)"),
        ("y ~ arm + (1 | arm/donor)", "y ~ arm + (1 | arm:donor)"),
    ],
)
def test_the_remedies_for_a_grouping_that_is_also_fixed_work(refused, remedy):
    with pytest.raises(tg.DesignError, match=r"arm:donor.*I\(day\)"):
        tg.lm(trial(3), refused, **KEYS)
    assert tg.lm(trial(3), remedy, **KEYS).problems().is_empty()


def test_a_donor_given_as_the_sample_is_named_as_a_likely_cause():
    with pytest.raises(tg.DataError, match="not its donor"):
        tg.lm(trial(3), FORMULA, by="gene", sample="donor")


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("y ~ visit + (1 | site)", tg.DesignError, "only one level"),
        ("y ~ visit + (1 | sample)", tg.DesignError, "only one sample"),
        ("y ~ donor + (1 | donor)", tg.DesignError, "is a fixed term"),
        ("y ~ C(batch) + (1 | batch)", tg.DesignError, "is a fixed term"),
        ("y ~ donor + (1 | arm)", tg.DesignError, r"\(1 \| arm\) cannot be told"),
        ("y ~ (1 | donor) + (1 | donor:arm)", tg.DesignError, r"donor:arm\) cannot be told"),
        ("y ~ (visit | donor:tissue)", tg.DesignError, "cannot be told"),
        ("y ~ (site | donor)", tg.DesignError, "only one level"),
        ("y ~ (donor | batch)", tg.DesignError, "the limit is 30"),
        ("y ~ (1 | donor) + (hours | donor)", tg.FormulaError, "repeats an effect"),
        ("y ~ visit + 1 | donor", tg.FormulaError, "brackets of its own"),
        ("y ~ visit * (1 | donor)", tg.FormulaError, "brackets of its own"),
        ("y ~ visit - (1 | donor)", tg.FormulaError, "brackets of its own"),
        ("y ~ (1 | donor + batch)", tg.FormulaError, "For crossed groupings"),
        ("y ~ (0 | donor)", tg.FormulaError, "needs effects"),
        ("y ~ (1 | 1)", tg.FormulaError, "needs effects"),
        ("y ~ (1 | )", tg.FormulaError, "Cannot read"),
        ("y ~ (y | donor)", tg.FormulaError, "both sides"),
        ("y ~ (1 | donr)", tg.TidygeneError, '"donor"'),
    ],
)
def test_random_terms_that_cannot_be_fitted(formula, error, message):
    with pytest.raises(error, match=message):
        tg.lm(trial(3).with_columns(site=pl.lit("a")), formula, **KEYS)


def test_calls_that_cannot_take_a_random_term():
    data = trial(3)
    with pytest.raises(tg.ArgumentError, match="Leave out block="):
        tg.lm(data, FORMULA, block="batch", **KEYS)
    with pytest.raises(tg.FormulaError, match=r"tg\.voom"):
        tg.glm_nb(data, "count ~ visit + (1 | donor)", **KEYS)
    with pytest.raises(tg.FormulaError, match=r"tg\.voom"):
        tg.expr.glm_nb("count ~ visit + (1 | donor)")
    with pytest.raises(tg.DesignError, match="no random term"):
        tg.lm(data, "y ~ visit", **KEYS).variance_components()
    fit = tg.lm(data, FORMULA, **KEYS)
    with pytest.raises(tg.FormulaError, match="other random terms"):
        fit.anova("~ (1 | batch)")
    assert fit.anova("~ (1 | donor)").equals(fit.anova("~ 1"))


def test_an_expression_warns_and_gives_a_status_where_a_verb_refuses():
    model = tg.expr.lm("y ~ visit + (1 | sample)")
    with pytest.warns(tg.TidygeneWarning, match="more samples than levels"):
        table = trial(3).group_by("gene").agg(model.anova(drop="visit")).unnest("anova")
    assert table.select("status", "p_value").unique().rows() == [("too_few_groups", None)]


def test_chi_square_tests_warn_only_of_hypotheses_with_few_df():
    fit = tg.lm(trial(3, donors=6), "y ~ arm + visit + (1 | donor)", **KEYS)
    assert fit.lrt(drop="visit")["df_residual"].min() > 10
    with pytest.warns(tg.TidygeneWarning, match="liberal"):
        fit.lrt(drop="arm")


def test_a_stratum_with_one_donor_stops_no_other():
    data = trial(3).filter((pl.col("tissue") == "blood") | (DONOR == "d00"))
    with pytest.warns(tg.TidygeneWarning, match="only one level"):
        fit = tg.lm(data, "y ~ hours + (1 | donor)", within="tissue", **KEYS)
    statuses = fit.variance_components().group_by("tissue").agg(pl.col("status").unique())
    assert dict(statuses.rows()) == {"blood": ["ok"], "skin": ["no_design"]}


def test_components_are_named_and_their_shares_sum_to_one():
    fit = tg.lm(trial(4), "y ~ (hours | donor) + (tissue || batch) + (1 | donor:tissue)", **KEYS)
    table = fit.variance_components()
    assert table.columns == ["gene", "component", "variance", "share", "correlation", "status"]
    names = ["donor", "donor: hours", "batch", "batch: tissue[T.skin]", "donor:tissue", "residual"]
    assert table["component"].to_list() == names * 4
    assert set(table.drop_nulls("correlation")["component"]) == {"donor: hours"}
    np.testing.assert_allclose(table["share"].to_numpy().reshape(4, 6).sum(axis=1), 1)
    assert '"donor": 12 levels, median share of variance' in repr(fit)
