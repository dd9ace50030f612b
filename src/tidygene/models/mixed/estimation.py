"""Estimate each gene's variances, from its least-squares fit and the random terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tidygene.engine import triangular
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray, reciprocal
from tidygene.engine.random_effects.design import Effect, GroupedColumns, RandomDesign, arrange
from tidygene.engine.random_effects.equations import CrossProducts, factor
from tidygene.engine.random_effects.likelihood import Precision, ProfiledLikelihood, information
from tidygene.engine.random_effects.stacks import genes_first, invert, product
from tidygene.engine.status import Status
from tidygene.models.mixed.search import search

# Beyond this ratio of a variance to the residual one, the residuals are only rounding error.
_LARGEST_RATIO = 1e11
_STALLED_RATIO = 1e7
# Where the effects can fit any data exactly, the residual variance may truly be 0. This ratio then
# stands for that, because the information on the variances loses digits with the ratio's cube.
_LARGEST_RATIO_IF_SATURATED = 2e4


@dataclass(frozen=True)
class StandardEffects:
    """Random effects, rescaled so that a variance of 1 doubles that of a typical level's estimate.

    A correlated slope is also centred. The search for the variances is then the same whatever the
    units of the covariates and of the weights.
    """

    design: RandomDesign
    scaling: FloatArray
    """Genes × effects × effects: the formula's effects are this times the standard ones."""

    @classmethod
    def of(
        cls, terms: Sequence[GroupedColumns], weights: FloatArray, rank: int
    ) -> "StandardEffects":
        """Standardise under the weights (samples × genes), beside ``rank`` fixed effects."""
        design = arrange(terms, rank)
        genes = max(weights.shape[1], *(term.levels.shape[1] for term in terms))
        genes = max(genes, *(term.values.shape[2] for term in terms))
        effects: list[Effect] = []
        scaling = np.zeros((genes, len(design.effects), len(design.effects)))
        for term in terms:
            block = slice(len(effects), len(effects) + len(term.values))
            members = design.effects[block]
            totals = replace(members[0], values=np.ones((1, 1))).project(weights)
            weighted = term.values * np.sqrt(weights)
            floor = triangular.DEPENDENT * np.einsum("ing,ing->ig", weighted, weighted)
            directions, pivots, _ = triangular.from_columns(weighted, floor)
            directions = directions * np.sqrt(reciprocal(pivots) * (totals > 0).sum(axis=0))
            values = np.einsum("ing,ijg->jng", term.values, directions)
            effects += [replace(e, values=v) for e, v in zip(members, values, strict=True)]
            scaling[:, block, block] = genes_first(directions)
        return cls(replace(design, effects=effects), scaling)

    def describe(self, root: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Give Γ for the effects as they were given, and the parts of an observation's variance.

        Both are relative to σ². The parts, one for each effect and the last for the residual, are
        means over the observations under their weights. Beside a correlated slope, an intercept's
        part is its variance at the mean of the covariate, so no part depends on where its zero is.
        """
        given = product(self.scaling, genes_first(root))
        total = weights.sum(axis=0)
        parts = [
            (row**2).sum(axis=0) * (weights * effect.values**2).sum(axis=0) / total
            for row, effect in zip(root, self.design.effects, strict=True)
        ]
        parts.append((weights > 0).sum(axis=0) / total)
        return product(given, given.mT).transpose(1, 2, 0), np.array(np.broadcast_arrays(*parts))


class Estimate(NamedTuple):
    """Each gene's estimate of Γ, for the standard effects."""

    root: FloatArray
    """Effects × effects × genes: Λ, for Γ = ΛΛ′. It is zero for a gene that has no estimate."""
    deviance: FloatArray
    status: IntArray


def estimate_variances(
    likelihood: ProfiledLikelihood, status: IntArray, residual_df: FloatArray
) -> Estimate:
    """Maximise the likelihood of each gene whose ``status`` so far is in order."""
    genes, effects = len(status), len(likelihood.design.effects)
    status = status.copy()
    if likelihood.marginal is None:
        known = identifiable(likelihood.products, likelihood.df).all(axis=1)
        status[(status == Status.OK) & ~known] = Status.TOO_FEW_GROUPS
    root, deviance = np.zeros((genes, effects, effects)), np.full(genes, np.nan)
    usable = np.flatnonzero(status == Status.OK)
    if len(usable):
        likelihood = likelihood.of_genes(usable)
        saturated = _saturated(likelihood.products, residual_df[usable])
        best = search(likelihood, np.where(saturated, _LARGEST_RATIO_IF_SATURATED, _LARGEST_RATIO))
        root[usable], deviance[usable] = best.root, best.deviance
        status[usable[~best.converged]] = Status.NOT_CONVERGED
        # On the way to the largest ratio, rounding error can stall a search that has no end.
        limit = np.where(status == Status.NOT_CONVERGED, _STALLED_RATIO, 0.1 * _LARGEST_RATIO)
        exact = (root**2).sum(axis=(1, 2)) > limit
        status[exact] = Status.PERFECT_FIT
    return Estimate(root.transpose(1, 2, 0), deviance, status)


def identifiable(products: CrossProducts, df: FloatArray) -> BoolArray:
    """Tell, as genes × parameters, if the samples can tell each from σ² and the earlier ones.

    That is so if the information is not singular, which does not depend on Γ.
    """
    effects = len(products.design.effects)
    single, double = Precision.of(factor(products, np.zeros((1, effects, effects)))).traces()
    # The standard effects put the information on the scale of a number of levels.
    floor = 1e-9 * (1 + np.einsum("gii->gi", double))
    return invert(information(single, double, np.maximum(df, 1)), floor)[1] > 0


def _saturated(products: CrossProducts, residual_df: FloatArray) -> BoolArray:
    """Tell if the random effects span all of a gene's residuals."""
    design = products.design
    if design.absorbed + design.dense_width < residual_df.min():
        return np.zeros(len(residual_df), bool)
    # Once Γ is large, log|I + ΓN| grows with its logarithm at a rate that is the rank of N.
    identity = np.eye(len(design.effects))[None]
    smaller, larger = (factor(products, size * identity).log_determinant for size in (1e3, 1e4))
    saturated: BoolArray = (larger - smaller) / np.log(100) > residual_df - 0.5
    return saturated
