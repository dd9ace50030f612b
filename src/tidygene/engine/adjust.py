"""Adjustment of p-values for multiple testing."""

from typing import Literal, get_args

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray

Adjustment = Literal["BH", "fdr", "BY", "holm", "hochberg", "bonferroni", "qvalue", "none"]
ADJUSTMENTS = (*get_args(Adjustment), None)


def adjust(p: FloatArray, method: Adjustment | None) -> FloatArray:
    """Adjust one family of p-values. NaN is left out of the family, and stays NaN.

    The names are those of R's ``p.adjust``, where ``"fdr"`` is another name for ``"BH"``.
    """
    if method is None or method == "none":
        return p
    known = ~np.isnan(p)
    if not known.all():
        adjusted = np.full(len(p), np.nan)
        adjusted[known] = adjust(p[known], method)
        return adjusted
    tests = len(p)
    if method == "bonferroni" or tests == 0:
        return np.minimum(p * tests, 1)
    order = _ascending_order(p)
    ordered, rank = p.take(order), np.arange(1.0, tests + 1)
    if method == "holm":
        ordered = np.maximum.accumulate(ordered * rank[::-1])
    elif method == "hochberg":
        ordered = np.minimum.accumulate(ordered[::-1] * rank)[::-1]
    else:
        ordered *= tests * _multiplier(p, method)
        ordered /= rank
        np.fmin.accumulate(ordered[::-1], out=ordered[::-1])
    adjusted = np.empty(tests)
    adjusted[order] = np.minimum(ordered, 1, out=ordered)
    return adjusted


def _ascending_order(p: FloatArray) -> IntArray:
    """Give ``np.argsort(p)`` for p-values, through a plain sort, which is three times as quick.

    Numbers from 0 up sort as their bits do, so the last bits of each can carry its position.
    """
    position_bits = (1 << len(p).bit_length()) - 1
    tagged = np.abs(p).view(np.int64)  # -0.0 becomes 0.0
    tagged &= ~position_bits
    tagged |= np.arange(len(p))
    tagged.sort()
    order = tagged & position_bits
    # The few values that agree in all their other bits are sorted in full.
    tagged -= order
    ties = np.flatnonzero(tagged[1:] == tagged[:-1])
    is_tied = np.zeros(len(p), bool)
    is_tied[ties] = is_tied[ties + 1] = True
    tied = np.flatnonzero(is_tied)
    order[tied] = order[tied][np.argsort(p[order[tied]])]
    return order


def _multiplier(p: FloatArray, method: Adjustment) -> float:
    """The factor by which a false discovery rate differs from Benjamini and Hochberg's."""
    if method == "BY":
        return float((1 / np.arange(1, len(p) + 1)).sum())
    if method == "qvalue":
        # Storey's (2002) share of true nulls at λ = ½, kept above zero for very short lists.
        return min(2 * max(int((p >= 0.5).sum()), 1) / len(p), 1)
    return 1
