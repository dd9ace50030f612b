"""`voom`, `glm_nb` and the steps before them."""

from functools import partial

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks import studies
from benchmarks.speed.case import SAME, Case
from benchmarks.speed.measures import best, once
from benchmarks.speed.peers import in_r, timed
from benchmarks.studies import KEYS, Study, counts

USUAL = {"genes": (8000, 25_000), "samples": (6, 100)}
EDGER = """
counts <- calcNormFactors(DGEList(y))
dispersion <- NULL
if (packageVersion("edgeR") < "4") {
  # estimateDisp would be many times slower than edgeR 4, so take one dispersion from the most
  # abundant genes, as that does.
  top <- rank(-rowSums(y)) <= 0.05 * nrow(y)
  dispersion <- estimateGLMCommonDisp(y[top, ], design, offset = getOffset(counts))
}
glmQLFTest(glmQLFit(counts, design, dispersion = dispersion), coef = ncol(design))"""
GLM_NB = """
for (gene in seq_len(nrow(y))) for (x in list(design, design[, -ncol(design)])) {
  try(glm.nb(y[gene, ] ~ 0 + x + offset(log(colSums(y)))), silent = TRUE)
}"""


def fit(study, **options):
    return tg.glm_nb(study.data, study.formula, **KEYS, **options)


def quasi(study):
    return fit(study).anova(drop="group")


def edgepython(study):
    import edgepython as ep

    def work(y, design):
        fit = ep.glm_ql_fit(ep.calc_norm_factors(ep.make_dgelist(y)), design)
        return ep.glm_ql_ftest(fit, coef=design.shape[1] - 1)

    y, design = study.matrix(), study.design()
    work(y[:200], design)  # its first call compiles
    return best(partial(work, y, design))


def people(samples, seed):
    """Real counts: the expressed genes of some people of the population study, in two groups."""
    frame = studies.read_study("population")
    chosen = frame["sample"].unique().sort().sample(samples, shuffle=True, seed=seed)
    sheet = pl.DataFrame({"sample": chosen, "group": np.resize(["a", "b"], samples)})
    frame = frame.join(sheet, on="sample", maintain_order="left")
    return Study(tg.filter_expressed(frame, "count ~ group", **KEYS), "count ~ group")


def filtered(study):
    return tg.filter_expressed(study.data, study.formula, **KEYS)


def sparse_counts(genes, samples, seed):
    """Counts of which about half the genes are too rare to test."""
    frame = tg.datasets.simulate_counts(genes, samples, mean_count=30, seed=seed)
    return Study(frame, "count ~ group")


def plain_filter(study):
    keep = study.data["gene"].is_in(filtered(study)["gene"].unique().implode())
    return best(lambda: study.data.filter(keep))


CASES = [
    Case(
        "voom",
        "TMM, voom and a moderated table",
        counts,
        USUAL,
        lambda study: tg.voom(study.data, study.formula, **KEYS).moderate().tidy(),
        in_r(
            "limma",
            "eBayes(lmFit(voom(calcNormFactors(DGEList(y)), design), design))",
            packages=["edgeR"],
            genes=4000,
        ),
        target=5,
    ),
    Case(
        "quasi",
        "TMM and quasi-likelihood F-test",
        counts,
        {"genes": (8000, 30_000), "samples": (6, 24)},
        quasi,
        in_r("edgeR", EDGER, packages=["edgeR"]) | {"edgepython": edgepython},
        target=5,
    ),
    Case(
        "quasi-real",
        "The same on people of the population study",
        people,
        {"samples": (24, 69)},
        quasi,
        {"edgepython": edgepython},
        target=2,
        draws=2,
    ),
    Case(
        "quasi-paired",
        "The same with paired donors",
        partial(studies.paired, counts),
        {"genes": (3000, 8000), "donors": (20, 100)},
        quasi,
        in_r("edgeR", EDGER, packages=["edgeR"], genes=100),
        target=1,
        draws=2,
    ),
    Case(
        "first-call",
        "A process's first quasi-likelihood F-test",
        counts,
        {"genes": (15_000, 25_000), "samples": (50, 90)},
        quasi,
        {"ours, on later calls": timed(quasi)},
        target=SAME,
        draws=1,
        clock=once,
    ),
    Case(
        "per-gene",
        "TMM and likelihood ratio test, with each gene's own dispersion",
        counts,
        USUAL,
        lambda study: fit(study, dispersion="per_gene").lrt(drop="group"),
        in_r("two `MASS::glm.nb` calls a gene", GLM_NB, packages=["MASS"], genes=50),
        target=100,
        draws=2,
    ),
    Case(
        "every-coefficient",
        "`glm_nb().tidy()` of all coefficients",
        partial(studies.cohort, counts),
        {"genes": (800, 2000), "samples": (250, 500), "covariates": (16, 26)},
        lambda study: fit(study).tidy(),
        {"ours, for one": timed(lambda study: fit(study).tidy("group"))},
        target=1 / 3,
        draws=2,
    ),
    Case(
        "filter",
        "`filter_expressed`",
        sparse_counts,
        {"genes": (8000, 30_000), "samples": (100, 400)},
        filtered,
        {"polars' `filter` of the same rows, by a ready mask": plain_filter},
        target=1 / 4,
        most_rows=4_000_000,
    ),
]
