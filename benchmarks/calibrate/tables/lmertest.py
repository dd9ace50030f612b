"""Random terms against lmerTest.

Simulated log expression of 1,000 genes, each with its own variance, and its own correlation within
donors, drawn from Beta(1, 1.5). A fifth of the genes differ in group b. Donors give 3 samples each,
or 1 to 5 where they are unbalanced. Our fit is moderated. lmerTest is slow, so it is run on the
first two splits only, for which the last column has our power too. For counts it is given our log
CPM and weights.
"""

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.calibrate.rates import calls, generators, percent
from benchmarks.rscript import run_r
from benchmarks.studies import KEYS
from tidygene.datasets.layout import long_frame

SPLITS = 40
GENES = 1000
SPLITS_IN_R = 2
LMER_TEST = """
need("lmerTest")
for (gene in seq_len(nrow(y))) {
  sheet$value <- y[gene, ]
  sheet$weight <- weights[gene, ]
  fit <- suppressMessages(lmer(value ~ group + (1 | donor), sheet, weights = weight))
  cat(anova(fit)[["Pr(>F)"]], "")
}"""


def sheet_of(sizes, groups, between):
    donor = np.arange(len(sizes)).repeat(sizes)
    place = donor if between else np.arange(len(donor))
    group = np.array(list(groups))[place % len(groups)]
    return pl.DataFrame({"sample": np.arange(len(donor)), "donor": donor, "group": group})


DESIGNS = {
    "Between 3 and 3 donors": (sheet_of([3] * 6, "ab", True), tg.lm),
    "Between 4 and 4, unbalanced": (sheet_of([1, 2, 2, 3, 4, 5, 5, 2], "ab", True), tg.lm),
    "Between three groups of 3": (sheet_of([3] * 9, "abc", True), tg.lm),
    "Within 3 donors": (sheet_of([3] * 3, "ab", False), tg.lm),
    "Counts, between 4 and 4": (sheet_of([3] * 8, "ab", True), tg.voom),
}


def simulate(rng, sheet, model):
    """Give the long frame, and which genes differ."""
    sigma = 0.3 * np.sqrt(5 / rng.chisquare(5, (GENES, 1)))
    correlation = rng.beta(1, 1.5, (GENES, 1))
    donors = rng.normal(size=(GENES, sheet["donor"].n_unique()))[:, sheet["donor"]]
    noise = np.sqrt(correlation) * donors + np.sqrt(1 - correlation) * rng.normal(size=donors.shape)
    changed = np.arange(GENES) < GENES // 5
    effects = changed * rng.normal(0, 1.2, GENES)
    y = rng.uniform(4, 11, (GENES, 1)) + np.outer(effects, sheet["group"] == "b") + sigma * noise
    values = rng.poisson(2**y) if model is tg.voom else y
    return long_frame("y", values, pl.DataFrame({"gene": range(GENES)}), sheet), changed


def lmer_test(fit, sheet):
    rows = fit.augment()
    y = (rows[".fitted"] + rows[".resid"]).to_numpy().reshape(GENES, -1)
    weights = rows[".weight"].to_numpy().reshape(y.shape) if ".weight" in rows else np.ones(y.shape)
    return pl.Series(run_r(LMER_TEST, y=y, weights=weights, sheet=sheet).split()).cast(pl.Float64)


def rates(p_values, changed):
    called = calls(p_values)
    false_share = (called & ~changed).sum() / max(called.sum(), 1)
    return (p_values.filter(~changed) < 0.05).mean(), false_share, called[changed].mean()


def rows(splits):
    for comparison, (sheet, model) in DESIGNS.items():
        ours, theirs = [], []
        for rng in generators(splits):
            frame, changed = simulate(rng, sheet, model)
            fit = model(frame, "y ~ group + (1 | donor)", **KEYS).moderate()
            ours.append(rates(fit.anova()["p_value"], changed))
            if len(theirs) < SPLITS_IN_R:
                theirs.append(rates(lmer_test(fit, sheet), changed))
        for test, found in {"tidygene": ours, "lmerTest": theirs}.items():
            null, false_share, power = np.transpose(found)
            yield {
                "Comparison": comparison,
                "Test": test,
                "Null p < 0.05": percent(null),
                "FDP": percent(false_share),
                "Power": percent(power),
                "Power, first two": percent(power[:SPLITS_IN_R]),
            }
