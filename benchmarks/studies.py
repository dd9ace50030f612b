"""The data that are timed, as long frames for tidygene and as ready matrices for its peers."""

from dataclasses import dataclass, field
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl

from tidygene.datasets import simulate, simulate_counts

KEYS = {"by": "gene", "sample": "sample"}
SHARED = Path(__file__).parents[2] / "shared" / "data"


class Unavailable(Exception):
    """A peer or a data set is not on this machine."""


@dataclass(frozen=True)
class Study:
    """A long frame, and a model whose last coefficient is of interest.

    ``extras`` holds whatever else a case has made ready before the clock starts.
    """

    data: pl.DataFrame
    formula: str
    extras: dict = field(default_factory=dict)

    def matrix(self, column=None):
        """Genes × samples, from a complete frame whose rows go by gene or by sample."""
        values = self.data[column or self.formula.split()[0]].cast(pl.Float64).to_numpy()
        samples = self.sheet().height
        if self.data["gene"][0] == self.data["gene"][1]:
            return values.reshape(-1, samples).copy()
        return values.reshape(samples, -1).T.copy()

    def sheet(self):
        """A row for each sample: ``extras["sheet"]``, or else the rows of the first gene."""
        if "sheet" in self.extras:
            return self.extras["sheet"]
        rows = self.data.filter(pl.col("gene") == self.data["gene"][0])
        return rows.unique("sample", keep="first", maintain_order=True)

    def design(self):
        sheet = pd.DataFrame(self.sheet().to_dict(as_series=False))
        return formulaic.model_matrix(self.formula.partition("~")[2], sheet).to_numpy(float)


def read_study(name):
    """One of the public studies that are kept beside the checkout."""
    if not (SHARED / f"{name}.parquet").exists():
        raise Unavailable(f"no ../shared/data/{name}.parquet")
    return pl.read_parquet(SHARED / f"{name}.parquet")


def gaussian(genes, samples, seed, **options):
    return Study(simulate(genes, samples, seed=seed, **options), "expression ~ age + group")


def counts(genes, samples, seed):
    return Study(simulate_counts(genes, samples, seed=seed), "count ~ group")


def paired(make, genes, donors, seed, **options):
    """A study of ``make`` in which each donor gives one control and one treated sample."""
    study = make(genes, 2 * donors, seed, **options)
    names = pl.Series([f"donor{number:04}" for number in range(donors)])
    frame = study.data.with_columns(donor=names.gather(np.arange(study.data.height) % donors))
    return Study(frame, f"{study.formula.split()[0]} ~ donor + group")


def cohort(make, genes, samples, covariates, seed, *, joined=True, by_sample=False):
    """A study of ``make`` with ``covariates`` in all: numbers of no effect, and then the group.

    The sample sheet is in ``extras``, and its columns are also in the frame if ``joined``.
    """
    study = make(genes, samples, seed)
    response = study.formula.split()[0]
    numbers = np.random.default_rng(seed).standard_normal((covariates - 1, samples))
    sheet = study.data.head(samples).select(
        "sample", *(pl.Series(f"x{index}", row) for index, row in enumerate(numbers)), "group"
    )
    order = np.arange(genes * samples)
    frame = study.data.select("gene", "sample", response)
    if by_sample:
        order = order.reshape(genes, samples).T.ravel()
        frame = frame[order]
    if joined:
        frame = frame.hstack(sheet.drop("sample")[order % samples])
    return Study(frame, f"{response} ~ {' + '.join(sheet.columns[1:])}", {"sheet": sheet})


def with_uniform(study, name, formula=None):
    """The study with a column of positive numbers that differ for every gene and sample."""
    values = np.random.default_rng(1).uniform(0.5, 2, study.data.height)
    frame = study.data.with_columns(pl.Series(name, values))
    return Study(frame, formula or study.formula, study.extras)


def stratified(genes, samples, strata, seed):
    parts = [gaussian(genes, samples, seed + index) for index in range(strata)]
    frames = (
        part.data.with_columns(cell_type=pl.lit(f"type{index}")) for index, part in enumerate(parts)
    )
    return Study(pl.concat(frames, rechunk=True), parts[0].formula)
