"""Polynomials and splines, as R defines them. Each gene's own covariate gets its own basis.

``x`` is rows × genes. ``seen`` holds the rows of it that fix the knots and scales. Each
basis is columns × rows × genes.
"""

from collections.abc import Sequence

import numpy as np

from tidygene.engine.arrays import FloatArray
from tidygene.errors import DesignError, listing

MOST_COLUMNS = 50


def _whole(name: str, value: float, least: int) -> int:
    if not isinstance(value, int | float) or value not in range(least, MOST_COLUMNS + 1):
        raise ValueError(f"{name} must be a whole number from {least} to {MOST_COLUMNS}")
    return int(value)


def poly(x: FloatArray, seen: slice, degree: float = 1, raw: bool = False) -> FloatArray:
    """Orthonormal polynomials. Those beyond the number of distinct values are zero."""
    powers = range(1, _whole("degree", degree, 1) + 1)
    if raw:
        return np.stack([x**power for power in powers])
    x = x - np.nansum(x[seen], axis=0) / (~np.isnan(x[seen])).sum(axis=0)
    columns = [np.where(np.isnan(x), np.nan, 1) / np.sqrt((~np.isnan(x[seen])).sum(axis=0))]
    for _ in powers:
        column = x * columns[-1]
        size = np.nansum(column[seen] ** 2, axis=0)
        for earlier in columns * 2:  # Gram-Schmidt loses accuracy unless it is done twice
            column = column - earlier * np.nansum((earlier * column)[seen], axis=0)
        left = np.nansum(column[seen] ** 2, axis=0)
        columns.append(column * np.where(left > 1e-20 * size, left**-0.5, 0))
    return np.stack(columns[1:])


def bs(
    x: FloatArray,
    seen: slice,
    df: float | None = None,
    knots: Sequence[float] | float = (),
    degree: float = 3,
    intercept: bool = False,
    boundary_knots: Sequence[float] | None = None,
) -> FloatArray:
    """B-splines, continued as polynomials beyond the boundary."""
    order = _whole("degree", degree, 1) + 1
    fixed = order - 1 + bool(intercept)
    inner = None if df is None else _whole("df", df, fixed) - fixed
    all_knots = _knots(x[seen], order, inner, knots, boundary_knots)
    return _b_splines(x, all_knots, order)[not intercept :]


def ns(
    x: FloatArray,
    seen: slice,
    df: float | None = None,
    knots: Sequence[float] | float = (),
    intercept: bool = False,
    boundary_knots: Sequence[float] | None = None,
) -> FloatArray:
    """Natural cubic splines: the B-splines with no curvature at the boundary or beyond it."""
    fixed = 1 + bool(intercept)
    inner = None if df is None else _whole("df", df, fixed) - fixed
    all_knots = _knots(x[seen], 4, inner, knots, boundary_knots)
    inside = np.clip(x, all_knots[0], all_knots[-1])
    splines = _b_splines(inside, all_knots, 4) + (x - inside) * _b_splines(inside, all_knots, 4, 1)
    curvature = _b_splines(all_knots[[0, -1]], all_knots, 4, 2)[not intercept :]
    # The combinations of B-splines that are orthogonal to both ends' curvature have none.
    free = np.linalg.qr(np.nan_to_num(curvature).transpose(2, 0, 1), mode="complete")[0][..., 2:]
    return np.asarray(np.einsum("gij,ing->jng", free, splines[not intercept :]))


def quantiles(x: FloatArray, probabilities: FloatArray) -> FloatArray:
    """Each gene's quantiles, without its missing values (numpy's would loop over genes)."""
    ordered = np.sort(x, axis=0)
    position = probabilities[:, None] * np.maximum((~np.isnan(x)).sum(axis=0) - 1, 0)
    low = np.take_along_axis(ordered, np.floor(position).astype(int), axis=0)
    high = np.take_along_axis(ordered, np.ceil(position).astype(int), axis=0)
    result: FloatArray = low + (position % 1) * (high - low)
    return result


def _positions(knots: Sequence[float] | float) -> FloatArray:
    listed = knots if isinstance(knots, Sequence) else [knots]
    if any(np.size(knot) != 1 for knot in listed):
        raise ValueError("each knot must be one number, the same for all genes")
    return np.sort([np.asarray(knot, np.float64).item() for knot in listed])


def _knots(
    x: FloatArray,
    order: int,
    inner: int | None,
    given: Sequence[float] | float,
    boundary: Sequence[float] | None,
) -> FloatArray:
    """Knots × genes: each end ``order`` times, around the given knots or ``inner`` quantiles."""
    ends = quantiles(x, np.array([0.0, 1.0]))
    if boundary is not None:
        ends = np.broadcast_to(_positions(boundary).reshape(2, 1), ends.shape)
    middle = _positions(given)[:, None].repeat(x.shape[1], axis=1)
    _whole("the number of knots", len(middle), 0)
    if x.shape[1] == 1 and ((middle < ends[0]) | (middle > ends[1])).any():
        raise DesignError(
            f"The knots {listing(middle[:, 0])} are not all between {ends[0, 0]:g} and "
            f"{ends[1, 0]:g}, the range of their variable. Move them, or give df= instead."
        )
    if inner is not None and not len(middle):
        within = np.where((x >= ends[0]) & (x <= ends[1]), x, np.nan)
        middle = quantiles(within, np.arange(1, inner + 1) / (inner + 1))
    return np.vstack([ends[[0] * order], np.clip(middle, *ends), ends[[1] * order]])


def _b_splines(x: FloatArray, knots: FloatArray, order: int, derivatives: int = 0) -> FloatArray:
    """The recursion of Cox and de Boor: splines × rows × genes."""
    t = knots[:, None]
    # The first and last intervals of positive length extend outwards.
    starts = np.where(t[:-1] == t[0], -np.inf, t[:-1])
    stops = np.where(t[1:] == t[-1], np.inf, t[1:])
    splines = np.where(np.isnan(x), np.nan, (x >= starts) & (x < stops) & (t[1:] > t[:-1]))
    for degree in range(1, order):
        width = t[degree:] - t[:-degree]
        scaled = splines * np.where(width > 0, 1 / width, 0)
        if degree >= order - derivatives:
            splines = degree * (scaled[:-1] - scaled[1:])
        else:
            splines = (x - t[: -degree - 1]) * scaled[:-1] + (t[degree + 1 :] - x) * scaled[1:]
    return splines
