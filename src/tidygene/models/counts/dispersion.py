"""Estimates of the negative binomial dispersion: for each gene, or one for all."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, dot, for_each_gene, reciprocal
from tidygene.engine.basis import Basis
from tidygene.engine.solver import factorize
from tidygene.engine.special import digamma_remainders
from tidygene.models.counts.negative_binomial import log_ratio
from tidygene.models.counts.newton import Constraint, Counts, Regression, constrained, fit_counts

_ITERATIONS = 60
_LOG_LIMITS = np.log([1e-14, 1e6])
_APART = 8  # two peaks are further apart than this ratio


def fit_with_dispersion(
    basis: Basis, counts: Counts, constraint: Constraint | None = None
) -> Regression:
    """Maximise each gene's likelihood over its coefficients and φ ≥ 0.

    The profile likelihood can have several peaks, since large counts pull φ one way and small
    counts another. So the Poisson fit is compared with the peak found from above and, where the
    large counts point far below that, with the peak found from there.
    """
    poisson = fit_counts(basis, counts, np.zeros(1), constraint=constraint)
    squares = poisson.mean**2
    excess = (counts.y - poisson.mean) ** 2 - counts.y
    above = np.clip(2 * (excess / (squares + 1)).mean(axis=0), 0.05, 20)
    below = excess.sum(axis=0) * reciprocal(squares.sum(axis=0))
    live = _without_separated(poisson)

    dispersion, best = np.zeros(len(above)), poisson.log_likelihood() + 1e-10
    parameters, mean = poisson.parameters.copy(), poisson.mean.copy()
    converged = poisson.converged.copy()

    def try_from(start: FloatArray, genes: IntArray) -> FloatArray:
        part = basis.of_genes(genes), live.of_genes(genes), _of_genes(constraint, genes)
        peak = _climb(*part, poisson.parameters[:, genes], start[genes], below[genes] <= 0)
        height = peak.log_likelihood()
        better = height > best[genes]
        chosen = genes[better]
        best[chosen], dispersion[chosen] = height[better], peak.dispersion[better]
        parameters[:, chosen], mean[:, chosen] = peak.parameters[:, better], peak.mean[:, better]
        converged[genes] = peak.converged & (better | converged[genes])
        return peak.dispersion

    found = try_from(above, np.arange(len(above)))
    if len(doubtful := np.flatnonzero((below > 0) & (below < found / _APART))):
        try_from(below, doubtful)
    return Regression(basis, counts, dispersion, parameters, mean, converged, constraint)


def _of_genes(constraint: Constraint | None, genes: IntArray) -> Constraint | None:
    return None if constraint is None else constraint.of_genes(genes)


def _without_separated(fit: Regression) -> Counts:
    """The counts, less those whose means vanish at every dispersion.

    That depends only on which counts are zero. Beside a huge count, a Poisson mean can also
    vanish by underflow, and that one may not at another dispersion.
    """
    counts, genes = fit.counts, np.flatnonzero(fit.separated())
    if not len(genes):
        return counts
    exposure = np.array(np.broadcast_to(counts.exposure, counts.y.shape))
    pattern = Counts(np.sign(counts.y[:, genes]), np.sign(exposure[:, genes]))
    held = _of_genes(fit.constraint, genes)
    exposure[:, genes] *= (
        fit_counts(fit.basis.of_genes(genes), pattern, np.zeros(1), None, held).mean > 0
    )
    return Counts(counts.y, exposure)


def _climb(
    basis: Basis,
    counts: Counts,
    constraint: Constraint | None,
    parameters: FloatArray,
    dispersion: FloatArray,
    peaks_at_zero: BoolArray,
) -> Regression:
    """The nearest peak, by Newton's method on log φ within a bracket. Overwrites ``parameters``."""
    log_phi, settled = np.log(dispersion), counts.y.max(axis=0) == 0
    low, high = np.full(len(log_phi), -np.inf), np.full(len(log_phi), np.inf)
    for _ in range(_ITERATIONS):
        active = np.flatnonzero(~settled)
        if not len(active):
            break
        here = log_phi[active]
        model = fit_counts(
            basis.of_genes(active),
            counts.of_genes(active),
            np.exp(here),
            parameters[:, active],
            _of_genes(constraint, active),
        )
        parameters[:, active] = model.parameters
        slope, curvature = _profile_derivatives(model)
        low[active] = np.where(slope > 0, here, low[active])
        high[active] = np.where(slope > 0, high[active], here)
        step = np.where(curvature < 0, np.clip(-slope / curvature, -2, 2), 2 * np.sign(slope))
        # Landing on an end of the bracket would repeat an earlier step for ever.
        ahead = np.where(slope > 0, high[active], low[active])
        there = np.where(abs(step) < 0.9 * abs(ahead - here), here + step, (here + ahead) / 2)
        nearly_poisson = np.exp(here) * model.counts.y.max(axis=0) < 0.05
        vanishes = (slope < 0) & nearly_poisson & peaks_at_zero[active]
        log_phi[active] = np.clip(there, *_LOG_LIMITS)
        settled[active] = vanishes | (abs(log_phi[active] - here) < 1e-5)
    peak = fit_counts(basis, counts, np.exp(log_phi), parameters, constraint)
    return replace(peak, converged=peak.converged & settled)


def _profile_derivatives(model: Regression) -> tuple[FloatArray, FloatArray]:
    """The first two derivatives, in log φ, of the likelihood maximised over the coefficients."""
    y, mean = model.counts.y, model.mean
    size = 1 / for_each_gene(model.dispersion, y.shape[1])
    (first, second), (first_0, second_0) = digamma_remainders(y + size), digamma_remainders(size)
    inverse = 1 / (mean + size)
    u = (y - mean) * inverse
    slope = (first - first_0 + log_ratio(y, mean, size) - u).sum(axis=0)
    bend = (second - second_0 + u * u / (y + size)).sum(axis=0)
    share = mean * inverse * size
    factors = factorize(model.basis, share * (y + size) * inverse)
    cross = model.basis.project(share * u)
    shift = factors.solve(cross)
    if model.constraint is not None:
        shift = constrained(factors, shift, model.constraint.contrast, 0)
    return -size * slope, size * slope + size**2 * bend + dot(cross, shift)


def adjusted_likelihood(model: Regression) -> FloatArray:
    """Cox and Reid's (1987) profile likelihood, which allows for the fitted coefficients."""
    return model.log_likelihood() - model.information().log_determinant() / 2


def common_dispersion(likelihood: Callable[[float], float]) -> float:
    """The φ at which a summed likelihood peaks."""
    from scipy.optimize import minimize_scalar  # not at the top, as it would double our import time

    # The likelihood is nearly a parabola in the fourth root of φ.
    peak = minimize_scalar(
        lambda root: -likelihood(root**4), bounds=(0, 2), options={"xatol": 2e-4}
    )
    return float(peak.x**4)
