"""Maximise a generalised linear model's likelihood by Newton's method, for all genes at once."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, dot, of_genes
from tidygene.engine.basis import Basis
from tidygene.engine.solver import Factorization, factorize

_ITERATIONS = 100
_SCORE_TOLERANCE = 1e-8
# No term's curvature changes by more than e^δ when its linear predictor moves by δ. So a Newton
# step of up to this size, or of log(1 + δ) for a proposed δ, must raise the likelihood (Bach 2010).
_SAFE_STEP = 1.5
# While no curvature has doubled, steps that reuse an earlier factorisation must converge.
_NEAR, _REUSED_STEPS = 0.6, 4


class Likelihood(Protocol):
    """Observations and their distribution, with a log or logit link. Arrays are samples × genes."""

    @property
    def y(self) -> FloatArray:
        """The responses, which are 0 where they are not observed."""

    def of_genes(self, genes: IntArray) -> Self:
        """The likelihood of some of the genes."""

    def observed(self) -> FloatArray | None:
        """Weights of 1 where a response is observed and 0 elsewhere, or None if all are."""

    def rough_predictor(self) -> FloatArray:
        """A finite linear predictor that nearly reproduces each response, to start from."""

    def mean(self, predictor: FloatArray) -> FloatArray:
        """The expected responses at a linear predictor, which are 0 where none is observed."""

    def derivatives(self, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Each term's slope in its linear predictor, and its curvature as a positive number."""

    def weights(self, mean: FloatArray) -> FloatArray:
        """Each response's expected information about its linear predictor."""

    def deviances(self, mean: FloatArray) -> FloatArray:
        """Twice the log-likelihood that each response loses at ``mean``; 0 if it is unobserved."""

    def log_densities(self, mean: FloatArray) -> FloatArray:
        """Each response's log probability at ``mean``; 0 if it is unobserved."""

    def bounds(self) -> FloatArray:
        """−1 where a response is as low as it can be, 1 where it is as high, and otherwise 0."""

    def flattens(self, mean: FloatArray) -> BoolArray:
        """Whether the curvature of a response at a bound only falls as its mean nears it."""


L = TypeVar("L", bound=Likelihood)


class Constraint(NamedTuple):
    """Holds a contrast of the parameters (parameters × genes) at a value."""

    contrast: FloatArray
    value: float


@dataclass(frozen=True)
class Glm(Generic[L]):
    """A likelihood to maximise over the linear predictors that a basis and any constraint allow."""

    basis: Basis
    likelihood: L
    constraint: Constraint | None = field(default=None, kw_only=True)

    def of_genes(self, genes: IntArray) -> "Glm[L]":
        """The model of some of the genes."""
        held = self.constraint
        if held is not None:
            held = Constraint(of_genes(held.contrast, genes), held.value)
        return Glm(self.basis.of_genes(genes), self.likelihood.of_genes(genes), constraint=held)

    def fit(self, start: FloatArray | None = None, settled: BoolArray | None = None) -> "GlmFit[L]":
        """Maximise each gene's likelihood, from any ``start`` that obeys the constraint.

        A gene leaves the loop once its score vanishes. The ``settled`` genes start at a finite
        maximum, and so never enter it.
        """
        parameters = self._start() if start is None else start.copy()
        genes = parameters.shape[1]
        converged = np.zeros(genes, bool) if settled is None else settled.copy()
        separated = np.zeros(self.likelihood.y.shape, bool)
        part, active, done = self, np.arange(genes), converged
        predictor = self.basis.expand(parameters)
        for _ in range(_ITERATIONS):
            if done.all():
                break
            if done.mean() > 0.25:
                left = np.flatnonzero(~done)
                part, active, predictor = (
                    part.of_genes(left),
                    active[left],
                    predictor.take(left, axis=1),
                )
            mean = part.likelihood.mean(predictor)
            if separated.any():
                np.copyto(mean, part.likelihood.y, where=separated[:, active])
            score, curvature = part.likelihood.derivatives(mean)
            gradient = part.basis.project(score)
            step = part.solve(factorize(part.basis, curvature), gradient)
            change = part.basis.expand(step)
            largest = np.maximum(change.max(axis=0), -change.min(axis=0))
            # Convergence is quadratic, so a step this short leaves an error under 1e-8.
            done = (dot(gradient, step) < _SCORE_TOLERANCE) | (largest < 1e-4)
            if len(far := np.flatnonzero(largest > 0.5)):
                moves = np.where(curvature[:, far] > 0, change[:, far], 0)
                likelihood = part.likelihood.of_genes(far)
                damping, endless = _judge_long_steps(likelihood, mean[:, far], moves, done[far])
                separated[:, active[far]] |= endless
                done[far] &= ~endless.any(axis=0)
                step[:, far] *= damping
                change[:, far] *= damping
            predictor += change
            if len(active) == genes:
                parameters += step
            else:
                parameters[:, active] += step
            converged[active] = done
        mean = self.likelihood.mean(self.basis.expand(parameters))
        np.copyto(mean, self.likelihood.y, where=separated)
        return GlmFit(
            self.basis, self.likelihood, parameters, mean, converged, constraint=self.constraint
        )

    def solve(
        self, factors: Factorization, gradient: FloatArray, value: FloatArray | float = 0
    ) -> FloatArray:
        """Solve the normal equations, with any constrained contrast held at ``value``.

        A contrast that the data cannot estimate can take any value at no cost, so it binds nothing.
        """
        solution = factors.solve(gradient)
        if self.constraint is None:
            return solution
        contrast = self.constraint.contrast
        variance = factors.variances(contrast[None])[0]
        excess = np.where(variance > 0, (dot(contrast, solution) - value) / variance, 0)
        return solution - factors.solve(contrast * excess)

    def _start(self) -> FloatArray:
        factors = factorize(self.basis, self.likelihood.observed())
        gradient = self.basis.project(factors.weigh(self.likelihood.rough_predictor()))
        return self.solve(factors, gradient, self.constraint.value if self.constraint else 0)


@dataclass(frozen=True)
class GlmFit(Glm[L]):
    """A model's maximum likelihood fit to a batch of genes."""

    parameters: FloatArray
    mean: FloatArray
    """Exactly the response where the likelihood drives it there, and 0 where none is observed."""
    converged: BoolArray

    def deviance(self) -> FloatArray:
        """Each gene's deviance."""
        return np.asarray(self.likelihood.deviances(self.mean).sum(axis=0))

    def log_likelihood(self) -> FloatArray:
        """Each gene's log-likelihood."""
        return np.asarray(self.likelihood.log_densities(self.mean).sum(axis=0))

    def separated(self) -> BoolArray:
        """Whether each gene has an infinite coefficient, as when a group is all zero."""
        at_bound, observed = self.likelihood.weights(self.mean) == 0, self.likelihood.observed()
        return np.asarray(at_bound.any(axis=0, where=True if observed is None else observed > 0))

    @cached_property
    def _curvature(self) -> Factorization:
        return factorize(self.basis, self.likelihood.derivatives(self.mean)[1])

    def constrained(self, constraint: Constraint) -> "GlmFit[L]":
        """Fit again under a constraint.

        Most constraints move the fit so little that its curvature stays nearly the same. Steps
        that reuse its factorisation then cost a fraction of Newton's, which finishes the rest.
        """
        model = Glm(self.basis, self.likelihood, constraint=constraint)
        shortfall = constraint.value - dot(constraint.contrast, self.parameters)
        step = model.solve(self._curvature, np.zeros(self.parameters.shape), shortfall)
        near = (abs(self.basis.expand(step)).max(axis=0) < _NEAR) & self._is_finite
        parameters, settled = self.parameters + step, ~near
        for _ in range(_REUSED_STEPS):
            if settled.all():
                break
            mean = self.likelihood.mean(self.basis.expand(parameters))
            gradient = self.basis.project(self.likelihood.derivatives(mean)[0])
            step = model.solve(self._curvature, gradient)
            parameters += np.where(settled, 0, step)
            settled |= dot(gradient, step) < _SCORE_TOLERANCE
        if not near.all():
            parameters = np.where(near, parameters, model._start())
        return model.fit(parameters, settled & near)

    @cached_property
    def _is_finite(self) -> BoolArray:
        return self.converged & ~self.separated()

    def information(self) -> Factorization:
        """The expected information, factored. Infinite coefficients are not estimable in it."""
        return factorize(self.basis, self.likelihood.weights(self.mean))


def _judge_long_steps(
    likelihood: Likelihood, mean: FloatArray, moves: FloatArray, done: BoolArray
) -> tuple[FloatArray, BoolArray]:
    """The share of each gene's step that is safe, and the responses whose means reach a bound.

    A step that moves means towards responses at their bounds, and moves nothing else, can be
    repeated for ever. That is separation.
    """
    bounds = likelihood.bounds()
    outward = moves * bounds
    others = np.where(bounds == 0, abs(moves), -outward).max(axis=0)
    endless = (outward > 0.5) & (done | (others < 1e-6))
    risky = np.where((outward > 0) & likelihood.flattens(mean), 0, abs(moves))
    size = np.maximum(risky.max(axis=0), _SAFE_STEP)
    return np.maximum(np.log1p(size), _SAFE_STEP) / size, endless


def without_dropped(basis: Basis, observed: FloatArray | None, genes: int) -> Basis:
    """Under R's rule for dependent columns, the basis with zeros for those that each gene drops.

    That tells them apart from the columns that separation makes dependent, which stay.
    """
    if not basis.drops or (kept := factorize(basis, observed).inverse_pivots > 0).all():
        return basis
    norms = np.zeros((0, genes)) if basis.specific_norms is None else basis.specific_norms
    return replace(basis, columns=basis.columns * kept[:, None], specific_norms=norms)
