"""Find the levels that each group has, and sort the groups into sets that can share a design.

Groups with the same baselines can be fitted together: a level that one of them lacks only adds
columns of zeros to its design, which change none of its numbers.
"""

import ast
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tidygene.data.keys import Key, encode
from tidygene.data.variables import covariate, is_factor
from tidygene.design.coding import Coding
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.formula.evaluate import check_finite, evaluate
from tidygene.formula.functions import FACTOR_FUNCTIONS
from tidygene.formula.parse import Formula
from tidygene.formula.syntax import Atom, function_of
from tidygene.formula.values import Factor, Variable, array_of, find_level, missing, with_array

_NO_LEVEL = np.iinfo(np.int32).max
_TREATMENT = "contr.treatment"


@dataclass(frozen=True)
class GroupLevels:
    """The levels of one factor, in each of some groups."""

    factor: Factor
    """Every level, the coding and any named baseline. Its codes are not used."""
    observed: IntArray | None
    """The codes that each group has, ascending, then padding: rank × groups.

    None if the dtype or the formula declares the levels, so that all groups have the same.
    """

    @property
    def has_own_baseline(self) -> bool:
        """Whether the meaning of its coefficients depends on the levels that a group has."""
        named = self.factor.baseline is not None and self.factor.coding == _TREATMENT
        return self.observed is not None and not named

    def coding(self, atom: Atom) -> Coding:
        """A coding with every level that any of the groups has, however few those are."""
        factor, levels = self.factor, list(self.factor.levels)
        if self.observed is not None:
            levels = [levels[code] for code in np.unique(self.observed) if code != _NO_LEVEL]
            if factor.baseline is not None and find_level(factor.baseline, levels) is None:
                levels.append(factor.baseline)
        if len(levels) < 2:
            return Coding(atom, tuple(levels), factor.coding)
        every = replace(factor, codes=np.arange(len(levels)), levels=tuple(levels))
        return Coding.learn(atom, [every])

    def groups_with(self, level: Any) -> BoolArray | np.bool_:
        """Which groups have a level. A declared level counts as there."""
        baseline = self.factor.baseline
        if self.observed is None or find_level(baseline, [level]) is not None:
            return np.True_
        found: BoolArray = (self.observed == self.factor.levels.index(level)).any(axis=0)
        return found

    def differ(self) -> bool:
        """Whether some groups have other levels than the rest."""
        return self.observed is not None and bool((self.observed != self.observed[:, :1]).any())

    def are_scattered(self) -> bool:
        """Whether the groups have far more levels between them than any one of them has."""
        if self.observed is None:
            return False
        most = (self.observed != _NO_LEVEL).sum(axis=0).max()
        return bool(len(np.unique(self.observed)) > 4 * most + 16)

    def keys(self, whole: bool) -> list[IntArray]:
        """What groups must agree on to share a design: the baseline, or the ``whole`` set."""
        if self.observed is None:
            return []
        if whole or self.factor.coding != _TREATMENT or len(self.observed) < 3:
            return list(self.observed)
        # With one or two levels, a test has no df or one, and only the latter has a fold change.
        first, second, third = self.observed[:3]
        return [first, np.where(third == _NO_LEVEL, second, -1)]


@dataclass(frozen=True)
class GroupSet:
    """Some of the groups of a batch."""

    numbers: IntArray
    """Their positions in the batch, ascending."""
    levels: Mapping[Atom, GroupLevels]

    def by_baseline(self, *further_keys: IntArray) -> list["GroupSet"]:
        """Split into sets with the same baselines."""
        keys = [key for levels in self.levels.values() for key in levels.keys(whole=False)]
        return self._split([*keys, *further_keys])

    def by_levels(self, atoms: Collection[Atom]) -> list["GroupSet"]:
        """Split into sets that have the same levels of these factors."""
        return self._split([key for atom in atoms for key in self.levels[atom].keys(whole=True)])

    def _split(self, keys: list[IntArray]) -> list["GroupSet"]:
        keys = [key for key in keys if (key != key[0]).any()]
        if not keys:
            return [self]
        return [self._subset(chosen) for chosen in positions_of_each(encode(pl.DataFrame(keys)))]

    def _subset(self, chosen: IntArray) -> "GroupSet":
        levels = {
            atom: each
            if each.observed is None
            else replace(each, observed=each.observed[:, chosen])
            for atom, each in self.levels.items()
        }
        return GroupSet(self.numbers[chosen], levels)


def positions_of_each(key: Key) -> list[IntArray]:
    """The positions of each distinct value, ascending."""
    return np.split(np.argsort(key.codes(), kind="stable"), key.sizes().cumsum()[:-1])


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
        schema: The dtypes of the user's columns.
        rows: The groups' rows, one group after another.
        sizes: How many rows each group has.
        complete: The rows that have every covariate.
        counted: The rows whose levels the group is taken to have.
    """
    atoms = [atom for atom in formula.atoms if _may_be_factor(atom, rows)]
    names = dict.fromkeys(name for atom in atoms for name in atom.variables)
    groups, position = len(sizes), Key("cycle", np.arange(sizes[0]), rows.height)
    is_even = (sizes == sizes[0]).all() and complete.all()
    if is_even and all(position.determines(rows[name]) for name in names):
        # The usual case: every group has the same samples, so the first can stand for all.
        rows, complete, first_sizes = rows.head(sizes[0]), complete[: sizes[0]], sizes[:1]
    else:
        first_sizes = sizes
    variables: dict[str, Variable] = {}
    for name in names:
        # Text is checked once for the whole batch, so here it is taken as meant.
        flat = covariate(rows[name], name in formula.discrete or is_factor(rows[name]))
        blank = -1 if isinstance(flat, Factor) else np.nan
        values = np.where(complete, array_of(flat), blank)
        variables[name] = with_array(flat, _as_matrix(values, first_sizes, blank))
    is_counted = np.True_ if counted.all() else _as_matrix(counted, sizes, False)
    found = {}
    for atom in atoms:
        value = evaluate(atom, variables, formula.functions)
        if isinstance(value, Factor):
            check_finite(atom, value, variables)
            if (declared := _declared_levels(atom.tree, value, schema)) is not None:
                found[atom] = GroupLevels(replace(value, levels=declared), None)
            else:
                observed = _distinct(np.where(is_counted & ~missing(value), value.codes, _NO_LEVEL))
                found[atom] = GroupLevels(value, np.broadcast_to(observed, (len(observed), groups)))
    return found


def _may_be_factor(atom: Atom, rows: pl.DataFrame) -> bool:
    if isinstance(atom.tree, ast.Name):
        return is_factor(rows[atom.tree.id])
    return atom.function in (*FACTOR_FUNCTIONS, "I", "ifelse", None)


def _as_matrix(values: Any, sizes: IntArray, blank: float) -> Any:
    """Consecutive groups' values as rows × groups, with the shorter groups padded."""
    if (sizes == sizes[0]).all():
        return values.reshape(len(sizes), -1).T
    matrix = np.full((len(sizes), sizes.max()), blank, values.dtype)
    matrix[np.arange(sizes.max()) < sizes[:, None]] = values
    return matrix.T


def _distinct(codes: IntArray) -> IntArray:
    """The distinct codes of each column, ascending and padded."""
    codes = np.sort(codes, axis=0)
    codes[1:][codes[1:] == codes[:-1]] = _NO_LEVEL
    codes.sort(axis=0)
    return codes[: (codes != _NO_LEVEL).sum(axis=0).max()]


def _declared_levels(node: ast.expr, value: Factor, schema: pl.Schema) -> tuple[Any, ...] | None:
    """A factor's levels, if the formula or a dtype says what they are whatever the rows."""
    for call in _factor_calls(node):
        position = {"C": 2, "factor": 1}.get(function_of(call) or "", len(call.args))
        named = [keyword.value for keyword in call.keywords if str(keyword.arg).lower() == "levels"]
        for argument in (*named, *call.args[position:]):
            listed = ast.List(argument.args) if isinstance(argument, ast.Call) else argument
            written = ast.literal_eval(listed)
            found = [find_level(level, value.levels) for level in written]
            levels = (w if f is None else f for w, f in zip(written, found, strict=True))
            return tuple(dict.fromkeys(levels))
        node = call.args[0]
    if value.levels and value.is_boolean:
        return (False, True)
    return value.levels if _has_fixed_levels(node, schema) else None


def _factor_calls(node: ast.expr) -> Iterator[ast.Call]:
    """The calls that only relabel their first argument, from the outermost."""
    while (
        isinstance(node, ast.Call) and node.args and function_of(node) in {*FACTOR_FUNCTIONS, "I"}
    ):
        yield node
        node = node.args[0]


def _has_fixed_levels(node: ast.expr, schema: pl.Schema) -> bool:
    match node:
        case ast.Constant(value=constant):
            return isinstance(constant, str)
        case ast.Name(id=name):
            return isinstance(schema[name], pl.Enum)
        case ast.Call(func=ast.Name(id="ifelse"), args=[_, yes, no]):
            return _has_fixed_levels(yes, schema) and _has_fixed_levels(no, schema)
    return False
