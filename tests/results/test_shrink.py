"""Shrunken effects agree with ashr, with a direct optimisation, and with themselves."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tidygene as tg

NAMES = ["shrunk", "shrunk_sd", "lfsr"]


def shrunken(table):
    return table.select(tg.expr.shrink("estimate", "std_error").struct.unnest())


def effects(seed, genes=400):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=genes) * (rng.random(genes) < 0.3)
    std_error = 0.3 * np.exp(rng.normal(size=genes) / 2)
    estimate = truth + std_error * rng.normal(size=genes)
    return pl.DataFrame({"truth": truth, "estimate": estimate, "std_error": std_error})


def test_against_ashr(reference):
    theirs = reference("tuberculosis_shrunk")
    np.testing.assert_allclose(shrunken(theirs), theirs.select(NAMES), rtol=0, atol=0.01)


def test_against_plain_em_without_bins():
    table = effects(0)
    b, s = table["estimate"].to_numpy(), table["std_error"].to_numpy()
    sds = [2 * np.sqrt((b**2 - s**2).max())]
    while sds[-1] > s.min() / 10:
        sds.append(sds[-1] / np.sqrt(2))
    variances = np.array([0, *sds])[:, None] ** 2
    density = stats.norm.pdf(b, scale=np.sqrt(variances + s**2))
    weights = np.full(len(variances), 1 / len(variances))
    for _ in range(10_000):
        genes = weights * (density @ (1 / (weights @ density)))
        genes[0] += 9
        weights = genes / genes.sum()
    member = weights[:, None] * density / (weights @ density)
    kept = variances / (variances + s**2)
    mean = (member * kept * b).sum(axis=0)
    sd = np.sqrt((member * (kept * s**2 + (kept * b) ** 2)).sum(axis=0) - mean**2)
    negative = (member[1:] * stats.norm.cdf(0, kept[1:] * b, np.sqrt(kept[1:]) * s)).sum(axis=0)
    lfsr = member[0] + np.minimum(negative, 1 - member[0] - negative)
    np.testing.assert_allclose(shrunken(table), np.column_stack([mean, sd, lfsr]), atol=2e-3)


@given(st.integers(0, 100), st.sampled_from([1e-150, -1.0, 1e9, 1e150]))
def test_order_scale_and_sign_change_nothing(seed, scale):
    table = effects(seed, 100)
    changed = table.reverse().with_columns(
        pl.col("estimate") * scale, pl.col("std_error") * abs(scale)
    )
    back = shrunken(changed).reverse().to_numpy() / [scale, abs(scale), 1]
    np.testing.assert_allclose(back, shrunken(table), atol=1e-6)


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
def test_each_window_has_its_own_prior_and_nulls_stay_null(engine):
    odd = pl.DataFrame({"estimate": [None, 1.0, np.inf, 2.0], "std_error": [1.0, None, 1.0, 0.0]})
    parts = [pl.concat([effects(k).drop("truth"), odd]).with_columns(term=k) for k in (1, 2)]
    shrink = tg.expr.shrink("estimate", "std_error").over("term")
    query = pl.concat(parts).lazy().with_columns(shrink).unnest("shrink")
    ours = query.filter(term=2).select(NAMES).collect(engine=engine)
    np.testing.assert_allclose(ours.head(400), shrunken(effects(2)))
    assert ours.tail(4).rows() == [(None, None, None)] * 3 + [(2.0, 0.0, 0.0)]
    assert shrunken(odd.clear()).columns == NAMES


def test_swapped_columns_are_refused():
    with pytest.raises(tg.DataError, match="not a standard error"):
        effects(0).select(tg.expr.shrink("std_error", "estimate"))


@pytest.fixture(scope="module")
def counts():
    data = tg.filter_expressed(tg.datasets.pasilla().head(7 * 1500), "count ~ condition", **KEYS)
    silenced = (pl.col("gene") == data["gene"][0]) & (pl.col("condition") == "treated")
    return data.with_columns(count=pl.when(silenced).then(0).otherwise("count"))


@pytest.mark.parametrize("model", ["lm", "voom", "glm_nb"])
def test_a_fit_shrinks_its_reported_effect_by_its_p_value(model, counts):
    formula = "log2(count + 1) ~ condition" if model == "lm" else "count ~ condition"
    fit = getattr(tg, model)(counts, formula, **KEYS)
    table = fit.tidy("condition", shrink=True)
    assert table.drop(NAMES).equals(fit.tidy("condition"))
    estimate = table["estimate" if model == "lm" else "log2_fold_change"].to_numpy()
    z = stats.norm.isf(table["p_value"].to_numpy() / 2)
    std_error = table["std_error"].to_numpy() / (np.log(2) if model == "glm_nb" else 1)
    std_error = np.where(z < 0.1, std_error, abs(estimate) / z)
    expected = shrunken(pl.DataFrame({"estimate": estimate, "std_error": std_error}))
    np.testing.assert_allclose(table["lfsr"], expected["lfsr"], atol=2e-3)
    # Where z is small, the two standard errors coincide.
    np.testing.assert_allclose(
        table.select(NAMES).filter(z < 0.1), expected.filter(z < 0.1), atol=2e-3
    )
    assert not table["shrunk"].has_nulls()  # not even for the gene with a group of zeros
    for other in (
        fit.tidy("condition", shrink=True, threshold=1),
        fit.tidy("condition", shrink=True, conf_level=0.5),
        fit.pairwise("condition", shrink=True),
    ):
        np.testing.assert_allclose(other.select(NAMES), table.select(NAMES), atol=1e-5)


@pytest.mark.parametrize("size", [2, 3, 5])
def test_the_clearest_effects_keep_their_size_and_precision(size):
    rng, genes = np.random.default_rng(size), 4000
    truth = rng.standard_t(4, genes) * (rng.random(genes) < 0.4)
    sigma = 0.2 * np.sqrt(4 / rng.chisquare(4, genes))
    gene, sample = np.indices((genes, 2 * size)).reshape(2, -1)
    y = truth[gene] * (sample >= size) + sigma[gene] * rng.normal(size=len(gene))
    data = pl.DataFrame({"gene": gene, "sample": sample, "treated": sample >= size, "y": y})
    table = tg.lm(data, "y ~ treated", **KEYS).moderate().tidy("treated", shrink=True)
    errors = table.with_columns(pl.col("estimate", "shrunk") - truth).sort("p_value")
    raw, shrunk, sd = errors.select("estimate", "shrunk", "shrunk_sd").to_numpy().T
    assert np.mean(shrunk**2) < 0.7 * np.mean(raw**2)
    assert np.mean(shrunk[:100] ** 2) < 1.3 * np.mean(raw[:100] ** 2)
    assert 0.7 < np.sqrt(np.mean((shrunk / sd)[:100] ** 2)) < 1.3
