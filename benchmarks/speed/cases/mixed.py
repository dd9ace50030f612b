"""Mixed models, from the long frame to the moderated table."""

from functools import partial

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.speed.case import SAME, Case, Memory
from benchmarks.speed.measures import best, once
from benchmarks.speed.peers import in_r, timed
from benchmarks.studies import KEYS, Study, read_study
from tidygene.datasets.layout import long_frame

ONE = "status * treatment + (1 | individual)"
CROSSED = f"{ONE} + (1 | infection_date) + (1 | master_mix)"
SLOPE = "treatment * hours + (hours | subject)"
PEER_GENES = 500


def moderated(study, model=tg.lm):
    sheet = study.extras.get("sheet")
    return model(study.data, study.formula, sheet=sheet, **KEYS).moderate().tidy()


def expression(study):
    nested = study.data.group_by("gene").agg(tidy=tg.expr.lm(study.formula).tidy())
    return nested.with_columns(tg.expr.moderate("tidy")).explode("tidy").unnest("tidy")


def public(name, formula, seed):
    frame = read_study(name)
    if formula.startswith("log_cpm"):
        frame = tg.log_cpm(frame, "count", **KEYS)
    return Study(frame, formula)


def cohort(genes, donors, random, seed):
    """Four visits of each donor, dealt to 20 batches, with variances that differ by gene."""
    rng = np.random.default_rng(seed)
    samples = np.arange(4 * donors)
    donor, batch = samples // 4, rng.permutation(samples) % 20
    y = rng.normal(8, 1, (genes, len(samples)))
    for levels in (donor, batch):
        y += (rng.normal(size=(genes, levels.max() + 1)) * rng.random((genes, 1)))[:, levels]
    columns = {"donor": donor, "batch": batch, "visit": samples % 4, "half": samples % 2}
    sheet = pl.DataFrame({"sample": samples, "arm": donor % 2 == 1, **columns})
    frame = long_frame("expression", y, pl.DataFrame({"gene": range(genes)}), sheet[["sample"]])
    extras = {"sheet": sheet, "genes": genes, "donors": donors, "random": random}
    return Study(frame, f"expression ~ arm * visit + {random}", extras)


def in_proportion_to_donors(study):
    genes, donors, random = (study.extras[name] for name in ("genes", "donors", "random"))
    return best(partial(moderated, cohort(genes, 60, random, seed=0))) * donors / 60


def lme_python(study):
    from lme_python import prepare_lmer

    y = study.matrix()
    prepared = prepare_lmer(study.formula, study.sheet())
    seconds = best(lambda: [prepared.fit(y=gene) for gene in y[:PEER_GENES]])
    return seconds * len(y) / PEER_GENES


def lmer_test(terms, response="y[gene, ]", weights="1", setup=""):
    code = f"""for (gene in seq_len(nrow(y))) {{
      sheet$value <- {response}
      sheet$weight <- {weights}
      summary(lmer(value ~ {terms}, sheet, weights = weight))
    }}"""
    label = "lmerTest with its summary"
    return in_r(label, code, packages=["limma", "lmerTest"], genes=20, setup=setup)


LME_PYTHON = {f"lme-python's fits alone, scaled from {PEER_GENES} genes": lme_python}
VOOM = "v <- voom(y, model.matrix(~ status * treatment, sheet))"

CASES = [
    Case(
        "intercept",
        "One random intercept, on `tuberculosis`",
        partial(public, "tuberculosis", f"log_cpm ~ {ONE}"),
        {},
        moderated,
        LME_PYTHON,
        target=2,
        draws=1,
    ),
    Case(
        "crossed",
        "Three crossed random intercepts",
        partial(public, "tuberculosis", f"log_cpm ~ {CROSSED}"),
        {},
        moderated,
        LME_PYTHON,
        target=5,
        draws=1,
    ),
    Case(
        "voom",
        "`voom` with one random intercept",
        partial(public, "tuberculosis", f"count ~ {ONE}"),
        {},
        partial(moderated, model=tg.voom),
        lmer_test(ONE, "v$E[gene, ]", "v$weights[gene, ]", VOOM),
        target=1000,
        draws=1,
    ),
    Case(
        "slope",
        "A correlated slope, on `endotoxin`",
        partial(public, "endotoxin", f"expression ~ {SLOPE}"),
        {},
        moderated,
        lmer_test(SLOPE),
        target=300,
        draws=1,
    ),
    Case(
        "expression",
        "One random intercept, through `tg.expr.lm`",
        partial(public, "tuberculosis", f"log_cpm ~ {ONE}"),
        {},
        expression,
        {"the frame verb": timed(moderated)},
        draws=1,
    ),
    Case(
        "cohort",
        "Random donors and 20 batches, four samples a donor",
        partial(cohort, random="(1 | donor) + (1 | batch)"),
        {"genes": 20_000, "donors": 250},
        moderated,
        draws=1,
        clock=once,
        memory=Memory("2 GB", lambda study: 2e9, whole_process=True),
    ),
    Case(
        "donors",
        "The same on more donors",
        partial(cohort, random="(1 | donor) + (1 | batch)"),
        {"genes": (500, 1000), "donors": (200, 1000)},
        moderated,
        {"ours on 60 donors, scaled in proportion": in_proportion_to_donors},
        target=SAME,
        draws=2,
    ),
    Case(
        "nested",
        "A term nested in random donors",
        partial(cohort, random="(1 | donor/half)"),
        {"genes": (300, 600), "donors": (200, 1000)},
        moderated,
        {"ours on 60 donors, scaled in proportion": in_proportion_to_donors},
        target=SAME,
        draws=2,
    ),
]
