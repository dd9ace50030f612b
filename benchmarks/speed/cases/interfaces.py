"""Each verb and helper on a Parquet file that is read in parts, beside the same work in memory."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.speed.case import Case
from benchmarks.speed.peers import timed
from benchmarks.studies import KEYS, Study

FORMULA = "expression ~ group + sex"


def in_a_file(genes, samples, seed):
    """Counts and their logs, from donors who gave four samples each."""
    donor = pl.col("sample").rank("dense") // 4
    frame = tg.datasets.simulate_counts(genes, samples, seed=seed).select(
        *KEYS.values(),
        "count",
        "group",
        expression=(pl.col("count") + 1).log(2),
        donor=donor,
        sex=donor % 2 == 0,
    )
    rng = np.random.default_rng(seed)
    members = frame["gene"].unique(maintain_order=True).gather(rng.integers(genes, size=50_000))
    sets = pl.DataFrame({"set": rng.integers(1000, size=len(members)), "gene": members})
    folder = tempfile.TemporaryDirectory()  # removed with the study that holds it
    path = Path(folder.name, "study.parquet")
    frame.write_parquet(path)
    return Study(pl.scan_parquet(path), FORMULA, {"sets": sets, "folder": folder})


def fit(data, formula=FORMULA):
    return tg.lm(data, formula, **KEYS).moderate()


WORK = {
    "top": ("`top(shrink=True)`", lambda data, sets: fit(data).top(shrink=True)),
    "predict": ("`predict`", lambda data, sets: fit(data).predict(["group", "sex"])),
    "pairwise": ("`pairwise(by=)`", lambda data, sets: fit(data).pairwise("group", by="sex")),
    "joint": ("`anova(contrasts=)`", lambda data, sets: fit(data).anova(contrasts=["sex[T.True]"])),
    "gene-sets": ("`gene_sets`", lambda data, sets: fit(data).gene_sets(sets, "group")),
    "mixed": ("A mixed model", lambda data, sets: fit(data, f"{FORMULA} + (1 | donor)").tidy()),
    "vst": ("`vst`", lambda data, sets: tg.vst(data, "count", **KEYS)),
    "normalize": ("`normalize`", lambda data, sets: tg.normalize(data, "expression", **KEYS)),
    "pca": ("`pca`", lambda data, sets: tg.pca(data, "expression", **KEYS)),
    "hidden": (
        "`hidden_factors(n=2)`",
        lambda data, sets: tg.hidden_factors(data, FORMULA, 2, **KEYS),
    ),
}


def lazily(work, study):
    return work(study.data, study.extras["sets"])


def collected(work, study):
    return work(study.data.collect(), study.extras["sets"])


CASES = [
    Case(
        name,
        f"{words}, from a Parquet scan",
        in_a_file,
        {"genes": (26_000, 30_000), "samples": (200, 220)},
        partial(lazily, work),
        {"ours, after `collect`": timed(partial(collected, work))},
        draws=1,
    )
    for name, (words, work) in WORK.items()
]
