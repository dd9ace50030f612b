"""Minimise each gene's deviance over the positive semi-definite Γ, from one starting point.

Each step is Newton's, in coordinates that are chosen afresh: along the eigenvectors of each term's
Γ, with log(1 + eigenvalue) for the variances. On that scale a balanced design has a convex
deviance. A variance of zero and a correlation of ±1 are then the same thing, an eigenvalue at its
bound of zero, which is reached exactly. A step that fails is damped (Levenberg and Marquardt).
"""

from typing import NamedTuple

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.random_effects.design import RandomDesign
from tidygene.engine.random_effects.likelihood import Derivatives, ProfiledLikelihood, parameters
from tidygene.engine.random_effects.stacks import inner, invert, product

_MOST_STEPS = 100
_LONGEST_STEP = 3.0
_SAME_PLACE = 0.4
# A step that promises less than this is the last. Newton's method squares the error that is left.
_TOLERANCE = 1e-6


class Optimum(NamedTuple):
    """Where each gene's search ended."""

    root: FloatArray
    """Genes × effects × effects: Λ, for Γ = ΛΛ′."""
    deviance: FloatArray
    converged: BoolArray


def minimize(
    likelihood: ProfiledLikelihood, start: FloatArray, largest: FloatArray, owners: IntArray
) -> Optimum:
    """Descend from each gene's Λ in ``start``, keeping the variances within its ``largest``.

    Genes leave the batch as they converge. Those with one number in ``owners`` are copies of a gene
    with different starts, and a copy also leaves if it is heading for the same place as another.
    """
    count = len(start)
    result = Optimum(start.copy(), np.full(count, np.nan), np.zeros(count, bool))
    genes, root, damping = np.arange(count), start, np.zeros(count)
    current = likelihood.derivatives(root)
    for _ in range(_MOST_STEPS):
        trial, promised = _newton_step(likelihood.design, root, current, damping, largest[genes])
        converged = abs(promised) * (1 + damping) <= np.maximum(_TOLERANCE, current.rounding)
        result.root[genes] = np.where(converged[:, None, None], trial, root)
        result.deviance[genes], result.converged[genes] = current.deviance, converged
        going = np.flatnonzero(~converged & np.isfinite(promised))
        going = going[~_follows_another(result, owners, genes[going], trial[going])]
        if len(going) == 0:
            break
        if len(going) < len(genes):
            genes, root, trial, damping = genes[going], root[going], trial[going], damping[going]
            current = Derivatives(*(array[going] for array in current))
            likelihood = likelihood.of_genes(going)
        at_trial = likelihood.derivatives(trial)
        failed = ~(at_trial.deviance <= current.deviance + current.rounding)
        for new, old in zip((trial, *at_trial), (root, *current), strict=True):
            new[failed] = old[failed]
        root, current = trial, at_trial
        damping = np.where(failed, 5 * damping + 0.05, np.where(damping > 0.003, damping / 4, 0))
    return result


def _follows_another(
    result: Optimum, owners: IntArray, genes: IntArray, trial: FloatArray
) -> BoolArray:
    """Find the searches whose next Γ is close to that of the best search of the same gene."""
    if owners.max() == len(owners) - 1:
        return np.zeros(len(genes), bool)
    order = np.lexsort((result.deviance, owners))
    leaders = order[np.diff(owners[order], prepend=-1) > 0][owners[genes]]
    roots = result.root.copy()
    roots[genes] = trial
    theirs = product(roots[leaders], roots[leaders].mT)
    inverse = invert(theirs + np.eye(trial.shape[1]))[0]
    change = inverse @ (product(trial, trial.mT) - theirs)
    follows: BoolArray = (inner(change, change.mT) < _SAME_PLACE**2) & (leaders != genes)
    return follows


def _newton_step(
    design: RandomDesign,
    root: FloatArray,
    at: Derivatives,
    damping: FloatArray,
    largest: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Give each gene's next Λ, and the fall in deviance that the quadratic model promises."""
    first, second = np.array(parameters(design)).T
    effects = root.shape[1]
    variances, axes = _principal_axes(design, root, at.gradient)

    # Column j of the Jacobian is the change in Γ's parameters for a unit of coordinate j.
    scaled = axes * np.sqrt(1 + variances)[:, None]
    rows, columns = scaled[:, first], scaled[:, second]
    jacobian = rows[:, :, first] * columns[:, :, second]
    jacobian[:, :, effects:] += rows[:, :, second[effects:]] * columns[:, :, first[effects:]]
    gradient = (at.gradient[:, None] @ jacobian)[:, 0]
    hessian = product(jacobian.mT, product(at.hessian, jacobian))
    expected = product(jacobian.mT, product(at.expected_hessian, jacobian))
    index = np.arange(effects)
    hessian[:, index, index] += gradient[:, :effects]

    logs = np.log1p(variances)
    room = np.log1p(largest)[:, None] - logs
    step, promised = _bounded_step(design, logs, room, gradient, hessian, expected, damping)
    moved = np.zeros(root.shape)
    covariances = step * np.sqrt((1 + variances[:, first]) * (1 + variances[:, second]))
    moved[:, first, second] = moved[:, second, first] = covariances
    moved[:, index, index] = np.expm1(logs + step[:, :effects])
    variances, turn = _eigen(design, moved)
    return product(axes, turn) * np.sqrt(np.maximum(variances, 0))[:, None], promised


def _bounded_step(
    design: RandomDesign,
    logs: FloatArray,
    room: FloatArray,
    gradient: FloatArray,
    hessian: FloatArray,
    expected: FloatArray,
    damping: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Solve for the step. A variance that would pass a bound is held there, and the rest redone."""
    effects, index = logs.shape[1], np.arange(gradient.shape[1])
    smaller, larger = np.array(parameters(design))[effects:].T
    lowest, highest = np.full(gradient.shape, -np.inf), np.full(gradient.shape, np.inf)
    lowest[:, :effects], highest[:, :effects] = -logs, room
    held = (lowest == 0) & (gradient >= 0) | (highest <= 1e-9) & (gradient <= 0)
    scale = expected[:, index, index]
    # Beside a variance of zero, a covariance of c forces that variance up to c² over the other.
    bend = 2 * np.maximum(gradient[:, smaller], 0) / -np.expm1(-np.maximum(logs[:, larger], 1e-300))
    step, curvature = np.zeros(gradient.shape), hessian
    for _ in range(effects + 1):
        # Two variances that are held at zero can have no covariance.
        held[:, effects:] = held[:, larger] & (step[:, larger] == lowest[:, larger])
        step[:, effects:] = 0
        extra = damping[:, None] * scale
        extra[:, effects:] += np.where(held[:, smaller] & ~held[:, effects:], bend, 0)
        ridge = extra[:, :, None] * np.eye(len(index))
        step = np.where(held, step, 0)
        curvature = hessian + ridge
        free, definite = _solve_free(curvature, gradient, step, held, 1e-6 * scale)
        if not definite.all():
            # Far from a minimum the Hessian may not be positive, but its expectation always is.
            curvature = np.where(definite[:, None, None], curvature, expected + ridge)
            free, _ = _solve_free(curvature, gradient, step, held, 1e-12 * scale)
        step += free / np.maximum(abs(free).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
        outside = (step < lowest) | (step > highest)
        if not outside.any():
            break
        step, held = np.clip(step, lowest, highest), held | outside
    slope = gradient + (curvature @ step[:, :, None])[:, :, 0] / 2
    return step, -(slope * step).sum(axis=1)


def _solve_free(
    curvature: FloatArray,
    gradient: FloatArray,
    step: FloatArray,
    held: BoolArray,
    floor: FloatArray,
) -> tuple[FloatArray, BoolArray]:
    """Minimise the quadratic over the coordinates that are not held, if it has a minimum."""
    free = ~held
    inverse, pivots = invert(curvature * (free[:, :, None] & free[:, None]), abs(floor))
    slope = gradient[:, :, None] + curvature @ step[:, :, None]
    return -(inverse @ slope)[:, :, 0], (free & (pivots <= 0)).sum(axis=1) == 0


def _principal_axes(
    design: RandomDesign, root: FloatArray, gradient: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Give Γ's eigenvalues and eigenvectors. Where Γ is zero, the gradient's axes are taken."""
    first, second = np.array(parameters(design)).T
    variances = (root**2).sum(axis=1)
    if len(first) == root.shape[1]:
        return variances, np.eye(len(first))[None]
    slope = np.zeros(root.shape)
    slope[:, first, second] = gradient / 2
    slope += slope.mT.copy()
    covariance = product(root, root.mT)
    size = 1e-9 * np.maximum(variances.max(axis=1), 1e-100) / (abs(gradient).max(axis=1) + 1e-100)
    axes = _eigen(design, covariance - size[:, None, None] * slope)[1]
    variances = (product(axes.mT, root) ** 2).sum(axis=2)
    return np.where(variances > 1e-14 * variances.max(axis=1, keepdims=True), variances, 0), axes


def _eigen(design: RandomDesign, matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Decompose each term's block of symmetric matrices, with its eigenvalues in rising order."""
    terms = np.array([effect.term for effect in design.effects])
    values = np.einsum("gii->gi", matrices).copy()
    vectors = np.tile(np.eye(len(terms)), (len(matrices), 1, 1))
    for term in np.flatnonzero(np.bincount(terms) > 1):
        block = slice(*np.searchsorted(terms, [term, term + 1]))
        finite = np.nan_to_num(matrices[:, block, block], posinf=0, neginf=0)
        values[:, block], vectors[:, block, block] = np.linalg.eigh(finite)
    return values, vectors
