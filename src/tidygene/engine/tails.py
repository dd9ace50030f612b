"""Tail probabilities and quantiles of t, F and chi-square, for whole tables at once.

An infinite denominator df is valid everywhere, and a statistic just below zero counts as zero.
"""

from collections.abc import Callable
from functools import lru_cache
from math import ceil

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike
from scipy import special

from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.parallel import on_threads, thread_count

_BLOCK = 70_000
_WORTH_A_TABLE = 4_000


def f_tail(statistic: FloatArray, df: ArrayLike, df_residual: ArrayLike) -> FloatArray:
    """P(F > statistic). When many values share their df, they are interpolated from scipy's."""
    top, bottom = np.asarray(df, np.float64), np.asarray(df_residual, np.float64)
    flat = statistic.reshape(-1)
    p = np.empty(flat.shape)
    rest: IntArray | slice = slice(None)
    if flat.size >= _WORTH_A_TABLE:
        usual_top, usual_bottom = _usual(top), _usual(bottom)
        usual = (top == usual_top) & (bottom == usual_bottom)
        if usual.mean() * flat.size >= _WORTH_A_TABLE and usual_top > 0 and usual_bottom >= 1:
            table = _Table(usual_top, usual_bottom, float(np.fmax.reduce(flat)))
            p = _in_blocks(table.tail, flat)
            unread = ~(usual & (statistic <= table.limit)) & ~np.isnan(statistic)
            rest = np.flatnonzero(unread)
            if not unread.any():
                return p.reshape(statistic.shape)
    top, bottom = (np.broadcast_to(a, statistic.shape).reshape(-1)[rest] for a in (top, bottom))
    p[rest] = _in_blocks(_exact_tail, flat[rest], top, bottom)
    return p.reshape(statistic.shape)


def t_tail(statistic: FloatArray, df: ArrayLike) -> FloatArray:
    """P(T > statistic)."""
    half = f_tail(statistic**2, 1, df) / 2
    return np.where(statistic > 0, half, 1 - half)


def chi_square_tail(statistic: FloatArray, df: ArrayLike) -> FloatArray:
    """P(χ² > statistic)."""
    return f_tail(statistic / np.asarray(df), df, np.inf)


def t_quantile(level: float, df: FloatArray) -> FloatArray:
    """The half-width, in standard errors, of a two-sided interval."""

    def quantile(df: FloatArray) -> FloatArray:
        return -np.asarray(special.stdtrit(np.minimum(df, 1e300), (1 - level) / 2), np.float64)

    if (df == df[0]).all():
        return quantile(df[:1])
    distinct, index = np.unique(df, return_inverse=True)
    # A quantile costs a microsecond, and beyond a few df it is nearly a straight line in 1/df.
    smooth = (distinct >= 4) & (len(distinct) > 500) & (level < 0.9999)
    values = np.empty(len(distinct))
    values[~smooth] = quantile(distinct[~smooth])
    if smooth.any():
        curve = Chebyshev.interpolate(lambda x: np.log(quantile(1 / x)), 24, domain=[0, 0.25])
        values[smooth] = np.exp(curve(1 / distinct[smooth]))
    return values[index]


def _usual(df: FloatArray) -> float:
    """The most common df, judged from about 64 of them."""
    values, counts = np.unique(df.reshape(-1)[:: max(df.size // 64, 1)], return_counts=True)
    return float(values[counts.argmax()])


def _in_blocks(function: Callable[..., FloatArray], *arrays: FloatArray) -> FloatArray:
    """Apply an elementwise function to cache-sized blocks of flat arrays, on threads."""
    out = np.empty(len(arrays[0]))
    threads = min(len(out) // _WORTH_A_TABLE, thread_count())
    blocks = max(ceil(len(out) / _BLOCK), threads, 1)

    def fill(index: int) -> None:
        block = slice(len(out) * index // blocks, len(out) * (index + 1) // blocks)
        out[block] = function(*(array[block] for array in arrays))

    on_threads(fill, range(blocks))
    return out


def _exact_tail(statistic: FloatArray, top: FloatArray, bottom: FloatArray) -> FloatArray:
    f = np.maximum(statistic, 0)
    p = np.full(f.shape, np.nan)
    single, limiting = top == 1, np.isinf(bottom)
    # scipy's one-df forms are several times quicker, and fdtrc has no infinite df.
    i = single & ~limiting
    p[i] = 2 * special.stdtr(bottom[i], -np.sqrt(f[i]))
    i = single & limiting
    p[i] = special.erfc(np.sqrt(f[i] / 2))
    i = (top > 0) & ~single & ~limiting
    p[i] = special.fdtrc(top[i], bottom[i], f[i])
    i = (top > 0) & ~single & limiting
    p[i] = special.chdtrc(top[i], f[i] * top[i])
    return p


class _Table:
    """log p + z²/2 as a piecewise cubic in z, the root of the likelihood ratio statistic.

    On that scale every F distribution is close to a chi, whatever its df.
    """

    def __init__(self, top: float, bottom: float, largest: float) -> None:
        self.top, self.bottom = top, bottom
        # Nodes for each unit of the deviate, for a relative error under 1e-9.
        self.steps = 128 if top == 1 else 256
        reach = np.nan_to_num(self._deviate(np.array([largest]))[0])
        self.cubics, self.limit = _cubics(top, bottom, int(min(reach + 1, 36)), self.steps)

    def _deviate(self, statistic: FloatArray) -> FloatArray:
        """The z that corresponds to an F statistic."""
        z = np.maximum(statistic, 0)
        if np.isinf(self.bottom):
            z *= self.top
        else:
            z *= self.top / self.bottom
            np.log1p(z, out=z)
            z *= self.bottom
        return np.sqrt(z, out=z)

    def tail(self, statistic: FloatArray) -> FloatArray:
        z = self._deviate(statistic)
        offset = z * self.steps
        node = np.fmin(offset, self.cubics.shape[1] - 1).astype(np.intp)
        offset -= node
        log_p: FloatArray = self.cubics[3].take(node)
        for coefficients in self.cubics[2::-1]:
            log_p *= offset
            log_p += coefficients.take(node)
        z *= z
        z *= 0.5
        log_p -= z
        return np.exp(np.minimum(log_p, 0, out=log_p), out=log_p)


@lru_cache(maxsize=8)
def _cubics(top: float, bottom: float, reach: int, steps: int) -> tuple[FloatArray, float]:
    """Coefficients (4 × intervals) up to the deviate ``reach``, and the statistic there."""
    reach = int(min(reach, np.sqrt(600 * bottom)))
    z = np.arange(reach * steps + 3) / steps
    statistic = (z**2 if np.isinf(bottom) else bottom * np.expm1(z**2 / bottom)) / top
    g = np.log(_exact_tail(statistic, np.full(len(z), top), np.full(len(z), bottom))) + z**2 / 2
    # Each cubic passes through four nodes. The first needs one before zero, which is extrapolated.
    before = 5 * g[0] - 10 * g[1] + 10 * g[2] - 5 * g[3] + g[4]
    a, b, c, d = np.append(before, g[:-3]), g[:-2], g[1:-1], g[2:]
    cubics = [b, c - a / 3 - b / 2 - d / 6, (a + c) / 2 - b, (d - a) / 6 + (b - c) / 2]
    return np.array(cubics), float(statistic[-3])
