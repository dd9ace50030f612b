"""Draw a chart, and read back what it shows."""

import polars as pl
import pytest

import tidygene as tg

vl_convert = pytest.importorskip("vl_convert")

KEYS = {"by": "gene", "sample": "sample"}
NUMBER = pl.col("sample").rank("dense")


def rows(chart, layer=None):
    """The rows that a chart draws in one layer; by default its points."""
    (values,) = chart.to_dict()["datasets"].values()
    return pl.DataFrame([row for row in values if row.get("layer") == layer])


def notes(chart):
    return " ".join(chart.to_dict()["title"].get("subtitle", []))


def render(chart):
    return vl_convert.vegalite_to_svg(chart.to_dict(), allowed_base_urls=[])


def charts_of(fit, genes):
    table = fit.tidy()
    yield from (draw(table) for draw in (tg.plot.volcano, tg.plot.ma, tg.plot.p_values))
    yield from (draw(fit) for draw in (tg.plot.mean_variance, tg.plot.samples))
    yield from (draw(fit, genes) for draw in (tg.plot.genes, tg.plot.diagnostics, tg.plot.heatmap))
