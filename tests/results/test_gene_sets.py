"""The tests of gene sets, against their formulas, scipy and limma."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_agree, assert_values, paired
from dense import long
from scipy import stats

import tidygene as tg
from tidygene.data import dataset
from tidygene.results import gene_sets

GENES, SAMPLES = 240, 12
GROUP = np.tile(["a", "b"], SAMPLES // 2)
SETS = {f"s{i:02}": list(range(20 * i, 20 * i + 20)) for i in range(12)}
TESTS = [{}, {"test": "camera"}, {"test": "camera", "correlation": 0.01}, {"test": "overlap"}]
FITS = {
    "lm": lambda data, **keys: tg.lm(data, "log2(y + 1) ~ group", weights="w", **keys).moderate(),
    "block": lambda data, **keys: tg.lm(data, "log2(y + 1) ~ group", block="donor", **keys),
    "voom": lambda data, **keys: tg.voom(data, "y ~ group", **keys).moderate(),
    "mixed": lambda data, **keys: tg.voom(data, "y ~ group + (1 | donor)", **keys).moderate(),
    "glm_nb": lambda data, **keys: tg.glm_nb(data, "y ~ group", **keys),
    "per_gene": lambda data, **keys: tg.glm_nb(data, "y ~ group", dispersion="per_gene", **keys),
    "known": lambda data, **keys: tg.glm_nb(data, "y ~ group", dispersion=0.1, **keys),
}
every_fit = pytest.mark.parametrize("model", FITS)


def noise(rng, sets=12, shift=0.0):
    """Sets of 20 genes with a correlation of one half. The first rises, and the second falls."""
    y = rng.normal(size=(20 * sets, SAMPLES)) + rng.normal(size=(sets, SAMPLES)).repeat(20, axis=0)
    y *= rng.lognormal(-1.5, 0.3, (len(y), 1))
    y[:40] += shift * np.outer([1] * 20 + [-1] * 20, GROUP == "b")
    return y


def as_counts(y, rng):
    counts = rng.poisson(rng.uniform(100, 1000, (len(y), 1)) * 2**y)
    return long(counts, group=GROUP, donor=np.arange(SAMPLES) // 4, w=rng.uniform(1, 3, y.shape))


@pytest.fixture(scope="module")
def y():
    return noise(np.random.default_rng(0), shift=1.5)


@pytest.fixture(scope="module")
def counts(y):
    return as_counts(y, np.random.default_rng(1))


@pytest.fixture(scope="module")
def fit(y):
    return tg.lm(long(y, group=GROUP), "y ~ group", **KEYS).moderate()


def residuals(fit):
    return fit.augment()[".resid"].to_numpy().reshape(GENES, SAMPLES)


def scores(fit):
    table = fit.tidy("group")
    return np.sign(table["statistic"].to_numpy()) * stats.norm.isf(table["p_value"] / 2)


def test_fry_is_a_t_test_of_the_mean_of_genes_scaled_under_the_null(y, fit):
    df, sigma = fit.prior().select("df_prior", "sigma_prior").row(0)
    under_null = (df * sigma**2 + (SAMPLES - 1) * y.var(axis=1, ddof=1)) / (df + SAMPLES - 1)
    means = (y / np.sqrt(under_null)[:, None]).reshape(12, 20, SAMPLES).mean(axis=1)
    t, p = stats.ttest_ind(means[:, GROUP == "b"], means[:, GROUP == "a"], axis=1)
    expected = {"statistic": t, "p_value": p, "p_adjusted": stats.false_discovery_control(p)}
    assert_values(fit.gene_sets(SETS, "group").sort("set"), expected)


@pytest.mark.parametrize("correlation", [None, 0, 0.05])
def test_camera_is_a_two_sample_t_with_an_inflated_variance(fit, correlation):
    z, unit = scores(fit), residuals(fit) / np.linalg.norm(residuals(fit), axis=1, keepdims=True)
    expected = []
    for genes in SETS.values():
        inflation, df = max(1, (unit[genes].sum(axis=0) ** 2).sum() / 20), SAMPLES - 2
        if correlation is not None:
            inflation, df = 1 + 19 * correlation, GENES - 2
        t = stats.ttest_ind(z[genes], np.delete(z, genes)).statistic
        t *= np.sqrt((1 / 20 + 1 / 220) / (inflation / 20 + 1 / 220))
        expected.append({"statistic": t, "p_value": 2 * stats.t.sf(abs(t), df)})
    table = fit.gene_sets(SETS, "group", test="camera", correlation=correlation)
    assert_values(table.sort("set"), expected)


def test_overlap_is_fishers_test_among_the_tested_genes(y):
    y = y.copy()
    y[[3, 50, 51]] = np.nan
    fit = tg.lm(long(y, group=GROUP), "y ~ group", **KEYS).moderate()
    genes = fit.tidy("group").drop_nulls("p_value")
    table = fit.gene_sets(SETS, "group", test="overlap", alpha=0.3)
    every_p = []
    for row in table.iter_rows(named=True):
        inside, tests = genes["gene"].is_in(SETS[row["set"]]), {}
        for direction, sign in [("up", 1), ("down", -1)]:
            called = (genes["p_adjusted"] < 0.3) & (sign * genes["estimate"] > 0)
            cells = [[(a & b).sum() for b in (called, ~called)] for a in (inside, ~inside)]
            p = stats.fisher_exact(cells, alternative="greater").pvalue
            tests[direction] = p, set(genes["gene"].filter(inside & called))
        p, hits = tests[row["direction"] or "up"]
        every_p.append([p, max(p for p, _ in tests.values())])
        assert p == min(p for p, _ in tests.values())
        assert (row["size"], row["statistic"], set(row["leading"])) == (
            sum(inside),
            len(hits),
            hits,
        )
    adjusted = stats.false_discovery_control(every_p, axis=None).reshape(-1, 2)
    assert_values(table, {"p_value": np.array(every_p)[:, 0], "p_adjusted": adjusted[:, 0]})


def test_leading_genes_have_the_largest_combined_score(fit):
    z = scores(fit)
    for row in fit.gene_sets(SETS, "group").iter_rows(named=True):
        strength = z if row["direction"] == "up" else -z
        ranked = sorted(SETS[row["set"]], key=lambda gene: -strength[gene])
        count = np.argmax(np.cumsum(strength[ranked]) / np.sqrt(np.arange(1, 21))) + 1
        assert row["leading"] == ranked[:count]


@every_fit
def test_every_fit_finds_the_changed_sets_however_the_data_come(
    counts, model, monkeypatch, tmp_path
):
    fit = FITS[model](counts, **KEYS)
    tables = [fit.gene_sets(SETS, "group", **options) for options in TESTS]
    for table in tables:
        assert set(table.head(2).select("set", "direction").rows()) == {
            ("s00", "up"),
            ("s01", "down"),
        }
    monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
    monkeypatch.setattr(gene_sets, "_MOST_RESIDUALS", 1000)
    counts.sample(fraction=1, shuffle=True, seed=0).write_parquet(tmp_path / "counts.parquet")
    with ThreadPoolExecutor(2) as executor:
        other = FITS[model](pl.scan_parquet(tmp_path / "counts.parquet"), executor=executor, **KEYS)
        for table, options in zip(tables[:2], TESTS, strict=False):
            found = other.gene_sets(SETS, "group", **options)
            assert_agree(found, table.drop("leading"), rel=1e-3)


@pytest.mark.parametrize("model", ["lm", "voom", "glm_nb", "holes"])
def test_correlated_null_sets_hold_their_rate(model):
    rng = np.random.default_rng(2)
    data, sets = (
        as_counts(noise(rng, 400), rng),
        {i: range(20 * i, 20 * i + 20) for i in range(400)},
    )
    if model == "holes":
        data, model = data.sample(fraction=0.6, seed=0), "lm"
    fit = FITS[model](data, **KEYS)
    fry, camera, fixed = (
        (fit.gene_sets(sets, "group", **options)["p_value"] < 0.05).mean() for options in TESTS[:3]
    )
    assert 0.025 < fry < 0.08
    assert camera < 0.08
    assert fixed > 0.3


def test_several_effects_and_strata_equal_each_alone(y):
    data = long(y, group=np.tile(["a", "b", "c"], 4))
    parts = {
        "whole": data,
        "no c": data.filter(pl.col("group") != "c"),
        "one": data.filter(group="a"),
    }
    stacked = pl.concat(part.with_columns(stratum=pl.lit(name)) for name, part in parts.items())
    with pytest.warns(tg.TidygeneWarning):
        fit = tg.lm(stacked, "y ~ group", within="stratum", **KEYS).moderate()
    effects = {"b": "group[b] - group[a]", "c": tg.at(group="c") - tg.at(group="b")}
    table = fit.gene_sets(SETS, effects)
    assert table.columns[:3] == ["stratum", "set", "term"]
    for stratum, term in [("whole", "b"), ("whole", "c"), ("no c", "b")]:
        alone = tg.lm(parts[stratum], "y ~ group", **KEYS).moderate()
        assert_agree(table.filter(stratum=stratum), alone.gene_sets(SETS, {term: effects[term]}))
    untested = table.filter(pl.col("p_value").is_null())
    assert untested.group_by("stratum", "term", "status", maintain_order=True).len().rows() == [
        ("no c", "c", "not_estimable", 12),
        ("one", "b", "no_design", 12),
        ("one", "c", "no_design", 12),
    ]


def test_genes_that_only_borrow_a_variance_still_add_it(y):
    y = y.copy()
    y[40:70, 2:] = np.nan
    fit = tg.lm(long(y, group=GROUP), "y ~ group", **KEYS).moderate()
    table = fit.gene_sets({"all": range(40, 60), "most": range(40, 71)}, "group")
    assert table.select("set", "size", "status").rows() == [
        ("most", 31, "ok"),
        ("all", 20, "no_residual_df"),
    ]
    assert abs(table["statistic"][0]) < abs(scores(fit)[40:71].sum()) / np.sqrt(20)


def test_camera_cannot_test_a_set_of_all_genes(fit):
    table = fit.gene_sets({"all": range(GENES)}, "group", test="camera")
    assert table.select("p_value", "direction", "status").row(0) == (None, None, "not_estimable")


def test_against_limma(study, reference):
    logged = tg.log_cpm(study("tuberculosis"), "count", **KEYS)
    fit = tg.lm(logged, "log_cpm ~ status + treatment", **KEYS).moderate()
    sets, expected = study("go_bp_human"), reference("tuberculosis_sets")
    for column, correlation in [("camera_p_value", None), ("camera_fixed_p_value", 0.01)]:
        ours = fit.gene_sets(sets, "status", test="camera", correlation=correlation)
        assert ours.height == expected.height
        assert_agree(ours, expected.select("set", "size", p_value=column), rel=1e-6)
    ours, _ = paired(fit.gene_sets(sets, "status"), expected)
    assert np.corrcoef(ours["p_value"].log(), expected["fry_p_value"].log())[0, 1] > 0.99
