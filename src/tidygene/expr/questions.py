"""What a method of a model asks of each group, and the two simplest such questions.

A group gets the rows that it would get alone. What it lacks is a null row with a status, since
another group may have it; what no group could have, such as a misspelt term, is an error.
"""

import ast
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.roles import GROUP
from tidygene.data.variables import is_factor
from tidygene.engine.status import Status
from tidygene.expr.checks import Cautions, nodes_of
from tidygene.expr.design import GroupDesign
from tidygene.expr.groups import GroupSet
from tidygene.expr.level_search import may_be_factor
from tidygene.formula.functions import POOLING_FUNCTIONS
from tidygene.formula.parse import Formula
from tidygene.formula.syntax import Atom, function_of, variables_in
from tidygene.models.mixed.fit import MixedFit
from tidygene.results import tables
from tidygene.results.fit import Fit


class Question(ABC):
    """What a method of `tg.expr.Model` asks of each group."""

    def formulas(self, model: Formula) -> list[Formula]:
        """Give the model's formula, and any other that the question has."""
        return [model]

    def named_factors(self, atoms: list[Atom]) -> list[Atom]:
        """Name the factors whose coefficients it asks for by label."""
        return []

    def averaged_factors(self, design: GroupDesign) -> list[Atom]:
        """Name the factors whose every level bears on the answer."""
        return []

    def needs_same_rows(self, formula: Formula, rows: pl.DataFrame, drops: bool) -> bool:
        """Say whether groups can share a design only if they have the very same covariates.

        That is so for the mean of a factor, as in ``scale(flag)``, for knots that may lie
        outside a group's range, and for random slopes that may be coded from levels.
        """
        slopes = [atom for term in formula.random for effect in term.effects for atom in effect]
        if any(may_be_factor(atom, rows) for atom in slopes):
            return True
        for call in nodes_of(formula):
            if isinstance(call, ast.Call) and function_of(call) in POOLING_FUNCTIONS:
                keywords = {str(each.arg).replace(".", "_").lower() for each in call.keywords}
                has_free_knots = "knots" in keywords and "boundary_knots" not in keywords
                if has_free_knots or any(is_factor(rows[name]) for name in variables_in(call)):
                    return True
        return False

    @abstractmethod
    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        """Give the rows of each group in turn, and add to the cautions."""

    def unfitted(self, groups: GroupSet, status: Status) -> pl.DataFrame:
        """Give a row for each group, with nothing but its status."""
        statuses = tables.series("status", np.full(len(groups.starts), status))
        return pl.DataFrame([groups.batch[GROUP].gather(groups.starts), statuses])


class Glance(Question):
    """Measures of fit."""

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        (stratum,) = fit._fitted
        columns = stratum.glance()
        # A level that only other groups have is not a coefficient that this one fails to estimate.
        width = sum(has.astype(int) for has in stratum.design.groups_with_coefficient.values())
        is_whole = columns["nobs"] - columns["df_residual"] == width
        is_ok = is_whole & (columns["status"] == Status.NOT_ESTIMABLE)
        columns["status"] = np.where(is_ok, int(Status.OK), columns["status"])
        return tables.gene_table(stratum.data, None, columns)


class VarianceComponents(Question):
    """The sources of variance in a mixed model."""

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        assert isinstance(fit, MixedFit)
        return fit.variance_components()


@dataclass(frozen=True)
class EachRow(Question):
    """One column of ``augment``."""

    column: str

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        return fit.augment().select(GROUP, value=self.column)

    def unfitted(self, groups: GroupSet, status: Status) -> pl.DataFrame:
        return groups.rows.select(GROUP)
