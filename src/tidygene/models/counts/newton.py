"""Negative binomial regression at given dispersions, by Newton's method on all genes at once."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, dot, of_genes
from tidygene.engine.basis import Basis
from tidygene.engine.solver import Factorization, factorize
from tidygene.models.counts.negative_binomial import log_density, unit_deviances, working_weights

_ITERATIONS = 100
_SCORE_TOLERANCE = 1e-8
# No term's curvature changes by more than e^δ when its log mean moves by δ. So a Newton step of
# up to this size, or of log(1 + δ) for a proposed δ, must raise the likelihood (Bach 2010).
_SAFE_STEP = 1.5


@dataclass(frozen=True)
class Counts:
    """A block of genes, ready for any count model."""

    y: FloatArray
    """Samples × genes; 0 where not observed."""
    exposure: FloatArray
    """The exponential of the offset; 0 where not observed."""

    def of_genes(self, genes: IntArray) -> "Counts":
        """The counts of some of the genes."""
        return Counts(of_genes(self.y, genes), of_genes(self.exposure, genes))

    def observed(self) -> FloatArray | None:
        """Weights of 1 where a count is observed, or None if all are."""
        return None if self.exposure.all() else (self.exposure > 0).astype(np.float64)

    def padded(self, prior: float) -> "Counts":
        """With ``prior`` reads added at the mean library size, so that no estimate is infinite."""
        mean = self.exposure.sum(axis=0) / np.maximum((self.exposure > 0).sum(axis=0), 1)
        added = prior * self.exposure / np.where(mean > 0, mean, 1)
        return Counts(self.y + added, self.exposure + 2 * added)


class Constraint(NamedTuple):
    """Holds a contrast of the parameters (parameters × genes) at a value."""

    contrast: FloatArray
    value: float

    def of_genes(self, genes: IntArray) -> "Constraint":
        """The constraint on some of the genes."""
        return Constraint(of_genes(self.contrast, genes), self.value)


@dataclass(frozen=True)
class Regression:
    """One model, fitted to a block of genes."""

    basis: Basis
    counts: Counts
    dispersion: FloatArray
    parameters: FloatArray
    mean: FloatArray
    """Exactly 0 where a count is not observed, or where the likelihood drives its mean to 0."""
    converged: BoolArray
    constraint: Constraint | None = None

    def deviance(self) -> FloatArray:
        """Of each gene."""
        total: FloatArray = unit_deviances(self.counts.y, self.mean, self.dispersion).sum(axis=0)
        return total

    def log_likelihood(self) -> FloatArray:
        """Of each gene."""
        total: FloatArray = log_density(self.counts.y, self.mean, self.dispersion).sum(axis=0)
        return total

    def separated(self) -> BoolArray:
        """Whether some coefficient is infinite, as when a group is all zero."""
        separated: BoolArray = ((self.mean == 0) & (self.counts.exposure > 0)).any(axis=0)
        return separated

    def information(self) -> Factorization:
        """The expected information, factored. Infinite coefficients are not estimable in it."""
        return factorize(self.basis, working_weights(self.mean, self.dispersion))


def without_dropped(basis: Basis, counts: Counts) -> Basis:
    """Under R's rule for dependent columns, the basis with zeros for those that each gene drops.

    That tells them apart from the columns that separation makes dependent, which stay.
    """
    if not basis.drops:
        return basis
    kept, genes = factorize(basis, counts.observed()).inverse_pivots > 0, counts.y.shape[1]
    if kept.all():
        return basis
    specific_norms = np.zeros((0, genes)) if basis.specific_norms is None else basis.specific_norms
    return replace(basis, columns=basis.columns * kept[:, None], specific_norms=specific_norms)


def fit_counts(
    basis: Basis,
    counts: Counts,
    dispersion: FloatArray,
    start: FloatArray | None = None,
    constraint: Constraint | None = None,
    settled: BoolArray | None = None,
) -> Regression:
    """Maximise each gene's likelihood. Genes retire as their score vanishes.

    The ``settled`` genes start at a finite maximum, and so retire at once.
    """
    parameters = _start(basis, counts, constraint) if start is None else start.copy()
    genes = counts.y.shape[1]
    converged = np.zeros(genes, bool) if settled is None else settled.copy()
    exposure = counts.exposure
    active = np.arange(genes)
    part, y, reach, phi, contrast = basis, counts.y, exposure, dispersion, None
    if constraint is not None:
        contrast = constraint.contrast
    log_mean, done = basis.expand(parameters), converged
    for _ in range(_ITERATIONS):
        if done.all():
            break
        if done.mean() > 0.25:
            left = np.flatnonzero(~done)
            active, part = active[left], part.of_genes(left)
            y, reach, phi, log_mean = (of_genes(a, left) for a in (y, reach, phi, log_mean))
            contrast = None if contrast is None else of_genes(contrast, left)
        mean = _mean(log_mean, reach)
        step, decrement = _newton_step(part, y, mean, phi, contrast)
        change = part.expand(step)
        largest = np.maximum(change.max(axis=0), -change.min(axis=0))
        # Convergence is quadratic, so a step this short leaves an error under 1e-8.
        done = (decrement < _SCORE_TOLERANCE) | (largest < 1e-4)
        far = np.flatnonzero(largest > 0.5)
        if len(far):
            moves = np.where(mean[:, far] > 0, change[:, far], 0)
            zero = y[:, far] == 0
            vanishing = _vanishing(moves, zero, done[far])
            if vanishing.any():
                reach = np.array(np.broadcast_to(reach, y.shape))
                reach[:, far] *= ~vanishing
                exposure = np.array(np.broadcast_to(exposure, counts.y.shape))
                exposure[:, active[far]] = reach[:, far]
                done[far] &= ~vanishing.any(axis=0)
            # A zero's curvature only falls as its mean does, once that is small.
            moves[zero & (moves < 0) & (mean[:, far] * of_genes(phi, far) < 1)] = 0
            size = np.maximum(abs(moves).max(axis=0), _SAFE_STEP)
            damping = np.maximum(np.log1p(size), _SAFE_STEP) / size
            step[:, far] *= damping
            change[:, far] *= damping
        log_mean += change
        if len(active) == genes:
            parameters += step
        else:
            parameters[:, active] += step
        converged[active] = done
    mean = _mean(basis.expand(parameters), exposure)
    return Regression(basis, counts, dispersion, parameters, mean, converged, constraint)


def _mean(log_mean: FloatArray, exposure: FloatArray) -> FloatArray:
    mean = np.clip(log_mean, -300, 300)
    np.exp(mean, out=mean)
    mean *= exposure
    return mean


def _start(basis: Basis, counts: Counts, constraint: Constraint | None) -> FloatArray:
    factors = factorize(basis, counts.observed())
    log_rate = np.log((counts.y + 0.5) / np.where(counts.exposure > 0, counts.exposure, 1))
    parameters = factors.solve(basis.project(factors.weigh(log_rate)))
    if constraint is not None:
        parameters = constrained(factors, parameters, *constraint)
    return parameters


def constrained(
    factors: Factorization, parameters: FloatArray, contrast: FloatArray, value: float
) -> FloatArray:
    """The nearest parameters at which the contrast has the value.

    A contrast that the data cannot estimate can take any value at no cost, so it binds nothing.
    """
    variance = factors.variances(contrast[None])[0]
    excess = np.where(variance > 0, (dot(contrast, parameters) - value) / variance, 0)
    return parameters - factors.solve(contrast * excess)


def _newton_step(
    basis: Basis,
    y: FloatArray,
    mean: FloatArray,
    dispersion: FloatArray,
    contrast: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """The step, and the score's squared length. The observed information is always positive."""
    shrink = mean * dispersion
    shrink += 1
    np.reciprocal(shrink, out=shrink)
    score = y - mean
    score *= shrink
    weights = y * dispersion
    weights += 1
    weights *= mean
    weights *= shrink
    weights *= shrink
    factors, gradient = factorize(basis, weights), basis.project(score)
    step = factors.solve(gradient)
    if contrast is not None:
        step = constrained(factors, step, contrast, 0)
    return step, dot(gradient, step)


def _vanishing(moves: FloatArray, zero: BoolArray, done: BoolArray) -> BoolArray:
    """The zero counts whose means go to 0 in the limit.

    A step that lowers them and moves nothing else can be repeated for ever: that is separation.
    """
    others = np.where(zero, moves, abs(moves)).max(axis=0)
    vanishing: BoolArray = zero & (moves < -0.5) & (done | (others < 1e-6))
    return vanishing
