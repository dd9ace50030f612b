"""A gene's answer depends on its own rows and the model's span, and on nothing else."""

from functools import partial

import dense
import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same, assert_values
from dense import each_gene, long
from hypothesis import given, settings
from hypothesis import strategies as st

import tidygene as tg

SAMPLES = np.arange(30)
SHEET = {
    "group": np.array(list("abc"))[SAMPLES % 3],
    "donor": np.array([f"d{i // 3}" for i in SAMPLES]),
    "sex": np.where(SAMPLES < 12, "f", "m"),
    "run": np.array(list("pqrs"))[SAMPLES % 4],
    "age": np.cos(SAMPLES**2.0) + 2,
}
DESIGNS = [
    "group",
    "age + group",
    "group + sex + group:sex",
    "age + group + age:group",
    "group + dose + dose:group",
    "allele + age + group",
    "donor",
    "donor + group",
    "donor + dose + allele",
    "donor + age + run + group",
    "group + run + group:run",
    "donor + donor:age",
    "sex + donor + group",
    "sex + sex:donor + age",
]
seeds = st.integers(0, 2**32)
few = settings(max_examples=2)
confounded = pytest.mark.filterwarnings("ignore:Terms are confounded")


def expression(seed, holes=0.2, genes=5):
    rng = np.random.default_rng(seed)
    shape = (genes, len(SAMPLES))
    y, dose = rng.normal(5, 1, shape), rng.normal(size=shape)
    y[rng.random(shape) < holes * rng.uniform(0, 3, (genes, 1))] = np.nan
    allele = rng.choice(["AA", "AB", "BB"], shape)
    dose[1], allele[2] = 2, np.where(allele[2] == "AA", "AB", allele[2])
    if holes:
        y[0, SHEET["group"] == "a"] = y[3, SHEET["donor"] == "d0"] = np.nan
    w = np.exp(rng.normal(0, 1.5, shape))
    return long(y, w=w, dose=dose, allele=allele, **SHEET).fill_nan(None)


def counts(seed, genes=40):
    rng = np.random.default_rng(seed)
    mean = np.exp(rng.normal(3, 2, (genes, 1)) + rng.normal(0, 0.3, len(SAMPLES)))
    return long(rng.negative_binomial(5, 5 / (5 + mean)), **SHEET)


@confounded
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("holes", "weights"), [(0, None), (0.2, None), (0.2, "w")])
@few
@given(seed=seeds)
def test_each_gene_equals_a_dense_fit(design, holes, weights, seed):
    data = expression(seed, holes)
    fit = tg.lm(data, f"y ~ {design}", weights=weights, **KEYS)
    assert fit.augment()[".fitted"].is_null().equals(data["y"].is_null())
    dense.assert_each_gene(fit, design.split(" + "))


@pytest.mark.parametrize("design", ["group + age", "donor + dose"])
def test_a_mean_for_each_level_equals_a_dense_fit(design):
    fit = tg.lm(expression(1), f"y ~ 0 + {design}", weights="w", **KEYS)
    dense.assert_each_gene(fit, design.split(" + "))


@confounded
@pytest.mark.parametrize("design", DESIGNS)
def test_drop_reports_the_fit_without_later_dependent_columns(design):
    data = expression(2)
    tidy = each_gene(tg.lm(data, f"y ~ {design}", weights="w", aliased="drop", **KEYS).tidy())
    for gene, rows in each_gene(data.drop_nulls("y")).items():
        x = dense.coded(rows, tidy[gene]["term"])
        kept = np.diff([dense.rank(x[:, :j]) for j in range(x.shape[1] + 1)]) > 0
        fit = dense.LeastSquares(x[:, kept], rows["y"].to_numpy(), rows["w"].to_numpy())
        assert tidy[gene]["estimate"].is_not_null().to_list() == kept.tolist()
        assert_values(tidy[gene].filter(kept), [fit.contrast(c) for c in np.eye(kept.sum())])


def moderated_voom(*args, **kwargs):
    return tg.voom(*args, **kwargs).moderate(robust=True)


MODELS = {
    "lm": (expression, partial(tg.lm, weights="w"), 1e-8),
    "voom": (counts, moderated_voom, 1e-8),
    "shared": (counts, tg.glm_nb, 1e-4),
    "per_gene": (counts, partial(tg.glm_nb, dispersion="per_gene"), 1e-4),
}
each_model = pytest.mark.parametrize(("make", "model", "rel"), MODELS.values(), ids=MODELS)


def tables(fit):
    return fit.tidy(), fit.anova(), fit.pairwise("group"), fit.glance(), fit.augment()


@each_model
@few
@given(seed=seeds)
def test_row_order(make, model, rel, seed):
    data = make(seed)
    shuffled = data.sample(fraction=1, shuffle=True, seed=seed)
    fits = (model(rows, "y ~ age + group", **KEYS) for rows in (data, shuffled))
    for pair in zip(*map(tables, fits), strict=True):
        assert_same(*pair, rel, rel / 100)


@each_model
@pytest.mark.parametrize("other", ["run", "donor"])
@pytest.mark.parametrize(
    "formula", ["y ~ age + group + {}", "y ~ 0 + group + {} + age", "y ~ 0 + {} + age + group"]
)
def test_names_baseline_and_term_order(make, model, rel, other, formula):
    data = make(3)
    recoded = data.with_columns(
        pl.col("group").cast(pl.Enum(["c", "a", "b"])),
        pl.col(other).replace({"p": "z", "d0": "z 0"}),
    )
    fit = model(data, f"y ~ {other} + group + age", **KEYS)
    again = model(recoded, formula.format(other), **KEYS)
    contrast = {"b - c": tg.at(group="b") - tg.at(group="c")}
    tests = (f.anova().drop("log2_fold_change", strict=False) for f in (again, fit))
    assert_same(*tests, rel, rel / 100)
    assert_same(again.contrast(contrast), fit.contrast(contrast), rel, rel / 100)


def test_the_fold_change_of_a_tested_term_needs_no_intercept():
    fits = (tg.voom(counts(3), f"y ~ {start} + group + sex", **KEYS) for start in (0, 1))
    assert_same(*(fit.anova(drop="sex") for fit in fits))


@pytest.mark.parametrize("design", ["age * group + dose", "donor + age + dose"])
@pytest.mark.parametrize("column", ["y", "age", "dose", "w"])
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_scale(design, column, factor):
    data = expression(4)
    fits = [
        tg.lm(rows, f"y ~ {design}", weights="w", **KEYS).moderate()
        for rows in (data, data.with_columns(pl.col(column) * factor))
    ]
    kept = "gene", "term", "statistic", "p_value", "status"
    assert_same(*(fit.tidy().select(kept) for fit in fits))
    assert_same(*(fit.anova().select(kept) for fit in fits))


@pytest.mark.parametrize("design", ["age + group", "donor + group + dose", "allele + group"])
@few
@given(seed=seeds)
def test_null_nan_absent_and_zero_weight_are_one(design, seed):
    data, hole = expression(seed, genes=12), pl.col("y").is_null()
    variants = [
        data.with_columns(pl.col("y").fill_null(np.nan)),
        data.drop_nulls("y"),
        data.with_columns(pl.col("y").fill_null(1e30), w=pl.when(hole).then(0).otherwise("w")),
    ]
    fit = tg.lm(data, f"y ~ {design}", weights="w", **KEYS).moderate(trend=True)
    for rows in variants:
        other = tg.lm(rows, f"y ~ {design}", weights="w", **KEYS).moderate(trend=True)
        for pair in zip(tables(other)[:-1], tables(fit)[:-1], strict=True):
            assert_same(*pair)


def strata(make):
    parts = {"x": make(5), "y": make(6).filter(pl.col("sample") > 7, pl.col("gene") > 0)}
    both = pl.concat(rows.with_columns(stratum=pl.lit(name)) for name, rows in parts.items())
    return parts, both.sample(fraction=1, shuffle=True, seed=0)


@each_model
def test_a_stratum_equals_its_rows_alone(make, model, rel):
    parts, both = strata(make)
    together = tables(model(both, "y ~ age + group", within="stratum", **KEYS))
    for name, rows in parts.items():
        alone = tables(model(rows, "y ~ age + group", **KEYS))
        for ours, theirs in zip(together, alone, strict=True):
            assert_same(ours.filter(stratum=name), theirs, rel, rel / 100)


@pytest.mark.parametrize(
    "helper",
    [
        partial(tg.filter_expressed, formula="y ~ group"),
        partial(tg.library_sizes, count="y"),
        partial(tg.log_cpm, count="y"),
    ],
)
def test_a_stratum_of_a_helper_equals_its_rows_alone(helper):
    parts, both = strata(counts)
    together = helper(both, within="stratum", **KEYS)
    for name, rows in parts.items():
        assert_same(together.filter(stratum=name), helper(rows, **KEYS))
