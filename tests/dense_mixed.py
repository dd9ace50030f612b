"""One gene's mixed model, straight from the definitions with samples × samples matrices."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np


def covariance_patterns(levels, *columns):
    """The matrices G of one random term: each effect's variance first, then the covariances."""
    same = np.equal.outer(levels, levels)
    pairs = sorted(combinations_with_replacement(range(len(columns)), 2), key=np.ptp)
    products = [(np.outer(columns[a], columns[b]), a == b) for a, b in pairs]
    return [same * (outer if variance else outer + outer.T) for outer, variance in products]


@dataclass
class DenseMixed:
    """The model V = Σ θG at given θ. The last pattern is the residual's."""

    y: np.ndarray
    x: np.ndarray
    patterns: list
    theta: np.ndarray

    @cached_property
    def precision(self):
        return np.linalg.inv(np.tensordot(self.theta, self.patterns, 1))

    @cached_property
    def covariance(self):
        return np.linalg.inv(self.x.T @ self.precision @ self.x)

    @cached_property
    def estimator(self):
        return self.covariance @ self.x.T @ self.precision

    @cached_property
    def projection(self):
        return self.precision - self.precision @ self.x @ self.estimator

    def log_likelihood(self, reml=True):
        deviance = self.y @ self.projection @ self.y - np.linalg.slogdet(self.precision)[1]
        deviance += (len(self.y) - reml * self.x.shape[1]) * np.log(2 * np.pi)
        return -(deviance - reml * np.linalg.slogdet(self.covariance)[1]) / 2

    def test(self, rows):
        """F, its denominator df, and the hypothesis's own variance."""
        products = [self.projection @ pattern for pattern in self.patterns]
        information = np.einsum("iab,jba->ij", products, products) / 2
        weights = rows @ self.estimator
        covariance = rows @ self.covariance @ rows.T
        changes = [np.linalg.solve(covariance, weights @ g @ weights.T) for g in self.patterns]
        spread = (np.linalg.inv(information) * np.einsum("iab,jba->ij", changes, changes)).sum()
        estimate, rank = weights @ self.y, len(rows)
        gram = self.x.T @ np.linalg.solve(self.patterns[-1], self.x)
        ratio = np.linalg.det(covariance) / np.linalg.det(rows @ np.linalg.solve(gram, rows.T))
        statistic = estimate @ np.linalg.solve(covariance, estimate) / rank
        return statistic, 2 * rank / spread, ratio ** (1 / rank)

    def allowance(self, rows):
        """The factor on the variance that is moderated, from Kenward and Roger's adjustment."""
        products = [self.projection @ pattern for pattern in self.patterns]
        inverse_information = np.linalg.inv(np.einsum("iab,jba->ij", products, products) / 2)
        moved = np.array([rows @ self.estimator @ pattern for pattern in self.patterns])
        added = np.einsum("ij,iqa,jra->qr", inverse_information, moved @ self.projection, moved)
        share = np.trace(np.linalg.solve(rows @ self.covariance @ rows.T, added)) / len(rows)
        return max(1, (1 + 2 * share) / 1.05)

    def hat_matrix(self):
        """From y to the fitted values with the random effects."""
        return np.eye(len(self.y)) - self.theta[-1] * self.patterns[-1] @ self.projection
