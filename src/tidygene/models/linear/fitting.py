"""Fit one stratum of a linear model, in as many passes over the genes as it takes."""

from dataclasses import replace
from functools import partial

from tidygene.design.matrix import Design
from tidygene.execution.passes import Passes
from tidygene.models.libraries import Libraries
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.noise import with_noise
from tidygene.models.linear.response import LogCpm, mean_variance_trend
from tidygene.models.linear.stratum import LinearStratumFit


def fit_stratum(
    passes: Passes, design: Design, *, block: str | None = None, sample_weights: bool = False
) -> LinearStratumFit:
    """Fit the response as it was measured."""
    if sample_weights and block is None:
        # The passes for weights keep few arrays, and with larger batches threads wait less.
        passes = replace(passes, gene_cells=passes.gene_cells // 2 + 1)
    model = with_noise(passes, LinearModel(design), block, sample_weights)
    return LinearStratumFit(passes, design, passes.map(model.summarize), model)


def fit_voom_stratum(
    passes: Passes,
    design: Design,
    libraries: Libraries,
    *,
    span: float | None,
    block: str | None,
    sample_weights: bool,
) -> LinearStratumFit:
    """Fit log CPM, with weights from the trend of σ in the mean."""
    response = LogCpm(libraries)
    model = LinearModel(design, response)
    # The trend depends on the samples' weights and correlation, and they on it.
    for _ in range(2 if block is not None or sample_weights else 1):
        pilot = replace(model, response=response)
        points = partial(pilot.mean_and_sigma, response)
        trend = mean_variance_trend(*passes.map(points), span)
        model = replace(model, response=LogCpm(libraries, trend, pilot.pilot_values, points))
        model = with_noise(passes, model, block, sample_weights)
    return LinearStratumFit(passes, design, passes.map(model.summarize), model)
