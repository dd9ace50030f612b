"""`tg.expr` inside `group_by`."""

from functools import partial

import polars as pl

import tidygene as tg
from benchmarks import studies
from benchmarks.speed import peers
from benchmarks.speed.case import Case
from benchmarks.speed.cases.linear import COHORT
from benchmarks.speed.measures import best_of_three
from benchmarks.speed.peers import timed
from benchmarks.studies import KEYS, Study, gaussian


def grouped(study, terms=None):
    return study.data.group_by("gene").agg(tg.expr.lm(study.formula).tidy(terms))


def frame_verb(study):
    return tg.lm(study.data, study.formula, **KEYS).tidy("group")


def flagged_cohort(**shape):
    study = studies.cohort(gaussian, **shape)
    return Study(study.data.set_sorted("gene"), study.formula)


def frame_verb_and_grouping(study):
    columns = pl.exclude("gene", "sample").implode()
    return timed(frame_verb)(study) + best_of_three(
        lambda: study.data.group_by("gene").agg(columns)
    )


def one_long_group(groups, rows, rows_in_one, seed):
    even = gaussian(groups, rows, seed)
    long = gaussian(1, rows_in_one, seed).data.with_columns(gene=pl.lit("long"))
    return Study(pl.concat([even.data, long], rechunk=True), even.formula, {"even": even})


def in_proportion_to_rows(study):
    even = study.extras["even"]
    return timed(grouped)(even) * study.data.height / even.data.height


CASES = [
    Case(
        "grouped",
        '`group_by("gene").agg(model.tidy())`',
        gaussian,
        {"genes": (5000, 30_000), "samples": (8, 120)},
        grouped,
        {"polars-ds": partial(peers.polars_ds, "age")},
        target=20,
    ),
    Case(
        "cohort-sorted",
        "The same for one term of many, with genes flagged sorted",
        flagged_cohort,
        COHORT,
        partial(grouped, terms="group"),
        {"our frame verb": timed(frame_verb)},
        target=1 / 2,
        draws=2,
        most_rows=6_000_000,
        clock=best_of_three,
    ),
    Case(
        "cohort-unsorted",
        "The same without the flag",
        partial(studies.cohort, gaussian),
        COHORT,
        partial(grouped, terms="group"),
        {"our frame verb, plus polars' grouping of the columns": frame_verb_and_grouping},
        target=1,
        draws=2,
        most_rows=6_000_000,
        clock=best_of_three,
    ),
    Case(
        "uneven",
        "Many short groups and one long one",
        one_long_group,
        {"groups": (8000, 30_000), "rows": (12, 30), "rows_in_one": (3000, 8000)},
        grouped,
        {"ours without the long group, scaled by rows": in_proportion_to_rows},
        target=1 / 2,
        draws=2,
    ),
]
