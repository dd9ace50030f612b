"""The correlation between samples of one block, by REML (Smyth, Michaud and Scott 2005)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import FloatArray, for_each_gene
from tidygene.engine.basis import Basis
from tidygene.engine.groups import Groups
from tidygene.engine.robust import trimmed_mean
from tidygene.engine.solver import gram_matrices
from tidygene.engine.status import Status
from tidygene.models.linear.least_squares import Correlation, Observations, least_squares, summarize


def gene_correlations(basis: Basis, data: Observations, blocks: Groups) -> FloatArray:
    """Estimate each gene's correlation on the atanh scale, or NaN if its data cannot tell."""
    data = replace(data, correlation=None)
    fit = least_squares(basis, data)
    summary, weights, genes = summarize(fit, data), data.precision(), data.y.shape[1]
    sizes = Correlation(blocks, 0).sizes(weights)
    df, occupied = summary.nobs - summary.rank, (sizes > 0).sum(axis=0)

    # On columns made orthonormal for each gene, with its residuals as the last one, the Gram
    # matrix at any correlation is the identity, less a multiple of one matrix for each block size.
    factors = fit.factorization
    columns = np.einsum("ing,ijg->jng", basis.columns, factors.directions)
    columns *= np.sqrt(factors.inverse_pivots)[:, None]
    roots = np.sqrt(weights)
    scaled = [*columns, fit.residuals / np.sqrt(summary.rss)]
    sums = np.stack([for_each_gene(blocks.sums(column * roots), genes) for column in scaled])
    distinct = np.unique(sizes[sizes > 0])
    members = [(sizes == size).astype(np.float64) for size in distinct]
    between = [gram_matrices(sums, member) for member in members]
    counts = [member.sum(axis=0) for member in members]
    identity = np.eye(len(sums))[:, :, None]

    def deviance(z: FloatArray) -> FloatArray:
        rho = np.tanh(z)
        gram, total = identity, np.zeros(genes)
        for size, count, matrix in zip(distinct, counts, between, strict=True):
            inflation = 1 + (size - 1) * rho
            gram = gram - matrix * (rho / inflation)
            total += count * np.log(inflation / (1 - rho))
        logs = np.log(triangular.from_gram(gram, np.zeros((len(sums), 1)))[1])
        result: FloatArray = total + logs[:-1].sum(axis=0) + df * logs[-1]
        return result

    usable = (summary.status == Status.OK) & (df > 2) & (occupied > 1)
    usable &= occupied < summary.nobs - 1
    if not usable.any():
        return np.full(genes, np.nan)
    lowest = 1 / (1 - blocks.sizes().max())
    lowest += min(0.01, -lowest / 2)
    best, depth = _minimize(deviance, np.arctanh(lowest), np.arctanh(0.99))
    return np.where(usable & (depth > 1e-8), best, np.nan)


def consensus(correlations: FloatArray) -> float:
    """Take the 15% trimmed mean on the atanh scale, or NaN if no gene has a correlation."""
    known = correlations[~np.isnan(correlations)]
    return float(np.tanh(trimmed_mean(known, 0.15))) if len(known) else np.nan


def _minimize(
    function: Callable[[FloatArray], FloatArray], low: float, high: float
) -> tuple[FloatArray, FloatArray]:
    """Find each gene's minimum by a grid and golden sections, and the range of its values."""
    grid = np.linspace(low, high, 9)
    values = np.array([function(np.array([z])) for z in grid])
    least = values.argmin(axis=0)
    near, far = grid[np.maximum(least - 1, 0)], grid[np.minimum(least + 1, len(grid) - 1)]
    golden = (3 - np.sqrt(5)) / 2
    best = near + golden * (far - near)
    value = function(best)
    for _ in range(20):
        trial = best + golden * (far - best)
        trial_value = function(trial)
        better = trial_value < value
        near, far = np.where(better, best, trial), np.where(better, far, near)
        best, value = np.where(better, trial, best), np.fmin(trial_value, value)
    return best, np.ptp(values, axis=0)
