"""Gene sets as people have them give the clean table, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from agreement import KEYS, assert_agree
from dense import long

import tidygene as tg

SETS = {"low": list(range(12)), "even": list(range(0, 60, 2)), "high": list(range(45, 70))}
LISTS = pl.DataFrame({"set": list(SETS), "gene": list(SETS.values())})
FRAME = LISTS.explode("gene")
TEXT = pl.col("gene").cast(pl.String)
DATA = long(np.random.default_rng(0).normal(size=(60, 6)), group=np.tile(["a", "b"], 3))
FORMS = {
    "mapping": SETS,
    "mapping of text": {name: set(map(str, genes)) for name, genes in SETS.items()},
    "mapping of arrays": {name: np.array(genes) for name, genes in SETS.items()},
    "mixed mapping": SETS | {"low": ["0", None, *range(1, 12)], "empty": []},
    "lists": LISTS,
    "lazy": FRAME.lazy(),
    "text": FRAME.with_columns(TEXT),
    "padded text": FRAME.with_columns(" " + TEXT + "\r"),
    "categorical": FRAME.with_columns(
        TEXT.cast(pl.Categorical), pl.col("set").cast(pl.Categorical)
    ),
    "floats from pandas": pd.DataFrame(FRAME.cast({"gene": float}).to_dict(as_series=False)),
    "decoupler": FRAME.select(source="set", target="gene", weight=1.0),
    "repeated and shuffled": pl.concat([FRAME, FRAME[:20]]).sample(
        fraction=1, shuffle=True, seed=0
    ),
    "blank rows": pl.concat([FRAME, FRAME.clear(2), FRAME[:1].select("set")], how="diagonal"),
}


def fit(data=DATA, by="gene"):
    return tg.lm(data, "y ~ group", **KEYS | {"by": by}).moderate()


@pytest.fixture(scope="module")
def clean():
    return fit().gene_sets(FRAME, "group")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_any_form_gives_the_clean_table(clean, form, dtype):
    table = fit(DATA.cast({"gene": dtype})).gene_sets(FORMS[form], "group")
    assert table.height == 3
    assert table.schema["leading"] == pl.List(dtype)
    assert_agree(table.cast({"leading": pl.List(pl.Int64)}), clean)


def test_size_counts_tested_genes_and_decides_which_sets_are_kept():
    fitted = fit(DATA.with_columns(y=pl.when(pl.col("gene") >= 3).then("y").otherwise(1.0)))

    def sizes(**limits):
        return dict(fitted.gene_sets(SETS, "group", **limits).select("set", "size").rows())

    assert sizes() == {"even": 28, "high": 15}
    assert sizes(min_size=9, max_size=15) == {"low": 9, "high": 15}


def test_any_by_column_can_be_the_key(clean):
    symbol = pl.format("G{}", "gene")
    fitted = fit(DATA.with_columns(symbol=symbol), by=["gene", "symbol"])
    symbols = FRAME.select("set", symbol=symbol)
    for sets in [
        FRAME,
        SETS,
        symbols,
        symbols.rename({"set": "source", "symbol": "target"}),
        {name: [f"G{gene}" for gene in genes] for name, genes in SETS.items()},
        FRAME.with_columns(symbol=symbol),
    ]:
        assert_agree(fitted.gene_sets(sets, "group"), clean.drop("leading"))
    assert fitted.gene_sets(symbols, "group")["leading"][0][0] == f"G{clean['leading'][0][0]}"


def test_a_column_called_gene_may_hold_the_symbols(clean):
    symbol = pl.format("G{}", "gene")
    fitted = fit(DATA.with_columns(symbol=symbol), by=["gene", "symbol"])
    assert_agree(fitted.gene_sets(FRAME.with_columns(symbol), "group"), clean.drop("leading"))


def test_every_probe_of_a_symbol_is_a_member():
    fitted = fit(
        DATA.with_columns(symbol=pl.format("G{}", pl.col("gene") // 2)), ["gene", "symbol"]
    )
    table = fitted.gene_sets({"low": [f"G{n}" for n in range(6)]}, "group")
    assert_agree(table, fit().gene_sets({"low": range(12)}, "group").drop("leading"))


@pytest.mark.parametrize("spelling", ["ENSG{}.4", "Ensg{}", "ENSMUSG{}"])
def test_ids_that_do_not_match_are_shown_from_both_sides(spelling):
    fitted = fit(DATA.with_columns(gene=pl.format(spelling, "gene")))
    sets = {"one": [spelling.format(59), *(f"ENSG{n}" for n in range(40))]}
    with pytest.raises(tg.DataError, match="Only 1 of the sets' 41 genes") as caught:
        fitted.gene_sets(sets, "group", min_size=1)
    assert '"ENSG0"' in str(caught.value) and f'"{spelling.format(0)}"' in str(caught.value)


def test_a_small_panel_matches_a_large_collection_and_one_set_a_large_study():
    assert fit().gene_sets({"large": range(30, 5000)}, "group")["size"].item() == 30
    assert fit().gene_sets({"small": [1, 2]}, "group", min_size=2)["size"].item() == 2


def test_negative_weights_are_not_ignored_in_silence():
    with pytest.warns(tg.TidygeneWarning, match="opposite signs"):
        fit().gene_sets(FRAME.with_columns(weight=pl.col("gene") - 5), "group")


@pytest.mark.parametrize(
    ("sets", "options", "words"),
    [
        ({}, {}, "sets are empty"),
        (FRAME.clear(), {}, "sets are empty"),
        ({"one": "TP53"}, {}, "must be a list of genes"),
        ({"one": [(1, 2)]}, {}, "must be text or an integer"),
        ({"one": [None]}, {}, "Only 0"),
        ("sets.gmt", {}, "GMT file"),
        ([1, 2, 3], {}, "or a mapping"),
        (FRAME.rename({"set": "pathway"}), {}, '"pathway"'),
        (FRAME.with_columns(set=pl.when(pl.col("gene") > 0).then("set")), {}, "is null beside 0"),
        (SETS, {"min_size": 50}, "The largest has 30"),
        (SETS, {"min_size": 0}, "min_size"),
        (SETS, {"max_size": 5}, "max_size"),
        (SETS, {"test": "gsea"}, "test must be"),
        (SETS, {"correlation": 0.01}, 'for test="camera"'),
        (SETS, {"test": "camera", "correlation": -1}, "from 0 to 1"),
        (SETS, {"test": "overlap", "alpha": 5}, "alpha"),
    ],
)
def test_refused(sets, options, words):
    with pytest.raises(tg.TidygeneError, match=words):
        fit().gene_sets(sets, "group", **options)


def test_one_model_has_no_sets():
    with pytest.raises(tg.ArgumentError, match="by="):
        tg.lm(DATA.filter(gene=0), "y ~ group").gene_sets(SETS, "group")


@pytest.mark.parametrize("test", ["fry", "camera"])
def test_correlation_is_not_estimated_from_rows_that_may_be_in_any_order(test):
    fitted = tg.lm(DATA, "y ~ group", by="gene")
    with pytest.raises(tg.ArgumentError, match="sample="):
        fitted.gene_sets(SETS, "group", test=test)
    assert fitted.gene_sets(SETS, "group", test="overlap").height == 3


def test_swapped_arguments_are_named():
    with pytest.raises(tg.ArgumentError, match="before the effect"):
        fit().gene_sets("group", SETS)


@pytest.mark.parametrize(("usual", "revised"), [("", ".2"), (".1", ".2"), (".1", "")])
def test_members_are_not_lost_to_version_suffixes_in_silence(usual, revised):
    suffix = pl.when(pl.col("gene") < 5).then(pl.lit(revised)).otherwise(pl.lit(usual))
    fitted = fit(DATA.with_columns(gene=pl.format("ENSG{}{}", "gene", suffix)))
    sets = FRAME.with_columns(gene=pl.format("ENSG{}" + usual, "gene"))
    with pytest.warns(tg.TidygeneWarning, match=f'miss 5 genes.*"ENSG0{revised}".*"ENSG0{usual}"'):
        fitted.gene_sets(sets, "group")


@pytest.mark.filterwarnings("error")
def test_a_dot_in_a_symbol_is_not_a_version():
    fitted = fit(DATA.with_columns(gene=pl.format("AC004556.{}", "gene")))
    sets = FRAME.with_columns(gene=pl.format("AC004556.{}", "gene"))
    assert fitted.gene_sets(sets, "group").height == 3
