"""Random terms.

The 12 people of `vac18` (Salmon-Ceron et al. 2010) have 2 to 4 samples each, and are fitted by
`lm`. The 25 of `tuberculosis` (Blischak et al. 2017) have 2, and every third gene is fitted by
`voom`; where they are unbalanced, a third of them lose a sample. Between people, a person's
samples stay in one group; within people, they are dealt to the groups in turn. Each model has
`(1 | person)` and the stimulation or infection, and is moderated. Three groups give a 2 df test.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 100


def vac18(split):
    fit = tg.lm(split.frame(), "expression ~ stimulation + group + (1 | subject)", **KEYS)
    yield "`vac18`", fit.moderate().anova(drop="group")


def tuberculosis(split, people="(1 | individual)"):
    formula = f"count ~ treatment + group + {people}"
    fit = tg.voom(split.expressed(formula), formula, **KEYS)
    yield "`tuberculosis`", fit.moderate().anova(drop="group")


def between(study, unit, size, rng, groups="ab", unbalanced=False):
    people = rng.permutation(study.sheet[unit].unique(maintain_order=True))[: size * len(groups)]
    drawn = study.where(pl.col(unit).is_in(people.tolist()))
    if unbalanced:
        shuffled = drawn.sheet[rng.permutation(drawn.sheet.height)]
        lost = shuffled.unique(unit, keep="first", maintain_order=True)["sample"][
            : len(people) // 3
        ]
        drawn = drawn.where(~pl.col("sample").is_in(lost.implode()))
    group = pl.col(unit).replace_strict(people.tolist(), list(groups) * size)
    return replace(drawn, sheet=drawn.sheet.with_columns(group=group))


def within(study, unit, condition, size, rng, groups="ab"):
    """A deal that only renames the conditions leaves nothing to test, and is drawn again."""
    while True:
        drawn = study.split_within(rng, size, unit)
        sheet = drawn.sheet.with_columns(group=np.resize(list(groups), drawn.sheet.height))
        if sheet.select(condition, "group").n_unique() > sheet[condition].n_unique():
            return replace(drawn, sheet=sheet)


def rows(splits):
    arrays = RealStudy.read("vac18")
    counts = RealStudy.read("tuberculosis").some_genes(slice(None, None, 3))
    for study, unit, condition, test in (
        (arrays, "subject", "stimulation", vac18),
        (counts, "individual", "treatment", tuberculosis),
    ):
        apart, dealt = partial(between, study, unit), partial(within, study, unit, condition)
        draws = {f"Between {size} and {size} people": partial(apart, size) for size in (3, 4, 6)}
        if study is counts:
            draws["Between 4 and 4, unbalanced"] = partial(apart, 4, unbalanced=True)
        draws["Between three groups of 3"] = partial(apart, 3, groups="abc")
        draws |= {f"Within {size} people": partial(dealt, size) for size in (3, 4, 6)}
        draws["Three groups within 6"] = partial(dealt, 6, groups="abc")
        for comparison, draw in draws.items():
            for row in measure(draw, test, splits):
                yield {"Study": row.pop("Test"), "Comparison": comparison} | row
    # Three people leave one residual df, which moderation cannot make up for in any model.
    draw = partial(within, counts, "individual", "treatment", 3)
    for row in measure(draw, partial(tuberculosis, people="individual"), splits):
        yield {"Study": row.pop("Test"), "Comparison": "Within 3 people, as a fixed term"} | row
