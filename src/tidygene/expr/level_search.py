"""Read from the groups' rows, the dtypes and the formula which levels each group has."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.variables import covariate, is_factor
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.expr.groups import GroupSet
from tidygene.expr.levels import NO_LEVEL, GroupLevels
from tidygene.formula.evaluate import check_finite, evaluate
from tidygene.formula.functions import FACTOR_FUNCTIONS
from tidygene.formula.parse import Formula
from tidygene.formula.syntax import Atom, function_of
from tidygene.formula.values import Factor, Variable, array_of, level_label, missing, with_array


def find_levels(
    formula: Formula, schema: pl.Schema, groups: GroupSet, complete: BoolArray, counted: BoolArray
) -> dict[Atom, GroupLevels]:
    """Read the levels of each factor from the rows of groups of about one size.

    Args:
        formula: The model.
        schema: The user's dtypes. A text column of the groups may have become an Enum.
        groups: The groups.
        complete: The rows that have every covariate.
        counted: The rows whose levels the group is taken to have.
    """
    atoms = [atom for atom in formula.atoms if may_be_factor(atom, groups.batch)]
    is_counted = np.True_ if counted.all() else _as_matrix(counted, groups.sizes, False)
    variables: dict[str, Variable] = {}
    for name in dict.fromkeys(name for atom in atoms for name in atom.variables):
        column = groups.column(name)
        # Text has been checked already, so here it is taken as meant.
        flat = covariate(column, name in formula.discrete or is_factor(column))
        blank = -1 if isinstance(flat, Factor) else np.nan
        values = np.where(complete[: len(column)], array_of(flat), blank)
        sizes = groups.sizes[:1] if name in groups.shared else groups.sizes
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
                observed = _distinct(np.where(is_counted & ~missing(value), value.codes, NO_LEVEL))
            found[atom] = GroupLevels(
                value, np.broadcast_to(observed, (len(observed), len(groups.sizes)))
            )
    return found


def may_be_factor(atom: Atom, rows: pl.DataFrame) -> bool:
    """Say whether an atom could evaluate to a factor, without evaluating it."""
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
    codes[1:][codes[1:] == codes[:-1]] = NO_LEVEL
    codes.sort(axis=0)
    return codes[: (codes != NO_LEVEL).sum(axis=0).max(initial=1)]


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
