"""Remake the quasi-likelihood tables: `python tests/r/quasi.py`, with R and edgepython installed.

The method is that of edgeR 4, which Debian's R does not have. So the numbers have two sources:

- R itself, with edgeR 3.40, filters the genes and finds their TMM factors. At the dispersion that
  it is handed, it gives each gene's `log2_fold_change`, `mean_expression` and `deviance_rise`.
- edgepython 0.5.0, a port of edgeR 4, gives what is new in that version: the dispersion, its scale,
  the prior, and each gene's posterior variance, F and p-value. On the bottomly study its log
  p-values differ from those of edgeR 4.5.1 by a median of 3e-11 of their size.
"""

import subprocess
import tempfile
from pathlib import Path

import edgepython as ep
import numpy as np
import polars as pl
from inputs import FOLDER, counts

R_CODE = """
suppressMessages(library(edgeR))
arguments <- commandArgs(TRUE)
read <- function(name) as.matrix(read.csv(file.path(arguments[1], name)))
y <- calcNormFactors(DGEList(read("counts.csv")))
test <- glmLRT(glmFit(y, read("design.csv"), dispersion = as.numeric(arguments[2])))$table
table <- data.frame(log2_fold_change = test$logFC, mean_expression = test$logCPM,
                    deviance_rise = test$LR)
write.csv(table, file.path(arguments[1], "test.csv"), row.names = FALSE)
"""

genes = pl.read_csv(FOLDER / "expressed.csv")  # written by generate.R
long = counts().join(genes, on="gene", how="semi", maintain_order="left")
wide = long.pivot("sample", index="gene", values="count")
design = long.unique("sample", maintain_order=True).select(
    intercept=1.0,
    library_type=(pl.col("library_type") == pl.col("library_type").first()).cast(float),
    treated=(pl.col("condition") == "treated").cast(float),
)
libraries = ep.calc_norm_factors(ep.make_dgelist(wide.drop("gene").to_numpy().astype(float)))
fit = ep.glm_ql_fit(libraries, design.to_numpy())
test = ep.glm_ql_ftest(fit, coef=2)["table"]
dispersion, scale = float(fit["dispersion"]), float(fit["average.ql.dispersion"])

with tempfile.TemporaryDirectory() as scratch:
    wide.drop("gene").write_csv(Path(scratch, "counts.csv"))
    design.write_csv(Path(scratch, "design.csv"))
    Path(scratch, "test.R").write_text(R_CODE)
    subprocess.run(["Rscript", "test.R", scratch, str(dispersion / scale)], cwd=scratch, check=True)
    from_r = pl.read_csv(Path(scratch, "test.csv"))

from_port = {
    "sigma_moderated": np.sqrt(fit["s2.post"]),
    "statistic": test["F"].to_numpy(),
    "p_value": test["PValue"].to_numpy(),
}
table = wide.select("gene").hstack(from_r).with_columns(**from_port)
table.gather_every(8).write_csv(FOLDER / "quasi.csv", float_scientific=True, float_precision=7)
prior = {"dispersion": dispersion, "quasi_scale": scale, "df_prior": float(fit["df.prior"])}
pl.DataFrame(prior).write_csv(FOLDER / "quasi_prior.csv")
