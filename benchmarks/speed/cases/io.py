"""Ways in: wide tables and single cells."""

import numpy as np
import pandas as pd
import polars as pl

import tidygene as tg
from benchmarks.speed.case import Case, Memory
from benchmarks.speed.peers import timed
from benchmarks.studies import KEYS


def wide_table(genes, samples, seed):
    sheet = tg.datasets.simulate(1, samples).select("sample", "group", "age")
    values = np.random.default_rng(seed).random((samples, genes))
    ids = tg.datasets.simulate(genes, 2)["gene"].gather_every(2)
    return pl.DataFrame({"gene": ids, **dict(zip(sheet["sample"], values, strict=True))}), sheet


def unpivot_and_join(tables):
    values, sheet = tables
    long = values.unpivot(index="gene", variable_name="sample", value_name="expression")
    return long.join(sheet, on="sample")


def single_cells(cells, genes, seed, stride=20):
    """Sparse counts, with one gene in each ``stride`` seen in each cell."""
    from anndata import AnnData
    from scipy.sparse import csr_matrix

    rng, seen = np.random.default_rng(seed), genes // stride
    columns = rng.integers(0, stride, (cells, seen), dtype=np.int32)
    columns += np.arange(seen, dtype=np.int32) * stride
    values = rng.integers(1, 5, cells * seen, dtype=np.int8).astype(np.float32)
    starts = np.arange(cells + 1, dtype=np.int32) * seen
    labels = {"donor": rng.integers(0, 12, cells), "cell_type": rng.integers(0, 8, cells)}
    obs = pd.DataFrame(labels, index=np.arange(cells).astype(str)).astype(str).astype("category")
    return AnnData(csr_matrix((values, columns.ravel(), starts), (cells, genes)), obs=obs)


CASES = [
    Case(
        "from-wide",
        "`from_wide`",
        wide_table,
        {"genes": (20_000, 80_000), "samples": (20, 600)},
        lambda tables: tg.from_wide(*tables, value="expression", **KEYS),
        {"`unpivot` and `join`": timed(unpivot_and_join)},
        target=1,
    ),
    Case(
        "pseudobulk",
        "`pseudobulk` of counts that are 95% zeros",
        single_cells,
        {"cells": (60_000, 120_000), "genes": (15_000, 25_000)},
        lambda cells: tg.pseudobulk(cells, sample="donor", within="cell_type"),
        draws=1,
        memory=Memory("the sparse matrix once more", lambda cells: 8 * cells.X.nnz),
    ),
]
