"""Iteratively reweighted surrogate variable analysis (Leek and Storey 2008), on arrays."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from tidygene.engine.arrays import EPSILON, FloatArray, IntArray, dot, matmul
from tidygene.engine.basis import build_basis
from tidygene.engine.solver import factorize
from tidygene.engine.tails import f_tail
from tidygene.parallel import on_threads
from tidygene.preprocess.components import row_products, singular_vectors, with_fixed_signs

_PERMUTATIONS = 20
# With fewer iterations the factors stay too nearly orthogonal to the design, which adds false
# discoveries. With more they drift towards it, and absorb real effects.
_ITERATIONS = 7
_PROBIT_LIMIT, _PROBIT_BINS = 6.0, 400


class _Regression(NamedTuple):
    residuals: FloatArray
    rss: FloatArray
    rank: IntArray


@dataclass(frozen=True)
class Expression:
    """Genes that vary, each less its mean, as samples × genes."""

    values: FloatArray
    """Zero where a value is missing."""
    observed: FloatArray | None
    """Weights of 1 and 0, or None if nothing is missing."""

    @classmethod
    def centred(cls, values: FloatArray) -> "Expression":
        """From values that are NaN where missing."""
        observed = ~np.isnan(values)
        centred = np.nan_to_num(values - np.nanmean(values, axis=0))
        return cls(centred, None if observed.all() else observed.astype(np.float64))

    def regress(self, *columns: FloatArray) -> _Regression:
        """Fit each gene's observed values to an intercept and these blocks of samples × columns."""
        design = np.column_stack([np.ones(len(self.values)), *columns])
        factorization = factorize(build_basis(design.T), self.observed)
        residuals = factorization.weigh(factorization.regress(self.values)[1])
        return _Regression(residuals, dot(residuals, residuals), factorization.rank)

    def p_values(self, full: _Regression, reduced: _Regression) -> FloatArray:
        """Each gene's F-test of two nested fits, and 1 where there is none."""
        nobs = len(self.values) if self.observed is None else self.observed.sum(axis=0)
        df, df_residual = full.rank - reduced.rank, nobs - full.rank
        statistic = (reduced.rss - full.rss) / df / (full.rss / df_residual)
        return np.where((df > 0) & (df_residual > 0), f_tail(statistic, df, df_residual), 1)


def count_factors(expression: Expression, design: FloatArray) -> int:
    """How many of the residuals' leading eigenvalues are larger than chance gives.

    Each gene's residuals are permuted apart from the other genes' (Buja and Eyuboglu 1992), and
    an eigenvalue counts if its share of their sum is larger than in every permutation. The
    ``design`` has orthonormal columns, which span the intercept.
    """
    samples = len(design)
    df_residual = samples - design.shape[1]
    residuals = np.ascontiguousarray(expression.regress(design).residuals.T)
    if df_residual < 2 or abs(residuals).max() <= np.sqrt(EPSILON) * abs(expression.values).max():
        return 0
    observed = None if expression.observed is None else expression.observed.T.copy() > 0

    def shares(by_gene: FloatArray) -> FloatArray:
        # Permuted residuals are no longer orthogonal to the design, so it is taken out again.
        products = row_products(by_gene.T)
        products -= matmul(design, matmul(design.T, products))
        products -= matmul(matmul(products, design), design.T)
        eigenvalues = np.linalg.eigvalsh(products)[::-1]
        leading: FloatArray = eigenvalues[: df_residual - 1] / eigenvalues.sum()
        return leading

    # Drawing orders is slow, so each round passes them on from one gene to the next.
    genes = len(residuals)
    orders = np.tile(np.arange(samples), (genes + _PERMUTATIONS, 1))
    np.random.default_rng(0).permuted(orders, axis=1, out=orders)
    starts = samples * np.arange(genes)[:, None]

    def permuted_shares(round_number: int) -> FloatArray:
        places = orders[round_number : round_number + genes] + starts
        if observed is None:
            return shares(residuals.take(places))
        # The gaps stay where they are, or a sample with few of them would pass for a factor.
        permuted = np.zeros(residuals.shape)
        permuted[observed] = residuals.take(places[observed.take(places)])
        return shares(permuted)

    by_chance = np.max(on_threads(permuted_shares, range(_PERMUTATIONS)), axis=0)
    return int(np.logical_and.accumulate(shares(residuals) > by_chance).sum())


def surrogate_variables(expression: Expression, design: FloatArray, count: int) -> FloatArray:
    """Samples × up to ``count`` factors, each with mean 0 and variance 1.

    They start as the residuals' principal components. Each iteration takes the components of the
    data instead, weighting a gene by the chance that it follows the factors but not the design.
    """
    factors, _ = singular_vectors(expression.regress(design).residuals, count)
    flat, filled = expression.regress(), expression.values
    for _ in range(_ITERATIONS):
        full, without_design = on_threads(
            lambda columns: expression.regress(*columns), [(design, factors), (factors,)]
        )
        weights = 1 - local_fdr(expression.p_values(without_design, flat))
        weights *= local_fdr(expression.p_values(full, without_design))
        if expression.observed is not None:
            predicted = filled.mean(axis=0) + matmul(factors, matmul(factors.T, filled))
            filled = np.where(expression.observed > 0, expression.values, predicted)
        weighted = filled - filled.mean(axis=0)
        weighted *= weights
        reweighted, _ = singular_vectors(weighted, count)
        if reweighted.shape[1] < factors.shape[1]:  # too few genes carry any weight
            break
        factors = reweighted
    factors = factors - factors.mean(axis=0)
    scaled: FloatArray = with_fixed_signs(factors) / factors.std(axis=0, ddof=1)
    return scaled


def local_fdr(p_values: FloatArray) -> FloatArray:
    """The chance that each hypothesis is null, given its p-value (Storey, Akey and Kruglyak 2005).

    It is the null share, from the p-values above 0.8, times the standard normal density of the
    p-value's probit over a kernel estimate of that density. It never falls as p rises.
    """
    null_share = min((p_values >= 0.8).mean() / 0.2, 1)
    probits = special.ndtri(np.clip(p_values, 1e-8, 1 - 1e-8))
    counts, edges = np.histogram(probits, _PROBIT_BINS, (-_PROBIT_LIMIT, _PROBIT_LIMIT))
    grid, step = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    lower, upper = np.quantile(probits, [0.25, 0.75])
    spread = min(probits.std(), (upper - lower) / 1.34) or probits.std()
    bandwidth = max(1.5 * 0.9 * spread * len(probits) ** -0.2, step)  # Silverman's, widened
    kernel = np.exp(-0.5 * (step * np.arange(1 - _PROBIT_BINS, _PROBIT_BINS) / bandwidth) ** 2)
    # Both densities lack the same factor of 1/√2π.
    density = np.convolve(counts, kernel, "valid") / (len(probits) * bandwidth)
    occupied = counts > 0
    ratio = np.exp(-0.5 * grid[occupied] ** 2) / density[occupied]
    rates = np.maximum.accumulate(np.minimum(null_share * ratio, 1))
    return np.interp(probits, grid[occupied], rates)
