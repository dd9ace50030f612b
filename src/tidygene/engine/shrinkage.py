"""Shrink effects towards zero with a prior that is learnt from all genes (Stephens 2017).

The prior is a mixture of a point at zero and zero-mean normals. Its standard deviations lie on a
fixed grid, so only their weights are estimated, which is a convex problem.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tidygene.engine.arrays import FloatArray, dot, matmul
from tidygene.parallel import on_threads

_NULL_PSEUDOGENES = 9
"""The likelihood is multiplied by this power of the weight on zero, which keeps it cautious."""
_MOST_NORMALS = 80
_BIN_WIDTH = 0.02
_GENES_AT_ONCE = 16_000


class Shrunken(NamedTuple):
    """Each gene's posterior. It is NaN where the gene has no estimate or no standard error."""

    mean: FloatArray
    sd: FloatArray
    false_sign_rate: FloatArray


def shrink(
    estimate: FloatArray, std_error: FloatArray, local_error: FloatArray | None = None
) -> Shrunken:
    """Learn one prior from these genes' estimates, and give each gene's posterior under it.

    A likelihood with heavy tails, such as t, needs two standard errors: ``std_error`` matches it
    at an effect of zero, and the smaller ``local_error`` matches it near the estimate.
    """
    posterior = np.full((3, len(estimate)), np.nan)
    usable = np.flatnonzero(np.isfinite(estimate) & np.isfinite(std_error) & (std_error > 0))
    if len(usable):
        # In units of the largest value, no square can overflow.
        unit = max(abs(estimate[usable]).max(), std_error[usable].max())
        b, s = estimate[usable] / unit, np.maximum(std_error[usable] / unit, 1e-100)
        local = s if local_error is None else np.fmin(local_error[usable] / unit, s)
        variances = _prior_variances(b, s)
        binned_b, binned_s, genes = _bin(b, s)
        weights = _mixture_weights(_likelihoods(binned_b, binned_s, variances), genes)
        variances, weights = variances[weights > 0], weights[weights > 0]

        def fill(start: int) -> None:
            block = slice(start, start + _GENES_AT_ONCE)
            posterior[:, usable[block]] = _posterior(
                b[block], s[block], local[block], variances, weights
            )

        on_threads(fill, range(0, len(usable), _GENES_AT_ONCE))
        posterior[:2] *= unit
    # An estimate with no error is the effect itself.
    exact = np.isfinite(estimate) & (std_error == 0)
    posterior[:, exact] = estimate[exact], np.zeros(exact.sum()), estimate[exact] == 0
    return Shrunken(*posterior)


def _prior_variances(b: FloatArray, s: FloatArray) -> FloatArray:
    """Zero, then variances that double from well below any gene's to above the largest effect."""
    smallest = s.min() / 10
    excess = (b**2 - s**2).max()
    largest = 2 * np.sqrt(excess) if excess > smallest**2 else 8 * smallest
    doublings = min(int(np.ceil(2 * np.log2(largest / smallest) - 1e-9)), _MOST_NORMALS)
    return np.append(0, largest**2 * 2.0 ** np.arange(-doublings, 1))


def _bin(b: FloatArray, s: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Merge genes that say nearly the same about the prior, so that its cost stops growing.

    Gives each bin's typical estimate and standard error, and its number of genes.
    """
    log_s, squared_z = np.log(s), (b / s) ** 2
    row = np.rint((log_s - log_s.min()) / (2 * _BIN_WIDTH))
    column = np.rint(np.log1p(squared_z) / _BIN_WIDTH)
    _, index, genes = np.unique(
        row * (column.max() + 1) + column, return_inverse=True, return_counts=True
    )
    typical_s = np.exp(np.bincount(index, log_s) / genes)
    typical_z = np.sqrt(np.bincount(index, squared_z) / genes)
    return typical_z * typical_s, typical_s, genes.astype(np.float64)


def _likelihoods(b: FloatArray, s: FloatArray, variances: FloatArray) -> FloatArray:
    """Components × genes: the density of each estimate, relative to the gene's largest."""
    total = variances[:, None] + s**2
    logs = -0.5 * (np.log(total) + b**2 / total)
    relative: FloatArray = np.exp(np.maximum(logs - logs.max(axis=0), -300))
    return relative


def _mixture_weights(likelihoods: FloatArray, genes: FloatArray) -> FloatArray:
    """Maximise the penalised likelihood by sequential quadratic programming (Kim et al. 2020).

    The weights need only be kept non-negative: with their sum subtracted from the mean
    log-likelihood, they sum to 1 at its maximum.
    """
    from scipy.optimize import nnls

    components = len(likelihoods)
    # The penalty is the likelihood of genes that are known to be null.
    likelihoods = np.column_stack([likelihoods, np.eye(components)[0]])
    shares = np.append(genes, _NULL_PSEUDOGENES) / (genes.sum() + _NULL_PSEUDOGENES)
    weights = np.full(components, 1 / components)
    density = matmul(weights[None], likelihoods)[0]
    for _ in range(200):
        scaled = likelihoods * (np.sqrt(shares) / density)
        gradient = matmul(scaled, np.sqrt(shares)[:, None])[:, 0] - 1
        hessian = matmul(scaled, scaled.T)
        # Neighbouring normals are nearly collinear, so the Hessian needs a small ridge.
        root = np.linalg.cholesky(hessian + np.diag(1e-10 * hessian.diagonal() + 1e-14))
        target = root.T @ weights + np.linalg.solve(root, gradient)
        proposal = nnls(root.T, target, maxiter=100 * components)[0]
        step = proposal - weights
        if gradient @ step < 1e-13:
            return np.asarray(proposal / proposal.sum())
        change = matmul(step[None], likelihoods)[0] / density
        # A step that left some gene with next to no density would take many more to undo.
        length = min(1, 0.9 / max(-change.min(), 1e-10))
        while (shares * np.log1p(length * change)).sum() < length * step.sum() and length > 1e-8:
            length /= 2
        weights, density = weights + length * step, density * (1 + length * change)
    return np.asarray(weights / weights.sum())


def _posterior(
    b: FloatArray, s: FloatArray, local: FloatArray, variances: FloatArray, weights: FloatArray
) -> Shrunken:
    """Under each component the posterior is normal, so under the prior it is their mixture."""
    membership = _likelihoods(b, s, variances) * weights[:, None]
    membership /= membership.sum(axis=0)
    prior = variances[:, None]
    kept = prior / (prior + s**2)
    # The point at zero counts as the wrong sign.
    wrong_sign = np.where(kept > 0, special.ndtr(-np.sqrt(kept) * abs(b / s)), 1)
    # The variance that matches a t likelihood grows with the squared distance from the estimate.
    noise = local**2 + (s**2 - local**2) * (1 - kept) ** 2
    kept = prior / (prior + noise)
    mean_kept = dot(membership, kept)
    variance = dot(membership, kept * noise) + dot(membership, (kept - mean_kept) ** 2) * b**2
    return Shrunken(mean_kept * b, np.sqrt(variance), np.minimum(dot(membership, wrong_sign), 1))
