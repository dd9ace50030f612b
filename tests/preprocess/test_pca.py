"""Principal components, and how far they follow the samples' variables."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from agreement import KEYS, assert_agree, assert_values
from r.inputs import GENE, SAMPLE, arrays, counts
from r.tables import from_r

import tidygene as tg


@pytest.fixture(scope="module")
def scores():
    return tg.pca(arrays(), "expression", 3, 100, **KEYS)


def test_components_equal_prcomps(scores):
    assert_agree(scores.with_columns(cs.starts_with("PC").abs()), from_r("pca"))
    assert all(scores[name].max() == scores[name].abs().max() for name in ("PC1", "PC2", "PC3"))


def test_only_the_samples_own_columns_are_kept(scores):
    variables = [name for name in arrays().columns if name not in ("gene", "expression", "w")]
    assert scores.columns[: len(variables)] == variables
    assert scores.select(variables).equals(arrays().filter(GENE == 0).select(variables))


@pytest.mark.parametrize(("genes", "samples", "exist"), [(50, 4, 3), (2, 20, 2), (4, 300, 4)])
def test_all_the_components_that_exist_give_back_the_distances(genes, samples, exist):
    data = tg.datasets.simulate(genes, samples)
    table = tg.pca(data, "expression", genes=None, **KEYS)
    points = table.select(cs.matches(r"^PC\d$")).to_numpy()
    values = data["expression"].to_numpy().reshape(genes, samples).T
    assert points.shape[1] == exist
    assert sum(table.select(cs.ends_with("_share")).row(0)) == pytest.approx(1)
    np.testing.assert_allclose(
        *(np.linalg.norm(x - x[0], axis=1) for x in (points, values)), atol=1e-10
    )


def test_many_samples_and_genes_are_multiplied_in_pieces():
    data = tg.datasets.simulate(2000, 150)
    values = data["expression"].to_numpy().reshape(2000, 150)
    squares = np.linalg.svdvals(values - values.mean(axis=1, keepdims=True)) ** 2
    shares = tg.pca(data, "expression", genes=None, **KEYS).select(cs.ends_with("_share")).row(0)
    assert shares == pytest.approx(squares[:5] / squares.sum())


def test_a_sample_with_many_gaps_stays_with_its_group():
    data = tg.datasets.simulate(400, 12, changed=0.5)
    gaps = ((SAMPLE == 0) & (GENE % 3 > 0)) | ((SAMPLE + GENE) % 11 == 0)
    holed = data.with_columns(expression=pl.when(~gaps).then("expression"))
    whole, filled = (tg.pca(frame, "expression", 2, **KEYS) for frame in (data, holed))
    kept = filled["PC1"].abs() / whole["PC1"].abs()
    assert kept[0] > 0.75  # filling in the genes' means would leave it at a third
    assert kept[1:].is_between(0.9, 1.1).all()
    assert filled["PC1_share"][0] == pytest.approx(whole["PC1_share"][0], abs=0.03)
    assert_agree(tg.pca(holed.drop_nulls(), "expression", 2, **KEYS), filled, on=["sample"])


def test_a_sample_or_stratum_with_too_little_gets_nulls():
    data = tg.datasets.simulate(30, 8).with_columns(
        tissue=pl.when(SAMPLE < 7).then(pl.lit("liver")).otherwise(pl.lit("lung")),
        expression=pl.when(SAMPLE > 0).then("expression"),
    )
    with pytest.warns(tg.TidygeneWarning, match='"lung". No gene varies'):
        table = tg.pca(data, "expression", within="tissue", **KEYS)
    assert table["PC1"].is_null().arg_true().to_list() == [0, 7]


def test_bad_input_is_named():
    with pytest.warns(tg.TidygeneWarning, match="raw counts"):
        tg.pca(counts(), "count", **KEYS)
    with pytest.raises(tg.DataError, match='"PC1" has the name of a result'):
        tg.pca(arrays().with_columns(PC1=1), "expression", **KEYS)
    with pytest.raises(tg.ArgumentError, match="components"):
        tg.pca(arrays(), "expression", 0, **KEYS)
    with pytest.raises(tg.DataError, match=r"tg\.pca"):
        tg.explain_components(arrays())


@pytest.mark.parametrize(
    ("variable", "term"), [("batch", "batch"), ("age", "age"), ("plate", "C(plate)")]
)
def test_each_row_is_one_regression(scores, variable, term):
    scores = scores.with_columns(plate=pl.int_range(pl.len()) % 4)
    row = tg.explain_components(scores).filter(component="PC2", variable=variable)
    expected = tg.lm(scores.drop_nulls(variable), f"PC2 ~ {term}").glance()
    assert_values(row, expected.select("r_squared", "adj_r_squared", "p_value").to_dict())
    assert row["coding"][0] == ("slope" if variable == "age" else "factor")


def test_the_strongest_variable_is_first_and_untestable_ones_are_left_out(scores):
    table = tg.explain_components(scores.with_columns(lab=pl.lit("one")))
    assert table.row(0)[:3] == ("PC1", scores["PC1_share"][0], "lineage")
    assert not {"sample", "lab"} & set(table["variable"])
    assert tg.explain_components(scores, "sample")["p_value"].to_list() == [None] * 3


def test_strata_are_found_even_when_alike_or_filtered():
    alike = pl.concat(arrays().with_columns(tissue=pl.lit(name)) for name in "ab")
    table = tg.explain_components(tg.pca(alike, "expression", 1, within="tissue", **KEYS), "sex")
    assert table["tissue"].to_list() == ["a", "b"]
    scores = tg.pca(arrays(), "expression", 1, within="batch", **KEYS)
    assert tg.explain_components(scores.filter(pl.col("age") > 20), "age")["batch"].len() == 3
    # Two keys of one sample are not a stratum and a sample.
    scores = tg.pca(arrays(), "expression", 1, by="gene", sample=["batch", "sample"])
    assert tg.explain_components(scores, "batch")["df"].to_list() == [2]


@pytest.mark.parametrize("within", [None, "lineage"])
def test_a_sheet_explains_hidden_factors_as_if_joined(within):
    hidden = tg.hidden_factors(arrays(), "expression ~ 1", 1, within=within, **KEYS)
    sheet = arrays().select("sample", "lineage", "age").unique().sort("age")
    joined = hidden.join(sheet, on=hidden.columns[:-1], maintain_order="left")
    assert_agree(tg.explain_components(hidden, sheet=sheet), tg.explain_components(joined))
    with pytest.raises(tg.DataError, match=r"no variable to test.*sheet="):
        tg.explain_components(hidden)


def test_a_sheet_may_repeat_the_scores_variables_but_not_contradict_them(scores):
    sheet = scores.select("sample", "age").reverse()
    assert tg.explain_components(scores, sheet=sheet).equals(tg.explain_components(scores))
    with pytest.raises(tg.DataError, match='differ in the column "age"'):
        tg.explain_components(scores, sheet=sheet.with_columns(pl.col("age") + 1))
    with pytest.raises(tg.DataError, match="no row for 1 sample"):
        tg.explain_components(scores, sheet=sheet[1:])


def test_raw_counts_are_sent_to_vst():
    with pytest.warns(tg.TidygeneWarning, match=r"For counts, use tg\.vst"):
        tg.pca(counts(), "count", **KEYS)
