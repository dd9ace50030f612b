"""Subtracting nuisance terms keeps the other terms and each gene's mean."""

import dense
import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same, assert_values
from dense import each_gene, long

import tidygene as tg

INDEX = np.arange(27)
SHEET = {
    "batch": np.array(list("pqr"))[np.minimum(INDEX // 7, 2)],
    "group": np.array(list("ab"))[INDEX % 2],
    "donor": np.array([f"d{i // 3}" for i in INDEX]),
    "age": np.sin(INDEX**2.0),
}


def batched(seed=0, holes=0.0):
    rng = np.random.default_rng(seed)
    y = rng.normal(8, 1, (6, len(INDEX))) + 3 * (SHEET["batch"] == "q")
    y[rng.random(y.shape) < holes] = np.nan
    own = {"w": rng.uniform(0.5, 2, y.shape), "dose": rng.normal(3, 1, y.shape)}
    return long(y, **own, **SHEET).fill_nan(None)


@pytest.mark.parametrize("remove", [["batch"], ["donor"], ["dose"], ["batch", "age"]])
@pytest.mark.parametrize(("holes", "weights"), [(0, None), (0.2, "w")])
def test_equals_subtracting_a_dense_fit(remove, holes, weights):
    data = batched(holes=holes)
    clean = tg.remove_effects(
        data, f"y ~ group + {' + '.join(remove)}", remove, weights=weights, **KEYS
    )
    assert clean.drop("y").equals(data.drop("y"))
    assert clean["y"].is_null().equals(data["y"].is_null())
    clean = each_gene(clean.drop_nulls("y"))
    for gene, rows in each_gene(data.drop_nulls("y")).items():
        x, y = dense.spanning(rows, ["group", *remove]), rows["y"].to_numpy()
        w = rows["w"].to_numpy() if weights else np.ones(len(y))
        effect = x[:, 3:] @ dense.LeastSquares(x, y, w).beta[3:]
        assert_values(clean[gene], {"y": y - effect + effect.mean()})


@pytest.mark.parametrize("holes", [0, 0.1])
@pytest.mark.parametrize("join", ["+", "*"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + batch {} group",
        "y ~ 0 + group {} batch",
        "y ~ group {} relevel(batch, 'r')",
        "y ~ C(batch, contr.sum) {} C(group, contr.sum)",
    ],
)
def test_the_coding_does_not_matter(formula, join, holes):
    data = batched(holes=holes)
    usual = tg.remove_effects(data, f"y ~ batch {join} group", "batch", **KEYS)
    assert_same(tg.remove_effects(data, formula.format(join), "batch", **KEYS), usual)


@pytest.mark.parametrize("remove", ["batch", "age", "dose"])
def test_interactions_go_too_and_the_mean_stays(remove):
    data, formula = batched(holes=0.1), f"y ~ {remove} * group"
    clean = tg.remove_effects(data, formula, remove, **KEYS)
    before, after = (tg.lm(rows, formula, **KEYS) for rows in (data, clean))
    assert_values(after.glance(), before.glance()["mean_expression", "sigma"].to_dict())
    assert_values(after.anova(drop=remove), {"statistic": 0})


def test_an_absent_row_is_a_null_one():
    data = batched(holes=0.2)
    null, absent = (
        tg.remove_effects(rows, "y ~ dose * group", "dose", **KEYS)
        for rows in (data, data.drop_nulls("y"))
    )
    assert_same(null.drop_nulls("y"), absent)


def test_a_stratum_equals_its_rows_alone():
    parts = [batched(seed, 0.1).with_columns(stratum=seed) for seed in (1, 2)]
    parts[1] = parts[1].filter(pl.col("batch") != "r")
    arguments = "y ~ batch * group", "batch"
    together = tg.remove_effects(pl.concat(parts), *arguments, within="stratum", **KEYS)
    assert_same(together, pl.concat(tg.remove_effects(p, *arguments, **KEYS) for p in parts))


def test_a_transformed_response_is_a_new_column():
    data = batched().with_columns(logged=pl.col("y").log(2))
    clean = tg.remove_effects(data, "log2(y) ~ batch + group", "batch", **KEYS)
    logged = tg.remove_effects(data, "logged ~ batch + group", "batch", **KEYS)
    assert_values(clean, {"log2(y)": logged["logged"], "y": data["y"]})


def test_confounding_in_the_design_is_an_error():
    data = batched().with_columns(group=pl.col("batch") == "p")
    with pytest.raises(tg.TidygeneError, match="confounded with the terms to keep"):
        tg.remove_effects(data, "y ~ batch + group", "batch", **KEYS)


def test_confounding_among_the_removed_terms_is_harmless():
    data = batched().with_columns(run=pl.col("batch") == "p")
    with pytest.warns(tg.TidygeneWarning, match="confounded"):
        clean = tg.remove_effects(data, "y ~ batch + run + group", ["batch", "run"], **KEYS)
    assert_same(clean, tg.remove_effects(data, "y ~ batch + group", "batch", **KEYS))


def test_confounding_in_one_gene_makes_it_null():
    seen = (pl.col("gene") != 0) | ((pl.col("batch") == "p") == (pl.col("group") == "a"))
    with pytest.warns(tg.TidygeneWarning, match="1 gene, whose response is now null"):
        clean = tg.remove_effects(batched().filter(seen), "y ~ batch + group", "batch", **KEYS)
    assert clean["y"].is_null().equals(clean["gene"] == 0)


def test_a_covariate_that_is_confounded_in_one_gene_makes_it_null():
    dose = pl.when(gene=0).then(pl.col("group") == "a").otherwise("dose")
    with pytest.warns(tg.TidygeneWarning, match="1 gene, whose response is now null"):
        clean = tg.remove_effects(
            batched().with_columns(dose=dose), "y ~ dose + group", "dose", **KEYS
        )
    assert clean["y"].is_null().equals(clean["gene"] == 0)


def test_a_gene_seen_in_one_batch_is_unchanged():
    data = batched().filter((pl.col("gene") != 0) | (pl.col("batch") == "q"))
    clean = tg.remove_effects(data, "y ~ batch + group", "batch", **KEYS)
    assert_same(clean.filter(gene=0), data.filter(gene=0))


def test_an_unknown_variable_is_an_error():
    with pytest.raises(tg.TidygeneError, match='Did you mean "batch"'):
        tg.remove_effects(batched(), "y ~ batch + group", "bach", **KEYS)
