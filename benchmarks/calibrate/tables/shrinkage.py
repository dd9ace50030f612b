"""Shrunken fold changes.

Random groups of `population`, with a tenth of the genes thinned. The mean squared error of the log2
fold changes, over all expressed genes; and of the genes with `lfsr` under 0.05, the share whose
true effect is zero or of the other sign.
"""

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.calibrate.splits import RealStudy
from benchmarks.rscript import run_r
from benchmarks.studies import KEYS

SPLITS = 40
WITH_DESEQ2 = 5
"""DESeq2 takes seconds for a split, so it is compared on the first few."""
DESEQ2 = """
suppressMessages(library(DESeq2))
storage.mode(y) <- "integer"
counts <- DESeqDataSetFromMatrix(y, data.frame(group = factor(sheet$group)), ~group)
fit <- DESeq(counts, quiet = TRUE)
cat(lfcShrink(fit, coef = 2, type = "normal", quiet = TRUE)$log2FoldChange)
"""


def one_split(people, size, seed):
    rng = np.random.default_rng([size, seed])
    split = people.split(rng, size)
    effects = split.random_effects(rng)
    counts = split.with_effects(rng, effects).expressed()
    truth = pl.DataFrame({"gene": split.genes, "truth": effects})
    fits = {
        "`glm_nb`": tg.glm_nb(counts, "count ~ group", **KEYS),
        "`voom`": tg.voom(counts, "count ~ group", **KEYS).moderate(),
    }
    deseq2 = None
    if seed < WITH_DESEQ2:
        y = counts["count"].to_numpy().reshape(-1, 2 * size)
        printed = run_r(DESEQ2, y=y, sheet=counts.head(2 * size).select("group"))
        deseq2 = pl.Series(printed.split()).cast(pl.Float64)
    for name, fit in fits.items():
        table = fit.tidy("group", shrink=True).join(truth, on="gene", maintain_order="left")
        called = table.filter(pl.col("lfsr") < 0.05)
        errors = {"raw": table["log2_fold_change"], "shrunk": table["shrunk"], "deseq2": deseq2}
        yield {
            "model": name,
            **{
                k: None if b is None else ((b - table["truth"]) ** 2).mean()
                for k, b in errors.items()
            },
            "wrong": (called["shrunk"].sign() != called["truth"].sign()).sum()
            / max(called.height, 1),
        }


def rows(splits):
    people = RealStudy.read("population")
    for size in (5, 10):
        found = pl.DataFrame(row for seed in range(splits) for row in one_split(people, size, seed))
        for (model,), each in found.group_by("model", maintain_order=True):
            compared = each.drop_nulls()
            yield {
                "People a group": size,
                "Model": model,
                "Raw error": f"{each['raw'].mean():.3f}",
                "Shrunken": f"{each['shrunk'].mean():.3f}",
                "Over raw": f"{each['shrunk'].mean() / each['raw'].mean():.2f}",
                f"Over DESeq2's normal prior ({compared.height} splits)": (
                    f"{compared['shrunk'].mean() / compared['deseq2'].mean():.2f}"
                ),
                "Wrong sign": f"{each['wrong'].mean():.1%}",
            }
