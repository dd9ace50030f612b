"""Gene-set tests, from the long frames of values and of sets to the table."""

from dataclasses import replace

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks import studies
from benchmarks.speed.case import Case
from benchmarks.speed.peers import in_r
from benchmarks.studies import KEYS, Study

INDICES = """
index <- ids2indices(split(sets$gene, sets$set), genes$gene)
index <- index[lengths(index) >= 10]
"""
FRY = "fry(y, index, design, ncol(design))"
CAMERA = "camera(y, index, design, ncol(design), inter.gene.cor = NA)"


def tuberculosis(seed):
    """The tuberculosis study, with the Gene Ontology's biological processes."""
    logged = tg.log_cpm(studies.read_study("tuberculosis"), "count", **KEYS)
    sets = studies.read_study("go_bp_human")
    return Study(logged, "log_cpm ~ treatment + status", {"sets": sets, "effect": "status"})


def random_sets(genes, samples, sets, seed):
    """Sets of 10 to 500 genes, most of them small."""
    study, rng = studies.gaussian(genes, samples, seed), np.random.default_rng(seed)
    numbers = np.arange(sets).repeat((10 * 50 ** rng.random(sets) ** 2).astype(int))
    members = study.data["gene"].unique(maintain_order=True)[rng.integers(0, genes, len(numbers))]
    frame = pl.DataFrame({"set": numbers, "gene": members}).unique(maintain_order=True)
    named = frame.with_columns(set=pl.format("pathway number {}", "set"))
    return replace(study, extras={"sets": named, "effect": "group"})


def ours(test):
    def work(study):
        fit = tg.lm(study.data, study.formula, **KEYS).moderate()
        return fit.gene_sets(study.extras["sets"], study.extras["effect"], test=test)

    return work


def limma(code):
    def inputs(study):
        genes = study.data.select("gene").unique(maintain_order=True)
        return {"sets": study.extras["sets"], "genes": genes}

    return in_r("limma", INDICES + code, packages=["limma"], inputs=inputs)


CASES = [
    Case(
        "fry",
        "Fit and fry: 11,336 genes, 50 samples and 5,010 sets",
        tuberculosis,
        {},
        ours("fry"),
        limma(FRY),
        target=25,
        draws=1,
    ),
    Case(
        "camera",
        "The same with camera, estimating each set's correlation",
        tuberculosis,
        {},
        ours("camera"),
        limma(CAMERA),
        target=15,
        draws=1,
    ),
    Case(
        "many",
        "Fit and fry on a large collection",
        random_sets,
        {"genes": (10_000, 20_000), "samples": (12, 50), "sets": 30_000},
        ours("fry"),
        limma(FRY),
        draws=1,
    ),
]
