"""The frames that R and tidygene both analyse. Run this file to remake R's results.

They are cuts of the shipped studies, with no random numbers, since numpy may change its streams.
"""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

import polars as pl

from tidygene.datasets import leukemia, pasilla

FOLDER = Path(__file__).parent
GENE = pl.col("gene").rle_id()
SAMPLE = pl.int_range(pl.len()).over("gene")


@cache
def arrays():
    """395 genes × 31 patients, with invented weights and batches."""
    return (
        leukemia()
        .filter(GENE % 8 == 0, SAMPLE % 4 == 0)
        .with_columns(w=0.5 + (SAMPLE + GENE) % 5 / 2, batch=pl.format("b{}", SAMPLE % 3))
    )


def two_genes():
    return arrays().filter(GENE < 2)


def repeats():
    """Donors of three samples, and one of one, who share the values of a further patient."""
    shared = leukemia().filter(SAMPLE % 4 == 1).select("gene", donor=SAMPLE, shared="expression")
    return (
        arrays()
        .with_columns(donor=SAMPLE // 3)
        .join(shared, on=["gene", "donor"], maintain_order="left")
        .with_columns(pl.col("expression") + pl.col("shared"), donor=pl.format("d{}", "donor"))
    )


@cache
def counts():
    """2,920 unfiltered genes × 7 samples."""
    return pasilla().filter(GENE % 5 == 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for frame in (arrays, two_genes, repeats, counts):
            frame().write_csv(Path(scratch, f"{frame.__name__}.csv"))
        for script in sorted(FOLDER.glob("*.R")):
            subprocess.run(["Rscript", script, scratch, FOLDER], check=True)
