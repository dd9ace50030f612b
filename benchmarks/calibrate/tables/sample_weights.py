"""Sample weights.

The patients of the table of log intensities, as they are, and with normal noise added to one
sample, which triples its standard deviation in a typical gene. All fits are moderated.
"""

from dataclasses import replace
from functools import partial

import numpy as np

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 40


def tests(split):
    for name, weighted in [("`lm`", False), ("`sample_weights=True`", True)]:
        fit = tg.lm(split.frame(), "expression ~ group", sample_weights=weighted, **KEYS)
        yield name, fit.moderate().tidy("group")


def draw(patients, size, added_sd, rng):
    split = patients.split(rng, size)
    values = split.values.copy()
    values[:, 0] += rng.normal(0, added_sd, len(values))
    return replace(split, values=values)


def rows(splits):
    patients = RealStudy.read("leukemia").where(lineage="B", subtype="NEG")
    usual_sd = np.median(patients.values.std(axis=1))
    for size in (3, 10):
        for samples, added_sd in [("As they are", 0), ("One is noisy", usual_sd * np.sqrt(8))]:
            for row in measure(partial(draw, patients, size, added_sd), tests, splits):
                yield {"Patients a group": size, "Samples": samples} | row
