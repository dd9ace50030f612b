"""Counts from inbred mice, in batches.

Random groups of the 11 DBA/2J mice of `bottomly` (Bottomly et al. 2011). They were
sequenced in three batches. The groups are balanced over those, and batch is in the model.
"""

from functools import partial

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 40
FORMULA = "count ~ C(experiment) + group"


def tests(split):
    counts = split.expressed(FORMULA)
    yield "`glm_nb`", tg.glm_nb(counts, FORMULA, **KEYS).anova(drop="group")
    yield "`voom`", tg.voom(counts, FORMULA, **KEYS).moderate().tidy("group")


def rows(splits):
    mice = RealStudy.read("bottomly").where(strain="DBA/2J")
    for size in (3, 5):
        for row in measure(partial(mice.split, size=size, balance="experiment"), tests, splits):
            yield {"Mice a group": size} | row
