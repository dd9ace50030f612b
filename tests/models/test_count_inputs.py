"""Depth, offsets, and values that are not counts, in every count function."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from agreement import KEYS
from dense import long

import tidygene as tg

pytestmark = pytest.mark.filterwarnings("error::tidygene.TidygeneWarning")
GENES, DEPTH = 300, np.repeat([1, 3], 4)
GROUP = np.repeat(["a", "b"], 4)
MODELS = [tg.voom, tg.glm_nb, partial(tg.glm_nb, dispersion="per_gene")]
NORMALIZING = [
    lambda data, y="y", **options: tg.voom(data, f"{y} ~ group", **KEYS, **options),
    lambda data, y="y", **options: tg.glm_nb(data, f"{y} ~ group", **KEYS, **options),
    lambda data, y="y", **options: tg.library_sizes(data, y, **KEYS, **options),
    lambda data, y="y", **options: tg.log_cpm(data, y, **KEYS, **options),
]
FUNCTIONS = [*NORMALIZING, lambda data, y="y": tg.filter_expressed(data, f"{y} ~ group", **KEYS)]


@pytest.fixture(scope="module")
def data():
    """No gene changes, but one group is three times as deep."""
    rng = np.random.default_rng(0)
    mean = np.exp(rng.uniform(1, 8, (GENES, 1))) * DEPTH
    length = rng.integers(500, 5000, (GENES, 1))
    return long(
        rng.negative_binomial(20, 20 / (20 + mean)).astype(float),
        group=GROUP,
        depth=DEPTH,
        length=length,
        effective_length=length * rng.lognormal(0, 0.02, mean.shape),
    )


def p_values(model, data, offset=None, **options):
    formula = "y ~ group" + (f" + offset(log({offset}))" if offset else "")
    return model(data, formula, **KEYS, **options).tidy("group")["p_value"]


@pytest.mark.parametrize("model", MODELS)
def test_an_offset_that_is_constant_in_each_gene_is_normalised_too(model, data):
    np.testing.assert_allclose(p_values(model, data, "length"), p_values(model, data), rtol=1e-3)


@pytest.mark.parametrize("model", MODELS)
def test_so_it_is_with_null_counts_and_lazy_input(model, data):
    holes = data.with_columns(y=pl.when(pl.int_range(pl.len()) % 101 > 0).then("y"))
    assert (p_values(model, holes.lazy(), "length") < 0.05).mean() < 0.08


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("offset", ["effective_length", "depth"])
@pytest.mark.parametrize("method", ["tmm", "rle", "total"])
def test_a_named_method_applies_beside_an_offset_but_not_twice(model, data, offset, method):
    assert (p_values(model, data, offset, normalize=method) < 0.05).mean() < 0.1


@pytest.mark.parametrize("model", MODELS)
def test_an_offset_that_leaves_totals_apart_is_warned_of(model, data):
    spiked = data.with_columns(spike=1 + pl.col("sample").rank("dense") / 10_000)
    with pytest.warns(tg.TidygeneWarning, match="total counts (2.9|3|3.1) times apart") as caught:
        warned = p_values(model, spiked, "spike")
    assert len(caught) == 1
    assert warned.equals(p_values(model, spiked, "spike", normalize=None))
    assert (p_values(model, data, "depth") < 0.05).mean() < 0.08


@pytest.mark.parametrize("model", MODELS)
def test_effective_lengths_do_not_stand_for_depth(model, data):
    with pytest.warns(tg.TidygeneWarning, match="times apart, so they were normalised as well"):
        default = p_values(model, data, "effective_length")
    assert default.equals(p_values(model, data, "effective_length", normalize="tmm"))
    assert (default < 0.05).mean() < 0.08


def test_a_named_method_that_cannot_apply_is_an_error(data):
    with pytest.raises(tg.TidygeneError, match="without by="):
        tg.glm_nb(data.filter(gene=0), "y ~ group", normalize="tmm")
    with pytest.raises(tg.TidygeneError, match="needs sample="):
        tg.glm_nb(data, "y ~ group + offset(log(length))", by="gene")


@pytest.mark.parametrize("function", NORMALIZING)
def test_normalising_a_short_list_of_genes_warns_once_unless_asked_for(function, data):
    few = data.filter(pl.col("gene") < 100).with_columns(half=pl.col("gene") % 2)
    with pytest.warns(tg.TidygeneWarning, match="as few as 50 genes in 2 strata") as caught:
        function(few, within="half")
    assert len(caught) == 1
    function(few, normalize="tmm")


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_a_counters_summary_rows_are_all_listed(function, data, dtype):
    names = {"0": "__no_feature", "1": "__ambiguous", "2": "N_unmapped"}
    stacked = data.with_columns(pl.col("gene").cast(pl.String).replace(names).cast(dtype))
    with pytest.raises(tg.TidygeneError, match=r"3 summary rows.*no_feature.*ambiguous.*N_unm"):
        function(stacked.lazy())


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("name", ["FPKM", "rpkm", "tpm_unstranded", "logCPM"])
def test_a_response_named_for_a_rate_is_refused(function, data, name):
    with pytest.raises(tg.TidygeneError, match=f'"{name}" is named for a rate'):
        function(data.rename({"y": name}), name)


def test_counts_made_from_rates_are_accepted(data):
    for name in ("lengthScaledTPM", "length_scaled_tpm", "tpmt"):
        assert tg.library_sizes(data.rename({"y": name}), name, **KEYS).height == len(DEPTH)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_thousands_points_and_huge_values_are_refused(function, data):
    y = pl.col("y")
    with pytest.raises(tg.TidygeneError, match="thousands points"):
        function(data.with_columns(y=pl.when(y >= 1000).then(y / 1000).otherwise(y)))
    with pytest.raises(tg.TidygeneError, match=r"too large to be counts.*1e\+200 in 7\."):
        function(data.with_columns(y=pl.when(gene=7).then(1e200).otherwise(y)))


def test_shallow_estimated_counts_are_not_taken_for_thousands(data):
    shallow = data.with_columns(pl.col("y").clip(upper_bound=900))
    for share in (1, 0.2):
        extra = np.random.default_rng(0).random((2, data.height))
        estimated = shallow.with_columns(pl.col("y") + extra[0].round(3) * (extra[1] < share))
        assert tg.library_sizes(estimated, "y", **KEYS).height == len(DEPTH)


def test_thousands_points_in_one_sample_name_it(data):
    spoilt = (pl.col("y") >= 1000) & (pl.col("sample") == data["sample"][2])
    data = data.with_columns(y=pl.when(spoilt).then(pl.col("y") / 1000).otherwise("y"))
    with pytest.raises(tg.TidygeneError, match=f'1.52, in "?{data["sample"][2]}"?:'):
        tg.library_sizes(data, "y", **KEYS)


def test_an_expression_refuses_rates_and_huge_values_but_not_small_estimated_counts(data):
    def test(frame, y="y"):
        model = tg.expr.glm_nb(f"{y} ~ group + offset(log(depth))")
        return frame.group_by("gene").agg(model.anova(drop="group")).unnest("anova")

    estimated = data.filter(gene=0).with_columns(y=pl.Series([0.0, 2.5, 0.3, 7.1, 0, 12.2, 3, 1.5]))
    assert test(estimated)["status"].item() == "ok"
    with pytest.raises(tg.TidygeneError, match="named for a rate"):
        test(data.rename({"y": "FPKM"}), "FPKM")
    with pytest.raises(tg.TidygeneError, match="too large"):
        test(data.with_columns(pl.col("y") * 1e200))


@pytest.mark.parametrize("log", ["log2", "log10"])
def test_an_offset_must_be_a_natural_log(data, log):
    formula = f"y ~ group + offset({log}(depth))"
    for model in MODELS:
        with pytest.raises(tg.FormulaError, match="not a natural log"):
            model(data, formula, **KEYS)
    with pytest.raises(tg.FormulaError, match="not a natural log"):
        data.group_by("gene").agg(tg.expr.glm_nb(formula).glance())


def test_one_gene_without_an_offset_is_warned_of(data):
    gene = data.filter(gene=0)
    with pytest.warns(tg.TidygeneWarning, match="sequencing depth will pass for effects"):
        warned = tg.glm_nb(gene, "y ~ group").tidy()
    assert warned.equals(tg.glm_nb(gene, "y ~ group", normalize=None).tidy())
    assert tg.glm_nb(gene, "y ~ group + offset(log(depth))").tidy()["p_value"][1] > 0.05


def test_an_expression_warns_of_an_offset_that_is_not_depth(data):
    genes, formula = data.head(80).group_by("gene"), "y ~ group + offset(log(length))"
    with pytest.warns(tg.TidygeneWarning, match="same in every row"):
        genes.agg(tg.expr.glm_nb(formula).glance())
    genes.agg(tg.expr.glm_nb(formula, normalize=None).glance())
    genes.agg(tg.expr.glm_nb("y ~ group + offset(log(length)) + offset(log(depth))").glance())


def test_an_expression_warns_of_thousands_points(data):
    spoilt = data.with_columns(
        y=pl.when(pl.col("y") >= 1000).then(pl.col("y") / 1000).otherwise("y")
    )
    with pytest.warns(tg.TidygeneWarning, match="thousands points"):
        spoilt.group_by("gene").agg(tg.expr.glm_nb("y ~ group + offset(log(depth))").glance())


def test_the_log_of_zeros_advises_nulls_first(data):
    with pytest.raises(tg.TidygeneError, match=r"zeros null first.*log2\(x \+ 1\) only"):
        tg.lm(data, "log2(y) ~ group", **KEYS)


@pytest.mark.parametrize("dispersion", ["shared", "per_gene"])
def test_cooks_distance_grows_with_an_outlier(data, dispersion):
    row = data.with_row_index().filter(pl.col("y").is_between(100, 200))["index"][0]
    distances = []
    for times in (1, 5, 50, 5000):
        y = pl.when(pl.int_range(pl.len()) == row).then(pl.col("y") * times).otherwise("y")
        fit = tg.glm_nb(data.with_columns(y=y), "y ~ group", **KEYS, dispersion=dispersion)
        distances.append(fit.augment()[".cooksd"][row])
    assert distances == sorted(distances)
    assert distances[-1] > 10


def test_one_genes_cooks_distance_uses_the_dispersion_without_its_outlier():
    gene = pl.DataFrame({"group": GROUP, "y": [80, 9000, 130, 95, 210, 340, 150, 260]})
    clean = (
        tg.glm_nb(gene.filter(pl.col("y") < 9000), "y ~ group", normalize=None)
        .glance()["dispersion"]
        .item()
    )
    known = tg.glm_nb(gene, "y ~ group", dispersion=clean * 7 / 5, normalize=None).augment()[
        ".cooksd"
    ]
    for order in (slice(None), slice(None, None, -1)):
        found = tg.glm_nb(gene[order], "y ~ group", normalize=None).augment()[".cooksd"]
        assert found.to_list() == pytest.approx(known[order].to_list(), rel=1e-4)
