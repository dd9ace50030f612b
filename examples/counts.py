"""From raw RNA-seq counts to a table: which fly genes respond to knocking down pasilla?"""

import polars as pl

import tidygene as tg

formula = "count ~ library_type + condition"
keys = {"by": "gene", "sample": "sample"}
counts = tg.filter_expressed(tg.datasets.pasilla(), formula, **keys)

# TMM normalisation, then the quasi-likelihood F-test, which holds with three samples a group.
table = tg.glm_nb(counts, formula, **keys).top("condition", n=None)

with pl.Config(ascii_tables=True):  # prints in any terminal's encoding
    print(table.select("gene", "comparison", "log2_fold_change", "p_adjusted").head(10))

# voom asks the same question of a weighted linear model.
voom = tg.voom(counts, formula, **keys).moderate()
by_voom = voom.top("condition", n=None, alpha=0.05)
by_glm = table.filter(pl.col("p_adjusted") < 0.05)
both = by_glm.join(by_voom, on="gene")
print(f"Of {table.height} expressed genes, at an FDR of 5%:")
print(f"glm_nb finds {by_glm.height}, voom {by_voom.height}, and both {both.height}.")
