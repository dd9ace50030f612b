"""The empirical Bayes prior for genes' variances (Smyth 2004)."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from tidygene.engine import robust as robust_prior
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.basis import build_basis
from tidygene.engine.lowess import lowess
from tidygene.engine.solver import factorize
from tidygene.engine.special import digamma_remainders

FEWEST_FOR_PRIOR = 3


@dataclass(frozen=True)
class Prior:
    """The prior 1/σ² ~ χ²(d₀)/(d₀s₀²), and the posterior that follows from it for each gene."""

    estimator: str
    genes: int
    """How many genes informed it."""
    typical_df: float
    df: FloatArray
    """Each gene's prior df, d₀, which a robust estimator lowers for outliers."""
    variance: FloatArray
    """Each gene's prior variance, s₀², which differs between genes if there is a trend."""
    posterior_variance: FloatArray
    total_df: FloatArray
    covariate: FloatArray | None


def informative(variance: FloatArray, df: FloatArray) -> BoolArray:
    """The genes that say something about the prior."""
    return (df > 0.01) & (variance > 0)


def estimate_prior(
    variance: FloatArray,
    df: FloatArray,
    covariate: FloatArray | None = None,
    robust: bool = False,
    unequal: bool = False,
) -> Prior | None:
    """Estimate the prior from residual variances on ``df``, with a trend on any covariate.

    None if too few genes are informative. ``unequal`` takes the estimator for unequal df whatever
    the df happen to be.
    """
    used = informative(variance, df)
    if used.sum() < FEWEST_FOR_PRIOR:
        return None
    s2, d = variance[used], df[used]
    unequal = unequal or bool((d != d[0]).any())
    if covariate is not None and _is_constant(covariate[used]):
        covariate = None  # as when every gene has been centred
    if unequal or not robust:
        estimator = _by_likelihood if unequal else _by_moments
        typical, scale = estimator(s2, d, covariate, used)
    if robust:
        if unequal:
            s2 = robust_prior.to_largest_df(s2, d, scale[used], typical)
        typical, scale = robust_prior.winsorized_moments(s2, float(d.max()), covariate, used)
    prior_df = np.full(len(df), typical)
    if robust:
        prior_df[used] = robust_prior.outlier_df(s2 / scale[used], float(d.max()), typical)
    own_share = df / (df + prior_df)
    posterior = scale + own_share * (np.where(df > 0, variance, 0) - scale)
    name = "winsorized moments" if robust else "maximum likelihood" if unequal else "moments"
    return Prior(
        estimator=name + ("" if covariate is None else " with trend"),
        genes=len(s2),
        typical_df=typical,
        df=prior_df,
        variance=scale,
        posterior_variance=posterior,
        total_df=np.minimum(df + prior_df, d.sum()),
        covariate=covariate,
    )


def _is_constant(values: FloatArray) -> bool:
    return bool(np.ptp(values) < 1e-12 * max(abs(values).max(), 1))


def _log_bias(df: float) -> float:
    """The mean of log(χ²/df), by which the log of a variance on ``df`` is biased."""
    return 0.0 if np.isinf(df) else float(special.digamma(df / 2) - np.log(df / 2))


def _by_moments(
    s2: FloatArray, d: FloatArray, covariate: FloatArray | None, used: BoolArray
) -> tuple[float, FloatArray]:
    """The prior's df and variances that match the mean and variance of log s², for equal df."""
    # The median is slow to find, and is at most twice the mean, so the floor can often be skipped.
    if s2.min() < 1e-5 * s2.mean() * 2:
        s2 = np.maximum(s2, 1e-5 * np.median(s2))
    e = np.log(s2) - _log_bias(d[0])
    if covariate is None:
        centre, spread = np.full(len(used), e.mean()), float(e.var(ddof=1))
    else:
        centre, rank = _spline_trend(covariate, e, used)
        spread = float(((e - centre[used]) ** 2).sum() / (len(e) - rank))
    excess = spread - float(special.polygamma(1, d[0] / 2))
    if excess <= 0:
        return np.inf, np.full(len(used), s2.mean()) if covariate is None else np.exp(centre)
    df = 2 * _inverse_trigamma(excess)
    return df, np.exp(centre + _log_bias(df))


def _inverse_trigamma(value: float) -> float:
    """Solve ψ′(x) = value by Newton's method on 1/ψ′, which is nearly linear (Smyth 2004)."""
    x = 0.5 + 1 / value
    for _ in range(100):
        trigamma = special.zeta(2, x)
        step = trigamma * (1 - trigamma / value) / (-2 * special.zeta(3, x))
        x += step
        if abs(step) < 1e-12 * x:
            break
    return float(x)


def _spline_trend(x: FloatArray, e: FloatArray, used: BoolArray) -> tuple[FloatArray, int]:
    """Regress on a natural cubic spline with knots at quantiles. Gives the fit at every gene."""
    count = 2 + (len(e) >= 6) + (len(e) >= 30)
    knots = np.unique(np.quantile(x[used], np.linspace(0, 1, count)))
    x, knots = ((values - knots[0]) / np.ptp(knots) for values in (x, knots))
    ramps = np.maximum(x - knots[:, None], 0)
    cubes = ramps * ramps * ramps
    pieces = (cubes[:-1] - cubes[-1]) / (1 - knots[:-1, None])
    columns = np.vstack([np.ones(len(x)), x, pieces[:-1] - pieces[-1]])
    basis = build_basis(columns.compress(used, axis=1))
    parameters = factorize(basis, None).regress(e[:, None])[0]
    return np.einsum("p,pg->g", (basis.coefficients @ parameters)[:, 0], columns), basis.rank


def _by_likelihood(
    s2: FloatArray, d: FloatArray, covariate: FloatArray | None, used: BoolArray
) -> tuple[float, FloatArray]:
    """The prior's df and variances for unequal df: a weighted mean, then maximum likelihood."""
    s2 = np.maximum(s2, 1e-12 * np.median(s2))
    halves, index, counts = np.unique(d / 2, return_inverse=True, return_counts=True)
    bias, excess = digamma_remainders(halves)
    e, weights = np.log(s2) - bias[index], 1 / (excess + 1 / halves)[index]
    if covariate is None:
        centre = np.full(len(used), np.average(e, weights=weights))
    else:
        span = min(0.3 + 0.7 * (500 / len(e)) ** (1 / 3), 1)
        centre = lowess(covariate[used], e, span, passes=0, weights=weights, binned=True)(covariate)
    half, scaled = d / 2, d / 2 * s2 / np.exp(centre[used])

    def score(log_half: float) -> float:
        """The likelihood's slope in d₀/2. Its root is found far more exactly than a maximum."""
        prior_half = np.exp(log_half)
        digamma, trigamma = special.digamma(prior_half), special.zeta(2, prior_half)
        ratio = scaled * np.exp(-digamma)
        gammas = (counts * (special.digamma(halves + prior_half) - digamma)).sum()
        pull = ((prior_half * ratio - half) / (1 + ratio)).sum()
        return float(gammas - np.log1p(ratio).sum() + trigamma * pull)

    df = float(2 * np.exp(robust_prior.root_or_end(score, 0, np.log(5_000))))
    return df, np.exp(centre + _log_bias(df))
