"""A group's result depends on its own rows, the dtypes and the model's arguments, and no more."""

import os
import subprocess
import sys

import expression_plans
import polars as pl
import pytest
from expression_plans import QUESTIONS, SHEET, THREADED, flatten, ragged, sorted_stream
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import tidygene as tg

pytestmark = pytest.mark.filterwarnings("ignore::tidygene.TidygeneWarning")


def assert_same_rows(ours, theirs):
    """With p-values by ratio. A perfect fit's rounding noise is all that is taken for zero."""
    assert_frame_equal(ours, theirs, rel_tol=1e-5, abs_tol=1e-6)
    if "p_value" in ours.columns:
        assert_frame_equal(ours[["p_value"]], theirs[["p_value"]], rel_tol=1e-5, abs_tol=0)


def each_alone(data, keys, question):
    groups = data.partition_by(keys)
    return flatten(pl.concat(rows.group_by(keys).agg(result=question) for rows in groups))


@pytest.mark.parametrize("enum", [False, True])
@pytest.mark.parametrize("name", QUESTIONS)
def test_each_question_gives_a_group_what_it_gets_alone(name, enum):
    data, keys = ragged(list(QUESTIONS).index(name), enum=enum), ["tissue", "gene"]
    together = flatten(data.group_by(keys).agg(result=QUESTIONS[name]))
    assert_same_rows(together, each_alone(data, keys, QUESTIONS[name]))
    assert together["p_value" if "p_value" in together else "result"].is_finite().any()


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.sampled_from(list(QUESTIONS)))
def test_every_plan_gives_the_same_rows(seed, enum, two_keys, name):
    data, question = ragged(seed, genes=8, enum=enum), QUESTIONS[name]
    keys = ["tissue", "gene"] if two_keys else ["gene"]
    eager = flatten(data.group_by(keys).agg(result=question))
    # The same expression object is used throughout, and here on other levels.
    ragged(seed + 1, genes=2, enum=enum).group_by("gene").agg(question)
    for rows in data.lazy(), data.lazy().sort(keys, maintain_order=True):
        query = rows.group_by(keys).agg(result=question)
        for engine in "in-memory", "streaming":
            assert_same_rows(flatten(query.collect(engine=engine)), eager)
            filtered = query.filter(gene="g001").collect(engine=engine)
            assert_same_rows(flatten(filtered), eager.filter(gene="g001"))
    assert_same_rows(each_alone(data, keys, question), eager)


def test_one_thread_and_thirty_two_give_the_same_rows(tmp_path):
    runs = {}
    for threads in "1", "32":
        (folder := tmp_path / threads).mkdir()
        command = [sys.executable, expression_plans.__file__, folder]
        runs[folder] = subprocess.Popen(command, env=os.environ | {"POLARS_MAX_THREADS": threads})
    assert [run.wait() for run in runs.values()] == [0, 0]
    for enum in False, True:
        for name in THREADED:
            here = sorted_stream(ragged(0, enum=enum), QUESTIONS[name])
            for folder in runs:
                assert_same_rows(pl.read_ipc(folder / f"{name} {enum}"), here)


@pytest.mark.parametrize("gap", [None, "age", "copies"])
def test_covariates_that_groups_share_change_nothing(gap):
    """Groups of one size keep one copy of what they share, beside what each has of its own."""
    data = pl.DataFrame({"gene": range(6)}).join(SHEET, how="cross", maintain_order="left_right")
    row = pl.int_range(pl.len())
    data = data.with_columns(y=(row**2).sin(), copies=(row**3).cos())
    if gap is not None:
        lost = row % SHEET.height == 5 if gap == "age" else row == 5
        data = data.with_columns(pl.when(~lost).then(gap))
    data = data.with_columns(y=pl.when((pl.col("gene") != 2) | (pl.col("arm") != "A")).then("y"))
    model = tg.expr.lm("y ~ arm * scale(age) + center(copies) + C(dose)")
    for question in model.tidy(), model.pairwise("arm"), model.anova("~ dose"), model.fitted():
        together = flatten(data.group_by("gene").agg(result=question))
        assert_same_rows(together, each_alone(data, ["gene"], question))
