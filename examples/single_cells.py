"""From single cells to a test for each cell type. Needs the anndata extra."""

import anndata
import numpy as np
import polars as pl
from scipy import sparse

import tidygene as tg


def simulate_cells(cells=6000, genes=1000, changed=50):
    """Six donors, each with and without a stimulus that triples some genes in monocytes alone."""
    rng = np.random.default_rng(1)
    donor, stimulated = rng.integers(6, size=cells), rng.integers(2, size=cells)
    cell_type = rng.choice(["B cell", "T cell", "monocyte"], size=cells, p=[0.2, 0.5, 0.3])
    donor_effects = rng.lognormal(0, 0.3, size=(6, genes))
    sample_noise = rng.gamma(30, 1 / 30, size=(6, 2, genes))
    means = rng.lognormal(-2, 1, genes) * donor_effects[donor] * sample_noise[donor, stimulated]
    means[(stimulated == 1) & (cell_type == "monocyte"), :changed] *= 3
    adata = anndata.AnnData(
        sparse.csr_matrix(rng.poisson(means)),
        obs={
            "donor": [f"donor{i + 1}" for i in donor],
            "condition": np.where(stimulated, "stimulated", "control"),
            "cell_type": cell_type,
        },
    )
    adata.var_names = [f"gene{i + 1}" for i in range(genes)]
    return adata


# A donor has cells in both conditions, so the two together name a sample.
# The replicates are the twelve samples, not the thousands of cells.
counts = tg.pseudobulk(
    simulate_cells(), sample=["donor", "condition"], within="cell_type", min_cells=10
)
print(counts.head())

formula = "count ~ donor + condition"
keys = {"by": "gene", "sample": "sample", "within": "cell_type"}
expressed = tg.filter_expressed(counts, formula, **keys)
tests = tg.glm_nb(expressed, formula, **keys).top("condition", n=None)
print(
    tests.group_by("cell_type", maintain_order=True).agg(
        tested=pl.len(), changed=(pl.col("p_adjusted") < 0.05).sum()
    )
)
