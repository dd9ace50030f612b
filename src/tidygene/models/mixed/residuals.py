"""The residuals from which a contrast's own variance is estimated.

Genes' estimates of a contrast between donors are correlated as their donor means are, and those of
a contrast within donors as their differences are. Whitened residuals would mix the two.

In the notation of ``engine.random_effects.likelihood``, one scoring step on γ shows that the
contrast's variance v is, to first order, in proportion to k·y′Py + Σκᵢ·s′Eᵢs. Here κ is the inverse
information times the slopes of log v in γ, and k = (1 − Σκᵢ·tr(PGᵢ))/d. With the conditional
residuals e, y′Py is e′We + s′Γs. So v is a quadratic form in e and s, whose root we take.
"""

from dataclasses import replace

import numpy as np

from tidygene.engine.arrays import FloatArray, reciprocal
from tidygene.engine.random_effects.design import Effect
from tidygene.engine.random_effects.likelihood import parameters
from tidygene.engine.random_effects.stacks import genes_first
from tidygene.models.mixed.solution import Solution


def contrast_residuals(solution: Solution, root: FloatArray, contrast: FloatArray) -> FloatArray:
    """Give rows × genes: a row for each sample, and then one for each random effect and sample."""
    fit, design = solution.least_squares, solution.likelihood.design
    fixed, known = fit.factorization, solution.uncertainty
    slopes = solution.effects_and_slopes(contrast)[1][:, 0]
    kappa = np.einsum("gij,jg->gi", known.inverse_information, slopes)
    k = 1 / known.df - np.einsum("gi,gi->g", kappa, known.traces)
    form = k[:, None, None] * (genes_first(root) @ genes_first(root).mT)
    for (a, b), weight in zip(parameters(design), kappa.T, strict=True):
        form[:, a, b] = form[:, b, a] = form[:, a, b] + weight
    form = np.where(np.isfinite(form), form, 0)  # of a gene that cannot estimate the contrast

    weights = np.ones((1, 1)) if fixed.weights is None else fixed.weights
    conditional = remaining = fit.residuals - fixed.regress(solution.random_part())[1]
    rows = []
    for term in sorted({effect.term for effect in design.effects}):
        places = [i for i, effect in enumerate(design.effects) if effect.term == term]
        effects = [design.effects[i] for i in places]
        values, vectors = np.linalg.eigh(form[:, places][:, :, places])
        # The positive part of the form adds rows, and its negative part takes from e.
        positive_root = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT
        scores = [_shared_out(effect, effect.project(conditional * weights)) for effect in effects]
        rows += list(np.einsum("gab,bng->ang", positive_root, np.array(scores)))
        for value, vector in zip(values.T, vectors.T, strict=True):
            column = sum(
                share * effect.values for share, effect in zip(vector, effects, strict=True)
            )
            direction = replace(effects[0], values=np.asarray(column))
            remaining = _shrunk(
                remaining, weights, direction, np.maximum(-value, 0) * reciprocal(k)
            )
    return np.concatenate([remaining * np.sqrt(weights * np.maximum(k, 0)), *rows])


def _shrunk(residuals: FloatArray, weights: FloatArray, z: Effect, cut: FloatArray) -> FloatArray:
    """Shrink e along each level's column of Z, so that e′We falls by ``cut`` times Σ(z′We)²."""
    squares = z.project(z.values * weights)
    slopes = z.project(residuals * weights) * reciprocal(squares)
    kept = np.sqrt(np.maximum(1 - cut * squares, 0))
    shrunk: FloatArray = residuals - z.values * z.at_samples(slopes * (1 - kept))
    return shrunk


def _shared_out(effect: Effect, levels: FloatArray) -> FloatArray:
    """Spread each level's value over its samples, keeping its square.

    Unlike a level's number, a sample's row means the same in every batch of genes.
    """
    ones = np.ones((len(effect.position), 1))
    sizes = replace(effect, values=ones).project(ones)
    return effect.at_samples(levels * np.sqrt(reciprocal(sizes)))
