"""Every number of a mixed fit, against one gene's model written out with full matrices."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_values
from dense_mixed import DenseMixed, covariance_patterns
from scipy import optimize, stats
from trial import trial

import tidygene as tg
from tidygene.engine.prior import estimate_prior

# Each model's random terms, as a grouping and the covariates that have correlated effects in it.
MODELS = {
    "(1 | donor)": [("donor", "one")],
    "(1 | donor/tissue)": [("donor", "one"), ("piece", "one")],
    "(1 | batch) + (1 | donor)": [("batch", "one"), ("donor", "one")],
    "(hours | donor)": [("donor", "one", "hours")],
    "(hours || donor)": [("donor", "one"), ("donor", "hours")],
    "(0 + copies | donor) + (1 | batch)": [("donor", "copies"), ("batch", "one")],
    "(1 | donor:tissue) + (hours | batch)": [("piece", "one"), ("batch", "one", "hours")],
}
FIXED = "y ~ arm + visit"


def design_of(rows):
    columns = [1.0, pl.col("arm") == "placebo", *(pl.col("visit") == v for v in ("v1", "v2"))]
    return rows.select(**dict(zip("abcd", columns, strict=True))).cast(pl.Float64).to_numpy()


def dense_models(data, fit, terms, weights=None, design=design_of):
    """Each gene's rows, and its model at the variances that the fit reports."""
    data = data.drop_nulls("y").with_columns(one=1.0, piece=pl.col("donor") + pl.col("tissue"))
    for (gene,), components in fit.variance_components().group_by("gene", maintain_order=True):
        rows, variances = data.filter(gene=gene), iter(components.iter_rows(named=True))
        patterns, theta = [], []
        for grouping, *names in terms:
            patterns += covariance_patterns(rows[grouping].to_numpy(), *rows[names].to_numpy().T)
            own = [next(variances) for _ in names]
            theta += [row["variance"] for row in own]
            if len(own) == 2:
                theta.append((own[1]["correlation"] or 0) * np.sqrt(theta[-1] * theta[-2]))
        patterns.append(np.diag(1 / rows[weights or "one"].to_numpy()))
        theta.append(next(variances)["variance"])
        yield gene, DenseMixed(rows["y"].to_numpy(), design(rows), patterns, np.array(theta))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("random", MODELS)
def test_tables_follow_from_the_variances(random, weights):
    data = trial(3, missing=0.15 if weights else 0)
    fit = tg.lm(data, f"{FIXED} + {random}", weights=weights, **KEYS)
    tidy, anova, glance = fit.tidy(), fit.anova(drop="visit"), fit.glance()
    mixed_strata, augment = fit.anova("~ 1"), fit.augment().drop_nulls("y")
    for gene, model in dense_models(data, fit, MODELS[random], weights):
        statistics, df, _ = np.array([model.test(row[None]) for row in np.eye(4)]).T
        expected = {
            "estimate": model.estimator @ model.y,
            "std_error": np.sqrt(np.diag(model.covariance)),
            "df": df,
            "p_value": stats.f.sf(statistics, 1, df),
        }
        assert_values(tidy.filter(gene=gene), expected, rel=1e-6)
        for table, rows in ((anova, np.eye(4)[2:]), (mixed_strata, np.eye(4)[1:])):
            statistic, df, variance = model.test(rows)
            expected = {
                "statistic": statistic,
                "df_residual": df,
                "sum_of_squares": statistic * len(rows) * variance,
            }
            assert_values(table.filter(gene=gene), expected | {"df": len(rows)})
        expected = {"log_lik": model.log_likelihood(), "statistic": statistic}
        assert_values(glance.filter(gene=gene), expected)
        hat = model.hat_matrix()
        residuals = model.y - hat @ model.y
        spread = model.theta[-1] * np.diag(model.patterns[-1] @ (np.eye(len(hat)) - hat).T)
        expected = {
            ".fitted": hat @ model.y,
            ".fixed": model.x @ model.estimator @ model.y,
            ".resid": residuals,
            ".hat": np.diag(hat),
            ".std_resid": residuals / np.sqrt(spread),
        }
        assert_values(augment.filter(gene=gene), expected)


@pytest.mark.parametrize("random", ["(1 | batch) + (1 | donor)", "(hours | donor)"])
def test_moderation_pools_each_hypothesis_with_an_allowance_for_few_donors(random):
    data = trial(12, donors=4, missing=0.2)
    fit = tg.lm(data, f"{FIXED} + {random}", **KEYS)
    models = [model for _, model in dense_models(data, fit, MODELS[random])]
    moderated = fit.moderate()
    for table, rows in (
        (moderated.anova(drop="visit"), np.eye(4)[2:]),
        (moderated.tidy("visit[T.v2]"), np.eye(4)[3:]),
    ):
        statistic, df, variance = np.array([model.test(rows) for model in models]).T
        allowance = np.array([model.allowance(rows) for model in models])
        assert allowance.max() > 1
        prior = estimate_prior(variance * allowance, df, unequal=True)
        statistic *= variance / prior.posterior_variance
        assert_values(table, {"p_value": stats.f.sf(statistic, len(rows), prior.total_df)}, 1e-5)


def highest_likelihood(model, terms, reml):
    """Maximise over Cholesky factors with a general optimiser."""

    def deviance(roots):
        theta, left = [], list(roots)
        for term in terms:
            if len(term) == 2:
                theta.append(left.pop() ** 2)
            else:
                a, b, c = left.pop(), left.pop(), left.pop()
                theta += [a * a, (b * b + c * c) / 100, a * b / 10]
        return -replace(model, theta=np.array([*theta, left.pop() ** 2])).log_likelihood(reml)

    return -optimize.minimize(deviance, np.full(len(model.theta), 0.7)).fun


@pytest.mark.parametrize("random", ["(1 | batch) + (1 | donor)", "(hours | donor)"])
@pytest.mark.filterwarnings("ignore:With under 10 residual df")
def test_the_likelihoods_are_maximised(random):
    data, terms = trial(2, donors=6, seed=1, missing=0.1), MODELS[random]
    fit = tg.lm(data, f"{FIXED} + {random}", weights="w", **KEYS)
    lrt, score = fit.lrt(drop="visit"), fit.score(drop="visit")
    for gene, model in dense_models(data, fit, terms, "w"):
        best = highest_likelihood(model, terms, reml=True)
        assert model.log_likelihood() == pytest.approx(best, abs=1e-6)
        full, reduced = (
            highest_likelihood(each, terms, reml=False)
            for each in (model, replace(model, x=model.x[:, :2]))
        )
        assert_values(lrt.filter(gene=gene), {"statistic": 2 * (full - reduced)}, abs_=1e-5)
        assert score.filter(gene=gene)["statistic"].item() == pytest.approx(
            2 * (full - reduced), rel=0.25
        )


def test_many_fixed_levels_beside_a_random_term():
    def design(rows):
        return rows.select("donor", "hours").to_dummies("donor").cast(pl.Float64).to_numpy()

    data = trial(3, missing=0.1)
    fit = tg.lm(data, "y ~ 0 + donor + hours + (1 | batch)", weights="w", **KEYS)
    tidy, glance, augment = fit.tidy(), fit.glance(), fit.augment().drop_nulls("y")
    for gene, model in dense_models(data, fit, [("batch", "one")], "w", design):
        df = [model.test(row[None])[1] for row in np.eye(13)]
        errors = np.sqrt(np.diag(model.covariance))
        expected = {"estimate": model.estimator @ model.y, "std_error": errors, "df": df}
        assert_values(tidy.filter(gene=gene), expected)
        assert_values(glance.filter(gene=gene), {"log_lik": model.log_likelihood()})
        assert_values(augment.filter(gene=gene), {".hat": np.diag(model.hat_matrix())})


def test_nested_terms_with_many_donors_are_absorbed_together():
    data, terms = trial(1, donors=60), MODELS["(1 | donor/tissue)"]
    fit = tg.lm(data, f"{FIXED} + (1 | donor/tissue)", **KEYS)
    ((_, model),) = dense_models(data, fit, terms)
    df = [model.test(row[None])[1] for row in np.eye(4)]
    assert_values(fit.tidy(), {"estimate": model.estimator @ model.y, "df": df})
    assert_values(fit.augment(), {".hat": np.diag(model.hat_matrix())})
