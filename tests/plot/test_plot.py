"""Charts show the right numbers, stay small, and render whatever the names."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from charts import KEYS, NUMBER, charts_of, notes, render, rows

import tidygene as tg

alt = pytest.importorskip("altair")


@pytest.fixture(scope="module")
def data():
    return tg.datasets.simulate(60, 12, missing=0.05)


@pytest.fixture(scope="module")
def fit(data):
    return tg.lm(data, "expression ~ age + group", **KEYS).moderate(trend=True)


@pytest.fixture(scope="module")
def counts():
    return tg.datasets.simulate_counts(80, 12).with_columns(
        pl.col("gene").rank("dense"), tissue=NUMBER % 2
    )


@pytest.mark.parametrize(
    ("model", "options"),
    [(tg.voom, {"within": "tissue"}), (tg.glm_nb, {}), (tg.glm_nb, {"dispersion": "per_gene"})],
)
def test_count_fits_with_integer_genes(counts, model, options):
    fit = model(counts, "count ~ group", **KEYS, **options)
    extra = tg.plot.shrinkage(fit.moderate()) if model is tg.voom else tg.plot.dispersion(fit)
    for chart in [*charts_of(fit, [3, 1]), extra]:
        assert rows(chart).height


def test_awkward_names_stay_text(data):
    gene, group, hostile = "a.b[0]", 'it\'s "x" \\', "</script><b>"
    data = data.with_columns(
        pl.col("gene").replace(data["gene"][0], hostile),
        group=hostile + pl.col("group"),
        part=NUMBER % 2,
    ).rename({"gene": gene, "group": group, "part": "cell.type", "sample": ".fitted"})
    fit = tg.lm(data, f"expression ~ `{group}`", by=gene, sample=".fitted", within="cell.type")
    for chart in charts_of(fit.moderate(), [hostile]):
        assert "</script><b>" not in chart.to_html()
        picture = render(chart)
        assert "<b>" not in picture
        assert "&lt;b&gt;" in picture or "Mean and variance" in picture


def test_genes_and_diagnostics_agree_with_augment(fit, data):
    gene = data.filter(pl.col("expression").is_null())["gene"][0]
    expected = fit.augment().filter(gene=gene).drop_nulls("expression")
    chart = tg.plot.genes(fit, gene)
    assert "Not shown" in notes(chart)
    assert rows(chart).select("sample", "color").rows() == expected.select("sample", "group").rows()
    for field, column in {"x": "age", "value": "expression", "fitted": ".fitted"}.items():
        np.testing.assert_allclose(rows(chart)[field], expected[column], rtol=1e-5)
    drawn = rows(tg.plot.diagnostics(fit, gene))
    for field in ("std_resid", "hat", "cooksd"):
        np.testing.assert_allclose(drawn[field], expected[f".{field}"], rtol=1e-5)


def test_shrinkage_agrees_with_glance(fit):
    drawn = rows(tg.plot.shrinkage(fit)).select("x", "y")
    np.testing.assert_allclose(drawn, fit.glance().select("sigma", "sigma_moderated"), rtol=1e-5)


def test_samples_shows_components_and_weights():
    data = tg.datasets.simulate(50, 8)
    fit = tg.lm(data, "expression ~ group", **KEYS, sample_weights=True)
    drawn = rows(tg.plot.samples(fit, color="age"))
    values = data["expression"].to_numpy().reshape(50, 8).T
    left, singular, _ = np.linalg.svd(values - values.mean(axis=0))
    np.testing.assert_allclose(drawn["pc1"].abs(), abs(left[:, 0]) * singular[0], rtol=1e-5)
    np.testing.assert_allclose(drawn["weight"], fit.samples()["weight"], rtol=1e-5)
    assert drawn["color"].to_list() == data["age"].head(8).to_list()


def test_heatmap_puts_each_value_in_its_cell(fit, data):
    genes = data["gene"].unique().sort(descending=True).head(9)
    drawn = rows(tg.plot.heatmap(fit, genes, color="age", scale=False))
    centered = pl.col("expression") - pl.mean("expression").over("gene")
    both = drawn.join(data.with_columns(centered), on=["gene", "sample"])
    assert both.height == 9 * 12
    np.testing.assert_allclose(both["value"], both["expression"], atol=1e-3)


@pytest.mark.parametrize("dtype", [pl.String, pl.Float64])
def test_columns_outside_the_formula_may_have_nulls(data, dtype):
    data = data.with_columns(extra=pl.when(NUMBER > 1).then(NUMBER % 3).cast(dtype))
    fit = tg.lm(data.fill_null(0).with_columns(data["extra"]), "expression ~ age", **KEYS)
    for chart in (
        tg.plot.samples(fit, color="extra"),
        tg.plot.genes(fit, data.head(1), color="extra"),
    ):
        points = render(chart).split("mark-symbol role-mark")[1].split("</g>")[0]
        assert points.count("<path") == 12
    assert rows(tg.plot.genes(fit, data.head(1), x="extra")).height >= 11


def test_several_gene_keys_are_not_strata(data):
    number = pl.col("gene").rank("dense")
    data = data.with_columns(family=number // 3, probe=number % 3, tissue=NUMBER % 2)
    fit = tg.lm(
        data, "expression ~ group", by=["family", "probe"], sample="sample", within="tissue"
    )
    drawn = rows(tg.plot.volcano(fit.tidy()))
    assert set(drawn["panel"]) == {"0 / group[T.treated]", "1 / group[T.treated]"}
    assert "2 / 1" in drawn["gene"]
    for genes in [(2, 1), [(2, 1)], fit.glance().filter(family=2, probe=1)]:
        assert set(rows(tg.plot.genes(fit, genes))["gene"]) == {"2 / 1"}


def test_points_are_named_by_a_joined_column(fit):
    table = fit.tidy("group").sort("p_value")
    first, second = table["gene"][:2]
    table = table.join(pl.DataFrame({"gene": [first], "symbol": ["Nrl"]}), on="gene", how="left")
    for draw in (tg.plot.volcano, tg.plot.ma):
        chart = draw(table, by="symbol", alpha=1, label=2)
        assert rows(chart, "names")["name"].to_list() == ["Nrl", second]
        assert f"{first} / Nrl" in rows(chart)["gene"]


def test_either_key_names_a_gene(data):
    number = pl.col("gene").rank("dense")
    data = data.with_columns(
        gene=pl.format("ENSMUSG0000000000000000000000{}", number),
        symbol=pl.format("Rho{}", number.clip(2)),
    )
    fit = tg.lm(data, "expression ~ group", by=["gene", "symbol"], sample="sample")
    gene = data.filter(symbol="Rho7")["gene"][0]
    for genes in ("Rho7", [gene], (gene, "Rho7"), pl.DataFrame({"symbol": ["Rho7"]})):
        assert set(rows(tg.plot.genes(fit, genes))["gene"]) == {f"{gene} / Rho7"}
    picture = render(tg.plot.heatmap(fit, ["Rho7", "Rho2"]))
    assert "3 genes" in picture
    assert f">{gene} / Rho7<" in picture
    names = rows(tg.plot.volcano(fit.tidy(), alpha=1), "names")["name"]
    assert names.str.starts_with("Rho").all()


def test_genes_may_be_any_kind_of_table(fit):
    top = fit.glance().select("gene", "sigma").head(2)
    frame = pd.DataFrame(top.to_dict(as_series=False))
    for genes in (frame, frame.set_index("gene"), frame["gene"], top.lazy()):
        assert set(rows(tg.plot.genes(fit, genes))["gene"]) == set(top["gene"])


def test_many_levels_have_their_own_colours_and_shapes(fit, data):
    chart = tg.plot.samples(fit, color="sample")
    encoding = chart.to_dict()["layer"][0]["encoding"]
    assert len(set(encoding["color"]["scale"]["range"])) == 12
    assert encoding["shape"]["field"] == "color"
    assert "viridis" not in tg.plot.heatmap(fit, data.head(1), color="sample").to_json()


def test_each_panel_counts_its_own_genes():
    table = pl.DataFrame(
        {"gene": list("abab"), "term": list("xxyy"), "estimate": [1, 2, -1, 1]}
    ).with_columns(p_value=pl.Series([0.01, 0.01, 0.01, 0.5]))
    tallies = rows(tg.plot.volcano(table), "tallies").select("panel", "tally")
    assert tallies.rows() == [("x", "2 up and 0 down of 2"), ("y", "0 up and 1 down of 2")]
    assert "2 up and 0 down" in notes(tg.plot.volcano(table.head(2)))


def test_names_move_to_where_there_is_room():
    table = pl.DataFrame(
        {
            "gene": ["top", "38833_at", "38096_f_at", "40688_at", "neighbour"],
            "estimate": [3.5, -2.9, -4.2, 1.3, 2.3],
            "p_value": [1e-50, 1e-37, 1e-36, 1e-24, 2e-24],
        }
    )
    names = rows(tg.plot.volcano(table, label=4), "names")
    assert names["name"].to_list() == table["gene"][:4].to_list()
    assert 'stroke="white"' in render(tg.plot.volcano(table))


@pytest.mark.parametrize("formula", ["1", "group", "poly(age, 2)", "group + offset(age)"])
def test_one_model(data, formula):
    fit = tg.lm(data.head(12).drop_nulls(), f"expression ~ {formula}")
    for chart in (tg.plot.genes(fit), tg.plot.diagnostics(fit), tg.plot.volcano(fit.tidy())):
        assert rows(chart).height


def test_covariates_that_vary_by_gene(data):
    data = data.drop_nulls().sample(fraction=1, shuffle=True, seed=1)
    gene = data["gene"][0]
    chart = tg.plot.genes(tg.lm(data, "expression ~ age + group", by="gene"), gene)
    expected = data.filter(gene=gene).select("age", "group")
    assert sorted(rows(chart).select("x", "color").rows()) == sorted(expected.rows())
    assert "Not shown" not in notes(chart)


def test_zero_and_null_p_values():
    table = pl.DataFrame(
        {"gene": ["a", "b", "c"], "estimate": [2, -1, None], "p_value": [0, 1e-9, None]},
        strict=False,
    )
    chart = tg.plot.volcano(table)
    assert rows(chart).sort("minus_log10_p")["gene"].to_list() == ["b", "a"]
    assert "1 p-value of 0" in notes(chart)
    assert "Not shown: 1 row" in notes(chart)
    assert rows(tg.plot.p_values(table))["genes"].sum() == 2


@pytest.mark.parametrize("formula", ["group", "group * age"])
def test_many_genes_are_thinned_but_the_top_stay(formula):
    data = tg.datasets.simulate(60_000, 8).with_columns(gene="a long name " * 4 + pl.col("gene"))
    table = (
        tg.lm(data, f"expression ~ {formula}", **KEYS).tidy().filter(pl.col("term") != "Intercept")
    )
    before = (alt.data_transformers.active, dict(alt.data_transformers.options), alt.theme.active)
    chart = tg.plot.volcano(table)
    assert len(chart.to_json()) < 2_000_000
    assert "Thinned" in notes(chart)
    top = table.sort("p_value").group_by("term").head(100)
    assert set(top.select("term", "gene").rows()) <= set(rows(chart).select("panel", "gene").rows())
    assert before == (alt.data_transformers.active, alt.data_transformers.options, alt.theme.active)


def test_charts_can_be_extended_and_saved(fit, tmp_path):
    rule = alt.Chart(pl.DataFrame({"at": [1.0]})).mark_rule().encode(x="at")
    chart = (tg.plot.volcano(fit.tidy("group")) + rule).properties(width=200).interactive()
    chart.save(tmp_path / "chart.png")
    chart.save(tmp_path / "chart.html", inline=True)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert 'src="http' not in (tmp_path / "chart.html").read_text(encoding="utf-8")
    render(tg.plot.ma(fit.tidy()).interactive().properties(title="Mine"))
    render(tg.plot.diagnostics(fit, fit.glance().head(1)).interactive())


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit, data: tg.plot.volcano(fit), "not a fit"),
        (lambda fit, data: tg.plot.volcano(data), 'no column "p_value"'),
        (lambda fit, data: tg.plot.volcano(fit.anova()), "p_values"),
        (lambda fit, data: tg.plot.volcano(fit.tidy().clear()), "no rows"),
        (lambda fit, data: tg.plot.volcano(fit.tidy(), alpha=5), "alpha"),
        (lambda fit, data: tg.plot.ma(fit.tidy(), label="gene"), "by='gene'"),
        (lambda fit, data: tg.plot.ma(fit.tidy(), by="symbol"), "symbol"),
        (lambda fit, data: tg.plot.p_values(fit.tidy().with_columns(p_value=2)), "between"),
        (lambda fit, data: tg.plot.p_values(fit.tidy().with_columns(p_value=None)), "No row"),
        (lambda fit, data: tg.plot.samples(fit.tidy()), "result of tg.pca"),
        (lambda fit, data: tg.plot.samples(fit, color="expression"), "varies"),
        (lambda fit, data: tg.plot.samples(tg.lm(data, "expression ~ 1")), "sample="),
        (lambda fit, data: tg.plot.shrinkage(tg.lm(data, "expression ~ 1")), "moderate"),
        (lambda fit, data: tg.plot.dispersion(fit), "glm_nb"),
        (lambda fit, data: tg.plot.genes(fit), "Name the genes"),
        (lambda fit, data: tg.plot.genes(fit, []), "no genes"),
        (lambda fit, data: tg.plot.genes(fit, data["gene"][0] + "x"), "Did you mean"),
        (lambda fit, data: tg.plot.genes(fit, data.head(1), x="aeg"), 'mean "age"'),
    ],
)
def test_wrong_input(fit, data, draw, message):
    with pytest.raises(tg.TidygeneError, match=message):
        draw(fit, data)


def test_altair_is_optional():
    code = """
import sys
import tidygene as tg
assert "altair" not in sys.modules
sys.modules["altair"] = None
try:
    tg.plot.samples(tg.lm(tg.datasets.simulate(9), "expression ~ 1", by="gene", sample="sample"))
except tg.TidygeneError as error:
    print(error)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "pip install altair vl-convert-python" in result.stdout


def test_charts_know_no_family_and_no_private_field():
    for path in Path(tg.plot.__file__).parent.rglob("*.py"):
        code = path.read_text(encoding="utf-8")
        assert not re.search(r"models\.(linear|counts|mixed)", code), path
        assert not re.search(r"\b(fit|view|stratum|s)\._", code), path


def test_strata_keep_their_own_samples_and_levels(data):
    data = data.with_columns(part=NUMBER > 6, batch=pl.format("b{}", (NUMBER - 1) // 3))
    fit = tg.lm(data, "expression ~ batch", **KEYS, within="part")
    expected = set(data.select("sample", "batch").rows())
    for drawn in (rows(tg.plot.samples(fit)), rows(tg.plot.heatmap(fit, data.head(1)), "strip0")):
        assert set(drawn.select("sample", "color").rows()) == expected
    assert set(rows(tg.plot.genes(fit, data.head(36))).select("sample", "x").rows()) == expected
