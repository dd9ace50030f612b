"""Repeated measures.

The 12 people of `vac18` (Salmon-Ceron et al. 2010), each under 2 to 4 stimulations.
Between people, a person's samples stay in one group; within people, they are dealt to both.
All fits are moderated, and have stimulation in the model.
"""

from functools import partial

import polars as pl

import tidygene as tg
from benchmarks.calibrate.rates import measure
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS

SPLITS = 100
FORMULA = "expression ~ stimulation + group"


def _table(frame, formula=FORMULA, **options):
    return tg.lm(frame, formula, **(KEYS | options)).moderate().tidy("group")


def between_people(split):
    frame = split.frame()
    yield "People ignored", _table(frame)
    yield '`block="subject"`', _table(frame, block="subject")
    means = frame.group_by("gene", "subject", "group").agg(pl.col("expression").mean())
    yield "Each person's mean", _table(means, "expression ~ group", sample="subject")


def within_people(split):
    frame = split.frame()
    yield '`block="subject"`', _table(frame, block="subject")
    yield "`+ subject`", _table(frame, f"{FORMULA} + subject")


def rows(splits):
    people = RealStudy.read("vac18")
    for size in (4, 6):
        draw = partial(people.split, size=size, unit="subject")
        for row in measure(draw, between_people, splits):
            yield {"Comparison": f"Between {size} and {size} people"} | row
    for row in measure(partial(people.split_within, size=6, unit="subject"), within_people, splits):
        yield {"Comparison": "Within 6 people"} | row
