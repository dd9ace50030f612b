"""Which genes differ between T-cell and B-cell leukaemia, allowing for age and sex?"""

import polars as pl

import tidygene as tg

study = tg.datasets.leukemia()  # a row for each gene and sample

fit = tg.lm(study, "expression ~ lineage + age + sex", by="gene", sample="sample")
table = fit.moderate().top("lineage", n=None)  # every gene, the best first

with pl.Config(ascii_tables=True):  # prints in any terminal's encoding
    print(table.select("gene", "comparison", "estimate", "p_value", "p_adjusted").head(10))
print(f"{(table['p_adjusted'] < 0.05).sum()} of {table.height} genes differ at an FDR of 5%.")
