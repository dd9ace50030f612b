"""A small clean study to spoil, and each way of fitting it behind one interface."""

import warnings
from contextlib import contextmanager, suppress

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import tidygene as tg
from tidygene.data.variables import covariate

SAMPLES = 18
MODELS = ["lm", "voom", "glm_nb", "expr.lm", "expr.glm_nb"]
every_model = pytest.mark.parametrize("model", MODELS)
frame_models = pytest.mark.parametrize("model", MODELS[:3])


def small_study(genes=40):
    """Counts ``y``. Only ``own`` differs between genes, and ``age`` is a function of ``stage``."""
    rng = np.random.default_rng(1)
    i = np.arange(SAMPLES)
    sheet = pl.DataFrame(
        {
            "sample": [f"s{n:02}" for n in i],
            "group": np.array(["a", "b", "c"])[i % 3],
            "sex": np.where((i % 2 == 0) ^ (i == 7), "f", "m"),
            "batch": i // 6 + 1,
            "stage": np.array(["early", "late", "mid", "old"])[i // 5],
            "age": np.array([2, 42, 16, 100])[i // 5],
            "x": rng.uniform(1, 3, SAMPLES).round(2),
        }
    )
    means = np.geomspace(100, 2000, genes).repeat(SAMPLES)
    return (
        pl.DataFrame({"gene": [f"g{n:02}" for n in range(genes)]})
        .join(sheet, how="cross", maintain_order="left_right")
        .with_columns(own=rng.normal(size=len(means)), y=rng.poisson(rng.gamma(8, means / 8)))
    )


def fit(model, data, formula, by="gene", sample="sample", **options):
    """Something with the verbs of a fit."""
    if model.startswith("expr."):
        if model == "expr.glm_nb":
            options.setdefault("normalize", None)
        return Grouped(
            with_declared_levels(data, by),
            by,
            getattr(tg.expr, model.removeprefix("expr."))(formula, **options),
        )
    return getattr(tg, model)(data, formula, by=by, sample=sample, **options)


def with_declared_levels(data, by):
    """Clean words as Enums, with which expressions have the labels of the frame verbs."""
    data = data.lazy().collect()
    for column in data.drop(by).select(cs.string(include_categorical=True)):
        if not column.cast(pl.String).str.contains(r"^\d").any():
            with suppress(tg.TidygeneError):  # spoilt text is left for the expression to refuse
                dtype = pl.Enum(covariate(column, discrete=False).levels)
                data = data.with_columns(column.cast(pl.String).cast(dtype))
    return data


class Grouped:
    """A model's expressions, run for each gene and flattened like a fit's tables."""

    def __init__(self, data, by, model):
        self.groups, self.model = data.lazy().group_by(by, maintain_order=True), model

    def __getattr__(self, verb):
        def run(*arguments, **options):
            result = getattr(self.model, verb)(*arguments, **options)
            table = self.groups.agg(result.alias("result")).collect()
            nested = table.schema["result"] == pl.List
            return (table.explode("result") if nested else table).unnest("result")

        return run


def labels(table):
    return table["term"].unique(maintain_order=True).to_list()


def least_squares(data, *columns):
    """numpy's coefficients, genes × columns, for expressions that are the same for every gene."""
    design = data.head(SAMPLES).with_columns(
        (pl.lit(1.0) * column).alias(f"column {i}") for i, column in enumerate(columns)
    )
    x, y = design[:, -len(columns) :].to_numpy(), data["y"].to_numpy().reshape(-1, SAMPLES)
    return np.linalg.lstsq(x, y.T)[0].T


@contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tg.TidygeneWarning)
        yield
