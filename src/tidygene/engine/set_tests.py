"""Tests of gene sets, from each gene's statistic and from sums of residuals over each set.

``members`` is always a sparse matrix of sets × tested genes, of zeros and ones.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from tidygene.engine.adjust import adjust
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.tails import f_tail
from tidygene.parallel import on_threads, thread_count

_BLOCK_VALUES = 250_000


class SetTests(NamedTuple):
    """The test of each set."""

    up: BoolArray
    statistic: FloatArray
    p_value: FloatArray
    p_adjusted: FloatArray


def sizes(members: csr_array) -> IntArray:
    """Count the genes of each set."""
    return np.diff(members.indptr)


def normal_scores(statistic: FloatArray, p_value: FloatArray) -> FloatArray:
    """Give the z that has the same sign and two-sided tail as each statistic."""
    scores: FloatArray = np.copysign(special.ndtri(np.maximum(p_value, 1e-300) / 2), statistic)
    return scores


def squared_sums(members: csr_array, residuals: FloatArray) -> FloatArray:
    """Sum the residuals (genes × samples) over each set, and give each sum's squared length."""
    sets = members.shape[0]
    height = max(min(_BLOCK_VALUES // residuals.shape[1], -(-sets // thread_count())), 1)

    def of_block(start: int) -> FloatArray:
        sums = members[start : start + height] @ residuals
        squares: FloatArray = np.einsum("sn,sn->s", sums, sums)
        return squares

    return np.concatenate(on_threads(of_block, range(0, sets, height)))


def null_rescaling(t: FloatArray, df: FloatArray) -> FloatArray:
    """Give the σ that each gene was tested against, over its σ under the null hypothesis.

    Under the null hypothesis the effect is one more residual. Only a scale that treats it as one
    leaves a set's mean effect exchangeable with its mean residuals.
    """
    return 1 / np.sqrt(1 + (t * t - 1) / (df + 1))


def fry(total: FloatArray, variance: FloatArray, df: FloatArray) -> SetTests:
    """Test whether each set changed (after Wu et al. 2010).

    ``total`` is the sum of its genes' standardised effects, and ``variance`` is the estimate of
    that sum's variance from their residuals.
    """
    return _t_tests(total / np.sqrt(variance), df)


def camera(members: csr_array, z: FloatArray, inflation: FloatArray, df: FloatArray) -> SetTests:
    """Test whether each set changed more than the other genes did (Wu and Smyth 2012).

    Correlation between a set's genes multiplies the variance of their mean by ``inflation``.
    """
    genes, inside = len(z), sizes(members).astype(np.float64)
    outside = np.where(inside < genes, genes - inside, np.nan)
    centred = z - z.mean()
    difference = (members @ centred) / inside * genes / outside
    pooled = ((centred**2).sum() - difference**2 * inside * outside / genes) / (genes - 2)
    t = difference / np.sqrt(pooled * (inflation / inside + 1 / outside))
    return _t_tests(t, np.minimum(df, genes - 2))


def _t_tests(t: FloatArray, df: FloatArray) -> SetTests:
    t = np.where(df > 0, t, np.nan)
    p_value = f_tail(t * t, 1, df)
    return SetTests(t > 0, t, p_value, adjust(p_value, "BH"))


def overlap(members: csr_array, up: BoolArray, down: BoolArray) -> SetTests:
    """Give Fisher's one-sided test of each set's share of the genes called up, or down.

    Each set reports its better direction, and the adjustment counts the tests of both.
    """
    from scipy.stats import hypergeom

    genes, size = len(up), sizes(members)
    hits = np.array([members @ called.astype(np.float64) for called in (up, down)])
    p_values = np.empty(hits.shape)
    for p_value, count, called in zip(p_values, hits, (up, down), strict=True):
        # Many sets have the same table, and scipy's tail is slow.
        tables = size * (genes + 1.0) + count
        _, first, index = np.unique(tables, return_index=True, return_inverse=True)
        p_value[:] = np.take(
            hypergeom.sf(count[first] - 1, genes, called.sum(), size[first]), index
        )
    adjusted = adjust(p_values.ravel(), "BH").reshape(hits.shape)
    is_up = p_values[0] <= p_values[1]
    better = np.where(is_up, 0, 1), np.arange(len(size))
    return SetTests(is_up, hits[better], p_values[better], adjusted[better])


def from_strongest(members: csr_array, up: BoolArray) -> tuple[IntArray, IntArray]:
    """List the members of each set in turn, from the one that moved most in the set's direction.

    The genes must be in descending order of z. Each member comes with its place in its set, from 0.
    """
    size, starts = sizes(members), members.indptr[:-1]
    places = np.arange(members.nnz) - starts.repeat(size)
    first = np.where(up, starts, starts + size - 1).repeat(size)
    return members.indices[first + np.where(up, 1, -1).repeat(size) * places], places


def leading_counts(strengths: FloatArray, places: IntArray, size: IntArray) -> IntArray:
    """Find how many of each set's strongest members have the largest combined score, Σz/√k.

    ``strengths`` are the members' z in the set's direction, as `from_strongest` lists them.
    """
    starts = np.cumsum(size) - size
    totals = np.cumsum(strengths)
    totals -= (totals[starts] - strengths[starts]).repeat(size)
    scores = totals / np.sqrt(places + 1.0)
    is_best = scores == np.maximum.reduceat(scores, starts).repeat(size)
    counts: IntArray = np.maximum.reduceat((places + 1) * (is_best & (strengths > 0)), starts)
    return counts
