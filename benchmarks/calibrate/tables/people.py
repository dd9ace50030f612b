"""Counts from unrelated people.

Random groups of the 69 people of `population` (Pickrell et al. 2010).
"""

from functools import partial

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 60


def tests(split):
    formula = "count ~ group"
    counts = split.expressed(formula)
    yield "`glm_nb`", tg.glm_nb(counts, formula, **KEYS).anova(drop="group")
    unguarded = tg.glm_nb(counts, formula, heavy_tails=False, **KEYS)
    yield "`glm_nb(heavy_tails=False)`", unguarded.anova(drop="group")
    yield "`voom`", tg.voom(counts, formula, **KEYS).moderate().tidy("group")


def rows(splits):
    people = RealStudy.read("population")
    draws = {size: partial(people.split, size=size) for size in (3, 5, 10, 20, 34)}
    draws["8 and 40"] = partial(people.split_unequally, in_a=8, in_b=40)
    for size, draw in draws.items():
        for row in measure(draw, tests, splits):
            yield {"People a group": size} | row
