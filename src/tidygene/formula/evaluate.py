"""Evaluate an atom on the variables of a batch of genes."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tidygene.errors import DataError, FormulaError, LevelError, TidygeneError, quote, suggestion
from tidygene.formula.functions import (
    FUNCTIONS,
    POOLING_FUNCTIONS,
    is_among,
    is_categorical,
    numbers,
)
from tidygene.formula.parse import Functions
from tidygene.formula.syntax import Atom
from tidygene.formula.values import (
    Factor,
    Value,
    Variables,
    array_of,
    find_level,
    level_label,
    missing,
)

LARGEST = 1e100
"""Beyond this, sums of squares overflow."""

_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide, ast.USub: np.negative,
    ast.UAdd: np.positive, ast.Not: np.logical_not, ast.And: np.logical_and, ast.Or: np.logical_or,
    ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal,
    ast.Gt: np.greater, ast.GtE: np.greater_equal,
}  # fmt: skip


def evaluate(
    atom: Atom, variables: Variables, functions: Functions, seen: int | None = None
) -> Value:
    """The atom's value. Functions such as ``poly`` learn from the first ``seen`` rows alone."""
    if isinstance(atom.tree, ast.Name):
        return variables[atom.tree.id]
    try:
        with np.errstate(all="ignore"):  # check_finite says more than numpy would
            value = _Scope(variables, functions, slice(seen)).value(atom.tree)
        if not atom.variables:
            raise TypeError("it uses no column")
        rows = len(array_of(variables[atom.variables[0]]))
        if isinstance(value, Factor) and len(value.codes) != rows:
            raise TypeError("it must give a value for each sample")
        if isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.ndim == 3):
            return value
        return numbers(value) + np.zeros((rows, 1))
    except TidygeneError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        # Python's own complaints about arguments begin with our private name for the function.
        reason = re.sub(r"^[\w.<>]+\(\) ", "it ", str(error))
        raise FormulaError(f"Cannot evaluate {quote(atom.label)}: {reason}.") from error


def check_finite(atom: Atom, value: Value, variables: Variables) -> None:
    """Refuse a value that is huge, infinite or undefined although its variables are there."""
    if isinstance(value, Factor):
        bad = missing(value)
    elif -LARGEST < value.min() <= value.max() < LARGEST:
        return
    else:
        bad = np.asarray(~(abs(np.array(value, ndmin=3)) < LARGEST).all(axis=0))
    for name in atom.variables:
        bad = bad & ~missing(variables[name])
    if bad.any():
        place, causes = tuple(np.argwhere(bad)[0]), []
        for name in atom.variables:
            variable = variables[name]
            cell = np.broadcast_to(array_of(variable), bad.shape)[place]
            shown = quote(variable.levels[cell]) if isinstance(variable, Factor) else f"{cell:g}"
            causes.append(f"{name} is {shown}")
        raise DataError(
            f"{quote(atom.label)} is undefined, infinite or beyond {LARGEST:g} where "
            f"{' and '.join(causes)}. Filter out those rows, set them to null, or change the "
            "formula, as with log(x + 1)."
        )


@dataclass(frozen=True)
class _Scope:
    """Evaluates a tree on these variables. Knots and means are taken from the ``seen`` rows."""

    variables: Variables
    functions: Functions
    seen: slice

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=constant):
                return constant
            case ast.Name(id=name):
                return self.variables[name]
            case ast.List(elts=items):
                return [self.value(item) for item in items]
            case ast.UnaryOp(op=op, operand=operand):
                return _operate(op, self.value(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return _operate(op, self.value(left), self.value(right))
            case ast.BoolOp(op=joint, values=operands):
                return _operate(joint, *map(self.value, operands))
            case ast.Compare(left=left, ops=[relation], comparators=[right]):
                return _compare(relation, self.value(left), self.value(right))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node)
        raise AssertionError(node)

    def _call(self, name: str, call: ast.Call) -> Any:
        arguments = [self.value(argument) for argument in call.args]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in call.keywords}
        if name in self.functions:
            return _call_user(self.functions[name], arguments, keywords)
        keywords = {key.replace(".", "_").lower(): value for key, value in keywords.items()}
        if name in POOLING_FUNCTIONS:
            if not arguments or numbers(arguments[0]).ndim != 2:
                raise TypeError(f"{name} needs a column first")
            arguments[:1] = numbers(arguments[0]), self.seen
        return FUNCTIONS[name](*arguments, **keywords)


def _operate(op: ast.AST, *operands: Any) -> Any:
    values = [numbers(operand) for operand in operands]
    result = _OPERATORS[type(op)](*values)
    if result.ndim == 0:
        return result.item()
    if result.dtype == bool:
        return Factor.of_flags(result, reduce(np.logical_or, map(np.isnan, values)))
    return result


def _compare(relation: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(relation, ast.In):
        return is_among(left, right if isinstance(right, list) else [right])
    if not isinstance(relation, ast.Eq | ast.NotEq) or not any(map(is_categorical, (left, right))):
        return _operate(relation, _as_stored(left, right), _as_stored(right, left))
    if not isinstance(left, Factor):
        left, right = right, left
    if not isinstance(left, Factor) or not isinstance(right, Factor | str | float | bool):
        raise TypeError("a factor can be compared only with a level or another factor")
    if isinstance(right, Factor):
        same = left.labelled().recoded(right.labelled().levels).codes == right.codes
        equal = Factor.of_flags(same, missing(left) | missing(right))
    elif find_level(right, left.levels) is None:
        raise LevelError(
            f"The formula compares a factor with {quote(right)}, which is not one of its levels. "
            f"{suggestion(right, map(level_label, left.levels))}"
        )
    else:
        equal = is_among(left, [right])
    return equal if isinstance(relation, ast.Eq) else _operate(ast.Not(), equal)


def _as_stored(number: Any, column: Any) -> Any:
    """A number as a Float32 column holds it, so that its 0.1 is equal to 0.1, and not above."""
    if not isinstance(number, float) or not isinstance(column, np.ndarray) or number.is_integer():
        return number
    narrow = np.array_equal(column.astype(np.float32), column, equal_nan=True)
    return float(np.float32(number)) if narrow else number


def _call_user(function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a user's elementwise function on flat copies of its columns."""
    given = [*arguments, *keywords.values()]
    columns = {i: numbers(v) for i, v in enumerate(given) if isinstance(v, np.ndarray | Factor)}
    shape = np.broadcast_shapes(*(column.shape for column in columns.values()))
    for i, column in columns.items():
        given[i] = np.broadcast_to(column, shape).flatten()
    named = dict(zip(keywords, given[len(arguments) :], strict=True))
    try:
        result = np.asarray(function(*given[: len(arguments)], **named), np.float64)
    except Exception as error:
        raise ValueError(f"your function raised {error!r}") from error
    if result.size != np.prod(shape):
        raise ValueError("your function must give one number for each that it is given")
    return result.reshape(shape)
