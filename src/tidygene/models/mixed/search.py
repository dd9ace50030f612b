"""Find the highest of the likelihood's maxima.

With few or very unequal groups, some genes have more than one: about one in 500 with random
intercepts, and more with a correlated slope, whose maxima lie at different correlations of ±1. So
the deviance is first scanned at fixed points, which costs little where genes share their design,
and Newton's method starts from each promising valley of the scan.
"""

from collections.abc import Iterator

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.random_effects.likelihood import ProfiledLikelihood, parameters
from tidygene.models.mixed.newton import Optimum, minimize

Starts = tuple[IntArray, FloatArray]
"""Some genes, each with a Λ to start from. A gene may come more than once."""

# The scan's variances are evenly spaced in log(1 + variance), from 0 to about 50.
_LOGS = np.linspace(0, 4, 5)
_SINGULAR_RATIOS = np.array([5, 50])
_FAR_RATIO = 500
_ANGLES = np.linspace(0, np.pi, 8, endpoint=False)
# A valley of the scan that is this far above its lowest point is not worth a descent.
_PROMISING = 3.0


def search(likelihood: ProfiledLikelihood, largest: FloatArray) -> Optimum:
    """Give each gene's best result, with no variance in Γ above its entry of ``largest``."""
    likelihood = likelihood.simplified()
    genes, starts = map(np.concatenate, zip(*_starts(likelihood), strict=True))
    found = minimize(likelihood.of_genes(genes), starts, largest[genes], genes)
    order = np.lexsort((found.deviance - 1e-6 * found.converged, genes))
    best = order[np.diff(genes[order], prepend=-1) > 0]
    return Optimum._make(array[best] for array in found)


def _starts(likelihood: ProfiledLikelihood) -> Iterator[Starts]:
    """Scan with all variances equal, and then each pair of correlated effects."""
    effects = len(likelihood.design.effects)

    def roots(logs: FloatArray) -> FloatArray:
        return np.sqrt(np.expm1(logs))[:, None, None] * np.eye(effects)

    scan = _scan(likelihood, roots(_LOGS))[0]
    lowest = scan.min(axis=1)
    padded = np.pad(scan, ((0, 0), (1, 1)), constant_values=np.inf)
    genes, points = _valleys(padded, lowest)
    # Start at the bottom of the parabola through a valley's three points, unless it is at an end.
    before, at, after = (padded[genes, points + offset] for offset in range(3))
    shift = np.nan_to_num((before - after) / (2 * (before - 2 * at + after)))
    yield genes, roots(_LOGS[points] + shift * _LOGS[1])
    for pair in parameters(likelihood.design)[effects:]:
        yield from _correlated_starts(likelihood, pair, lowest)


def _correlated_starts(
    likelihood: ProfiledLikelihood, pair: tuple[int, int], lowest: FloatArray
) -> Iterator[Starts]:
    """Scan the Γ that correlate two effects perfectly, in a ring of directions."""
    (a, b), identity = pair, np.eye(len(likelihood.design.effects))
    roots = np.tile(identity, (len(_SINGULAR_RATIOS), len(_ANGLES), 1, 1))
    roots[..., a, a] = np.outer(np.sqrt(_SINGULAR_RATIOS), np.cos(_ANGLES))
    roots[..., b, a] = np.outer(np.sqrt(_SINGULAR_RATIOS), np.sin(_ANGLES))
    roots[..., b, b] = 0
    rings = [_scan(likelihood, ring) for ring in roots]
    scan = np.array([deviance for deviance, _ in rings])
    genes, angles = _valleys(np.pad(scan.min(axis=0), ((0, 0), (1, 1)), mode="wrap"), lowest)
    yield genes, roots[scan[:, genes, angles].argmin(axis=0), angles]

    # Beyond the outer ring, valleys are too narrow for a scan, but can be entered from above. The
    # determinant only grows there, and the RSS has a least value, which rules most genes out.
    far = np.sqrt(_FAR_RATIO) * identity
    bound = rings[-1][1].min(axis=1) + likelihood.deviance_parts(far[None])[1]
    genes = np.flatnonzero(bound < np.minimum(lowest, scan.min(axis=(0, 2))))
    yield genes, np.tile(far, (len(genes), 1, 1))


def _scan(likelihood: ProfiledLikelihood, roots: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Give the deviance at each Λ, and its part that is the determinant, as genes × points."""
    parts = [likelihood.deviance_parts(root[None]) for root in roots]
    determinant, misfit = (np.stack(part, axis=1) for part in zip(*parts, strict=True))
    deviance = determinant + misfit
    return np.where(np.isfinite(deviance), deviance, 1e300), determinant


def _valleys(padded: FloatArray, lowest: FloatArray) -> tuple[IntArray, IntArray]:
    """Give the genes and points of local minima, in a scan with a neighbour added at each end."""
    scan = padded[:, 1:-1]
    is_minimum = (scan < padded[:, :-2]) & (scan <= padded[:, 2:])
    genes, points = np.nonzero(is_minimum & (scan <= lowest[:, None] + _PROMISING))
    return genes, points
