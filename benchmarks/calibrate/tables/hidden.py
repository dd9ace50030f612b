"""Hidden factors.

Random groups of the 69 people of `population`, tested with and without the factors that
`hidden_factors` finds in each split.
"""

import io
from contextlib import redirect_stderr
from functools import partial

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 60


def tests(split):
    counts = split.expressed()
    with redirect_stderr(io.StringIO()):  # where it says how many it found
        factors = tg.hidden_factors(counts, "count ~ group", **KEYS)
    for label, names in {"": [], " with hidden factors": factors.columns[1:]}.items():
        formula = " + ".join(["count ~ group", *names])
        linear = tg.voom(counts, formula, sheet=factors, **KEYS).moderate()
        yield f"`voom`{label}", linear.tidy("group")
        quasi = tg.glm_nb(counts, formula, sheet=factors, **KEYS)
        yield f"`glm_nb`{label}", quasi.anova(drop="group")


def rows(splits):
    people = RealStudy.read("population")
    for size in (3, 5, 10, 20):
        for row in measure(partial(people.split, size=size), tests, splits):
            yield {"People a group": size} | row
