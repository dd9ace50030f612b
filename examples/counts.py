"""From raw RNA-seq counts to a table: which fly genes respond to knocking down pasilla?"""

import polars as pl

import tidygene as tg

formula = "count ~ library_type + condition"
keys = {"by": "gene", "sample": "sample"}
counts = tg.filter_expressed(tg.datasets.pasilla(), formula, **keys)

# TMM normalisation, then the quasi-likelihood F-test, which holds with three samples a group.
table = tg.glm_nb(counts, formula, **keys).tidy("condition")

top = table.sort("p_value", nulls_last=True).head(10)
with pl.Config(ascii_tables=True):  # prints in any terminal's encoding
    print(top.select("gene", "log2_fold_change", "mean_expression", "p_value", "p_adjusted"))

# voom asks the same question of a weighted linear model.
voom = tg.voom(counts, formula, **keys).moderate().tidy("condition")
by_glm, by_voom = table["p_adjusted"] < 0.05, voom["p_adjusted"] < 0.05
print(f"Of {table.height} expressed genes, at an FDR of 5%:")
print(f"glm_nb finds {by_glm.sum()}, voom {by_voom.sum()}, and both {(by_glm & by_voom).sum()}.")
