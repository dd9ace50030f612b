"""Find the highest of the likelihood's maxima.

With few or very unequal groups, some genes have more than one: about one in 500 with random
intercepts, and more with a correlated slope, whose maxima lie at different correlations of ±1. So
the deviance is first scanned at fixed points, which costs little where genes share their design.
"""

import numpy as np

from tidygene.engine.arrays import FloatArray, IntArray
from tidygene.engine.random_effects.likelihood import Likelihood, parameters
from tidygene.models.mixed.newton import Optimum, minimize

_RATIOS = np.array([0, 0.3, 1.2, 4, 15, 100])
_SINGULAR_RATIOS = np.array([3, 20, 200])
_FAR_RATIO = 1000
_ANGLES = np.linspace(0, np.pi, 8, endpoint=False)
# A valley of the scan that is this far above its lowest point is not worth a descent.
_PROMISING = 3.0


def search(likelihood: Likelihood, largest: FloatArray) -> Optimum:
    """Descend from each promising valley of the scans, and keep each gene's best result.

    No variance in a gene's Γ may exceed its entry of ``largest``.
    """
    effects = len(likelihood.design.effects)
    roots = np.sqrt(_RATIOS)[:, None, None] * np.eye(effects)
    scan = _scan(likelihood, roots)
    ceiling = scan.min(axis=1, keepdims=True) + _PROMISING
    genes, points = _valleys(np.pad(scan, ((0, 0), (1, 1)), constant_values=np.inf), ceiling)
    candidates = [(genes, roots[points])]
    if correlated := parameters(likelihood.design)[effects:]:
        candidates += [_singular_starts(likelihood, pair, ceiling) for pair in correlated]
        # At large variances the valleys are too narrow for a scan, but can be entered from above.
        above = np.tile(np.sqrt(_FAR_RATIO) * np.eye(effects), (len(scan), 1, 1))
        candidates.append((np.arange(len(scan)), above))

    genes, starts = map(np.concatenate, zip(*candidates, strict=True))
    found = minimize(likelihood.of_genes(genes), starts, largest[genes])
    order = np.lexsort((found.deviance - 1e-6 * found.converged, genes))
    best = order[np.diff(genes[order], prepend=-1) > 0]
    return Optimum._make(array[best] for array in found)


def _singular_starts(
    likelihood: Likelihood, pair: tuple[int, int], ceiling: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Find valleys among the Γ that correlate two effects perfectly, in a ring of directions."""
    (a, b), effects = pair, len(likelihood.design.effects)
    roots = np.tile(np.eye(effects), (len(_ANGLES), len(_SINGULAR_RATIOS), 1, 1))
    roots[..., a, a] = np.outer(np.cos(_ANGLES), np.sqrt(_SINGULAR_RATIOS))
    roots[..., b, a] = np.outer(np.sin(_ANGLES), np.sqrt(_SINGULAR_RATIOS))
    roots[..., b, b] = 0
    scan = np.stack([_scan(likelihood, of_angle) for of_angle in roots], axis=1)
    genes, angles = _valleys(np.pad(scan.min(axis=2), ((0, 0), (1, 1)), mode="wrap"), ceiling)
    return genes, roots[angles, scan[genes, angles].argmin(axis=1)]


def _scan(likelihood: Likelihood, roots: FloatArray) -> FloatArray:
    """Evaluate the deviance at each Λ, as genes × points."""
    scan = np.stack([likelihood.deviance(root[None]) for root in roots], axis=1)
    return np.where(np.isfinite(scan), scan, 1e300)


def _valleys(padded: FloatArray, ceiling: FloatArray) -> tuple[IntArray, IntArray]:
    """Give the genes and points of local minima, in a scan with a neighbour added at each end."""
    scan = padded[:, 1:-1]
    genes, points = np.nonzero(
        (scan < padded[:, :-2]) & (scan <= padded[:, 2:]) & (scan <= ceiling)
    )
    return genes, points
