"""From estimates and variances to the columns of a test, for verbs and expressions alike."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidygene.arguments import check_flags, check_not_negative
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.status import Status
from tidygene.engine.tails import chi_square_tail, f_tail, t_quantile, t_tail
from tidygene.errors import ArgumentError
from tidygene.results.tables import Columns

Test = Literal["anova", "lrt", "wald", "score"]


@dataclass(frozen=True)
class Options:
    """How to report estimates."""

    conf_level: float = 0.95
    threshold: float = 0
    log_odds: bool = False
    shrink: bool = False
    unscaled: bool = False
    """Whether to add ``std_unscaled``, for moderation later."""

    def __post_init__(self) -> None:
        if not isinstance(self.conf_level, Real) or not 0 < self.conf_level < 1:
            raise ArgumentError(f"conf_level must be between 0 and 1, not {self.conf_level!r}.")
        check_not_negative(threshold=self.threshold)
        check_flags(log_odds=self.log_odds, shrink=self.shrink)


class Scale(NamedTuple):
    """The variance that each gene is tested against, and its df. NaN unless it can be tested."""

    variance: FloatArray
    df: FloatArray
    status: IntArray

    def of_chosen(self, chosen: BoolArray | None) -> "Scale":
        """Keep the chosen genes, or all for None."""
        return Scale(*(of_chosen(values, chosen) for values in self))


def unless_estimable(status: IntArray, inestimable: np.ndarray) -> IntArray:
    """Mark the rows that cannot be estimated, unless their gene has no data at all."""
    if not inestimable.any():
        return status
    return np.where(inestimable & (status != Status.NO_DATA), int(Status.NOT_ESTIMABLE), status)


def effect_columns(
    estimate: FloatArray,
    unscaled_variance: FloatArray,
    scale: Scale,
    conf_level: float,
    threshold: float = 0,
    distances: tuple[FloatArray, FloatArray] | None = None,
) -> Columns:
    """Test estimates by t, against a smallest effect if given (McCarthy and Smyth 2009).

    ``distances`` are the signed statistics for the effect against +threshold and −threshold, for
    a model that has better ones than the estimate over its standard error.
    """
    std_error = unscaled_variance * scale.variance
    np.sqrt(std_error, out=std_error)
    if threshold:
        above, below = distances or (
            (estimate - threshold) / std_error,
            (estimate + threshold) / std_error,
        )
        positive = above + below > 0
        near, far = np.where(positive, above, -below), np.where(positive, below, -above)
        statistic = np.where(positive, 1, -1) * np.maximum(near, 0) + 0.0  # -0.0 becomes 0.0
        p_value = np.minimum(t_tail(near, scale.df) + t_tail(far, scale.df), 1)
    else:
        statistic = estimate / std_error if distances is None else distances[0]
        p_value = f_tail(statistic * statistic, 1, scale.df)
    margin = std_error * t_quantile(conf_level, scale.df)
    untested = np.isnan(statistic)
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "df": np.where(untested, np.nan, scale.df) if untested.any() else scale.df,
        "p_value": p_value,
        "conf_low": estimate - margin,
        "conf_high": np.add(estimate, margin, out=margin),
    }


def of_chosen(values: NDArray[Any], chosen: BoolArray | None) -> NDArray[Any]:
    """Take the chosen genes along the last axis, or all for None."""
    return values if chosen is None else values[..., chosen]


def prediction_columns(
    estimate: FloatArray, unscaled_variance: FloatArray, scale: Scale, conf_level: float
) -> Columns:
    """Fitted means with their t intervals, which need no test."""
    std_error = np.sqrt(unscaled_variance * scale.variance)
    margin = std_error * t_quantile(conf_level, scale.df)
    return {
        "estimate": estimate,
        "std_error": std_error,
        "df": np.where(np.isnan(std_error), np.nan, scale.df),
        "conf_low": estimate - margin,
        "conf_high": estimate + margin,
        "status": unless_estimable(scale.status, np.isnan(unscaled_variance)),
    }


def test_columns(
    test: Test, chi_square: FloatArray, df: IntArray, df_residual: FloatArray
) -> Columns:
    """``anova`` refers chi-square over its df to F. The others refer it to chi-square."""
    statistic = np.where(df > 0, np.maximum(chi_square, 0), np.nan)
    if test == "anova":
        statistic /= df
    p_value = (
        f_tail(statistic, df, df_residual) if test == "anova" else chi_square_tail(statistic, df)
    )
    return {"df": df, "df_residual": df_residual, "statistic": statistic, "p_value": p_value}


def criteria(log_likelihood: FloatArray, parameters: IntArray, nobs: IntArray) -> Columns:
    """Give the log-likelihood with its information criteria."""
    return {
        "log_lik": log_likelihood,
        "aic": 2 * parameters - 2 * log_likelihood,
        "bic": np.log(nobs) * parameters - 2 * log_likelihood,
    }


def liberal_chi_square(test: Test) -> str:
    """Word the warning for a large-sample test of few samples."""
    return (
        f"With under 10 residual df, the chi-square reference of {test}() is liberal: it "
        "gives too many small p-values. anova() corrects for that."
    )
