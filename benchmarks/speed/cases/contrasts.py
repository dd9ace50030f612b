"""`predict`, `pairwise(by=)` and joint tests of contrasts, on a fit that is made already."""

from functools import partial

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.speed.case import SAME, Case
from benchmarks.speed.peers import in_r, timed
from benchmarks.studies import KEYS, Study, counts, gaussian

USUAL = {"genes": (8000, 50_000), "samples": (24, 100)}
AGES = pl.DataFrame({"age": np.linspace(25, 60, 100)})
CHANGES = ["v1 - v0", "v2 - v0", "v2 - v1"]
EMMEANS = """
for (fit in fits) summary(emmeans(fit, ~ group * visit, data = sheet))"""
EACH_LM = """
fits <- apply(y, 1, function(response) lm(response ~ group * visit + age, sheet))"""
LIMMA_FIT = """
cells <- model.matrix(~ 0 + group:visit + age, sheet)
fit <- lmFit(y, cells)
pairs <- rbind(0, diag(3) %x% c(-1, 1))"""
LIMMA_PAIRS = """
tests <- eBayes(contrasts.fit(fit, pairs))
for (i in 1:3) topTable(tests, i, Inf, sort.by = "none", confint = TRUE)"""


def with_visits(make, model, terms, **shape):
    study = make(**shape)
    visit = pl.int_range(pl.len()) % shape["samples"] // 2 % 3
    data = study.data.with_columns(visit=pl.format("v{}", visit))
    formula = f"{study.formula.split()[0]} ~ {terms}"
    return Study(data, formula, {"fit": model(data, formula, **KEYS)})


def moderated(*arguments, **keys):
    return tg.lm(*arguments, **keys).moderate()


def ten_curves(study):
    return study.extras["fit"].predict(AGES, genes=study.data["gene"].head(1000).unique()[:10])


def joint(name, make, model):
    return Case(
        f"joint-{name}",
        f"`anova(contrasts=)` of a {name} fit",
        partial(with_visits, make, model, "group + visit"),
        USUAL,
        lambda study: study.extras["fit"].anova(contrasts=CHANGES),
        {"our `anova(drop=)`": timed(lambda study: study.extras["fit"].anova(drop="visit"))},
        target=SAME,
        draws=2,
    )


crossed = partial(with_visits, gaussian, moderated, "group * visit + age")
CASES = [
    Case(
        "predict",
        "`predict` of six cells, with `nobs`",
        crossed,
        USUAL,
        lambda study: study.extras["fit"].predict(["group", "visit"]),
        in_r("emmeans", EMMEANS, packages=["emmeans"], genes=10, setup=EACH_LM),
        draws=2,
    ),
    Case(
        "predict-few",
        "`predict` of curves for ten genes",
        partial(with_visits, gaussian, moderated, "group * ns(age, 3)"),
        USUAL,
        ten_curves,
        {"ours for all genes": timed(lambda study: study.extras["fit"].predict(AGES))},
        target=5,
        draws=2,
    ),
    Case(
        "pairwise-by",
        "`pairwise(by=)` at three visits",
        crossed,
        USUAL,
        lambda study: study.extras["fit"].pairwise("group", by="visit"),
        in_r("limma's `contrasts.fit`, `eBayes` and `topTable`", LIMMA_PAIRS, setup=LIMMA_FIT),
        target=1,
        draws=2,
    ),
    joint("linear", gaussian, moderated),
    joint("count", counts, tg.glm_nb),
]
