"""`lm` and its verbs, on frames in memory."""

import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks import studies
from benchmarks.speed import peers
from benchmarks.speed.case import SAME, Case, Memory
from benchmarks.speed.measures import best
from benchmarks.speed.peers import budget, in_r, timed
from benchmarks.studies import KEYS, Study, gaussian

USUAL = {"genes": (8000, 60_000), "samples": (8, 120)}
COHORT = {"genes": (8000, 20_000), "samples": (400, 700), "covariates": (30, 45)}
LIMMA = "eBayes(lmFit(y, design))"
IMPORT = """
import sys, time
import formulaic, numpy, pandas, polars, scipy.special, tqdm
start = time.perf_counter()
import tidygene
print(time.perf_counter() - start)
assert "scipy.stats" not in sys.modules, "scipy.stats was imported"
"""


def fit(study, **options):
    return tg.lm(study.data, study.formula, **KEYS, **options)


def moderated(study, **options):
    return fit(study, **options).moderate().tidy()


def moderated_group(study, **options):
    return fit(study, **options).moderate().tidy("group")


def shuffled(genes, samples, seed):
    study = gaussian(genes, samples, seed)
    frame = study.data.sample(fraction=1, shuffle=True, seed=seed)
    # A pivot's columns come in order of first appearance, and so must the design's rows.
    sheet = frame.unique("sample", keep="first", maintain_order=True)
    return Study(frame, study.formula, {"sheet": sheet})


def pivot_then_pylimma(study):
    from pylimma import e_bayes, lm_fit

    def work(design):
        wide = study.data.pivot("sample", index="gene", values="expression")
        return e_bayes(lm_fit(wide.drop("gene").to_numpy(), design))

    return best(partial(work, study.design()))


def response_and_result(study):
    return 3 * study.data["expression"].estimated_size() + moderated(study).estimated_size()


def in_proportion_to_genes(study):
    genes, samples = study.matrix().shape
    return 10 * best(partial(moderated, gaussian(genes // 10, samples, seed=0)))


def on_plates(genes, donors, seed):
    """Paired donors, whose samples are dealt at random to eight plates that differ a little."""
    study = studies.paired(gaussian, genes, donors, seed)
    rng = np.random.default_rng(seed)
    plate = rng.permutation(2 * donors) % 8
    frame = study.data.with_columns(
        pl.col("expression") + rng.normal(0, 0.2, (genes, 8))[:, plate].ravel(),
        plate=pl.Series([f"plate{number}" for number in np.tile(plate, genes)]),
    )
    return Study(frame, study.formula, {"genes": genes, "donors": donors})


def in_proportion_to_donors(study):
    few = on_plates(study.extras["genes"], 20, seed=0)
    return best(partial(moderated_group, few, block="plate")) * study.extras["donors"] / 20


CASES = [
    Case(
        "moderated",
        "`lm().moderate().tidy()`",
        gaussian,
        {"genes": (10_000, 300_000), "samples": (6, 200)},
        moderated,
        in_r("limma", LIMMA) | {"pylimma": peers.pylimma},
        target=5,
        draws=5,
        most_rows=6_000_000,
    ),
    Case(
        "shuffled",
        "The same from shuffled rows",
        shuffled,
        USUAL,
        moderated,
        {"`pivot`, then pylimma": pivot_then_pylimma},
        target=2,
        most_rows=2_000_000,
    ),
    Case(
        "small",
        "The same on a few genes",
        gaussian,
        {"genes": (50, 500), "samples": (6, 60)},
        moderated,
        budget("15 ms", 0.015),
        target=1,
    ),
    Case(
        "large",
        "The same on many genes",
        gaussian,
        {"genes": (400_000, 500_000), "samples": (30, 45)},
        moderated,
        {"10 × ours on a tenth of the genes": in_proportion_to_genes},
        target=SAME,
        draws=1,
        memory=Memory("3 × response + result", response_and_result),
    ),
    Case(
        "cohort-sheet",
        "Moderated table of one term, with covariates in `sheet=`",
        partial(studies.cohort, gaussian, joined=False),
        COHORT | {"genes": [20_000, COHORT["genes"]], "samples": [600, COHORT["samples"]]},
        lambda study: moderated_group(study, sheet=study.extras["sheet"]),
        {"pylimma": peers.pylimma},
        target=5,
        draws=2,
        memory=Memory("1 GB", lambda study: 1e9, whole_process=True),
    ),
    *(
        Case(
            f"cohort-by-{order}",
            f"Moderated table of one term, with covariates joined and rows by {order}",
            partial(studies.cohort, gaussian, by_sample=order == "sample"),
            COHORT,
            moderated_group,
            {"pylimma": peers.pylimma},
            target=2,
            draws=2,
        )
        for order in ("gene", "sample")
    ),
    Case(
        "missing",
        "Moderated table, 20% missing",
        partial(gaussian, missing=0.2),
        {"genes": (3000, 12_000), "samples": (12, 150)},
        moderated,
        in_r("limma", LIMMA, genes=3000),
        target=5,
    ),
    Case(
        "weights",
        "Moderated table, with precision weights",
        lambda **shape: studies.with_uniform(gaussian(**shape), "w"),
        USUAL,
        partial(moderated, weights="w"),
        in_r(
            "limma",
            "eBayes(lmFit(y, design, weights = w))",
            genes=3000,
            inputs=lambda study: {"w": study.matrix("w")},
        ),
        target=5,
    ),
    Case(
        "robust",
        "Moderated table, with a trend and a robust prior",
        gaussian,
        USUAL,
        lambda study: fit(study).moderate(trend=True, robust=True).tidy(),
        in_r("limma", "eBayes(lmFit(y, design), trend = TRUE, robust = TRUE)"),
        target=3,
    ),
    Case(
        "covariate",
        "Moderated table, with a gene-specific covariate",
        lambda **shape: studies.with_uniform(gaussian(**shape), "x", "expression ~ x + group"),
        {"genes": (4000, 12_000), "samples": (20, 200)},
        moderated,
        {"polars-ds": partial(peers.polars_ds, "x")},
        target=5,
        draws=2,
    ),
    Case(
        "strata",
        "Moderated table, in strata",
        studies.stratified,
        {"genes": (6000, 12_000), "samples": (8, 20), "strata": (8, 40)},
        partial(moderated, within="cell_type"),
        in_r(
            "limma once a stratum",
            "for (stratum in parts) eBayes(lmFit(stratum, design))",
            setup="parts <- lapply(split(seq_len(nrow(y)), rows$cell_type), function(i) y[i, ])",
            inputs=lambda study: {
                "rows": study.data.select("cell_type").gather_every(study.sheet().height)
            },
        ),
        target=3,
        draws=2,
    ),
    Case(
        "paired",
        "Moderated table, with paired donors and 10% missing",
        partial(studies.paired, gaussian, missing=0.1),
        {"genes": (4000, 6000), "donors": [(90, 130), (20, 90)]},
        moderated,
        in_r("limma", LIMMA, genes=200),
        target=1,
        draws=2,
        memory=Memory(
            "genes × samples × coefficients",
            lambda study: 8 * study.data.height * study.design().shape[1],
        ),
    ),
    Case(
        "every-term",
        "`lm(weights=).anova()`, which tests every term",
        lambda **shape: studies.with_uniform(studies.cohort(gaussian, **shape), "w"),
        {"genes": (200, 500), "samples": (600, 1200), "covariates": (40, 70)},
        lambda study: fit(study, weights="w").anova(),
        {"ours, for one term": timed(lambda study: fit(study, weights="w").anova(drop="group"))},
        target=1 / 3,
        draws=2,
    ),
    Case("augment", "`lm().augment()`", gaussian, USUAL, lambda s: fit(s).augment(), draws=2),
    Case(
        "block",
        'Moderated table with `block="donor"`',
        partial(gaussian, correlation=0.5),
        {"genes": (8000, 30_000), "samples": (24, 60), "donors": (6, 12)},
        partial(moderated, block="donor"),
        in_r(
            "`duplicateCorrelation` and `lmFit`",
            "rho <- duplicateCorrelation(y, design, block = sheet$donor)$consensus.correlation\n"
            "lmFit(y, design, block = sheet$donor, correlation = rho)",
            genes=300,
        ),
        target=20,
    ),
    Case(
        "block-paired",
        'Paired donors with `block="plate"`',
        on_plates,
        {"genes": (20, 200), "donors": (60, 200)},
        partial(moderated_group, block="plate"),
        {"ours on 20 donors, scaled in proportion": in_proportion_to_donors},
        target=SAME,
        draws=2,
    ),
    Case(
        "sample-weights",
        "Moderated table with `sample_weights=True`",
        gaussian,
        {"genes": (8000, 40_000), "samples": (8, 40)},
        partial(moderated, sample_weights=True),
        in_r(
            "`arrayWeights`, `lmFit` and `eBayes`",
            'eBayes(lmFit(y, design, weights = arrayWeights(y, design, method = "reml")))',
        ),
        target=3,
    ),
    Case(
        "import",
        "`import tidygene` after its dependencies, without `scipy.stats`",
        lambda seed: None,
        {},
        lambda study: float(subprocess.check_output([sys.executable, "-c", IMPORT])),
        budget("0.3 s", 0.3),
        target=1,
        draws=1,
        clock=lambda seconds: min(seconds(), seconds()),
    ),
]
