"""Refuse values that are not counts, and rows that are not genes."""

import re

import numpy as np
import polars as pl

from tidygene.data.roles import GROUP, list_keys, pick
from tidygene.data.scales import LARGEST_LOG
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.errors import DataError, quote
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Formula

_LARGEST_COUNT = 1e15
_RATE = re.compile(r"(?i)(^|[^a-z]|log)(fpkm|rpkm|tpm|cpm)s?($|[^a-z])")


def check_response_name(formula: Formula) -> None:
    """Refuse a response that is named for a rate, such as FPKM, whatever its values."""
    assert formula.response is not None
    name, *others = formula.response.variables
    # A rate times a size is a count again, and so is tximport's "length_scaled_tpm".
    if not others and _RATE.search(name) and not re.search("(?i)count|scaled", name):
        raise DataError(
            f"The response {quote(name)} is named for a rate (FPKM, RPKM, TPM or CPM), not a "
            "count. Use raw or estimated counts, or take logs and use tg.lm with "
            "moderate(trend=True). If the column does hold counts, rename it."
        )


def refuse_huge(genes: pl.DataFrame, largest: FloatArray) -> None:
    """Refuse genes whose ``largest`` value is beyond any count."""
    if (huge := largest > _LARGEST_COUNT).any():
        where = f" in {list_keys(genes.filter(huge))}" if genes.columns not in ([], [GROUP]) else ""
        raise DataError(
            f"These are too large to be counts: they reach {largest.max():.3g}{where}. Check for "
            "a code that stands for a missing value, or for 2^x of values that were not logs."
        )


def check_fractional(passes: Passes, largest: FloatArray, sizes: FloatArray) -> None:
    """Tell estimated counts from logs, rates and misread numbers, by samples' maxima and sums."""
    if largest.max() <= LARGEST_LOG:
        raise DataError(
            "These look like log values, not counts: they are fractional, and none is above "
            f"{largest.max():.3g}. Count models need raw or estimated counts. For log values, use "
            "tg.lm."
        )
    if np.allclose(sizes, 1e6, rtol=0.05):
        raise DataError(
            "These look like CPM or TPM, not counts: they are fractional, and sum to about a "
            "million in every sample. Use raw or estimated counts, or take logs and use tg.lm "
            "with moderate(trend=True)."
        )
    if (suspects := largest < 1_000).any():
        _refuse_thousands_points(passes, suspects)


def _refuse_thousands_points(passes: Passes, suspects: BoolArray) -> None:
    """Judge the samples in which no value reaches 1,000, singly and then together."""
    tallies = passes.map(_tally_fractions).sum(axis=-1)
    spoilt = suspects & _like_thousands(*tallies)
    if not spoilt.any() and _like_thousands(*tallies[:, suspects].sum(axis=1)):
        spoilt = suspects
    if spoilt.any():
        samples = pick(passes.data.sheet.table, passes.sample_keys).filter(spoilt)
        raise DataError(
            "Counts seem to have been saved with thousands points, so that 1.520 was read as 1.52"
            f"{f', in {list_keys(samples)}' if samples.width else ''}: none reaches 1,000, the "
            "large ones are whole numbers, and the fractional ones are small. Read the column as "
            'text, remove the points with .str.replace_all(".", "", literal=True), and cast it.'
        )


def _tally_fractions(batch: GeneBatch) -> IntArray:
    """Count the arguments of `_like_thousands` in each sample, as 5 × samples × 1."""
    y = batch.measured
    fraction, large = y % 1 > 0, y >= 100
    kinds = [fraction, fraction & (y < 1), fraction & (y < 10), large, fraction & large]
    return np.array([kind.sum(axis=1, keepdims=True) for kind in kinds])


def _like_thousands(
    fractions: IntArray,
    fractions_under_1: IntArray,
    fractions_under_10: IntArray,
    large: IntArray,
    large_fractions: IntArray,
) -> BoolArray:
    """Misread thousands lie mostly from 1 to 10. Estimated counts are fractional at any size."""
    from_1_to_10 = (fractions_under_1 == 0) & (fractions_under_10 > np.maximum(fractions / 2, 4))
    like: BoolArray = from_1_to_10 & (large >= 20) & (large_fractions < large / 10)
    return like
