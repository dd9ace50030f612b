"""A quality weight for each sample, by REML over all genes (Ritchie et al. 2006)."""

from collections.abc import Callable

import numpy as np

from tidygene.engine.arrays import FloatArray, apply, dot, matmul
from tidygene.engine.basis import Basis
from tidygene.models.linear.least_squares import Observations, least_squares

_PRIOR_GENES = 10


def evidence(basis: Basis, data: Observations) -> FloatArray:
    """Sum over genes each sample's squared standardised residual, and its expectation."""
    fit = least_squares(basis, data)
    factors, weights = fit.factorization, data.precision()
    squares = np.square(fit.residuals, out=fit.residuals)
    rss, df = apply(weights[None], squares)[0], data.counts() - factors.rank
    used = (df >= 2) & (rss > 1e-22 * fit.explained + 1e-28 * fit.shift**2 * dot(weights, weights))
    return sum_evidence(squares, weights, factors.leverages(), np.where(used, df / rss, 0))


def sum_evidence(
    squares: FloatArray, weights: FloatArray, leverages: FloatArray, precision: FloatArray
) -> FloatArray:
    """Do that sum for any model, given each gene's 1/σ² as ``precision``, or 0 to leave it out."""
    precision, used = precision[:, None], precision > 0
    if weights.shape[1] == 1:
        observed = matmul(squares, precision) * weights
    else:
        observed = matmul(squares * weights, precision)
    spare = (weights > 0) - leverages
    shares = used.astype(np.float64)[:, None]
    expected = spare * used.sum() if spare.shape[1] == 1 else matmul(spare, shares)
    return np.stack([observed, expected])


def estimate_weights(gather: Callable[[FloatArray], FloatArray], samples: int) -> FloatArray:
    """Solve the REML equations. ``gather`` gives all genes' ``evidence`` at some weights.

    Each pass reads every gene, so the fixed-point iteration is accelerated (Anderson 1965).
    """
    logs = np.zeros(samples)
    updates: list[FloatArray] = []
    steps: list[FloatArray] = []
    for _ in range(50):
        weights = np.exp(logs)
        observed, expected = gather(weights)
        observed, expected = observed + _PRIOR_GENES * weights, expected + _PRIOR_GENES
        # The weights' geometric mean is fixed, so the scores need only be equal.
        excess = (observed - expected).mean()
        step = np.log(np.maximum(expected + excess, 0.1 * expected) / observed)
        step -= step.mean()
        if abs(step).max() < 1e-4:
            logs += step
            break
        if steps and step @ step > steps[-1] @ steps[-1]:
            updates, steps = [], []
        updates, steps = [*updates[-5:], logs + step], [*steps[-5:], step]
        mix = np.linalg.lstsq(np.diff(steps, axis=0).T, step, rcond=1e-8)[0]
        leap = mix @ np.diff(updates, axis=0)
        logs = updates[-1] - leap / max(abs(leap).max(), 1)
    return np.exp(logs)
