"""Fit one stratum of a mixed model, in as many passes over the genes as it takes."""

from dataclasses import replace
from functools import partial

import numpy as np

from tidygene.design.matrix import Design, Samples
from tidygene.engine.arrays import FloatArray
from tidygene.execution.passes import Passes
from tidygene.models.libraries import Libraries
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.noise import find_sample_weights
from tidygene.models.linear.response import LogCpm, mean_variance_trend
from tidygene.models.mixed.kernels import MixedModel
from tidygene.models.mixed.stratum import MixedStratumFit
from tidygene.models.mixed.structure import RandomStructure


def fit_stratum(
    passes: Passes, design: Design, *, sample_weights: bool = False, checks: bool = True
) -> MixedStratumFit:
    """Fit the response as it was measured.

    Without ``checks``, a variance that no gene can estimate is a status of each, not an error.
    """
    passes, model = with_random_terms(passes, LinearModel(design), checks)
    no_pilot = np.zeros((0, 0, passes.data.genes.height))
    if sample_weights:
        model = _with_sample_weights(passes, model, no_pilot)
    return _finish(passes, model, no_pilot)


def fit_voom_stratum(
    passes: Passes,
    design: Design,
    libraries: Libraries,
    *,
    span: float | None,
    sample_weights: bool,
) -> MixedStratumFit:
    """Fit log CPM, with weights from the trend of the mixed model's own residual σ."""
    response = LogCpm(libraries)
    passes, model = with_random_terms(passes, LinearModel(design, response), checks=True)
    # The trend depends on the samples' weights, and they on it.
    for _ in range(2 if sample_weights else 1):
        pilot = MixedModel(replace(model.fixed, response=response), model.random)
        log_count, sigma, pilot_root = passes.map(partial(pilot.pilot_fit, response))
        trend = mean_variance_trend(log_count, sigma, span)
        weighted = replace(
            response, trend=trend, trend_points=partial(pilot.trend_points, response)
        )
        model = MixedModel(replace(model.fixed, response=weighted), model.random, pilot)
        if sample_weights:
            model = _with_sample_weights(passes, model, pilot_root)
    return _finish(passes, model, pilot_root)


def with_random_terms(
    passes: Passes, fixed: LinearModel, checks: bool
) -> tuple[Passes, MixedModel]:
    """Add its formula's random terms to a model, and size the passes' batches for them."""
    design = fixed.design
    samples = Samples(design.samples, design.shared, design.probe, passes.specific_variables)
    random = RandomStructure.build(design, samples)
    size = passes.gene_cells + random.numbers_per_gene(design) // 5
    if checks:
        random.check(design)
    return replace(passes, gene_cells=size), MixedModel(fixed, random)


def _with_sample_weights(passes: Passes, model: MixedModel, pilot_root: FloatArray) -> MixedModel:
    def weighted(weights: FloatArray) -> MixedModel:
        return replace(model, fixed=replace(model.fixed, sample_weights=weights))

    def evidence(weights: FloatArray) -> FloatArray:
        return passes.map(weighted(weights).weight_evidence, pilot_root)

    return weighted(find_sample_weights(model.fixed.design, evidence))


def _finish(passes: Passes, model: MixedModel, pilot_root: FloatArray) -> MixedStratumFit:
    summary = passes.map(model.summarize, pilot_root)
    return MixedStratumFit(
        passes,
        model.fixed.design,
        summary=summary,
        model=model.fixed,
        mixed=model,
        pilot_root=pilot_root,
    )
