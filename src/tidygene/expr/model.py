"""The public functions of ``tg.expr``, and the model that gives its expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from tidygene.arguments import Names, as_names, check_choice, check_not_negative
from tidygene.data.variables import measure
from tidygene.design.contrast_text import Contrasts, named
from tidygene.engine.adjust import ADJUSTMENTS, Adjustment, adjust
from tidygene.errors import ArgumentError, DataError, DesignError, quote, warn
from tidygene.expr import questions as asked
from tidygene.expr import structs
from tidygene.expr.groups import Specification, fit_groups
from tidygene.formula.parse import Functions, parse
from tidygene.models.analysis import Aliased
from tidygene.results.inference import Options, Test


@dataclass(frozen=True, repr=False)
class Model:
    """A model for each group, from `lm` or `glm_nb`. Its methods give plain expressions."""

    _model: Specification

    def __post_init__(self) -> None:
        if not self._model.formula.terms:
            raise DesignError(f"{quote(self._model.formula.text)} has no coefficient to estimate.")

    def __repr__(self) -> str:
        model = self._model
        arguments = [repr(model.formula.text)]
        if model.weights is not None:
            arguments.append(f"weights={model.weights!r}")
        if model.counts and not model.formula.offsets:
            arguments.append("normalize=None")
        if model.aliased != "null":
            arguments.append(f"aliased={model.aliased!r}")
        if model.formula.functions:
            listed = ", ".join(f"{name!r}: ..." for name in model.formula.functions)
            arguments.append(f"functions={{{listed}}}")
        return f"tg.expr.{'glm_nb' if model.counts else 'lm'}({', '.join(arguments)})"

    def tidy(self, terms: Names = None, *, conf_level: float = 0.95) -> pl.Expr:
        """A list of structs, one for each coefficient."""
        names = None if terms is None else as_names("terms", terms)
        return self._estimates("tidy", asked.Coefficients(Options(conf_level), names))

    def contrast(self, contrasts: Contrasts, *, conf_level: float = 0.95) -> pl.Expr:
        """A list of structs, one for each contrast."""
        return self._estimates("contrast", asked.Contrasts(Options(conf_level), named(contrasts)))

    def pairwise(self, factor: str, *, conf_level: float = 0.95) -> pl.Expr:
        """A list of structs, one for each pair of a factor's levels."""
        if not isinstance(factor, str):
            raise ArgumentError(f"factor must be the name of one factor, not {factor!r}.")
        return self._estimates("pairwise", asked.Pairs(Options(conf_level), factor))

    def glance(self) -> pl.Expr:
        """A struct of measures of fit."""
        dtype = structs.glance_dtype(self._model.counts)
        return self._aggregate("glance", asked.Glance(), dtype)

    def anova(self, reduced: str | None = None, *, drop: Names = None) -> pl.Expr:
        """The F-test, as a struct; with no argument, a list with one for each term."""
        return self._test("anova", reduced, drop)

    def lrt(self, reduced: str | None = None, *, drop: Names = None) -> pl.Expr:
        """The likelihood ratio test, in the form of `anova`."""
        return self._test("lrt", reduced, drop)

    def wald(self, reduced: str | None = None, *, drop: Names = None) -> pl.Expr:
        """The Wald test, in the form of `anova`."""
        return self._test("wald", reduced, drop)

    def score(self, reduced: str | None = None, *, drop: Names = None) -> pl.Expr:
        """The score test, in the form of `anova`."""
        return self._test("score", reduced, drop)

    def fitted(self) -> pl.Expr:
        """Each row's fitted mean, for ``.over("gene")``."""
        return self._aggregate("fitted", asked.EachRow(".fitted"), pl.List(pl.Float64)).explode()

    def residuals(self) -> pl.Expr:
        """Each row's residual, for ``.over("gene")``. For counts it is the deviance residual."""
        return self._aggregate("residuals", asked.EachRow(".resid"), pl.List(pl.Float64)).explode()

    def _estimates(self, name: str, question: asked.Estimates) -> pl.Expr:
        dtype = pl.List(structs.effect_dtype(self._model.counts))
        return self._aggregate(name, question, dtype)

    def _test(self, test: Test, reduced: str | None, drop: Names) -> pl.Expr:
        if reduced is not None and drop is not None:
            raise ArgumentError("Give a reduced formula or drop=, not both.")
        question = asked.Tests(test, reduced, [] if drop is None else as_names("drop", drop))
        dtype = structs.test_dtype(test, self._model.counts)
        each_term = reduced is None and drop is None
        return self._aggregate(test, question, pl.List(dtype) if each_term else dtype)

    def _aggregate(self, name: str, question: asked.Question, dtype: pl.DataType) -> pl.Expr:
        formulas = question.formulas(self._model.formula)
        names = [*self._model.measures, *(n for formula in formulas for n in formula.covariates)]
        rows = pl.struct(pl.col(name) for name in dict.fromkeys(names)).implode()
        # Called elementwise, the function gets many groups as one list column, in one call.
        fit = partial(fit_groups, self._model, question, dtype)
        return rows.map_batches(fit, dtype, is_elementwise=True).alias(name)


def lm(
    formula: str,
    weights: str | None = None,
    *,
    aliased: Aliased = "null",
    functions: Functions | None = None,
) -> Model:
    """A linear model for each group, with the arguments of `tg.lm`.

    Examples:
        >>> import tidygene as tg
        >>> model = tg.expr.lm("expression ~ lineage")
        >>> table = (
        ...     tg.datasets.leukemia()
        ...     .group_by("gene")
        ...     .agg(coefs=model.tidy())
        ...     .with_columns(tg.expr.moderate("coefs"))
        ...     .explode("coefs")
        ...     .unnest("coefs")
        ... )
    """
    check_choice("aliased", aliased, ("null", "drop"))
    if weights is not None and not isinstance(weights, str):
        raise ArgumentError(f"weights must be the name of a column, not {weights!r}.")
    return Model(Specification(parse(formula, functions), False, weights, aliased))


def glm_nb(
    formula: str,
    *,
    normalize: Literal["auto"] | None = "auto",
    aliased: Aliased = "null",
    functions: Functions | None = None,
) -> Model:
    """A negative binomial model for each group, with a dispersion of its own.

    A gene's rows cannot tell library sizes, so put them in the formula: join `tg.library_sizes`,
    and add ``offset(log(library_size * norm_factor))``. Without an offset there is a warning,
    unless ``normalize=None`` says that sequencing depth is to be ignored.
    """
    check_choice("aliased", aliased, ("null", "drop"))
    parsed = parse(formula, functions)
    remedy = (
        "Join tg.library_sizes(...), and add offset(log(library_size * norm_factor)) to the formula"
    )
    if normalize not in ("auto", None):
        raise ArgumentError(
            f"An expression sees one gene at a time, so it cannot apply normalize={normalize!r}. "
            f"{remedy}."
        )
    if normalize is not None and not parsed.offsets:
        warn(
            "The formula has no offset, so differences in sequencing depth will pass for effects. "
            f"{remedy}; or pass normalize=None if depth is to be ignored."
        )
    return Model(Specification(parsed, True, None, aliased))


def moderate(
    column: str | pl.Expr,
    trend: bool | str | pl.Expr = False,
    robust: bool = False,
    *,
    adjust: Adjustment | None = "BH",
    threshold: float = 0,
) -> pl.Expr:
    """The output of a linear model's ``tidy()`` or ``anova()``, moderated, with ``p_adjusted``.

    Args:
        column: That output, with a row for each gene: moderate before you explode it.
        trend: True for a trend on mean expression, or a column to put the trend on.
        robust: Keep outlying variances from distorting the prior.
        adjust: As in a fit's ``tidy``.
        threshold: Likewise.
    """
    check_choice("robust", robust, (False, True))
    check_choice("adjust", adjust, ADJUSTMENTS)
    check_not_negative(threshold=threshold)
    # polars finds the result's dtype by a trial on made-up rows, so real ones are checked apart.
    results = _expression(column, "column").map_batches(structs.check_moderable, pl.self_dtype())
    inputs = [results] if isinstance(trend, bool) else [results, _expression(trend, "trend")]

    def pooled(columns: Sequence[pl.Series]) -> pl.Series:
        covariate = trend if isinstance(trend, bool) else measure(columns[1]).astype(np.float64)
        return structs.moderate(columns[0], covariate, robust, adjust, threshold)

    return pl.map_batches(inputs, pooled)


def p_adjust(column: str | pl.Expr, method: Adjustment | None = "BH") -> pl.Expr:
    """Adjust p-values as one family, leaving nulls out. For several, use ``.over("term")``."""
    check_choice("method", method, ADJUSTMENTS)
    return _expression(column, "column").map_batches(partial(_adjusted, method), pl.Float64)


def _adjusted(method: Adjustment | None, column: pl.Series) -> pl.Series:
    p = measure(column).astype(np.float64)
    if (outside := (p < 0) | (p > 1)).any():
        raise DataError(f'"{column.name}" holds {p[outside][0]}, which is not a p-value.')
    return pl.Series(adjust(p, method), nan_to_null=True)


def _expression(column: str | pl.Expr, argument: str) -> pl.Expr:
    if not isinstance(column, str | pl.Expr):
        raise ArgumentError(f"{argument} must be a column's name or an expression, not {column!r}.")
    return pl.col(column) if isinstance(column, str) else column
