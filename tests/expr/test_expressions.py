"""With declared levels, grouped expressions give the frame verbs' numbers, in any query."""

import os
import signal
import sys
import time

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_agree, assert_same

import tidygene as tg
from tidygene.execution import passes
from tidygene.expr import model as models
from tidygene.models import lm as lm_module

FORMULA = "expression ~ age * group"
ENGINES = ["in-memory", "streaming"]
engines = pytest.mark.parametrize("engine", ENGINES)


def holed(seed=0, genes=60):
    """Shuffled, with nulls, absent rows, a constant gene and one that lacks the baseline."""
    rng = np.random.default_rng(seed)
    sheet = pl.DataFrame(
        {"sample": range(18), "group": list("abc") * 6, "age": rng.normal(size=18)}
    )
    rows = pl.DataFrame({"gene": [f"g{i}" for i in range(genes)]}).join(sheet, how="cross")
    noise = rng.normal(size=rows.height) * np.exp(rng.normal(size=genes) / 2).repeat(18)
    rows = rows.with_columns(
        expression=pl.Series(np.where(rng.random(rows.height) < 0.05, np.nan, noise)),
        count=rng.negative_binomial(5, 0.1, rows.height),
        w=rng.uniform(0.5, 2, rows.height),
        copies=rng.normal(size=rows.height),
    )
    constant = pl.when(gene="g1").then(0.1).otherwise("expression").alias("expression")
    rows = rows.with_columns(constant).remove(gene="g2", group="a")
    rows = rows.cast({"group": pl.Enum(["a", "b", "c"])})
    return rows.sample(fraction=0.97, shuffle=True, seed=seed)


def flat(table, column):
    if isinstance(table.schema[column], pl.List):
        table = table.explode(column)
    return table.select(
        pl.col(name for name in ("stratum", "gene") if name in table), column
    ).unnest(column)


def assert_matches(ours, theirs):
    """The expression's fields may go beyond the frame's columns, but for p_adjusted."""
    assert_same(ours, theirs.drop("p_adjusted", strict=False))


@engines
@pytest.mark.parametrize("formula", [FORMULA, "expression ~ copies + group"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_linear_methods_beside_other_aggregations(engine, formula, weights):
    data, model = holed(), tg.expr.lm(formula, weights)
    fit = tg.lm(data, formula, weights=weights, **KEYS)
    calls = {
        "tidy": lambda m: m.tidy(conf_level=0.9),
        "contrast": lambda m: m.contrast("group[c] - group[b]"),
        "glance": lambda m: m.glance(),
        "each": lambda m: m.anova(),
        "anova": lambda m: m.anova(drop="group"),
        "lrt": lambda m: m.lrt("~ group"),
        "wald": lambda m: m.wald("~ group"),
        "score": lambda m: m.score("~ group"),
    }
    if "age" in formula:
        del calls["contrast"]  # it is at the mean age, of a gene's rows here and of samples there
    query = data.lazy().group_by("gene").agg(pl.len(), **{k: f(model) for k, f in calls.items()})
    table = query.collect(engine=engine)
    assert table.schema == query.collect_schema()
    assert table["len"].sum() == data.height
    for name, call in calls.items():
        assert_matches(flat(table, name), call(fit))


@engines
@pytest.mark.filterwarnings("ignore:With under 10")
def test_count_methods(engine):
    data, formula = holed(), "count ~ group + offset(log(w))"
    fit, model = tg.glm_nb(data, formula, by="gene", dispersion="per_gene"), tg.expr.glm_nb(formula)
    query = (
        data.lazy()
        .group_by("gene")
        .agg(model.tidy(), model.glance(), model.lrt("~ 1"), model.anova(drop="group"))
    )
    table = query.collect(engine=engine)
    assert_matches(flat(table, "tidy"), fit.tidy())
    assert_matches(flat(table, "glance"), fit.glance())
    assert_matches(flat(table, "lrt"), fit.lrt("~ 1"))
    assert_matches(flat(table, "anova"), fit.anova(drop="group"))


@engines
def test_fitted_and_residuals_keep_the_rows_order(engine):
    data, model = holed(), tg.expr.lm(FORMULA)
    query = data.lazy().with_columns(model.fitted().over("gene"), model.residuals().over("gene"))
    ours = query.collect(engine=engine).rename({"fitted": ".fitted", "residuals": ".resid"})
    theirs = tg.lm(data, FORMULA, **KEYS).augment().select(ours.columns)
    assert ours["gene"].equals(data["gene"])
    assert_same(ours.drop("expression"), theirs.drop("expression"))


@engines
@pytest.mark.parametrize("trend", [False, True])
@pytest.mark.parametrize("robust", [False, True])
def test_moderation_within_strata(engine, trend, robust):
    data = pl.concat([holed(i).with_columns(stratum=pl.lit(name)) for i, name in enumerate("xy")])
    model, options = tg.expr.lm(FORMULA), {"trend": trend, "robust": robust}
    table = (
        data.lazy()
        .group_by("stratum", "gene")
        .agg(model.tidy(conf_level=0.8), model.anova(drop="age"), each=model.anova())
        .with_columns(
            tg.expr.moderate(c, **options).over("stratum") for c in ("tidy", "anova", "each")
        )
        .collect(engine=engine)
    )
    fit = tg.lm(data, FORMULA, within="stratum", **KEYS).moderate(**options)
    for name, theirs in (
        ("tidy", fit.tidy(conf_level=0.8)),
        ("anova", fit.anova(drop="age")),
        ("each", fit.anova()),
    ):
        assert flat(table, name).columns == theirs.columns
        assert_same(flat(table, name), theirs, rel=1e-6)


def test_moderation_with_a_trend_column_and_a_threshold():
    data = holed().with_columns(peptides=pl.col("gene").str.slice(1).cast(int) % 7)
    table = data.group_by("gene").agg(pl.first("peptides"), tg.expr.lm(FORMULA).tidy())
    ours = table.with_columns(tg.expr.moderate("tidy", trend="peptides", threshold=0.2))
    theirs = tg.lm(data, FORMULA, **KEYS).moderate(trend="peptides").tidy(threshold=0.2)
    assert_same(flat(ours, "tidy"), theirs, rel=1e-6)


@engines
def test_a_later_filter_or_head_leaves_the_prior_alone(engine):
    query = (
        holed()
        .lazy()
        .group_by("gene", maintain_order=True)
        .agg(tg.expr.lm(FORMULA).tidy(), p=pl.col("w").first() / 2)
        .with_columns(tg.expr.moderate("tidy"), tg.expr.p_adjust("p"))
    )
    whole = query.collect(engine=engine)
    assert query.head(4).collect(engine=engine).equals(whole.head(4))
    assert query.filter(gene="g7").collect(engine=engine).equals(whole.filter(gene="g7"))


@engines
def test_all_groups_reach_the_engine_in_one_call(engine, monkeypatch):
    calls = []

    def counted(study, **options):
        calls.append(study.dataset.strata[0].genes.height)
        return lm_module.fit_linear(study, **options)

    monkeypatch.setattr(models, "fit_linear", counted)
    data, model = tg.datasets.simulate(20_000, 12).lazy(), tg.expr.lm("expression ~ group")
    data.group_by("gene").agg(model.tidy(), pl.len()).collect(engine=engine)
    assert calls == [20_000]
    # The streaming engine hands over sorted groups, and windows, in some dozens of batches.
    for query in (
        data.sort("gene").group_by("gene").agg(model.tidy()),
        data.select(model.fitted().over("gene")),
    ):
        calls.clear()
        query.collect(engine=engine)
        assert sum(calls) == 20_000
        assert len(calls) <= (1 if engine == "in-memory" else 1_000)


def test_a_gene_s_basis_comes_from_its_own_rows():
    data, model = holed(), tg.expr.lm("expression ~ poly(age, 2) + scale(copies)")
    together = flat(data.group_by("gene").agg(model.tidy()), "tidy").filter(gene="g2")
    assert_same(together, flat(data.filter(gene="g2").group_by("gene").agg(model.tidy()), "tidy"))


def test_no_rows_give_no_rows():
    table = holed().clear().group_by("gene").agg(tg.expr.lm(FORMULA).tidy())
    assert flat(table.with_columns(tg.expr.moderate("tidy")), "tidy").height == 0


@engines
def test_errors_pass_through_polars(engine):
    model = tg.expr.lm(FORMULA)
    table = holed().lazy().group_by("gene").agg(model.tidy(), model.lrt("~ 1"))
    for query, message in [
        (table.head(2).with_columns(tg.expr.moderate("tidy")), "needs more genes"),
        (table.with_columns(tg.expr.moderate("lrt")), "cannot use the column"),
        (table.explode("tidy").with_columns(tg.expr.moderate("tidy")), "moderate first"),
        (holed().lazy().select(tg.expr.p_adjust("w")), "not a p-value"),
    ]:
        with pytest.raises(tg.TidygeneError, match=message):
            query.collect(engine=engine)


@pytest.mark.parametrize(
    ("name", "formula"),
    [("proteins", "expression ~ condition"), ("yeast", "expression ~ nutrient * rate")],
)
@engines
@pytest.mark.filterwarnings("ignore:(Some groups|Terms are confounded in some)")
def test_real_studies_without_their_null_rows(study, name, formula, engine):
    data = study(name).drop_nulls("expression")
    factor = formula.split()[2]
    data = data.cast({factor: pl.String})
    data = data.cast({factor: pl.Enum(data[factor].unique().sort())})
    query = data.lazy().sort("gene").group_by("gene").agg(tg.expr.lm(formula).tidy())
    table = flat(query.collect(engine=engine), "tidy")
    assert_matches(table, tg.lm(data, formula, **KEYS).tidy())


def test_a_count_model_warns_that_it_ignores_depth_unless_told_to():
    with pytest.warns(tg.TidygeneWarning, match=r"no offset.*normalize=None"):
        tg.expr.glm_nb("count ~ group")
    tg.expr.glm_nb("count ~ group", normalize=None)
    tg.expr.glm_nb("count ~ group + offset(log(w))")
    with pytest.raises(tg.ArgumentError, match=r"cannot apply.*library_sizes"):
        tg.expr.glm_nb("count ~ group", normalize="tmm")


def test_small_estimated_counts_are_fitted_but_a_study_of_logs_is_refused():
    model = tg.expr.glm_nb("count ~ age", normalize=None).tidy()
    data = holed().with_columns(pl.col("count") / pl.when(gene="g9").then(50).otherwise(1.5))
    together = flat(data.group_by("gene").agg(model), "tidy").filter(gene="g9")
    with pytest.warns(tg.TidygeneWarning, match="Some groups may hold log values"):
        alone = data.filter(gene="g9").group_by("gene").agg(model)
    assert_same(flat(alone, "tidy"), together)
    with pytest.raises(tg.DataError, match="look like log values"):
        holed().with_columns(pl.col("count").log1p()).group_by("gene").agg(model)


def test_moderation_names_its_true_obstacles():
    data = tg.datasets.pasilla().group_by("gene").agg(tg.expr.lm("count ~ condition").tidy())
    with pytest.warns(tg.TidygeneWarning, match="raw counts or unlogged"):
        data.select(tg.expr.moderate("tidy"))
    empty = holed().with_columns(expression=pl.lit(None, pl.Float64))
    table = empty.group_by("gene").agg(tg.expr.lm(FORMULA).tidy())
    with pytest.raises(tg.DesignError, match="null or NaN"):
        table.select(tg.expr.moderate("tidy"))


def test_a_model_prints_as_the_call_that_makes_it():
    assert repr(tg.expr.lm("y ~ x")) == "tg.expr.lm('y ~ x')"
    model = tg.expr.lm("y ~ x", "w", aliased="drop")
    assert repr(model) == "tg.expr.lm('y ~ x', weights='w', aliased='drop')"
    model = tg.expr.glm_nb("y ~ x", normalize=None)
    assert repr(model) == "tg.expr.glm_nb('y ~ x', normalize=None)"


@engines
@pytest.mark.skipif(sys.platform == "win32", reason="it sends itself a POSIX signal")
def test_ctrl_c_stops_a_fit_between_blocks(engine, monkeypatch):
    blocks = []

    def slow(x):
        if not blocks:
            os.kill(os.getpid(), signal.SIGINT)
        blocks.append(len(x))
        time.sleep(0.02)
        return x

    monkeypatch.setattr(passes, "BLOCK_CELLS", 1)
    data, model = (
        tg.datasets.simulate(10_000, 6),
        tg.expr.lm("f(expression) ~ 1", functions={"f": slow}),
    )
    with pytest.raises(KeyboardInterrupt):
        data.lazy().group_by("gene").agg(model.tidy()).collect(engine=engine)
        time.sleep(1)
    assert sum(blocks) < data.height / 4


def test_one_long_group_does_not_lengthen_the_others(monkeypatch):
    cells = []

    def counted(analysis, **options):
        (data,) = analysis.dataset.strata
        cells.append(data.genes.height * data.samples.height)
        return lm_module.fit_linear(analysis, **options)

    monkeypatch.setattr(models, "fit_linear", counted)
    rng = np.random.default_rng(0)
    gene = np.arange(3_001).repeat([*rng.integers(10, 30, 3_000), 5_000])
    data = pl.DataFrame({"gene": gene, "x": rng.normal(size=len(gene)), "y": np.sin(gene.cumsum())})
    table = data.group_by("gene").agg(tg.expr.lm("y ~ x").glance()).unnest("glance")
    assert table["nobs"].sum() == data.height
    assert sum(cells) < 2 * data.height


@engines
@pytest.mark.parametrize(
    "formula", ["expression ~ group * C(half)", "expression ~ group * C(half) + (1 | pair)"]
)
def test_pairs_by_level_and_joint_tests(engine, formula):
    data = holed().with_columns(
        half=(pl.col("sample") // 9).cast(pl.Int8), pair=pl.col("sample") // 2
    )
    model, fit = tg.expr.lm(formula), tg.lm(data, formula, **KEYS).moderate()
    pairs, jointly = (
        {"by": "half", "reference": "b"},
        [tg.at(group=g) - tg.at(group="b") for g in "ac"],
    )
    query = (
        data.lazy()
        .group_by("gene")
        .agg(model.pairwise("group", **pairs), model.anova(contrasts=jointly))
        .with_columns(tg.expr.moderate("pairwise"), tg.expr.moderate("anova"))
    )
    table = query.collect(engine=engine)
    assert table.schema == query.collect_schema()
    ours, theirs = flat(table, "pairwise"), fit.pairwise("group", **pairs)
    assert ours.schema == theirs.cast({"half": pl.String}).schema
    assert_agree(ours, theirs, ["gene", "half", "term"], rel=1e-5, abs_=1e-10)
    assert_same(flat(table, "anova"), fit.anova(contrasts=jointly), rel=1e-5)
