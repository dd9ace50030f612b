"""Cleveland's (1979) locally weighted regression."""

from dataclasses import dataclass

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray, matmul

_BINS = 1_000


@dataclass(frozen=True)
class Curve:
    """Points joined by straight lines, and held flat beyond the ends."""

    x: FloatArray
    y: FloatArray

    def __call__(self, x: FloatArray) -> FloatArray:
        return np.interp(x, self.x, self.y)


def lowess(
    x: FloatArray,
    y: FloatArray,
    span: float,
    passes: int = 3,
    weights: FloatArray | None = None,
    binned: bool = False,
) -> Curve:
    """Local linear fits 1% of the range apart, with ``passes`` bisquare robustness passes.

    If ``binned``, points within a thousandth of the range share one distance from each fit. That
    is several times quicker for many points, and moves the curve by under 0.1% of their scatter.
    """
    order = np.argsort(x)
    x, y = x[order], y[order]
    prior = np.ones(len(x)) if weights is None else weights[order]
    anchors = x[_anchors(x)]
    firsts = np.arange(len(x))
    if binned and len(x) > 2 * _BINS and x[-1] > x[0]:
        firsts = np.unique(x.searchsorted(np.linspace(x[0], x[-1], _BINS, endpoint=False)))
    places = np.add.reduceat(x, firsts) / np.diff(firsts, append=len(x))
    windows = _windows(places, anchors, _radii(x, anchors, max(int(span * len(x) + 1e-7), 2)))
    centre = x[len(x) // 2]
    shifted = x - centre
    # The weighted sums of these five give a local line's intercept and slope.
    powers = np.stack([prior, shifted, shifted**2, y, shifted * y])
    powers[1:] *= prior
    weighted, fitted = powers, np.interp(anchors, x, y)
    for remaining in range(passes, -1, -1):
        totals = weighted if len(firsts) == len(x) else np.add.reduceat(weighted, firsts, axis=1)
        sums = np.hstack([matmul(totals[:, at], kernel[:, None]) for at, kernel in windows])
        mean_x, mean_xx, mean_y, mean_xy = sums[1:] / sums[0]
        spread = mean_xx - mean_x**2
        sloped = spread > (0.001 * (x[-1] - x[0])) ** 2
        slope = np.where(sloped, (mean_xy - mean_x * mean_y) / spread, 0)
        fitted = np.where(sums[0] > 0, mean_y + slope * (anchors - centre - mean_x), fitted)
        if remaining:
            distance = abs(y - np.interp(x, anchors, fitted))
            cutoff = 6 * np.median(distance)
            if cutoff <= 1e-7 * distance.mean():
                break
            weighted = powers * np.maximum(1 - (distance / cutoff) ** 2, 0) ** 2
    return Curve(anchors, fitted)


def _anchors(x: FloatArray) -> IntArray:
    """Where to fit: from each anchor, the last point within 1% of the range, or else the next."""
    step, anchors = 0.01 * (x[-1] - x[0]), [0]
    while (here := x[anchors[-1]]) < x[-1]:
        reach = int(x.searchsorted(here + step, "right")) - 1
        anchors.append(reach if x[reach] > here else reach + 1)
    return np.array(anchors)


def _radii(x: FloatArray, anchors: FloatArray, size: int) -> FloatArray:
    """The distance from each anchor to the furthest of its ``size`` nearest points."""
    size = min(size, len(x))
    starts = ((x[: len(x) - size] + x[size:]) / 2).searchsorted(anchors)
    return np.maximum(anchors - x[starts], x[starts + size - 1] - anchors)


def _windows(
    x: FloatArray, anchors: FloatArray, radii: FloatArray
) -> list[tuple[slice, FloatArray]]:
    """The points within each anchor's radius, with their tricube weights."""
    starts, stops = x.searchsorted(anchors - radii), x.searchsorted(anchors + radii, "right")
    windows = []
    for anchor, radius, start, stop in zip(anchors, radii, starts, stops, strict=True):
        # This is (1 − |u|³)³, done in place because it is the slowest step.
        u = x[start:stop] - anchor
        np.abs(u, out=u)
        u *= 1 / radius if radius > 0 else 0
        kernel = u * u
        kernel *= u
        np.subtract(1, kernel, out=u)
        np.multiply(u, u, out=kernel)
        kernel *= u
        windows.append((slice(start, stop), kernel))
    return windows
