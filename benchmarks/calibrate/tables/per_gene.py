"""A dispersion for each gene.

`glm_nb(dispersion="per_gene")` on every tenth gene of `population`.
"""

from functools import partial

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 40


def tests(split):
    fit = tg.glm_nb(split.expressed(), "count ~ group", dispersion="per_gene", **KEYS)
    for verb in ("anova", "lrt", "wald", "score"):
        yield f"`{verb}`", getattr(fit, verb)(drop="group")


def rows(splits):
    people = RealStudy.read("population").some_genes(slice(None, None, 10))
    for size in (3, 10):
        for row in measure(partial(people.split, size=size), tests, splits):
            yield {"People a group": size} | row
