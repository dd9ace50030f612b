"""The maximum likelihood estimate of each gene's own dispersion."""

from dataclasses import replace

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, dot, for_each_gene, reciprocal
from tidygene.engine.newton import Glm
from tidygene.engine.solver import factorize
from tidygene.engine.special import digamma_remainders
from tidygene.models.counts.negative_binomial import NegativeBinomial, Regression, log_ratio

_ITERATIONS = 60
_LOG_LIMITS = np.log([1e-14, 1e6])
_APART = 8  # two peaks are further apart than this ratio


def fit_with_dispersion(model: Glm[NegativeBinomial]) -> Regression:
    """Maximise each gene's likelihood over its coefficients and φ ≥ 0.

    The profile likelihood can have several peaks, since large counts pull φ one way and small
    counts another. So the Poisson fit is compared with the peak found from above and, where the
    large counts point far below that, with the peak found from there.
    """
    poisson = _at(model, 0.0).fit()
    squares, y = poisson.mean**2, model.likelihood.y
    excess = (y - poisson.mean) ** 2 - y
    # These are moment estimates: one weighs all samples alike, and the other by their size.
    above = np.clip(2 * (excess / (squares + 1)).mean(axis=0), 0.05, 20)
    below = excess.sum(axis=0) * reciprocal(squares.sum(axis=0))
    finite = _without_separated(model, np.flatnonzero(poisson.separated()))

    dispersion, best = np.zeros(len(above)), poisson.log_likelihood() + 1e-10
    parameters, mean = poisson.parameters.copy(), poisson.mean.copy()
    converged = poisson.converged.copy()

    def try_from(start: FloatArray, genes: IntArray) -> FloatArray:
        """Keep each peak that is the highest yet, and give the dispersions at all of them."""
        part = _at(finite, start).of_genes(genes)
        peak = _climb(part, poisson.parameters[:, genes], below[genes] <= 0)
        height, found = peak.log_likelihood(), peak.likelihood.dispersion
        better = height > best[genes]
        chosen = genes[better]
        best[chosen], dispersion[chosen] = height[better], found[better]
        parameters[:, chosen], mean[:, chosen] = peak.parameters[:, better], peak.mean[:, better]
        converged[genes] = peak.converged & (better | converged[genes])
        return found

    found = try_from(above, np.arange(len(above)))
    if len(doubtful := np.flatnonzero((below > 0) & (below < found / _APART))):
        try_from(below, doubtful)
    return Regression(model.basis, model.likelihood.at(dispersion), parameters, mean, converged)


def resistant_dispersion(fit: Regression, influence: FloatArray) -> FloatArray:
    """Estimate each gene's φ without its count of greatest ``influence``, which may inflate it.

    A gene that has no replication without that count keeps the dispersion of ``fit``.
    """
    counts = fit.likelihood
    # The two counts of a pair can tie. The higher is left out, whatever the order of the rows.
    worst = (np.nan_to_num(influence) * np.where(counts.y > fit.mean, 1.001, 1)).argmax(axis=0)
    kept = (np.arange(len(counts.y))[:, None] != worst) & (counts.exposure > 0)
    # A count that is left without its pair is fitted exactly, and would only pull φ towards 0.
    kept &= factorize(fit.basis, kept.astype(np.float64)).leverages() < 1 - 1e-8
    others = replace(counts, y=counts.y * kept, exposure=counts.exposure * kept)
    refit = fit_with_dispersion(Glm(fit.basis, others))
    nobs = kept.sum(axis=0)
    df = nobs - factorize(fit.basis, others.observed()).rank
    # Maximum likelihood underestimates a variance by the factor df / nobs.
    corrected = refit.likelihood.dispersion * nobs / np.maximum(df, 1)
    return np.where(refit.converged & (df > 0), corrected, counts.dispersion)


def _at(model: Glm[NegativeBinomial], dispersion: FloatArray | float) -> Glm[NegativeBinomial]:
    return replace(model, likelihood=model.likelihood.at(dispersion))


def _without_separated(model: Glm[NegativeBinomial], genes: IntArray) -> Glm[NegativeBinomial]:
    """Leave out those counts of ``genes`` whose means vanish at every dispersion.

    That depends only on which counts are zero. Beside a huge count, a Poisson mean can also
    vanish by underflow, and that one may not at another dispersion.
    """
    if not len(genes):
        return model
    counts = model.likelihood
    exposure = np.array(np.broadcast_to(counts.exposure, counts.y.shape))
    signs = NegativeBinomial(np.sign(counts.y[:, genes]), np.sign(exposure[:, genes]), np.zeros(1))
    exposure[:, genes] *= replace(model.of_genes(genes), likelihood=signs).fit().mean > 0
    return replace(model, likelihood=replace(counts, exposure=exposure))


def _climb(
    model: Glm[NegativeBinomial], parameters: FloatArray, peaks_at_zero: BoolArray
) -> Regression:
    """Find the peak nearest the model's dispersions, by Newton's method on log φ in a bracket.

    ``parameters`` are where the coefficients start, and are overwritten.
    """
    log_phi, largest = np.log(model.likelihood.dispersion), model.likelihood.y.max(axis=0)
    low, high = np.full(len(log_phi), -np.inf), np.full(len(log_phi), np.inf)
    settled = largest == 0
    for _ in range(_ITERATIONS):
        if not len(active := np.flatnonzero(~settled)):
            break
        here = log_phi[active]
        fit = _at(model.of_genes(active), np.exp(here)).fit(parameters[:, active])
        parameters[:, active] = fit.parameters
        slope, curvature = _profile_derivatives(fit)
        low[active] = np.where(slope > 0, here, low[active])
        high[active] = np.where(slope > 0, high[active], here)
        step = np.where(curvature < 0, np.clip(-slope / curvature, -2, 2), 2 * np.sign(slope))
        # Landing on an end of the bracket would repeat an earlier step for ever.
        ahead = np.where(slope > 0, high[active], low[active])
        there = np.where(abs(step) < 0.9 * abs(ahead - here), here + step, (here + ahead) / 2)
        nearly_poisson = np.exp(here) * largest[active] < 0.05
        vanishes = (slope < 0) & nearly_poisson & peaks_at_zero[active]
        log_phi[active] = np.clip(there, *_LOG_LIMITS)
        settled[active] = vanishes | (abs(log_phi[active] - here) < 1e-5)
    peak = _at(model, np.exp(log_phi)).fit(parameters)
    return replace(peak, converged=peak.converged & settled)


def _profile_derivatives(model: Regression) -> tuple[FloatArray, FloatArray]:
    """The first two derivatives, in log φ, of the likelihood maximised over the coefficients."""
    y, mean = model.likelihood.y, model.mean
    size = 1 / for_each_gene(model.likelihood.dispersion, y.shape[1])
    (first, second), (first_0, second_0) = digamma_remainders(y + size), digamma_remainders(size)
    # Until the last line, derivatives are with respect to the size θ = 1/φ.
    inverse = 1 / (mean + size)
    u = (y - mean) * inverse
    slope = (first - first_0 + log_ratio(y, mean, size) - u).sum(axis=0)
    bend = (second - second_0 + u * u / (y + size)).sum(axis=0)
    # The coefficients follow φ, which adds a term in the mixed derivatives to the curvature.
    share = mean * inverse * size
    factors = factorize(model.basis, share * (y + size) * inverse)
    cross = model.basis.project(share * u)
    return -size * slope, size * slope + size**2 * bend + dot(cross, model.solve(factors, cross))
