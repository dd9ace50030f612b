"""Compare two nested sets of fixed effects, which have the same random terms."""

from typing import NamedTuple

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import FloatArray, IntArray, reciprocal
from tidygene.engine.random_effects.equations import factor
from tidygene.engine.random_effects.likelihood import ProfiledLikelihood
from tidygene.engine.random_effects.stacks import genes_first
from tidygene.engine.solver import Factorization
from tidygene.engine.status import Status
from tidygene.models.linear.least_squares import LeastSquares
from tidygene.models.mixed.estimation import estimate_variances
from tidygene.models.mixed.solution import Solution, Uncertainty
from tidygene.results.inference import Test


class MixedComparison(NamedTuple):
    """Each gene's test of what the larger model adds."""

    df: IntArray
    sum_of_squares: FloatArray
    """Over the hypothesis's variance, this is the Wald statistic."""
    variance: FloatArray
    variance_to_moderate: FloatArray
    variance_df: FloatArray
    estimate: FloatArray
    """That of the one coefficient that is tested, if it was asked for."""
    chi_square: FloatArray
    """The likelihood ratio or score statistic, if it was asked for. NaN if a search failed."""


def by_wald(
    larger: Solution, smaller: LeastSquares, known: Uncertainty, row: FloatArray | None
) -> MixedComparison:
    """Test at the full model's REML variances, and estimate the contrast ``row`` if given."""
    directions = _added_directions(larger.least_squares.factorization, smaller.factorization)
    # The directions are orthogonal to the smaller model, so its residuals can stand for y.
    test = larger.test(directions, smaller.residuals, known)
    blank = np.full(len(larger.rss), np.nan)
    return MixedComparison(*test, blank if row is None else larger.effects(row).estimate[0], blank)


def by_likelihood(
    comparison: MixedComparison,
    larger: ProfiledLikelihood,
    smaller: ProfiledLikelihood,
    test: Test,
    status: IntArray,
    residual_df: FloatArray,
) -> MixedComparison:
    """Add the likelihood ratio or the score statistic, from maximum likelihood fits.

    REML likelihoods of different fixed effects are of different data, and cannot be compared.
    """
    reduced = estimate_variances(smaller, status, residual_df + comparison.df)
    root, converged = genes_first(reduced.root), reduced.status == Status.OK
    if test == "score":
        left, left_by_smaller = (
            each.rss - factor(each.products, root).explained(each.sums)
            for each in (larger, smaller)
        )
        chi_square = smaller.df * (1 - left / left_by_smaller)
    else:
        full = estimate_variances(larger, status, residual_df)
        converged &= full.status == Status.OK
        chi_square = smaller.deviance(root) - larger.deviance(genes_first(full.root))
    return comparison._replace(chi_square=np.where(converged, chi_square, np.nan))


def _added_directions(larger: Factorization, smaller: Factorization) -> FloatArray:
    """Give an orthonormal basis of what one design adds to another, as q × samples × genes.

    A gene that has fewer than q such directions gets zeros for the others.
    """
    added = larger.rank - smaller.rank
    count = max(int(added.max()), 1)
    # Any q unrelated vectors of the larger span will do, once the smaller is taken out of them.
    mixtures = np.random.default_rng(0).normal(size=(larger.basis.rank, count, 1, 1))
    vectors = sum(map(np.multiply, mixtures, larger.orthonormal_columns()), np.zeros((count, 1, 1)))
    roots = np.sqrt(larger.weigh(np.ones((larger.basis.columns.shape[1], 1))))
    columns = np.stack([smaller.regress_column(vector)[1] * roots for vector in vectors])
    floor = np.where(np.arange(count)[:, None] < added, 0, np.inf)
    _, pivots, orthogonal = triangular.from_columns(columns, floor)
    return orthogonal * np.sqrt(reciprocal(pivots))[:, None] * reciprocal(roots)
