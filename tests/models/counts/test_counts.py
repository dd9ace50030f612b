"""Negative binomial fits, against a general optimiser and the textbook formulas."""

import dense
import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same, assert_values
from dense import each_gene, long
from scipy import optimize, special, stats

import tidygene as tg
from tidygene.engine.basis import build_basis
from tidygene.engine.newton import Glm
from tidygene.engine.special import digamma_remainders, log_gamma_remainder
from tidygene.models.counts import dispersion as profile
from tidygene.models.counts.negative_binomial import NegativeBinomial
from tidygene.models.counts.quasi import DevianceMoments

pytestmark = pytest.mark.filterwarnings("ignore:With under 10 residual df")
MODES = ["shared", "per_gene", 0.1]


def frame(y, **columns):
    index = np.arange(np.shape(y)[-1])
    sheet = {
        "group": np.where(index % 2, "b", "a"),
        "run": np.array(list("pqr"))[index % 3],
        "donor": np.array([f"d{i // 2}" for i in index]),
        "x": index / 4,
    }
    return long(np.asarray(y, float), **sheet, **columns)


def simulated(genes=40, samples=12, seed=0, low=2):
    rng = np.random.default_rng(seed)
    mean = np.exp(rng.uniform(low, 7, (genes, 1)) + rng.normal(0, 0.2, (genes, samples)))
    return rng.negative_binomial(8, 8 / (8 + mean)).astype(float)


def log_likelihood(y, mean, phi):
    if phi == 0:
        return np.sum(special.xlogy(y, mean) - mean - special.gammaln(y + 1))
    ways = -special.betaln(y + 1, 1 / phi) - np.log(y + 1 / phi)
    return np.sum(ways - np.log1p(phi * mean) / phi - special.xlog1py(y, 1 / (phi * mean)))


def maximize(x, y, phi, offset=0.0, start=None):
    """The coefficients and the log-likelihood, by scipy's trust region method."""

    def mean(beta):
        return np.exp(np.clip(x @ beta + offset, -200, 100))

    best = optimize.minimize(
        lambda b: -log_likelihood(y, mean(b), phi),
        np.linalg.lstsq(x, np.log(y + 0.5) - offset)[0] if start is None else start,
        jac=lambda b: x.T @ ((mean(b) - y) / (1 + phi * mean(b))),
        hess=lambda b: x.T * (mean(b) * (1 + phi * y) / (1 + phi * mean(b)) ** 2) @ x,
        method="trust-exact",
        options={"gtol": 1e-7},
    )
    return best.x, -best.fun


def brute_force(x, y):
    """The highest log-likelihood: a grid of dispersions, refined around the best."""
    grid, heights, beta = np.linspace(-15, 5, 21), [], None
    for log_phi in grid:
        beta, height = maximize(x, y, np.exp(log_phi), start=beta)
        heights.append(height)
    refined = optimize.minimize_scalar(
        lambda t: -maximize(x, y, np.exp(t))[1], bounds=grid[np.argmax(heights)] + [-1, 1]
    )
    return max(*heights, -refined.fun, maximize(x, y, 0)[1])


@pytest.mark.parametrize(
    ("design", "y", "status"),
    [
        ("group", [0, 1, 2, 0, 0, 1], "ok"),
        ("group", [0, 1, 0, 0, 0, 0], "separated"),
        ("group", [3, 5, 4, 6, 1e6, 5], "ok"),
        ("group", [10.5, 40.25, 0.125, 77.5, 3.75, 19.5], "ok"),
        # Peaks at zero and inside; two inside; and steps that land on the bracket's ends.
        ("group", [1000, 0, 1000, 40, 1000, 3], "ok"),
        ("group", [59430, 16, 60321, 45], "ok"),
        ("group", [294408, 33, 295606, 15, 292424, 18, 295346, 4, 294495, 3], "ok"),
        ("group", [3329, 109, 3228, 42], "ok"),
        ("group", [490, 11, 450, 37], "ok"),
        ("x", [0, 0, 0, 0, 0, 30], "separated"),
        ("x", [0, 0, 9, 0, 0, 0], "ok"),
        ("x", [0, 0, 0, 0, 1, 1e7], "ok"),
        ("x + group", [0, 0, 0, 0, 0, 0, 12, 30], "separated"),
        ("donor + group", [0, 0, 5, 30, 80, 70, 0, 9], "separated"),
        ("donor + group", [0, 0, 5, 30, 80, 70, 0, 9, 0, 0, 14, 2, 1, 0, 33, 90], "separated"),
    ],
)
def test_per_gene_reaches_the_highest_likelihood(design, y, status):
    data, y = frame(y), np.array(y, float)
    fit = tg.glm_nb(data, f"y ~ {design}")
    glance = fit.glance().row(0, named=True)
    mean = np.maximum(fit.augment()[".fitted"].to_numpy(), 1e-200)
    assert glance["status"] == status
    assert glance["log_lik"] == pytest.approx(log_likelihood(y, mean, glance["dispersion"]), 1e-6)
    assert glance["log_lik"] > brute_force(dense.coded(data, fit.tidy()["term"]), y) - 1e-6


def test_per_gene_finds_the_highest_of_several_peaks():
    rng = np.random.default_rng(0)
    y = np.empty((2000, 6))
    y[:, ::2] = rng.poisson(10 ** rng.uniform(1, 6, (2000, 1)), (2000, 3))
    y[:, 1::2] = 1 + rng.negative_binomial(
        2, 2 / (2 + 10 ** rng.uniform(0, 3, (2000, 1))), (2000, 3)
    )
    fit = tg.glm_nb(frame(y), "y ~ group", dispersion="per_gene", normalize=None, **KEYS)
    mean = np.tile(y.reshape(-1, 3, 2).mean(axis=1), 3)
    grid = np.logspace(-7, 1, 60)[:, None, None]
    heights = stats.nbinom.logpmf(y, 1 / grid, 1 / (1 + grid * mean)).sum(axis=2)
    assert fit.problems().is_empty()
    assert (fit.glance()["log_lik"].to_numpy() > heights.max(axis=0) - 1e-5).all()


def information(x, mean, phi):
    return x.T * (mean / (1 + phi * mean)) @ x


@pytest.mark.parametrize("mode", ["per_gene", pl.col("phi")], ids=["per_gene", "known"])
@pytest.mark.parametrize("other", ["x", "donor", "dose"])
@pytest.mark.parametrize("offset", ["by_sample", "by_gene"])
def test_tests_follow_the_dense_formulas(mode, other, offset):
    rng, y = np.random.default_rng(1), simulated(3, 24, low=4)
    y[0, 3], y[1] = np.nan, y[1] + 0.25
    data = frame(
        y,
        by_sample=rng.normal(0, 0.3, 24),
        by_gene=rng.normal(0, 0.3, y.shape),
        dose=rng.normal(size=y.shape),
        phi=[[0.3], [0], [0.05]],
    )
    fit, nested = (
        tg.glm_nb(data, f"y ~ {terms} + offset({offset})", dispersion=mode, **KEYS)
        for terms in (f"{other} + run", other)
    )
    tidy, above = each_gene(fit.tidy()), each_gene(fit.tidy(threshold=0.2))
    tests = {name: getattr(fit, name)(drop="run") for name in ("lrt", "wald", "score")}
    phis = np.array([f.glance()["dispersion"] for f in (fit, nested)]).T
    for gene, rows in each_gene(fit.augment().drop_nulls(".fitted")).items():
        x, y, o = dense.coded(rows, tidy[gene]["term"]), *rows["y", offset].to_numpy().T
        phi, phi_0 = phis[gene]
        (beta, height), (beta_0, height_0) = (
            maximize(x, y, phi, o),
            maximize(x[:, :-2], y, phi_0, o),
        )
        mean, mean_0 = np.exp(x @ beta + o), np.exp(x[:, :-2] @ beta_0 + o)
        covariance = np.linalg.inv(information(x, mean, phi))
        error, score = np.sqrt(np.diag(covariance)), x.T @ ((y - mean_0) / (1 + phi_0 * mean_0))
        assert_values(tidy[gene], {"estimate": beta, "std_error": error}, 1e-6, 1e-7)
        if isinstance(mode, pl.Expr):
            p = sum(stats.norm.sf((abs(beta) + t * np.log(2)) / error) for t in (-0.2, 0.2))
            assert_values(above[gene][-2:], {"p_value": p[-2:]}, 1e-5)
        statistics = {
            "lrt": 2 * (height - height_0),
            "wald": beta[-2:] @ np.linalg.solve(covariance[-2:, -2:], beta[-2:]),
            "score": score @ np.linalg.solve(information(x, mean_0, phi_0), score),
        }
        for name, value in statistics.items():
            expected = {"statistic": value, "df": 2, "p_value": stats.chi2.sf(value, 2)}
            assert_values(tests[name][gene], expected, 1e-5)
        hat = np.diag(x @ covariance @ x.T) * mean / (1 + phi * mean)
        assert_values(rows, {".fitted": mean, ".hat": hat}, 1e-6)


@pytest.mark.parametrize("threshold", [0, 0.5])
@pytest.mark.parametrize("other", ["x", "donor"])
def test_quasi_likelihood_tests_are_rises_in_deviance(threshold, other):
    y = simulated(samples=16)
    y[0, ::2], y[1, :2] = 0, 0
    data = frame(y)
    fit = tg.glm_nb(data, f"y ~ {other} + group", normalize=None, **KEYS)
    phi = fit.prior().select(pl.col("dispersion") / pl.col("quasi_scale")).item()
    tidy, glance = fit.tidy("group", threshold=threshold), fit.glance()
    sigma = glance["sigma_moderated"] * glance["tail_factor"].sqrt()
    x = dense.coded(data.filter(gene=0), fit.tidy().filter(gene=0)["term"])
    for gene in range(5):
        beta, height = maximize(x, y[gene], phi)
        p = 0
        for null in np.array([1, -1]) * threshold * np.log(2):
            rise = 2 * (height - maximize(x[:, :-1], y[gene], phi, null * x[:, -1])[1])
            root = np.sign(beta[-1]) * np.sign(beta[-1] - null) * np.sqrt(rise)
            p += stats.t.sf(root / sigma[gene], tidy["df"][gene])
        assert_values(tidy[gene], {"p_value": p}, 1e-5)
        padded = maximize(x, y[gene] + 0.125, phi)[0][-1]
        assert_values(tidy[gene], {"log2_fold_change": padded / np.log(2)}, 1e-6, 1e-6)
    if not threshold:
        assert_values(fit.anova(drop="group"), {"p_value": tidy["p_value"]}, 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_an_offset_equals_the_normalisation_that_it_copies(mode):
    data = frame(simulated())
    sizes = tg.library_sizes(data, "y", **KEYS)
    sizes = sizes.select("sample", size=pl.col("library_size") * pl.col("norm_factor"))
    copied = tg.glm_nb(
        data.join(sizes, on="sample"), "y ~ group + offset(log(size))", dispersion=mode, **KEYS
    )
    assert_same(copied.tidy(), tg.glm_nb(data, "y ~ group", dispersion=mode, **KEYS).tidy(), 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_absent_rows_can_be_zeros(mode):
    data = frame(simulated(low=-1))
    sparse = data.filter(pl.col("y") > 0)
    with pytest.raises(tg.TidygeneError, match='absent="zero"'):
        tg.glm_nb(sparse, "y ~ group", dispersion=mode, **KEYS)
    filled = tg.glm_nb(sparse, "y ~ group", dispersion=mode, absent="zero", **KEYS)
    assert_same(filled.tidy(), tg.glm_nb(data, "y ~ group", dispersion=mode, **KEYS).tidy(), 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_a_null_count_is_a_row_left_out(mode):
    y = simulated()
    y[np.random.default_rng(3).random(y.shape) < 0.1] = np.nan
    data = frame(y).fill_nan(None)
    fit = tg.glm_nb(data, "y ~ group", dispersion=mode, normalize=None, **KEYS)
    without = tg.glm_nb(data.drop_nulls(), "y ~ group", by="gene", dispersion=mode, normalize=None)
    assert_same(fit.tidy(), without.tidy(), 1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_drop_leaves_out_each_genes_dependent_columns(mode):
    y, dose = simulated(), np.random.default_rng(4).normal(size=(40, 12))
    y[0, ::3], dose[1] = np.nan, 2
    data = frame(y, dose=dose)
    options = {"dispersion": mode, "normalize": None, **KEYS}
    fit = tg.glm_nb(data, "y ~ run + dose", aliased="drop", **options)
    usual, tidy = tg.glm_nb(data, "y ~ run + dose", **options), each_gene(fit.tidy())
    assert tidy[0]["status"].to_list() == ["ok", "ok", "not_estimable", "ok"]
    assert tidy[1]["status"].to_list() == ["ok", "ok", "ok", "not_estimable"]
    # Without the baseline, R takes the last level as the reference.
    same = usual.contrast("run[q] - run[r]")[0]["estimate", "std_error", "p_value"]
    assert_values(tidy[0][1], same.to_dict(), 1e-5)
    assert_same(fit.anova(), usual.anova(), 1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_confounded_terms_are_null_and_the_rest_stand(mode):
    data = frame(simulated()).with_columns(first=pl.col("run") == "p")
    with pytest.warns(tg.TidygeneWarning, match="confounded"):
        fit = tg.glm_nb(data, "y ~ run + first + group", dispersion=mode, **KEYS)
    plain = tg.glm_nb(data, "y ~ run + group", dispersion=mode, **KEYS)
    assert_same(fit.tidy("group"), plain.tidy("group"), 1e-5)
    lost = fit.tidy("first").select("estimate", "p_value", "log2_fold_change", "status")
    assert lost.unique().rows() == [(None, None, None, "not_estimable")]


def test_a_known_dispersion_must_be_one_number_for_each_gene():
    data = frame(simulated())
    for bad in (pl.col("x"), pl.col("gene") - 1.0, -1, "tagwise"):
        with pytest.raises(tg.TidygeneError, match="dispersion"):
            tg.glm_nb(data, "y ~ group", dispersion=bad, **KEYS)


def test_robust_keeps_outliers_from_the_prior():
    y = simulated(1500)
    y[:30] = np.rint(y[:30] * np.random.default_rng(2).lognormal(0, 2, (30, 12)))
    plain, robust = (
        tg.glm_nb(frame(y), "y ~ group", robust=r, normalize=None, **KEYS).glance()["df_prior"]
        for r in (False, True)
    )
    assert robust[30:].median() > 2 * plain[0]
    assert robust[:30].median() < plain[0]


def awkward(samples):
    y = simulated(samples=samples, low=0)
    y[0], y[1], y[2], y[3, ::2], y[4, 0], y[5, 2:] = 0, 5, np.nan, 0, 1e9, np.nan
    y[6, ::2], y[7, 1:], y[8, :2], y[9, 1:], y[10] = np.nan, 0, 0, np.nan, y[10] + 1e9
    return frame(y)


@pytest.mark.parametrize(
    "options",
    [{}, {"robust": True}, {"dispersion": "per_gene"}, {"dispersion": 0.1}, {"dispersion": 0}],
    ids=str,
)
@pytest.mark.parametrize(
    ("design", "samples"), [("group", 4), ("x * group", 8), ("donor + group", 16)]
)
def test_no_verb_gives_nan_and_every_null_has_a_status(options, design, samples):
    fit = tg.glm_nb(awkward(samples), f"y ~ {design}", normalize=None, **options, **KEYS)
    tables = [fit.tidy(), fit.tidy(threshold=1), fit.pairwise("group"), fit.glance()]
    tables += [fit.anova(), fit.lrt(), fit.wald(), fit.score()]
    for table in [*tables, fit.augment().drop("y"), fit.prior(), fit.samples()]:
        assert not any(column.is_nan().any() for column in table if column.dtype.is_float())
    for table in tables:
        assert table["gene"].n_unique() == 40
        assert table["p_value"].drop_nulls().is_between(0, 1).all()
        fine = table.filter(status="ok").drop("log2_fold_change", strict=False)
        assert fine.equals(fine.drop_nulls())
        assert table.filter(pl.col("gene").is_in([0, 2]))["p_value"].is_null().all()
        assert "not_converged" not in table["status"]
    assert fit.problems()["status"][:2].to_list() == ["all_zero", "no_data"]


@pytest.mark.parametrize("log_phi", [-8, -2, 1])
def test_the_profile_likelihoods_derivatives(log_phi):
    basis = build_basis(np.vstack([np.ones(12), np.arange(12)]))
    counts = NegativeBinomial(simulated(low=0).T, np.ones((12, 1)), np.zeros(1))
    below, at, above = (Glm(basis, counts.at(np.exp(log_phi + h))).fit() for h in (-1e-3, 0, 1e-3))
    slope, curvature = profile._profile_derivatives(at)
    rise = above.log_likelihood() - below.log_likelihood()
    bend = profile._profile_derivatives(above)[0] - profile._profile_derivatives(below)[0]
    np.testing.assert_allclose(slope, rise / 2e-3, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(curvature, bend / 2e-3, rtol=1e-5, atol=1e-6)


def test_gamma_remainders():
    x = np.geomspace(1e-3, 100, 200)
    stirling = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    exact = special.gammaln(x) - stirling, special.psi(x) - np.log(x), special.zeta(2, x) - 1 / x
    np.testing.assert_allclose([log_gamma_remainder(x), *digamma_remainders(x)], exact, rtol=1e-9)


@pytest.mark.parametrize("phi", [1e-3, 0.1, 5])
def test_the_density_holds_far_from_the_mean(phi):
    y, mean = np.meshgrid([0.0, 1, 7, 1e3, 1e6], np.geomspace(1e-6, 1e18, 25))
    expected = stats.nbinom.logpmf(y, 1 / phi, 1 / (1 + phi * mean))
    counts = NegativeBinomial(y, np.ones(1), np.array([phi]))
    np.testing.assert_allclose(counts.log_densities(mean), expected, 1e-6, 1e-8)


@pytest.mark.parametrize("phi", [1e-4, 0.05, 1, 4])
@pytest.mark.parametrize("mean", [0.01, 1, 20, 70, 2000])
def test_the_deviances_moments_equal_direct_sums(phi, mean):
    y, means = np.arange(300_000.0 if mean > 100 else 15_000.0), np.array([float(mean)])
    mass = stats.nbinom.pmf(y, 1 / phi, 1 / (1 + phi * mean))
    deviance = NegativeBinomial(y, np.ones(1), np.array([phi])).deviances(means)
    expected = np.sum(mass * deviance)
    scale = 2 * expected / np.sum(mass * (deviance - expected) ** 2)
    found = np.ravel(DevianceMoments.at(phi)(means))
    np.testing.assert_allclose(found, [scale, scale * expected], rtol=3e-3)


def test_a_known_dispersion_needs_no_replicates():
    fit = tg.glm_nb(
        frame(simulated(samples=2)), "y ~ group", dispersion=0.1, normalize=None, **KEYS
    )
    assert not fit.anova()["p_value"].has_nulls()


@pytest.mark.parametrize("model", [tg.voom, tg.glm_nb])
def test_the_unit_of_an_offset_does_not_matter(model):
    data = frame(simulated()).with_columns(size=1 + pl.int_range(pl.len()) % 12 / 4)
    small, large = (
        model(data, f"y ~ group + offset(log({unit} * size))", **KEYS).tidy("group")["p_value"]
        for unit in (1, 1e7)
    )
    np.testing.assert_allclose(small, large, rtol=1e-4)


@pytest.mark.parametrize("model", [tg.voom, tg.glm_nb])
def test_without_library_sizes_mean_expression_is_the_log_count(model):
    y = simulated(low=6)
    y[0] = 1024
    glance = model(frame(y), "y ~ group", normalize=None, **KEYS).glance()
    assert glance["mean_expression"][0] == pytest.approx(10, abs=0.01)


def test_a_nearly_empty_sample_is_named():
    y = simulated(low=6)
    y[:, 3] = np.arange(40) < 2
    with pytest.warns(tg.TidygeneWarning, match="1 sample with under a thousandth"):
        tg.glm_nb(frame(y), "y ~ group", **KEYS)
