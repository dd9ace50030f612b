"""The Newton loop, with the negative binomial likelihood and with one that it has never seen."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize, special, stats

from tidygene.engine.basis import build_basis
from tidygene.engine.newton import Constraint, Glm
from tidygene.models.counts.negative_binomial import NegativeBinomial

TRIALS = 20
DESIGN = np.array([np.ones(8), np.arange(8) % 2, np.arange(8) / 4])


@dataclass(frozen=True)
class Binomial:
    y: np.ndarray

    def of_genes(self, genes):
        return Binomial(self.y[:, genes])

    def observed(self):
        return None

    def rough_predictor(self):
        return special.logit((self.y + 0.5) / (TRIALS + 1))

    def mean(self, predictor):
        return TRIALS * special.expit(predictor)

    def derivatives(self, mean):
        return self.y - mean, self.weights(mean)

    def weights(self, mean):
        return mean * (1 - mean / TRIALS)

    def deviances(self, mean):
        return 2 * (self.log_densities(self.y) - self.log_densities(mean))

    def log_densities(self, mean):
        return stats.binom.logpmf(self.y, TRIALS, mean / TRIALS)

    def bounds(self):
        return 1.0 * (self.y == TRIALS) - (self.y == 0)

    def flattens(self, mean):
        return abs(self.y - mean) < TRIALS / 2


def responses():
    return np.random.default_rng(0).integers(0, TRIALS, (8, 5)).astype(float)


@pytest.mark.parametrize("phi", [0, 0.1, 3, None], ids=str)
def test_derivatives_match_finite_differences(phi):
    y, step = responses(), 1e-4
    likelihood = Binomial(y)
    if phi is not None:
        likelihood = NegativeBinomial(y, np.linspace(1, 3, 8)[:, None], np.array([phi]))
    predictor = np.random.default_rng(1).normal(size=y.shape)
    means = [likelihood.mean(predictor + shift) for shift in (-step, 0, step)]
    slope, curvature = likelihood.derivatives(means[1])
    for height in likelihood.log_densities, lambda mean: -likelihood.deviances(mean) / 2:
        below, at, above = map(height, means)
        np.testing.assert_allclose(slope, (above - below) / (2 * step), 1e-6, 1e-7)
        np.testing.assert_allclose(curvature, (2 * at - above - below) / step**2, 1e-4, 1e-5)


@pytest.mark.parametrize("phi", [0.01, 2])
def test_the_weights_are_the_expected_curvature(phi):
    y, mean = np.arange(2000.0), np.array([7.0])
    likelihood = NegativeBinomial(y, np.ones(1), np.array([phi]))
    expected = np.exp(likelihood.log_densities(mean)) @ likelihood.derivatives(mean)[1]
    assert likelihood.weights(mean) == pytest.approx(expected)


@pytest.mark.parametrize("held", [None, 0.7])
def test_a_binomial_model_reaches_the_maximum(held):
    basis, y = build_basis(DESIGN), responses()
    constraint = None if held is None else Constraint(basis.translate(None)[2], held)
    fit = Glm(basis, Binomial(y), constraint=constraint).fit()
    assert fit.converged.all()
    for gene, found in enumerate((basis.coefficients @ fit.parameters).T):
        one = Binomial(y[:, gene])
        best = optimize.minimize(
            lambda beta, one=one: -one.log_densities(one.mean(beta @ DESIGN)).sum(),
            np.zeros(3),
            bounds=[(None, None), (None, None), (held, held)],
            tol=1e-12,
        )
        np.testing.assert_allclose(found, best.x, atol=1e-5)


def test_a_binomial_model_separates_at_either_bound():
    y = responses().clip(1)
    y[::2, 0], y[1::2, 1] = 0, TRIALS
    fit = Glm(build_basis(DESIGN), Binomial(y)).fit()
    assert fit.converged.all()
    assert fit.separated().tolist() == [True, True, False, False, False]
    assert (fit.mean[::2, 0] == 0).all()
    assert (fit.mean[1::2, 1] == TRIALS).all()


@pytest.mark.parametrize("value", [0, 0.3, -8])
def test_constraining_a_fit_equals_fitting_with_the_constraint(value):
    y = np.random.default_rng(2).poisson(np.geomspace(0.3, 3000, 60), (8, 60)).astype(float)
    basis, counts = build_basis(DESIGN), NegativeBinomial(y, np.ones((8, 1)), np.array([0.05]))
    constraint = Constraint(basis.translate(None)[1], value)
    refitted = Glm(basis, counts).fit().constrained(constraint)
    assert refitted.converged.all()
    direct = Glm(basis, counts, constraint=constraint).fit()
    np.testing.assert_allclose(refitted.deviance(), direct.deviance(), rtol=1e-9, atol=1e-7)
