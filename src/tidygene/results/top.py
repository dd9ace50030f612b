"""The table that people report: each effect's best genes, with what is compared in words."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tidygene.data.stratum import StratumData
from tidygene.design.contrasts import Contrast
from tidygene.design.wording import in_words
from tidygene.engine.adjust import adjust
from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.parallel import on_threads
from tidygene.results import tables
from tidygene.results.estimates import SHRUNKEN, estimate_columns, reported_names
from tidygene.results.inference import Options
from tidygene.results.protocol import StratumFit
from tidygene.results.tables import Columns


def top_columns(
    stratum: StratumFit, found: dict[str, Contrast | None], options: Options
) -> Columns:
    """Estimate contrasts, and say in words what each compares."""
    words = [None if each is None else in_words(stratum.design, each) for each in found.values()]
    return estimate_columns(stratum, found, options) | {"comparison": np.array(words, object)}


def top_table(
    n: int | None, alpha: float | None, data: StratumData, labels: Sequence[str], columns: Columns
) -> pl.DataFrame:
    """Make rows for the best genes of each label in turn. The other genes' rows are never built."""
    shape = len(labels), data.genes.height
    # A stratum that could not be fitted has nothing but a status.
    p_value, statistic = (
        np.broadcast_to(columns.get(name, np.nan), shape) for name in ("p_value", "statistic")
    )

    def best(label: int) -> tuple[IntArray, FloatArray]:
        adjusted = adjust(p_value[label], "BH")
        genes = _ranked(p_value[label], statistic[label], n)
        genes = genes if alpha is None else genes[adjusted[genes] < alpha]
        return genes, adjusted[genes]

    ranked = on_threads(best, range(len(labels)), p_value.size > tables.WORTH_THREADS)
    gene, p_adjusted = map(np.concatenate, zip(*ranked, strict=True))
    label = np.arange(len(labels)).repeat([len(genes) for genes, _ in ranked])
    words = columns["comparison"].tolist() if "comparison" in columns else [None] * len(labels)
    names = [*reported_names(columns), "mean_expression", "p_value", "p_adjusted", "status"]
    built = [
        pl.Series("term", labels, pl.String).gather(label),
        pl.Series("comparison", words, pl.String).gather(label),
    ]
    for name in (*names, *SHRUNKEN):
        if name in columns:
            built.append(tables.series(name, np.broadcast_to(columns[name], shape)[label, gene]))
        elif name == "p_adjusted":
            built.append(tables.series(name, p_adjusted))
    return tables.keyed([*tables.stratum_keys(data, len(gene)), *data.genes[gene]], built)


def _ranked(p_value: FloatArray, statistic: FloatArray, n: int | None) -> IntArray:
    """Order the best ``n`` genes by p-value, with untested ones last."""
    # p-values that underflow to zero are told apart by their statistics.
    key = np.where(p_value == 0, -abs(statistic), np.nan_to_num(p_value, nan=2))
    if n is None or n >= len(key):
        return np.argsort(key, kind="stable")
    candidates = np.flatnonzero(key <= np.partition(key, n - 1)[n - 1])
    return candidates[np.argsort(key[candidates], kind="stable")][:n]
