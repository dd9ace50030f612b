"""The models of ``tg.expr``, whose methods give an expression for each group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import polars as pl

from tidygene.arguments import (
    Names,
    as_names,
    as_optional_names,
    check_choice,
    check_optional_names,
)
from tidygene.design.contrast_text import Contrasts, named
from tidygene.errors import ArgumentError, DesignError, quote
from tidygene.expr import estimates, hypotheses, structs
from tidygene.expr import questions as asked
from tidygene.expr.checks import check_counts
from tidygene.expr.fitting import Family, Specification, fit_groups
from tidygene.formula.parse import Formula, Functions, parse
from tidygene.models.analysis import Aliased
from tidygene.models.counts.glm_nb import fit_negative_binomial
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.models.libraries import ADD_LIBRARY_SIZES, warn_of_ignored_depth
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.models.lm import fit_linear
from tidygene.models.mixed.stratum import MixedStratumFit
from tidygene.results.by_level import PairsByLevel
from tidygene.results.inference import Options, Test
from tidygene.results.questions import Tested


@dataclass(frozen=True, repr=False)
class Model:
    """A model for each group, from `lm` or `glm_nb`. Its methods give plain expressions."""

    _model: Specification
    _call: str

    def __repr__(self) -> str:
        return self._call

    def tidy(self, terms: Names = None, *, conf_level: float = 0.95) -> pl.Expr:
        """A list of structs, one for each coefficient."""
        names = None if terms is None else as_names("terms", terms)
        return self._estimates("tidy", estimates.Coefficients(Options(conf_level), names))

    def contrast(self, contrasts: Contrasts, *, conf_level: float = 0.95) -> pl.Expr:
        """A list of structs, one for each contrast."""
        return self._estimates(
            "contrast", estimates.WrittenContrasts(Options(conf_level), named(contrasts))
        )

    def pairwise(
        self, factor: str, *, by: Names = None, reference: Any = None, conf_level: float = 0.95
    ) -> pl.Expr:
        """A list of structs, one for each pair of a factor's levels, and each level of ``by``."""
        pairs = PairsByLevel(factor, as_optional_names("by", by), reference)
        return self._estimates("pairwise", estimates.Pairs(Options(conf_level), pairs), pairs.by)

    def glance(self) -> pl.Expr:
        """A struct of measures of fit."""
        dtype = structs.glance_dtype(self._model.family.schema)
        return self._aggregate("glance", asked.Glance(), dtype)

    def variance_components(self) -> pl.Expr:
        """A list of structs, one for each source of variance, for a formula with random terms."""
        if not self._model.formula.random:
            raise DesignError(f"{quote(self._model.formula.text)} has no random term.")
        dtype = pl.List(structs.component_dtype())
        return self._aggregate("variance_components", asked.VarianceComponents(), dtype)

    def anova(
        self, reduced: str | None = None, *, drop: Names = None, contrasts: Contrasts | None = None
    ) -> pl.Expr:
        """The F-test, as a struct; with no argument, a list with one for each term."""
        return self._test("anova", reduced, drop, contrasts)

    def lrt(
        self, reduced: str | None = None, *, drop: Names = None, contrasts: Contrasts | None = None
    ) -> pl.Expr:
        """The likelihood ratio test, in the form of `anova`."""
        return self._test("lrt", reduced, drop, contrasts)

    def wald(
        self, reduced: str | None = None, *, drop: Names = None, contrasts: Contrasts | None = None
    ) -> pl.Expr:
        """The Wald test, in the form of `anova`."""
        return self._test("wald", reduced, drop, contrasts)

    def score(
        self, reduced: str | None = None, *, drop: Names = None, contrasts: Contrasts | None = None
    ) -> pl.Expr:
        """The score test, in the form of `anova`."""
        return self._test("score", reduced, drop, contrasts)

    def fitted(self) -> pl.Expr:
        """Each row's fitted mean, for ``.over("gene")``."""
        return self._aggregate("fitted", asked.EachRow(".fitted"), pl.List(pl.Float64)).explode()

    def residuals(self) -> pl.Expr:
        """Each row's residual, for ``.over("gene")``. For counts it is the deviance residual."""
        return self._aggregate("residuals", asked.EachRow(".resid"), pl.List(pl.Float64)).explode()

    def _estimates(
        self, name: str, question: estimates.EffectQuestion, by: Sequence[str] = ()
    ) -> pl.Expr:
        dtype = pl.List(structs.effect_dtype(self._model.family.schema, by))
        return self._aggregate(name, question, dtype)

    def _test(
        self, test: Test, reduced: str | None, drop: Names, contrasts: Contrasts | None
    ) -> pl.Expr:
        Tested(reduced, drop, contrasts).check()
        is_of_each_term = reduced is None and drop is None and contrasts is None
        question = hypotheses.Tests(test, reduced, as_optional_names("drop", drop))
        if contrasts is not None:
            jointly = estimates.WrittenContrasts(Options(), named(contrasts))
            question = hypotheses.TestOfContrasts(test, None, [], jointly)
        dtype = structs.test_dtype(self._model.family.schema, test)
        return self._aggregate(test, question, pl.List(dtype) if is_of_each_term else dtype)

    def _aggregate(self, name: str, question: asked.Question, dtype: pl.DataType) -> pl.Expr:
        formulas = question.formulas(self._model.formula)
        names = [*self._model.measures, *(n for formula in formulas for n in formula.covariates)]
        # polars gathers separate columns several times faster than one column of structs.
        rows = pl.struct(pl.col(name).implode() for name in dict.fromkeys(names))
        # Called elementwise, the function gets many groups in one call.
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
    check_optional_names(weights=weights)
    parsed = parse(formula, functions, allows_random=True)
    schema = (MixedStratumFit if parsed.random else LinearStratumFit).schema
    # Whether a variance can be estimated is judged for each group, whichever others come with it.
    family = Family(schema, partial(fit_linear, checks=False))
    given: dict[str, str | None] = {} if weights is None else {"weights": weights}
    return _model("lm", family, parsed, aliased, given)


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
    parsed = parse(formula, functions)
    if normalize not in ("auto", None):
        raise ArgumentError(
            f"An expression sees one gene at a time, so it cannot apply normalize={normalize!r}. "
            f"{ADD_LIBRARY_SIZES}."
        )
    if normalize is not None and not parsed.offsets:
        warn_of_ignored_depth("The formula has no offset")
    fit = partial(fit_negative_binomial, dispersion="per_gene", normalize=None)
    check = partial(check_counts, needs_depth=normalize is not None)
    family = Family(CountStratumFit.schema, fit, check)
    return _model("glm_nb", family, parsed, aliased, {} if normalize else {"normalize": None})


def _model(
    name: str, family: Family, formula: Formula, aliased: Aliased, given: dict[str, str | None]
) -> Model:
    """Make a model that prints as its call. ``given`` has the family's own arguments."""
    check_choice("aliased", aliased, ("null", "drop"))
    if not formula.terms:
        raise DesignError(f"{quote(formula.text)} has no coefficient to estimate.")
    arguments = [repr(formula.text), *(f"{key}={value!r}" for key, value in given.items())]
    if aliased != "null":
        arguments.append(f"aliased={aliased!r}")
    if formula.functions:
        arguments.append("functions={...}")
    model = Specification(family, formula, given.get("weights"), aliased == "drop")
    return Model(model, f"tg.expr.{name}({', '.join(arguments)})")
