"""`top`, and shrinking effects."""

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.speed.case import SAME, Case
from benchmarks.speed.measures import best
from benchmarks.speed.peers import budget, timed
from benchmarks.studies import KEYS, Study, gaussian

ASHR_GENES, ASHR_SECONDS = 11_336, 0.8


def estimates(genes, seed):
    rng = np.random.default_rng(seed)
    std_error = 0.1 * np.exp(rng.normal(size=genes) / 2)
    effect = rng.standard_t(4, genes) * (rng.random(genes) < rng.uniform(0.1, 0.9))
    noise = std_error * rng.normal(size=genes)
    return Study(pl.DataFrame({"estimate": effect + noise, "std_error": std_error}), "")


def shrink(table):
    return table.select(tg.expr.shrink("estimate", "std_error"))


def scaled_up(study):
    few = study.data.head(ASHR_GENES)
    return best(lambda: shrink(few)) * study.data.height / ASHR_GENES


def fitted(**shape):
    study = gaussian(**shape)
    fit = tg.lm(study.data, study.formula, **KEYS).moderate()
    return Study(study.data, study.formula, {"fit": fit})


CASES = [
    Case(
        "shrink",
        "`tg.expr.shrink`",
        estimates,
        {"genes": ASHR_GENES},
        lambda study: shrink(study.data),
        budget("ashr's 0.8 s, a stated baseline that is not run here", ASHR_SECONDS),
        target=20,
    ),
    Case(
        "shrink-large",
        "The same on many genes",
        estimates,
        {"genes": [(50_000, 300_000), 1_000_000]},
        lambda study: shrink(study.data),
        {"ours on 11,336 genes, scaled up": scaled_up},
        target=SAME,
        draws=2,
    ),
    Case(
        "top",
        "`top()` of a moderated fit",
        fitted,
        {"genes": (8000, 100_000), "samples": (6, 40)},
        lambda study: study.extras["fit"].top(),
        {"our `tidy`": timed(lambda study: study.extras["fit"].tidy(["age", "group"]))},
        target=1,
    ),
]
