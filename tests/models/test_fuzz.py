"""Whatever the frame, formula or contrast, the outcome is a right table or a TidygeneError.

Refusing everything would satisfy that, so each test that allows errors also states the share of
its examples that must give p-values.
"""

from contextlib import suppress
from functools import cache

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from agreement import assert_same_numbers
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from small_study import MODELS, SAMPLES, fit, labels, small_study

from tidygene import TidygeneError, at
from tidygene.formula.functions import FACTOR_FUNCTIONS, FUNCTIONS, POOLING_FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore::tidygene.TidygeneWarning")

DATA = small_study(12).with_columns(flag=pl.col("own") > 0)
one_of = st.sampled_from
models = one_of(MODELS)


def succeeds(at_least):
    """Require this share of True in ``outcomes``, the list to which a fuzz test's examples add."""

    def decorate(fuzz):
        def test():
            outcomes = []
            fuzz(outcomes)
            assert np.mean(outcomes) >= at_least

        return test

    return decorate


def gives_p_values(verb):
    """Whether it tests any gene. Any table must have no NaN, and a p-value in each ok row."""
    try:
        table = verb()
    except TidygeneError:
        return False
    results = table.drop("gene", strict=False)  # polars gives a group's key back, even a NaN
    assert not any(column.is_nan().any() for column in results.select(cs.float()))
    if not {"term", "p_value"} <= set(table.columns):
        return False
    ok = table.filter(status="ok")["p_value"]
    assert not ok.has_nulls() and ok.is_between(0, 1).all()
    return len(ok) > 0


def try_every_verb(model, data, formula, name, reduced="~ 1", **options):
    """Whether the model is fitted, and both `tidy` and `anova` then test some gene."""
    before, succeeded = data.serialize(), False
    with suppress(TidygeneError):
        fitted = fit(model, data, formula, **options)
        verbs = [
            lambda: fitted.tidy(name),
            lambda: fitted.glance(),
            lambda: fitted.lrt(drop=name),
            lambda: fitted.wald(reduced),
            lambda: fitted.score(drop=name),
            lambda: fitted.pairwise(name),
            lambda: fitted.contrast(at()),
        ]
        if "expr" not in model:
            verbs += [fitted.augment, fitted.samples, fitted.prior, fitted.problems]
            assert repr(fitted)
        if model in ("lm", "voom"):
            verbs += [lambda: fitted.moderate().tidy()]
        for verb in verbs:
            gives_p_values(verb)
        succeeded = all([gives_p_values(fitted.tidy), gives_p_values(fitted.anova)])
    assert data.serialize() == before
    return succeeded


def joined(form, *parts):
    return st.tuples(*parts).map(lambda values: form.format(*values))


columns = one_of(["group", "sex", "batch", "age", "x", "own", "flag", "stage"])
constants = one_of(["0", "1", "2", "3", "0.5", "1e99", "'a'", "TRUE", "contr.sum", "c(1, 2)", "[]"])
functions = one_of(list(FUNCTIONS)) | one_of(sorted(FACTOR_FUNCTIONS | POOLING_FUNCTIONS))
keywords = one_of(["", "", "df=", "levels=", "knots=", "ref=", "raw=", "Boundary.knots=", "scale="])
operators = one_of(["+", "-", "*", "/", "^", "%%", "%in%", "==", "!=", "<", "&", "|"])
expressions = st.recursive(
    columns | columns | constants,
    lambda inner: (
        joined("{}({})", functions, inner)
        | joined("{}({}, {}{})", functions, columns | inner, keywords, constants | inner)
        | joined("{}({}, {}, {})", functions, inner, inner, inner)
        | joined("({} {} {})", inner, operators, inner)
        | joined("{}{}", one_of("-!"), inner)
    ),
    max_leaves=4,
)
# Most of those mix kinds and are refused. Arithmetic on numbers gets as far as the fit.
arithmetic = st.recursive(
    one_of(["x", "age", "batch"]),
    lambda inner: (
        joined("{}({})", one_of(["log", "sqrt", "abs", "scale"]), inner)
        | joined("({} {} {})", inner, one_of("+-*/^"), inner | one_of(["2", "0.5"]))
    ),
    max_leaves=3,
)
common = one_of(["C(batch)", "poly(x, 2)", "ns(own, 2)", "I(x > 2)", "offset(x)", "0", "1"])
terms = st.recursive(
    columns | common,
    lambda inner: (
        joined("{} {} {}", inner, one_of(["+", "+", "*", ":", "-", "/", "%in%"]), inner)
        | joined("({}){}", inner, one_of(["", "^2"]))
    ),
    max_leaves=4,
)
scraps = st.lists(
    columns | constants | functions | operators | one_of("~()[]{},:=`'\" .y") | st.text(max_size=2),
    max_size=8,
).map("".join)


@succeeds(at_least=0.4)
@given(models, terms, columns, terms, one_of(["null", "drop"]))
def test_terms(outcomes, model, right, name, reduced, aliased):
    formula = f"y ~ {right}"
    outcomes.append(try_every_verb(model, DATA, formula, name, f"~ {reduced}", aliased=aliased))


@succeeds(at_least=0.2)
@settings(max_examples=50)
@given(
    one_of(["lm", "glm_nb"]),
    one_of(["y ~ I({})", "y ~ sex + {}", "{} ~ x"]),
    st.booleans().flatmap(lambda tame: arithmetic if tame else expressions),
    columns,
)
def test_calls(outcomes, model, form, call, name):
    outcomes.append(try_every_verb(model, DATA, form.format(call), name, f"~ {call}"))


@succeeds(at_least=0.1)
@settings(max_examples=50)
@given(one_of(["y ~ {}", "y ~ I({})", "y ~ x + {}", "{}"]), columns | scraps, scraps)
def test_scraps_of_formulas(outcomes, form, text, other):
    outcomes.append(try_every_verb("lm", DATA, form.format(text), other))
    assert try_every_verb("lm", DATA, "y ~ group * x", text, f"~ {other}")


def spanning_columns(rows, terms):
    """Every indicator of every term, however redundant."""
    parts = [np.ones((SAMPLES, 1))]
    for term in terms:
        part = parts[0]
        for name in term:
            values = rows[name].to_numpy()[:, None]
            coded = values if rows[name].dtype.is_numeric() else values == np.unique(values)
            part = (part[:, :, None] * coded[:, None]).reshape(SAMPLES, -1)
        parts.append(part)
    return np.hstack(parts)


@given(st.lists(st.lists(columns, min_size=1, max_size=2, unique=True), min_size=1, max_size=3))
def test_any_terms_span_what_numpy_finds(terms):
    table = fit("lm", DATA, "y ~ " + " + ".join(map(":".join, terms))).augment()
    for rows in table.partition_by("gene"):
        design = spanning_columns(rows, terms)
        expected = design @ np.linalg.lstsq(design, rows["y"], rcond=1e-11)[0]
        np.testing.assert_allclose(rows[".fitted"], expected, rtol=1e-6, atol=1e-6)


names = one_of(["a", "b", "group[c]", "group[T.b]", "`x`", "group[T.c]:x", "Intercept", "own", "d"])
contrasts = st.recursive(
    names | names | one_of(["0", "2", "1e-99", "1e999", ".5"]),
    lambda inner: (
        joined("{}{}{}", inner, one_of([*"+-*/=", " - "]), inner) | joined("-({})", inner)
    ),
    max_leaves=5,
)
values = st.floats() | st.integers() | st.booleans() | st.dates() | one_of(["a", "f", 1, 2.0])
points = st.dictionaries(columns, values, max_size=2).map(lambda point: at(**point))


@cache
def fit_once(model, formula):
    fitted = fit(model, DATA, formula)
    return fitted, [f"`{label}`" for label in labels(fitted.tidy())]


@succeeds(at_least=0.2)
@settings(max_examples=100)
@given(
    models,
    one_of(["y ~ group * x", "y ~ 0 + group + own", "y ~ C(batch) + flag * log(x) + I(own > 1)"]),
    st.data(),
)
def test_contrasts(outcomes, model, formula, data):
    fitted, known = fit_once(model, formula)
    contrast = data.draw(
        joined("{} {} {}", one_of(known), one_of("+-"), one_of(known) | contrasts)
        | joined("{} * {}", one_of(["2", ".5", "0", "1e-99"]), one_of(known))
        | contrasts
        | scraps
        | st.dictionaries(names, st.floats() | st.integers() | contrasts, max_size=2)
        | st.builds(lambda a, b: a - b, points, points)
    )
    outcomes.append(gives_p_values(lambda: fitted.contrast(contrast)))


@given(
    st.lists(
        st.text("ab1-+*/()[]:=. é", min_size=1, max_size=4), min_size=3, max_size=3, unique=True
    )
)
def test_a_printed_label_means_its_coefficient(levels):
    renamed = pl.col("group").replace_strict(list("abc"), levels, return_dtype=pl.Enum(levels))
    fitted = fit("lm", DATA.with_columns(renamed), "y ~ group * x")
    table = fitted.tidy()
    for label in labels(table):
        assert_same_numbers(fitted.tidy(label), table.filter(term=label))
        assert_same_numbers(fitted.contrast(f"`{label}`"), table.filter(term=label))
        assert_same_numbers(fitted.contrast(label), table.filter(term=label))


NUMBERS = [pl.Int16, pl.UInt64, pl.Int128, pl.Float32, pl.Float64, pl.Decimal(12, 2)]
odd_names = st.text(st.characters(codec="utf-8", exclude_characters="`"), min_size=1, max_size=4)


@given(models, st.data())
def test_a_disguised_frame_gives_the_clean_numbers(model, data):
    draw = data.draw
    formula, used = "`{}` ~ `{}` + log(`{}`)", ["y", "group", "age", "gene", "sample"]
    clean = DATA.select(used)
    if model in ("lm", "expr.lm"):
        holes = draw(st.sets(st.integers(0, DATA.height - 1), max_size=30))
        clean = clean.with_columns(y=pl.when(~pl.row_index().is_in(holes)).then("y"))
    frame = clean.cast(
        {"y": draw(one_of(NUMBERS)), "age": draw(one_of(NUMBERS))}
        | {name: draw(one_of([pl.String, pl.Categorical])) for name in ("group", "gene", "sample")}
    )
    if draw(st.booleans()):
        frame = frame.drop_nulls()
    frame = frame.sample(fraction=1, shuffle=True, seed=draw(st.integers(0, 9)))
    frame = frame.sort(draw(one_of([["gene", "sample"], ["sample", "gene"], ["gene"], ["y"]])))
    frame = pl.concat(frame.iter_slices(draw(st.integers(20, 300))), rechunk=False)
    new = draw(
        st.lists(odd_names | one_of(["0", "index", "len"]), min_size=5, max_size=5, unique=True)
    )
    frame.columns = new
    if any(name in ("*", "df") or name.startswith("^") for name in new):
        reject()  # polars' patterns and our own columns are refused
    source = frame.lazy() if draw(st.booleans()) else frame
    table = fit(model, source, formula.format(*new), by=new[3], sample=new[4]).tidy()
    table = table[table[new[3]].cast(pl.String).to_numpy().argsort(stable=True)]
    assert_same_numbers(table, fit(model, clean, formula.format(*used)).tidy(), rel=1e-4)


def recast(column, dtype):
    if dtype in (pl.List, pl.Struct):
        return pl.concat_list(column) if dtype == pl.List else pl.struct(column)
    if dtype == pl.Null:
        return pl.lit(None)
    source = pl.col(column)
    if not DATA[column].dtype.is_numeric() and dtype not in (pl.String, pl.Categorical, pl.Binary):
        source = source.rank("dense")
    if dtype in (pl.Categorical, pl.Binary):
        source = source.cast(pl.String)
    return source.cast(dtype, strict=False)


DTYPES = [
    *(*NUMBERS, pl.UInt8, pl.Float16, pl.Boolean, pl.String, pl.Categorical, pl.Binary, pl.Null),
    *(pl.Date, pl.Datetime("ns"), pl.Duration("ms"), pl.Time, pl.List, pl.Struct),
]
SPOILT = ["gene", "sample", "y", "group", "x", "own", "batch", "sex"]
PLACES = [
    pl.lit(False),
    pl.lit(False),
    pl.lit(True),
    pl.row_index() == 20,
    pl.row_index() < 9 * SAMPLES,
    pl.row_index() % SAMPLES == 4,
    pl.row_index() % 3 == 0,
]


@succeeds(at_least=0.2)
@settings(max_examples=50)
@given(
    models,
    st.dictionaries(one_of(SPOILT), st.tuples(one_of(DTYPES), one_of(PLACES)), max_size=2),
    one_of([None, float("nan"), float("inf"), 0, -1]),
    one_of(["group + x", "C(batch) * own", "group + offset(x)", "0 + C(own > 0) + poly(x, 2)"]),
    st.fixed_dictionaries(
        {}, optional={"by": st.none(), "sample": st.none(), "within": st.just("sex")}
    ),
    one_of([DATA.height, DATA.height, 100, 19, 2, 1]),
)
def test_a_spoilt_frame(outcomes, model, changes, gap, right, keys, rows):
    frame = DATA.head(rows)
    for column, (dtype, place) in changes.items():
        values = recast(column, dtype)
        blank = pl.lit(gap, dtype) if dtype == pl.Float64 else None
        frame = frame.with_columns(pl.when(place).then(blank).otherwise(values).alias(column))
    keys = {} if "expr" in model else keys
    outcomes.append(try_every_verb(model, frame, f"y ~ {right}", "group", "~ batch", **keys))
