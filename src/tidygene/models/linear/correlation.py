"""The correlation between samples of one block, by REML (Smyth, Michaud and Scott 2005).

The likelihood is that of a mixed model with one random intercept, but the correlation may be
negative. It is searched on the scale z = atanh ρ, where Γ = (e^(2z) − 1)/2.
"""

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.basis import Basis
from tidygene.engine.groups import Groups
from tidygene.engine.random_effects.likelihood import ProfiledLikelihood
from tidygene.engine.robust import trimmed_mean
from tidygene.engine.status import Status
from tidygene.models.linear.generalized import Correlation, block_design, root_and_sign
from tidygene.models.linear.least_squares import Observations, gene_status, least_squares

_GRID_POINTS = 9
_MOST_STEPS = 30
_TOLERANCE = 1e-3
"""A Newton step this short is the last, and leaves an error of about its square."""


def gene_correlations(basis: Basis, data: Observations, blocks: Groups) -> FloatArray:
    """Estimate each gene's correlation on the atanh scale, or NaN if its data cannot tell."""
    likelihood, usable = _likelihood(basis, data, blocks)
    lowest = 1 / (1 - blocks.sizes().max())
    lowest += min(0.01, -lowest / 2)
    grid = np.linspace(np.arctanh(lowest), np.arctanh(0.99), _GRID_POINTS)
    scan = np.array([likelihood.deviance(*root_and_sign(np.tanh([z]))) for z in grid])
    genes = np.flatnonzero(usable & (np.ptp(scan, axis=0) > 1e-8))
    least = scan[:, genes].argmin(axis=0)
    low, high = grid[np.maximum(least - 1, 0)], grid[np.minimum(least + 1, len(grid) - 1)]
    estimates = np.full(len(usable), np.nan)
    estimates[genes] = (low + high) / 2

    # Newton's method. Where a step would leave the interval, that is halved instead; but a gene
    # whose best point was an end of the grid tries that end first.
    for step in range(_MOST_STEPS):
        if not len(genes):
            break
        z = estimates[genes]
        at = likelihood.of_genes(genes).derivatives(*root_and_sign(np.tanh(z)))
        slope = at.gradient[:, 0]
        low, high = np.where(slope < 0, z, low), np.where(slope > 0, z, high)
        newton = z - slope / (at.hessian[:, 0, 0] * np.exp(2 * z) + 2 * slope)
        inside = (low <= newton) & (newton <= high)
        at_end = (step == 0) & np.where(slope > 0, least == 0, least == len(grid) - 1)
        fallback = np.where(at_end, grid[least], (low + high) / 2)
        estimates[genes] = np.where(inside, newton, fallback)
        going = abs(estimates[genes] - z) > np.where(inside, _TOLERANCE, _TOLERANCE**2)
        genes, least, low, high = genes[going], least[going], low[going], high[going]
    return estimates


def consensus(correlations: FloatArray) -> float:
    """Take the 15% trimmed mean on the atanh scale, or NaN if no gene has a correlation."""
    known = correlations[~np.isnan(correlations)]
    return float(np.tanh(trimmed_mean(known, 0.15))) if len(known) else np.nan


def scores(basis: Basis, data: Observations, shared: Correlation) -> FloatArray:
    """Give each gene's score for the shared correlation, with variance 1 if that is its own."""
    likelihood, usable = _likelihood(basis, data, shared.blocks)
    at = likelihood.derivatives(*root_and_sign(np.full(len(usable), shared.value)))
    variance = 2 * at.expected_hessian[:, 0, 0] * likelihood.df / (likelihood.df + 2)
    return np.where(usable & (variance > 1e-8), at.gradient[:, 0] / np.sqrt(variance), np.nan)


def differ_beyond_chance(scores: FloatArray) -> bool:
    """Say whether the genes' scores vary clearly more than one correlation for all would let them.

    A tenth more is put down to weights that are only estimates, and to tails that are not normal.
    """
    known = scores[~np.isnan(scores)]
    if len(known) < 3:
        return False
    squares = (known - known.mean()) ** 2
    return bool(squares.mean() > 1.1 + 3 * max(squares.std(), 1) / np.sqrt(len(known)))


def _likelihood(
    basis: Basis, data: Observations, blocks: Groups
) -> tuple[ProfiledLikelihood, BoolArray]:
    """Give the genes' REML likelihood, and find those with enough samples and blocks."""
    fit, nobs = least_squares(basis, data), data.counts()
    fixed = fit.factorization
    likelihood = ProfiledLikelihood.of(block_design(blocks, fixed), fixed, fit.residuals, nobs)
    occupied = (blocks.sums(data.precision()) > 0).sum(axis=0)
    usable = (gene_status(fit, data, likelihood.rss) == Status.OK) & (likelihood.df > 2)
    return likelihood, usable & (occupied > 1) & (occupied < nobs - 1)
