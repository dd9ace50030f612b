"""A fit prints what was done."""

import polars as pl
import pytest

import tidygene as tg
from tidygene.execution.passes import Passes

KEYS = {"by": "gene", "sample": "sample"}
NUMBER = pl.col("sample").rank("dense")


def printed(fit):
    """The text, without its line breaks."""
    return " ".join(repr(fit).split())


@pytest.fixture(scope="module")
def data():
    return tg.datasets.simulate(40, 12, donors=6, correlation=0.5)


def test_says_how_each_variable_was_coded(data):
    data = data.with_columns(batch=NUMBER % 3 + 1, copies=pl.int_range(pl.len()) * 7 % 5)
    text = printed(tg.lm(data, "expression ~ group + batch + copies", **KEYS))
    assert "expression ~ group + batch + copies" in text
    assert '40 genes ("gene"), 12 samples ("sample"), 4 coefficients' in text
    assert 'group: factor with baseline "control", then "treated"' in text
    assert "batch: numeric (a slope) copies: numeric (a slope); varies by gene" in text
    assert "Left out" not in text
    assert text.endswith("40 ok")


def test_says_what_was_left_out(data):
    first = data["gene"][0]
    data = data.with_columns(
        pl.when(NUMBER > 1).then("age"), pl.when(pl.col("gene") != first).then("expression")
    )
    with pytest.warns(tg.TidygeneWarning):
        text = printed(tg.lm(data, "expression ~ age", **KEYS))
    assert f'1 sample with a null in "age": "{data["sample"][0]}"' in text
    assert "11 of 440 values" in text
    assert "39 ok, 1 no_data" in text


def test_names_a_sample_with_no_values():
    data = tg.datasets.simulate(1500, 8, missing=0.2)
    late = (NUMBER == 2) & (pl.col("gene").rank("dense") < 1400)
    data = data.with_columns(
        pl.when((NUMBER != 3) & ~late).then("expression"), pl.when(NUMBER > 1).then("age")
    )
    with pytest.warns(tg.TidygeneWarning):
        fit = tg.lm(data, "expression ~ age", **KEYS)
    assert f'1 sample with no values: "{data["sample"][2]}"' in printed(fit)


def test_says_what_the_genes_share(data):
    fit = tg.lm(data, "expression ~ group", **KEYS, block="donor", sample_weights=True).moderate()
    prior, text = fit.prior().row(0, named=True), printed(fit)
    assert f'"donor": 6 blocks, correlation {prior["correlation"]:.3g}' in text
    assert f"{prior['df_prior']:.3g} df, sigma {prior['sigma_prior']:.3g}" in text
    assert f'lowest for "{fit.samples().sort("weight")["sample"][0]}"' in text


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (tg.voom, {"normalize": "rle"}, ["voom", "RLE", "mean-variance trend"]),
        (tg.glm_nb, {}, ["negative binomial", "TMM", "shared", "Prior"]),
        (tg.glm_nb, {"dispersion": 0.1, "normalize": None}, ["known: 0.1", "Normalisation none"]),
        (tg.glm_nb, {"dispersion": "per_gene"}, ["for each gene; median"]),
    ],
)
def test_count_models(model, options, words):
    text = printed(model(tg.datasets.simulate_counts(100), "count ~ group", **KEYS, **options))
    assert [word for word in words if word not in text] == []


def test_one_model(data):
    assert "one model, 12 rows" in printed(tg.lm(data.head(12), "expression ~ 1"))


def test_stays_short_with_many_strata_and_levels():
    data = tg.datasets.simulate(3, 1000, donors=500)
    assert len(repr(tg.lm(data, "expression ~ donor", **KEYS))) < 600
    data = data.with_columns(tissue=NUMBER % 30).filter(
        (pl.col("tissue") > 0) | (pl.col("group") == "control")
    )
    with pytest.warns(tg.TidygeneWarning):
        fit = tg.lm(data, "expression ~ group", **KEYS, within="tissue")
    assert len(repr(fit).splitlines()) < 12
    assert "1 stratum that could not be fitted: 0" in printed(fit)
    assert "87 ok, 3 no_design" in printed(fit)


def test_reads_no_data(data, monkeypatch):
    fit = tg.lm(data, "expression ~ group", **KEYS).moderate()
    monkeypatch.delattr(Passes, "_run")
    assert "moderated" in repr(fit)
    assert "moderated" in fit._repr_html_()


def test_html_escapes_the_users_text(data):
    data = data.with_columns(group="<b>" + pl.col("group"), tissue=pl.lit("<script>"))
    data = data.rename({"group": "<i>", "gene": "<u>"})
    fit = tg.lm(data, "expression ~ `<i>`", by="<u>", sample="sample", within="tissue")
    html = fit._repr_html_()
    for tag in ("b", "i", "u", "script"):
        assert f"<{tag}>" not in html
        assert f"&lt;{tag}&gt;" in html
