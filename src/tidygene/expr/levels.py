"""The levels that each group has of each factor.

Groups with the same baselines can be fitted together: a level that one of them lacks only adds
columns of zeros to its design, which change none of its numbers.
"""

import ast
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.keys import Key
from tidygene.data.variables import covariate, is_factor
from tidygene.design.coding import Coding
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.formula.evaluate import check_finite, evaluate
from tidygene.formula.functions import FACTOR_FUNCTIONS
from tidygene.formula.parse import Formula
from tidygene.formula.syntax import Atom, function_of
from tidygene.formula.values import (
    Factor,
    Variable,
    array_of,
    find_level,
    level_label,
    missing,
    with_array,
)

_NO_LEVEL = np.iinfo(np.int32).max
TREATMENT = "contr.treatment"


@dataclass(frozen=True)
class GroupLevels:
    """The levels of one factor, in each of some groups."""

    factor: Factor
    """Every level, the coding and any named baseline. Its codes are not used."""
    observed: IntArray
    """A column for each group: the codes that it has, ascending, and then padding.

    It has no rows if the factor's levels are declared, since all groups then count as having all.
    """

    @property
    def is_declared(self) -> bool:
        """Whether a dtype or the formula says what the levels are."""
        return not len(self.observed)

    @property
    def has_own_baseline(self) -> bool:
        """Whether the meaning of its coefficients depends on the levels that a group has."""
        is_named = self.factor.baseline is not None and self.factor.coding == TREATMENT
        return not (self.is_declared or is_named)

    def coding(self, atom: Atom) -> Coding:
        """Code every level that any of the groups has, however few those are."""
        factor, levels = self.factor, list(self.factor.levels)
        if not self.is_declared:
            levels = [levels[code] for code in np.unique(self.observed) if code != _NO_LEVEL]
            if factor.baseline is not None and find_level(factor.baseline, levels) is None:
                levels.append(factor.baseline)
        if len(levels) < 2:
            return Coding(atom, tuple(levels), factor.coding)
        each_once = replace(factor, codes=np.arange(len(levels)), levels=tuple(levels))
        return Coding.learn(atom, [each_once])

    def groups_with(self, level: Any) -> BoolArray | np.bool_:
        """Find the groups that have a level. All count as having a named baseline."""
        if self.is_declared or find_level(self.factor.baseline, [level]) is not None:
            return np.True_
        found: BoolArray = (self.observed == self.factor.levels.index(level)).any(axis=0)
        return found

    def differ(self) -> bool:
        """Say whether some groups have other levels than the rest."""
        return bool((self.observed != self.observed[:, :1]).any())

    def are_scattered(self) -> bool:
        """Say whether the groups have far more levels between them than any one of them has."""
        most = (self.observed != _NO_LEVEL).sum(axis=0).max()
        return bool(len(np.unique(self.observed)) > 4 * most + 16)

    def baseline_keys(self) -> list[IntArray]:
        """Give what groups must agree on to share a design. Other codings need every level."""
        if self.factor.coding != TREATMENT or len(self.observed) < 3:
            return list(self.observed)
        # With one or two levels, a test has no df or one, and only the latter has a fold change.
        first, second, third = self.observed[:3]
        return [first, np.where(third == _NO_LEVEL, second, -1)]


def find_levels(
    formula: Formula,
    schema: pl.Schema,
    rows: pl.DataFrame,
    sizes: IntArray,
    complete: BoolArray,
    counted: BoolArray,
) -> dict[Atom, GroupLevels]:
    """Read the levels of each factor from the rows of groups of about one size.

    Args:
        formula: The model.
        schema: The user's dtypes. A text column in ``rows`` may have become an Enum.
        rows: The groups' rows, one group after another.
        sizes: How many rows each group has.
        complete: The rows that have every covariate.
        counted: The rows whose levels the group is taken to have.
    """
    atoms = [atom for atom in formula.atoms if _may_be_factor(atom, rows)]
    names = dict.fromkeys(name for atom in atoms for name in atom.variables)
    groups, position = len(sizes), Key("cycle", np.arange(sizes[0]), rows.height)
    is_counted = np.True_ if counted.all() else _as_matrix(counted, sizes, False)
    is_even = (sizes == sizes[0]).all() and complete.all()
    if is_even and all(position.determines(rows[name]) for name in names):
        # The usual case: every group has the same samples, so the first can stand for all.
        rows, complete, sizes = rows.head(sizes[0]), complete[: sizes[0]], sizes[:1]
    variables: dict[str, Variable] = {}
    for name in names:
        # Text is checked once for the whole batch, so here it is taken as meant.
        flat = covariate(rows[name], name in formula.discrete or is_factor(rows[name]))
        blank = -1 if isinstance(flat, Factor) else np.nan
        values = np.where(complete, array_of(flat), blank)
        variables[name] = with_array(flat, _as_matrix(values, sizes, blank))
    found = {}
    observed: IntArray
    for atom in atoms:
        value = evaluate(atom, variables, formula.functions)
        if isinstance(value, Factor):
            check_finite(atom, value, variables)
            if (declared := _declared_levels(atom.tree, value, schema)) is not None:
                value, observed = replace(value, levels=declared), np.zeros((0, 1), np.int32)
            else:
                observed = _distinct(np.where(is_counted & ~missing(value), value.codes, _NO_LEVEL))
            found[atom] = GroupLevels(value, np.broadcast_to(observed, (len(observed), groups)))
    return found


def _may_be_factor(atom: Atom, rows: pl.DataFrame) -> bool:
    if isinstance(atom.tree, ast.Name):
        return is_factor(rows[atom.tree.id])
    return atom.function in (*FACTOR_FUNCTIONS, "I", "ifelse", None)


def _as_matrix(values: Any, sizes: IntArray, blank: float) -> Any:
    """Lay consecutive groups' values out as rows × groups, with the shorter groups padded."""
    matrix = np.full((len(sizes), sizes.max()), blank, values.dtype)
    matrix[np.arange(sizes.max()) < sizes[:, None]] = values
    return matrix.T


def _distinct(codes: IntArray) -> IntArray:
    """Give the distinct codes of each column, ascending and padded."""
    codes = np.sort(codes, axis=0)
    codes[1:][codes[1:] == codes[:-1]] = _NO_LEVEL
    codes.sort(axis=0)
    return codes[: (codes != _NO_LEVEL).sum(axis=0).max(initial=1)]


def _declared_levels(node: ast.expr, value: Factor, schema: pl.Schema) -> tuple[Any, ...] | None:
    """Give a factor's levels, if the formula or a dtype says what they are whatever the rows."""
    if isinstance(node, ast.Call) and node.args and function_of(node) in (*FACTOR_FUNCTIONS, "I"):
        position = {"C": 2, "factor": 1}.get(function_of(node) or "", len(node.args))
        named = [keyword.value for keyword in node.keywords if str(keyword.arg).lower() == "levels"]
        for listed in (*named, *node.args[position:]):
            written = ast.literal_eval(
                ast.List(listed.args) if isinstance(listed, ast.Call) else listed
            )
            # A level that the rows have keeps their type, as 5 does where the formula says "5".
            present = {level_label(level): level for level in value.levels}
            return tuple(dict.fromkeys(present.get(level_label(each), each) for each in written))
        return _declared_levels(node.args[0], value, schema)
    if value.levels and value.is_boolean:
        return (False, True)
    return value.levels if _has_fixed_levels(node, schema) else None


def _has_fixed_levels(node: ast.expr, schema: pl.Schema) -> bool:
    match node:
        case ast.Constant(value=constant):
            return isinstance(constant, str)
        case ast.Name(id=name):
            return isinstance(schema[name], pl.Enum)
        case ast.Call(func=ast.Name(id="ifelse"), args=[_, yes, no]):
            return _has_fixed_levels(yes, schema) and _has_fixed_levels(no, schema)
    return False
