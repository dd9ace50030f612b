"""Correlated samples and samples of unequal quality, against dense REML and GLS."""

import dense
import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same, assert_values
from dense import each_gene, long
from scipy import optimize, stats

import tidygene as tg

DONOR = np.repeat(np.arange(8), [1, 2, 2, 3, 3, 4, 2, 3])
SHEET = {
    "donor": DONOR,
    "group": np.array(list("ab"))[DONOR % 2],
    "time": np.array(list("xyz"))[np.arange(len(DONOR)) % 3],
}


def repeats(seed, genes=12, holes=0.0, rho=0.5):
    rng = np.random.default_rng(seed)
    shape = (genes, len(DONOR))
    y = np.sqrt(rho) * rng.normal(size=(genes, 8))[:, DONOR]
    y += np.sqrt(1 - rho) * rng.normal(size=shape)
    y[rng.random(shape) < holes] = np.nan
    w, dose = rng.uniform(0.3, 3, shape), rng.normal(size=shape)
    return long(y, w=w, dose=dose, **SHEET).fill_nan(None)


def as_counts(data, seed=0):
    rng = np.random.default_rng(seed)
    level = rng.uniform(3, 8, data["gene"].max() + 1)[data["gene"]]
    return data.with_columns(y=rng.poisson(np.exp(level + 0.3 * data["y"].to_numpy())))


def correlation(rows, rho):
    donor = rows["donor"].to_numpy()
    return rho * (donor[:, None] == donor) + (1 - rho) * np.eye(len(donor))


def reml(rows, terms, weights):
    """One gene's correlation, on the atanh scale."""
    x, y = dense.spanning(rows, terms), rows["y"].to_numpy()
    x = np.linalg.svd(x, full_matrices=False)[0][:, : dense.rank(x)]
    w = rows[weights].to_numpy() if weights else np.ones(len(y))

    def deviance(z):
        covariance = correlation(rows, np.tanh(z)) / np.sqrt(np.outer(w, w))
        precision = np.linalg.inv(covariance)
        gram = x.T @ precision @ x
        residuals = y - x @ np.linalg.solve(gram, x.T @ precision @ y)
        determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(gram)[1]
        return determinants + (len(y) - len(gram)) * np.log(residuals @ precision @ residuals)

    grid = np.linspace(*np.arctanh([0.01 - 1 / 3, 0.99]), 30)
    best = np.argmin([deviance(z) for z in grid])
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, 29)]
    return optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-7}).x


@pytest.mark.parametrize("design", ["group + time + group:time", "dose + group"])
@pytest.mark.parametrize(
    ("holes", "weights", "rho"), [(0, None, 0.5), (0.2, None, 0.0), (0.2, "w", 0.8)]
)
def test_block_is_reml_and_then_gls(design, holes, weights, rho):
    data, terms = repeats(0, holes=holes, rho=rho), design.split(" + ")
    fit = tg.lm(data, f"y ~ {design}", weights=weights, block="donor", **KEYS)
    each = [reml(rows, terms, weights) for rows in each_gene(data.drop_nulls("y")).values()]
    found = fit.prior()["correlation"].item()
    assert found == pytest.approx(np.tanh(stats.trim_mean(each, 0.15)), abs=1e-4)
    dense.assert_each_gene(fit, terms, lambda rows: correlation(rows, found))


def test_the_other_tests_follow_from_the_whitened_sums_of_squares():
    fit = tg.lm(repeats(1, holes=0.1), "y ~ time + group", block="donor", weights="w", **KEYS)
    f, nobs = fit.anova(drop="time"), fit.glance()["nobs"].to_numpy()
    ratio = (f["rss_reduced"] / f["rss"]).to_numpy()
    assert_values(fit.lrt(drop="time"), {"statistic": nobs * np.log(ratio)})
    assert_values(fit.score(drop="time"), {"statistic": nobs * (1 - 1 / ratio)})
    assert_values(fit.wald(drop="time"), {"statistic": f["statistic"] * f["df"]})
    assert_values(fit.pairwise("group"), {"p_value": fit.tidy("group")["p_value"]})


@pytest.mark.parametrize("sample_weights", [False, True])
def test_voom_is_gls_with_its_weights(sample_weights):
    data = as_counts(repeats(2, genes=14))
    fit = tg.voom(data, "y ~ time + group", block="donor", sample_weights=sample_weights, **KEYS)
    rows = fit.augment().with_columns(y=pl.col(".fitted") + pl.col(".resid"))
    rho, tidy = fit.prior()["correlation"].item(), each_gene(fit.tidy())
    each = []
    for gene, own in each_gene(rows).items():
        x, y, w = dense.coded(own, tidy[gene]["term"]), *own["y", ".weight"].to_numpy().T
        gls = dense.LeastSquares(x, y, w, correlation(own, rho))
        assert_values(tidy[gene], [gls.contrast(c) for c in np.eye(4)])
        each.append(reml(own, ["time", "group"], ".weight"))
    assert rho == pytest.approx(np.tanh(stats.trim_mean(each, 0.15)), abs=1e-4)


@pytest.mark.parametrize("model", [tg.lm, tg.voom])
@pytest.mark.filterwarnings("ignore:The response looks like raw counts")
def test_each_stratum_has_its_own_correlation_and_weights(model):
    parts = [as_counts(repeats(3, 30, rho=rho)).with_columns(stratum=rho) for rho in (0.1, 0.8)]
    options = {"block": "donor", "sample_weights": True, **KEYS}
    together = model(pl.concat(parts), "y ~ group", within="stratum", **options).moderate()
    for rows in parts:
        alone = model(rows, "y ~ group", **options).moderate()
        stratum = rows["stratum"][0]
        assert_same(together.tidy().filter(stratum=stratum), alone.tidy())
        assert_same(together.samples().filter(stratum=stratum), alone.samples())


def test_genes_with_nothing_to_say_leave_the_noise_model_alone():
    data, options = repeats(4, 30), {"block": "donor", "sample_weights": True, **KEYS}
    mute = long(np.repeat([[0.1], [0], [np.nan]], len(DONOR), axis=1), **SHEET)
    both = pl.concat([data, mute.with_columns(pl.col("gene") + 30)], how="diagonal")
    fit, alone = (tg.lm(rows, "y ~ group", **options) for rows in (both, data))
    assert_same(fit.tidy().filter(pl.col("gene") < 30), alone.tidy())
    assert fit.problems()["status"].to_list() == ["constant", "constant", "no_data"]


def test_block_restores_the_error_rate_between_donors():
    data = repeats(5, genes=4000)
    naive, fit = (tg.lm(data, "y ~ group", block=block, **KEYS) for block in (None, "donor"))
    assert fit.prior()["correlation"].item() == pytest.approx(0.5, abs=0.05)
    assert 0.04 < (fit.anova()["p_value"] < 0.05).mean() < 0.065
    assert (naive.anova()["p_value"] < 0.05).mean() > 0.12


@pytest.mark.parametrize("model", [tg.lm, tg.voom])
def test_block_warns_if_the_genes_correlations_differ(model):
    low, high = (repeats(9, 300, rho=rho) for rho in (0.1, 0.9))
    data = pl.concat([low, high.with_columns(pl.col("gene") + 300)])
    with pytest.warns(tg.TidygeneWarning, match=r"add \(1 \| donor\)") as caught:
        model(as_counts(data) if model is tg.voom else data, "y ~ group", block="donor", **KEYS)
    assert len(caught) == 1


@pytest.mark.parametrize("shift", [0.5, -0.7])
def test_paired_donors_on_plates_are_reml_and_then_gls(shift):
    rng = np.random.default_rng(10)
    plate, y = rng.permutation(24) % 3, rng.normal(size=(6, 24))
    y += shift * np.stack([y[:, plate == p].mean(axis=1) for p in plate], axis=1)
    y[rng.random(y.shape) < 0.1] = np.nan
    pairs = {"pair": [f"p{i // 2}" for i in range(24)], "time": ["x", "y"] * 12}
    data = long(y, w=rng.uniform(0.3, 3, y.shape), donor=plate, **pairs).fill_nan(None)
    fit = tg.lm(data, "y ~ pair + time", weights="w", block="donor", **KEYS)
    found = fit.prior()["correlation"].item()
    assert np.sign(found) == np.sign(shift)
    dense.assert_each_gene(fit, ["pair", "time"], lambda rows: correlation(rows, found))


def noisy(spreads, genes=2000, holes=0.0):
    rng = np.random.default_rng(6)
    y = rng.normal(size=(genes, len(spreads))) * spreads * np.exp(rng.normal(0, 0.3, (genes, 1)))
    y[rng.random(y.shape) < holes] = np.nan
    index = np.arange(len(spreads))
    return long(y, group=np.where(index % 2, "b", "a"), donor=index // 2)


@pytest.mark.parametrize("samples", [4, 6, 12])
@pytest.mark.parametrize("spread", [1, 3, 100])
@pytest.mark.parametrize("holes", [0, 0.1])
def test_sample_weights_solve_the_reml_equations(samples, spread, holes):
    data = noisy([spread] + [1] * (samples - 1), holes=holes)
    fit = tg.lm(data, "y ~ group", sample_weights=True, **KEYS)
    weights = fit.samples()["weight"].to_numpy()
    assert np.log(weights).mean() == pytest.approx(0, abs=1e-12)
    used = fit.glance().filter(pl.col("df_residual") >= 2)
    rows = fit.augment().join(used.select("gene", "sigma"), on="gene")
    score = pl.col(".weight") * (pl.col(".resid") / pl.col("sigma")) ** 2 - 1 + pl.col(".hat")
    scores = rows.group_by("sample").agg(score=score.sum()).sort("sample")["score"].to_numpy()
    assert np.ptp(scores + 10 * (weights - 1)) < 0.1


@pytest.mark.parametrize("model", [tg.lm, tg.voom])
@pytest.mark.parametrize("block", [None, "donor"])
@pytest.mark.parametrize("samples", [6, 12])
def test_sample_weights_find_the_noisy_sample(model, block, samples):
    data = noisy([4] + [1] * (samples - 1))
    data = as_counts(data) if model is tg.voom else data
    fit = model(data, "y ~ group", sample_weights=True, block=block, **KEYS)
    weights = fit.samples()["weight"].to_numpy()
    assert 8 < np.median(weights[1:]) / weights[0] < 20


def test_sample_weights_multiply_the_given_ones():
    data = repeats(7, holes=0.1)
    fit = tg.lm(data, "y ~ time + group", weights="w", sample_weights=True, **KEYS)
    rows = fit.augment().join(fit.samples().select("sample", "weight"), on="sample").drop_nulls("y")
    assert_values(rows, {".weight": rows["w"] * rows["weight"]})
    dense.assert_each_gene(fit, ["time", "group"])


@pytest.mark.parametrize(
    ("formula", "block", "message"),
    [
        ("y ~ C(donor) + time", "donor", "already in the formula"),
        ("y ~ C(donor)", "group", "follows from its terms"),
        ("y ~ group", "alone", "Every sample is alone"),
        ("y ~ group", "all", "All samples are in one block"),
        ("y ~ group", "dose", "same in all rows of a sample"),
        ("y ~ group", "doner", 'Did you mean "donor"'),
    ],
)
def test_a_block_that_cannot_be_used_is_a_clear_error(formula, block, message):
    data = repeats(8).with_columns(alone=pl.col("sample"), all=1)
    with pytest.raises(tg.TidygeneError, match=message):
        tg.lm(data, formula, block=block, **KEYS)


def test_too_little_to_estimate_from_is_a_clear_error():
    with pytest.raises(tg.TidygeneError, match="No gene can show the correlation"):
        tg.lm(noisy([1] * 4), "y ~ group", block="donor", **KEYS)
    with pytest.raises(tg.TidygeneError, match="two more samples than coefficients"):
        tg.lm(noisy([1] * 3), "y ~ group", sample_weights=True, **KEYS)
    with pytest.raises(tg.TidygeneError, match="needs both by= and sample="):
        tg.lm(noisy([1] * 6), "y ~ group", by="gene", block="donor")
