"""The passes that learn how samples differ in quality, and how they are correlated."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.engine.groups import Groups
from tidygene.engine.solver import spans
from tidygene.errors import DataError, DesignError, quote, warn
from tidygene.execution.passes import Passes
from tidygene.formula.functions import as_factor
from tidygene.models.linear.correlation import consensus, differ_beyond_chance
from tidygene.models.linear.gaussian import GaussianStratumFit
from tidygene.models.linear.generalized import Correlation
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.sample_weights import estimate_weights


def with_noise(passes: Passes, model: LinearModel, block: str | None, weighs: bool) -> LinearModel:
    """Estimate afresh the model's sample weights, and then the correlation within its blocks."""
    blocks = None if block is None else _blocks(model, block)
    if weighs:

        def evidence(weights: FloatArray) -> FloatArray:
            return passes.map(replace(model, sample_weights=weights).weight_evidence)

        model = replace(model, sample_weights=find_sample_weights(model.design, evidence))
    if blocks is not None:
        value = consensus(passes.map(partial(model.correlations, blocks)))
        if np.isnan(value):
            raise DesignError(
                f"No gene can show the correlation within {quote(block)}. That takes three more "
                "samples than coefficients, and two more samples than blocks."
            )
        model = replace(model, correlation=Correlation(blocks, value))
    return model


def warn_if_correlations_differ(strata: Iterable[GaussianStratumFit], block: str | None) -> None:
    """Warn, once for all strata, if one correlation will not do for all genes."""
    for stratum in strata:
        if (shared := stratum.model.correlation) is not None:
            kernel = partial(stratum.model.correlation_scores, shared)
            if differ_beyond_chance(stratum.passes.map(kernel)):
                warn(
                    f"The correlation within {quote(block)} differs between genes by more than "
                    f"chance, but block= gives them all {shared.value:.2f}. Some genes will get "
                    f"p-values that are too small. Leave out block=, and add (1 | {block}) to the "
                    "formula, so that each gene has its own."
                )
                return


def find_sample_weights(design: Design, evidence: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Estimate the samples' weights. ``evidence`` makes a pass over the genes at trial weights."""
    if design.samples - design.shared_basis.rank < 2:
        raise DesignError("sample_weights needs at least two more samples than coefficients.")
    return estimate_weights(lambda weights: evidence(weights).sum(axis=-1), design.samples)


def _blocks(model: LinearModel, block: str) -> Groups:
    design = model.design
    if block not in design.shared:
        raise DataError(f"The block {quote(block)} must be the same in all rows of a sample.")
    blocks = Groups.of(as_factor(design.shared[block]).codes[:, 0])
    if len(blocks) == design.samples:
        raise DesignError(
            f"Every sample is alone in its block of {quote(block)}, so there is no correlation to "
            "estimate. Leave out block=, or name the column that repeats, such as the donor."
        )
    if len(blocks) == 1:
        raise DesignError(f"All samples are in one block of {quote(block)}. Leave out block=.")
    if block in design.formula.covariates or spans(design.shared_basis, blocks):
        raise DesignError(
            f"The block {quote(block)} is already in the formula, or follows from its terms, so no "
            "correlation is left to estimate. Use it in the formula or as block=, not both."
        )
    return blocks
