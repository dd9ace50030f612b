"""Random terms in voom, in sample weights, and in the helpers that take a formula."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same, assert_values
from trial import trial

import tidygene as tg

FIXED = "arm + visit"
RANDOM = "(1 | donor) + (1 | batch)"


def test_voom_is_the_mixed_model_of_log_cpm_with_weights_from_its_conditional_fit():
    data = trial(210, donors=4)
    data = data.with_columns(count=pl.col("count") * (pl.col("gene") != "g0000"))
    fit = tg.voom(data, f"count ~ {FIXED} + (1 | donor)", **KEYS)
    assert fit.problems().select("gene", "status").rows() == [("g0000", "all_zero")]
    rows = fit.augment().filter(pl.col("gene") != "g0000")
    rows = rows.select(*data.columns, log=pl.col(".fitted") + pl.col(".resid"), weight=".weight")
    formula = f"log ~ {FIXED} + (1 | donor)"
    assert_same(fit.tidy()[4:], tg.lm(rows, formula, weights="weight", **KEYS).tidy(), 1e-6)
    # Weights are one smooth function of the unweighted fit, random effects included.
    library = (pl.col("count") + 0.5).log(2) - pl.col("log")
    pilot = tg.lm(rows, formula, **KEYS).augment().sort(pl.col(".fitted") + library)
    assert np.abs(np.diff(np.log(pilot["weight"].to_numpy()))).max() < 0.02


def test_sample_weights_solve_the_mixed_reml_equations_and_find_the_noisy_sample():
    data = trial(300, donors=3, missing=0.05)
    noise = pl.Series(np.random.default_rng(0).normal(0, 3, data.height))
    data = data.with_columns(pl.col("y") + noise * (pl.col("sample") == "s004"))
    fit = tg.lm(data, "y ~ visit + (1 | donor)", sample_weights=True, **KEYS)
    weights = fit.samples()["weight"].to_numpy()
    assert weights[4] < np.delete(weights, 4).min() / 2
    rows = fit.augment().join(fit.glance().select("gene", "sigma"), on="gene")
    score = pl.col(".weight") * (pl.col(".resid") / pl.col("sigma")) ** 2 - 1 + pl.col(".hat")
    scores = rows.group_by("sample").agg(score=score.sum()).sort("sample")["score"].to_numpy()
    assert np.ptp(scores + 10 * (weights - 1)) < 0.1


def test_filter_expressed_goes_by_the_fixed_terms():
    data = trial(200, donors=4).with_columns(pl.col("count") // 30)
    kept = tg.filter_expressed(data, f"count ~ {FIXED} + {RANDOM}", **KEYS)
    assert 0 < kept.height < data.height
    assert kept.equals(tg.filter_expressed(data, f"count ~ {FIXED}", **KEYS))


def test_remove_effects_subtracts_predicted_effects_and_keeps_the_rest():
    data, formula = trial(5, missing=0.1), f"y ~ {FIXED} + hours + {RANDOM}"
    fit = tg.lm(data, formula, **KEYS)
    rows = fit.augment().join(fit.tidy("hours").select("gene", "estimate"), on="gene")

    def less(effect):
        observed = pl.when(pl.col("y").is_not_null()).then(effect)
        return {"y": rows.select(pl.col("y") - effect + observed.mean().over("gene"))["y"]}

    random = pl.col(".fitted") - pl.col(".fixed")
    assert_values(tg.remove_effects(data, formula, ["donor", "batch"], **KEYS), less(random))
    slope = pl.col("estimate") * pl.col("hours")
    assert_values(tg.remove_effects(data, formula, "hours", **KEYS), less(slope))
    change = data.with_columns(pl.col("y") - tg.remove_effects(data, formula, "batch", **KEYS)["y"])
    spread = change.group_by("gene", "batch").agg(pl.col("y").std())["y"]
    assert spread.max() == pytest.approx(0, abs=1e-12)
    assert change["y"].abs().max() > 0.1
