"""The steps that come before a fit."""

from functools import partial

import polars as pl

import tidygene as tg
from benchmarks import studies
from benchmarks.speed.case import Case
from benchmarks.speed.peers import in_r
from benchmarks.studies import KEYS, Study, counts, gaussian

USUAL = {"genes": (8000, 40_000), "samples": (8, 200)}


def dendritic_cells(samples, seed):
    """Some samples of the tuberculosis study, whose batches are real."""
    frame = studies.read_study("tuberculosis")
    chosen = frame["sample"].unique().sort().sample(samples, seed=seed)
    return Study(
        frame.filter(pl.col("sample").is_in(chosen.implode())), "count ~ status + treatment"
    )


def log_cpm_matrix(study):
    logged = tg.log_cpm(study.data, "count", **KEYS)
    return {"log_cpm": Study(logged, study.formula).matrix("log_cpm")}


CASES = [
    Case(
        "vst",
        "`vst`",
        counts,
        {"genes": (12_000, 60_000), "samples": (6, 70)},
        lambda study: tg.vst(study.data, "count", **KEYS),
        in_r("DESeq2's `vst`", "vst(y)", packages=["DESeq2"], setup='storage.mode(y) <- "integer"'),
        target=5,
        draws=2,
    ),
    Case(
        "quantiles",
        "`normalize`, with 10% missing",
        partial(gaussian, missing=0.1),
        USUAL,
        lambda study: tg.normalize(study.data, "expression", **KEYS),
        in_r("`normalizeQuantiles`", "normalizeQuantiles(y)"),
        target=3,
        most_rows=1_500_000,
    ),
    Case(
        "pca",
        "`pca`",
        gaussian,
        USUAL,
        lambda study: tg.pca(study.data, "expression", **KEYS),
        in_r(
            "`rowVars` and `prcomp`",
            "prcomp(t(y[order(-rowVars(y))[1:500], ]))",
            packages=["matrixStats"],
        ),
        draws=2,
    ),
    Case(
        "hidden-factors",
        "`hidden_factors` on the 11,336 genes of the tuberculosis study",
        dendritic_cells,
        {"samples": [50, (16, 30)]},
        lambda study: tg.hidden_factors(study.data, study.formula, **KEYS),
        in_r(
            "`sva`, given log CPM",
            "sva(log_cpm, design, design[, 1, drop = FALSE])",
            packages=["sva"],
            inputs=log_cpm_matrix,
        ),
        target=20,
        draws=2,
    ),
]
