"""The design's rows at points that need not be samples, on the fit's own levels and knots.

A point gives values to some of the variables. A factor that it leaves out is averaged evenly over
its levels, and a number is held at its mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tidygene.design.coding import Coding
from tidygene.design.matrix import AtomValues, Design
from tidygene.engine.arrays import FloatArray
from tidygene.errors import DesignError, LevelError, listing, quote, suggestion
from tidygene.formula.evaluate import LARGEST, check_finite, evaluate
from tidygene.formula.functions import mean, numbers
from tidygene.formula.parse import source_of
from tidygene.formula.values import Factor, Variable, Variables, array_of, level_label, with_array

Points = Mapping[str, Sequence[Any]]
"""For each variable that the points name, its value at every point. With none, there is one."""


def is_number(value: Any) -> bool:
    """Whether a value is a real number that is small enough to compute with."""
    number = value.item() if isinstance(value, np.generic) else value
    return isinstance(value, Real) and bool(abs(number) < LARGEST)


def rows_at(design: Design, points: Points, gene_specific: Variables) -> FloatArray:
    """The row at each point: points × coefficients × genes, or × 1 if all genes share it."""
    count = max(map(len, points.values()), default=1)
    points, variables = _with_other_names(design, points), {**gene_specific, **design.shared}
    values = {
        atom: _atom_at(design, coding, points, variables) for atom, coding in design.codings.items()
    }
    return design.rows(values, count).transpose(1, 0, 2)


def offsets_at(design: Design, points: Points, gene_specific: Variables) -> FloatArray:
    """The sum of the formula's offsets at each point: points × genes, or × 1.

    An offset whose variables the points leave out is held at its mean over the samples.
    """
    total = np.zeros((max(map(len, points.values()), default=1), 1))
    points, variables = _with_other_names(design, points), {**gene_specific, **design.shared}
    for coding in map(Coding, design.formula.offsets):
        if set(coding.atom.variables) & set(points):
            total = total + _atom_at(design, coding, points, variables).columns(coding, False)[0]
        else:
            total = total + mean(numbers(design.value(coding.atom, gene_specific)), slice(None))
    return total


def _with_other_names(design: Design, points: Points) -> Points:
    """Give a factor's levels under both of its names, such as ``dose`` and ``C(dose)``."""
    sources = {atom.label: source_of(atom) for atom, c in design.codings.items() if c.levels}
    atoms = (*design.codings, *design.formula.offsets)
    known = [*(name for atom in atoms for name in atom.variables), *sources]
    completed = dict(points)
    for name, values in points.items():
        if name not in known and name in design.formula.covariates:
            raise DesignError(
                f"{quote(name)} is only in a random term, but a point is a mean of the population. "
                "Leave it out. For fitted values with the random effects, use augment()."
            )
        if name not in known:
            raise DesignError(f"The model has no variable {quote(name)}. {suggestion(name, known)}")
        if source := sources.get(name):
            completed.setdefault(source, values)
    by_label = {label: completed[name] for label, name in sources.items() if name in completed}
    return by_label | completed


def _atom_at(design: Design, coding: Coding, points: Points, variables: Variables) -> AtomValues:
    """An atom's values at each point, with one for each combination of the levels left out."""
    atom = coding.atom
    if coding.levels and (atom.label in points or not set(atom.variables) & set(points)):
        every = Factor(np.arange(len(coding.levels))[:, None], coding.levels)
        codes = _settings(atom.label, every, points)
        return AtomValues(replace(every, codes=codes.reshape(-1, 1)), codes.shape[1])
    settings = [_settings(name, variables[name], points) for name in atom.variables]
    combinations = np.indices([each.shape[1] for each in settings]).reshape(len(settings), -1)
    count, averaged = max(map(len, settings)), combinations.shape[1]
    # The points follow the samples, from which functions such as ns() take their knots.
    extended = {}
    for name, setting, chosen in zip(atom.variables, settings, combinations, strict=True):
        samples = array_of(variables[name])
        added = np.broadcast_to(setting[:, chosen], (count, averaged, samples.shape[1]))
        stacked = np.vstack([samples, added.reshape(count * averaged, -1)])
        extended[name] = with_array(variables[name], stacked)
    value = evaluate(atom, extended, design.formula.functions, design.samples)
    check_finite(atom, value, extended)
    value = with_array(value, array_of(value)[..., design.samples :, :])
    if isinstance(value, Factor) and (new := set(value.used()) - set(coding.levels)):
        raise LevelError(f"No sample has {quote(atom.label)} = {listing(new)}.")
    return AtomValues(value, averaged)


def _settings(name: str, variable: Variable, points: Points) -> NDArray[Any]:
    """A variable's numbers or codes: points × values to average × genes. Each size may be 1."""
    if not isinstance(variable, Factor):
        if name not in points:
            return mean(variable, slice(None))[None]
        if wrong := [value for value in points[name] if not is_number(value)]:
            raise DesignError(f"{quote(name)} is a number in this model, not {quote(wrong[0])}.")
        return np.array(points[name], np.float64).reshape(-1, 1, 1)
    used = set(variable.used())
    codes = {level_label(level): i for i, level in enumerate(variable.levels) if level in used}
    if name not in points:
        return np.reshape(list(codes.values()), (1, -1, 1))
    if new := [level for level in points[name] if level_label(level) not in codes]:
        raise LevelError(f"{quote(name)} has no level {quote(new[0])}. {suggestion(new[0], codes)}")
    return np.reshape([codes[level_label(level)] for level in points[name]], (-1, 1, 1))
