"""Surrogate variables: against R's, on planted batches, and where there are none."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same
from r.inputs import GENE, SAMPLE, arrays
from r.tables import from_r

import tidygene as tg

FORMULA = "expression ~ group"
BATCH = np.array([1, 1, 1, 1, 1, -1, -1, -1, 1, 1, 1, -1, -1, -1, -1, -1.0])


def with_batch(seed=0):
    """Sixteen samples, in a batch that goes partly with the group."""
    shifts = np.outer(np.random.default_rng(seed).normal(0, 0.4, 600), BATCH).ravel()
    data = tg.datasets.simulate(600, 16, df_prior=10, seed=seed + 1)
    return data.with_columns(pl.col("expression") + shifts)


def explained(targets, factors):
    """The share of the targets' variance that the table's factors explain."""
    centred, columns = targets - targets.mean(axis=0), factors.drop("sample").to_numpy()
    return 1 - np.linalg.lstsq(columns, centred)[1].sum() / (centred**2).sum()


def test_factors_span_svas():
    theirs = from_r("sva").drop("sample").to_numpy()
    # Both numbers come from random permutations, so a factor at the margin can go either way.
    found = tg.hidden_factors(arrays(), "expression ~ lineage", **KEYS).width - 1
    assert abs(found - theirs.shape[1]) <= 1
    ours = tg.hidden_factors(arrays(), "expression ~ lineage", theirs.shape[1], **KEYS)
    assert explained(theirs, ours) > 0.98


def test_bottomlys_batches_are_found_in_its_counts(study):
    factors = tg.hidden_factors(study("bottomly"), "count ~ strain", **KEYS)
    batches = study("bottomly")["experiment"].head(21).to_dummies().to_numpy()
    assert explained(batches, factors) > from_r("sva_bottomly")["r_squared"][0] - 0.05


def test_a_planted_batch_is_found_whole_and_reported(capsys):
    factors = tg.hidden_factors(with_batch(), FORMULA, **KEYS)
    assert factors.columns == ["sample", "hidden1"]
    assert explained(BATCH, factors) > 0.99  # its residual from the group alone would give 0.94
    assert [factors["hidden1"].mean(), factors["hidden1"].var()] == pytest.approx([0, 1])
    assert capsys.readouterr().err == "Found 1 hidden factor. Add hidden1 to the formula.\n"


def test_finding_none_is_an_ordinary_answer(capsys):
    data = tg.datasets.simulate(500, 10)
    assert tg.hidden_factors(data, FORMULA, **KEYS).equals(data.select("sample").head(10))
    assert "no hidden factors" in capsys.readouterr().err
    assert tg.hidden_factors(data, FORMULA, n=2, **KEYS).width == 3
    assert not capsys.readouterr().err


def test_gaps_neither_hide_a_batch_nor_pass_for_one():
    gaps = (SAMPLE % 2 == 0) & (pl.int_range(pl.len()).shuffle(seed=0) % 5 < 2)
    holed = pl.when(~gaps).then("expression").alias("expression")
    factors = tg.hidden_factors(with_batch().with_columns(holed), FORMULA, **KEYS)
    assert factors.width == 2
    assert explained(BATCH, factors) > 0.98
    noise = tg.datasets.simulate(600, 16).with_columns(holed)
    assert tg.hidden_factors(noise, FORMULA, **KEYS).width == 1


@pytest.mark.parametrize("fraction", [0, 0.25])
def test_whole_and_estimated_counts_go_in_as_log_cpm(fraction):
    data = with_batch().with_columns(count=(2 ** (pl.col("expression") + 3 + SAMPLE / 9)).floor())
    data = data.with_columns(pl.col("count") + fraction).filter(pl.min("count").over("gene") > 9)
    logged = tg.hidden_factors(tg.log_cpm(data, "count", **KEYS), "log_cpm ~ group", **KEYS)
    assert_same(tg.hidden_factors(data, "count ~ group", **KEYS), logged, rel=1e-3)


def test_a_random_terms_grouping_is_not_hidden():
    data = with_batch().with_columns(plate=np.tile(BATCH, 600))
    assert tg.hidden_factors(data, f"{FORMULA} + (1 | plate)", **KEYS).columns == ["sample"]


def test_a_stratum_with_fewer_factors_can_still_be_fitted(capsys):
    parts = {"a": with_batch(), "b": tg.datasets.simulate(600, 16)}
    data = pl.concat(frame.with_columns(tissue=pl.lit(name)) for name, frame in parts.items())
    factors = tg.hidden_factors(data, FORMULA, within="tissue", **KEYS)
    assert "Found 0 to 1 hidden factors in each stratum" in capsys.readouterr().err
    with pytest.warns(tg.TidygeneWarning, match="hidden1"):
        fit = tg.lm(data, f"{FORMULA} + hidden1", sheet=factors, within="tissue", **KEYS)
    alone = tg.lm(parts["b"], FORMULA, **KEYS).tidy("group")
    assert_same(fit.tidy("group").filter(tissue="b"), alone.drop("status"))


@pytest.mark.parametrize(
    ("change", "formula", "n", "message"),
    [
        (lambda data: data, FORMULA, 14, "at most n=13"),
        (lambda data: data.filter(GENE < 5), FORMULA, None, "Pass all the genes"),
        (lambda data: data.with_columns(x=GENE * SAMPLE), f"{FORMULA} + x", 1, "between genes"),
    ],
)
def test_impossible_requests_are_explained(change, formula, n, message):
    with pytest.raises(tg.DesignError, match=message):
        tg.hidden_factors(change(with_batch()), formula, n, **KEYS)
