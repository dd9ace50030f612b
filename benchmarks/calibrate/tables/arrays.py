"""Log intensities.

Random groups of the 42 patients of `leukemia` (Chiaretti et al. 2004) with B-cell disease and no
known rearrangement.
"""

from functools import partial

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 100


def tests(split):
    fit = tg.lm(split.frame(), "expression ~ group", **KEYS)
    yield "`lm`", fit.tidy("group")
    yield "`lm`, moderated", fit.moderate().tidy("group")


def rows(splits):
    patients = RealStudy.read("leukemia").where(lineage="B", subtype="NEG")
    for size in (3, 5, 20):
        for row in measure(partial(patients.split, size=size), tests, splits):
            yield {"Patients a group": size} | row
