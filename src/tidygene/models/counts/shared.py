"""The passes over a stratum that find a shared dispersion, and each gene's variance about it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.prior import Prior, estimate_prior
from tidygene.engine.status import Status
from tidygene.errors import DesignError
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.models.counts import quasi
from tidygene.models.counts.kernels import CountModel, CountSummary
from tidygene.models.libraries import FEWEST_TO_POOL


@dataclass(frozen=True)
class Shared:
    """What the genes share under quasi-likelihood, and how each of them differs from it."""

    dispersion: float
    scale: float
    variances: quasi.QuasiVariances
    prior: Prior
    tail_factor: FloatArray


def fit_shared(
    passes: Passes,
    model: CountModel,
    abundance: FloatArray,
    expressed: BoolArray,
    robust: bool,
    heavy_tails: bool,
) -> tuple[CountSummary, Shared]:
    """Estimate one dispersion, then its scale, then each gene's variance and their prior."""
    genes, df = int(expressed.sum()), model.design.samples - model.design.shared_basis.rank
    impossible = DesignError(
        f"A shared dispersion needs replication and at least {FEWEST_TO_POOL} genes whose counts "
        f"vary. Here {genes} have counts, on {df} residual df. Without replicates, pass a "
        'known one such as dispersion=0.1; for a few genes, dispersion="per_gene".'
    )
    if genes < FEWEST_TO_POOL or df < 1:
        raise impossible
    ranked = np.where(expressed, abundance, -np.inf)
    cutoff = np.sort(ranked)[-quasi.abundant_genes(genes, df)]
    dispersion = _common_dispersion(passes.only(ranked >= cutoff), model)
    kernel = partial(_quasi_variances, model, quasi.DevianceMoments.at(dispersion))
    each = np.full(len(abundance), dispersion)
    summary, variances = passes.map(partial(kernel, 1, False), each)
    scale, start = quasi.variance_scale(variances, abundance), summary.parameters
    settled = summary.status == Status.OK
    if scale > 1:
        _, variances = passes.map(partial(kernel, scale, False), each, start, settled)
        scale = quasi.variance_scale(variances, abundance)
    last_pass = partial(kernel, scale, heavy_tails)
    summary, variances = passes.map(last_pass, each / scale, start, settled & (scale == 1))
    prior = estimate_prior(variances.variance, variances.df, abundance, robust, unequal=True)
    if prior is None:
        raise impossible
    tails = quasi.tail_factors(variances.pearson_ratio, summary.nobs - summary.rank, prior.df)
    return summary, Shared(dispersion, scale, variances, prior, tails)


def _common_dispersion(passes: Passes, model: CountModel) -> float:
    """The φ at which these genes' summed, adjusted likelihood peaks."""
    from scipy.optimize import minimize_scalar  # not at the top, as it would double our import time

    last_parameters: list[FloatArray] = []

    def misfit(fourth_root: float) -> float:
        """The likelihood is nearly a parabola in the fourth root of φ."""
        each = np.full(passes.data.genes.height, fourth_root**4)
        values, parameters = passes.map(
            partial(_adjusted_likelihood, model), each, *last_parameters
        )
        last_parameters[:] = [parameters]
        return -float(values.sum())

    return float(minimize_scalar(misfit, bounds=(0, 2), options={"xatol": 2e-4}).x ** 4)


def _adjusted_likelihood(
    model: CountModel, batch: GeneBatch, *kept: Any
) -> tuple[FloatArray, FloatArray]:
    """Give each gene's likelihood, less Cox and Reid's (1987) allowance, and its parameters."""
    fit = model.refit(batch, *kept)
    return fit.log_likelihood() - fit.information().log_determinant() / 2, fit.parameters


def _quasi_variances(
    model: CountModel,
    moments: quasi.DevianceMoments,
    scale: float,
    heavy_tails: bool,
    batch: GeneBatch,
    *kept: Any,
) -> tuple[CountSummary, quasi.QuasiVariances]:
    fit = model.refit(batch, *kept)
    return model.summarize(fit), quasi.quasi_variances(fit, moments, scale, heavy_tails)
