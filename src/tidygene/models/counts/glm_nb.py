"""Negative binomial models for every gene."""

from concurrent.futures import Executor
from functools import partial
from math import isfinite
from numbers import Real
from typing import Literal

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_choice
from tidygene.data.convert import Table
from tidygene.data.roles import list_keys
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.prior import estimate_prior
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DataError, DesignError
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse
from tidygene.models import cautions
from tidygene.models.analysis import Aliased, Analysis
from tidygene.models.counts import quasi
from tidygene.models.counts.dispersion import common_dispersion
from tidygene.models.counts.fit import CountFit
from tidygene.models.counts.kernels import CountModel, CountSummary, Mode
from tidygene.models.counts.stratum import CountStratumFit, Shared
from tidygene.models.libraries import (
    FEWEST_TO_POOL,
    Absent,
    Libraries,
    Normalize,
    each_with_libraries,
)
from tidygene.parallel import working

Dispersion = Literal["shared", "per_gene"] | float | pl.Expr


@working("glm_nb")
def glm_nb(
    data: Table,
    formula: str,
    *,
    by: Names = None,
    sample: Names = None,
    within: Names = None,
    dispersion: Dispersion | None = None,
    normalize: Normalize = "auto",
    robust: bool = False,
    heavy_tails: bool = True,
    absent: Absent = "error",
    aliased: Aliased = "null",
    functions: Functions | None = None,
    executor: Executor | None = None,
) -> CountFit:
    """Fit a negative binomial regression to every gene's counts.

    Arguments that are not listed are as in `lm` and `voom`.

    Args:
        dispersion: ``"shared"`` is edgeR's moderated quasi-likelihood, the default with ``by``.
            ``"per_gene"`` is maximum likelihood for each gene and model, as ``MASS::glm.nb``, the
            default without it. A number, or a polars expression with one value for each gene, is
            taken as known.
        robust: With a shared dispersion, keep outlying genes from distorting the prior.
        heavy_tails: With a shared dispersion, keep one or two very high counts from making a gene
            significant, by dividing its F by its ``tail_factor``. False gives edgeR's numbers.

    Examples:
        >>> import tidygene as tg
        >>> keys = dict(by="gene", sample="sample")
        >>> counts = tg.filter_expressed(tg.datasets.pasilla(), "count ~ condition", **keys)
        >>> table = tg.glm_nb(counts, "count ~ condition", **keys).anova(drop="condition")
    """
    if dispersion is None:
        dispersion = "per_gene" if by is None else "shared"
    check_choice("robust", robust, (False, True))
    check_choice("heavy_tails", heavy_tails, (False, True))
    if robust and _mode(dispersion) != "shared":
        raise ArgumentError('robust=True is for the prior of dispersion="shared".')
    parsed = parse(formula, functions)
    analysis = Analysis.read(data, parsed, by, sample, within, aliased=aliased, executor=executor)
    cautions.of_repeats(analysis.dataset)
    return fit_negative_binomial(analysis, dispersion, normalize, robust, absent, heavy_tails)


def _mode(dispersion: Dispersion) -> Mode:
    if isinstance(dispersion, str) and dispersion in ("shared", "per_gene"):
        return dispersion
    number = isinstance(dispersion, Real) and not isinstance(dispersion, bool)
    if isinstance(dispersion, pl.Expr) or (number and isfinite(dispersion) and dispersion >= 0):
        return "known"
    raise ArgumentError(
        'dispersion must be "shared", "per_gene", a number from 0 up, or an expression such as '
        f'pl.col("dispersion"), not {dispersion!r}.'
    )


def fit_negative_binomial(
    analysis: Analysis,
    dispersion: Dispersion,
    normalize: Normalize,
    robust: bool = False,
    absent: Absent = "error",
    heavy_tails: bool = True,
) -> CountFit:
    """Fit each stratum of a study."""
    mode = _mode(dispersion)

    def fit(passes: Passes, design: Design, libraries: Libraries) -> CountStratumFit:
        model = CountModel(design, libraries.exposure(), mode, libraries.normalized_on > 0)
        abundance = passes.map(model.abundance)
        if mode == "shared":
            summary, shared = _share(
                passes, model, abundance, libraries.expressed, robust, heavy_tails
            )
            return CountStratumFit(passes, design, summary, model, libraries, abundance, shared)
        known = _known(analysis, passes, 0 if isinstance(dispersion, str) else dispersion)
        return CountStratumFit(
            passes, design, passes.map(model.summarize, known), model, libraries, abundance
        )

    strata = each_with_libraries(analysis, fit, normalize, absent, needs_replicates=mode != "known")
    return CountFit(analysis.dataset, strata)


def _known(analysis: Analysis, passes: Passes, dispersion: float | pl.Expr) -> FloatArray:
    genes = passes.data.genes
    if not isinstance(dispersion, pl.Expr):
        return np.full(genes.height, float(dispersion))
    values = analysis.dataset.gene_values(passes.data, dispersion, "A known dispersion")
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise DataError(
            f"The dispersion is null, negative or infinite for {list_keys(genes.filter(bad))}. "
            "Give each gene a number from 0 up."
        )
    return values


def _share(
    passes: Passes,
    model: CountModel,
    abundance: FloatArray,
    expressed: BoolArray,
    robust: bool,
    heavy_tails: bool,
) -> tuple[CountSummary, Shared]:
    """The passes of quasi-likelihood: one dispersion, its scale, then each gene's variance."""
    design, genes = model.design, int(expressed.sum())
    df = design.samples - design.shared_basis.rank
    impossible = DesignError(
        f"A shared dispersion needs replication and at least {FEWEST_TO_POOL} genes whose counts "
        f"vary. Here {genes} have counts, on {df} residual df. Without replicates, pass a "
        'known one such as dispersion=0.1; for a few genes, dispersion="per_gene".'
    )
    if genes < FEWEST_TO_POOL or df < 1:
        raise impossible
    ranked = np.where(expressed, abundance, -np.inf)
    cutoff = np.sort(ranked)[-quasi.abundant_genes(genes, df)]
    top = passes.only(ranked >= cutoff)
    starts: list[FloatArray] = []

    def likelihood(dispersion: float) -> float:
        each = np.full(top.data.genes.height, dispersion)
        values, parameters = top.map(model.profile, each, *starts)
        starts[:] = [parameters]
        return float(values.sum())

    dispersion = common_dispersion(likelihood)
    moments, each = quasi.DevianceMoments.at(dispersion), np.full(len(abundance), dispersion)
    summary, variances = passes.map(partial(model.quasi, moments, 1), each)
    scale = quasi.variance_scale(variances, abundance)
    if scale > 1:
        fitted = each, summary.parameters, summary.status == Status.OK
        variances = passes.map(partial(model.quasi, moments, scale), *fitted)[1]
        scale = quasi.variance_scale(variances, abundance)
        kernel = partial(model.quasi, moments, scale)
        summary, variances = passes.map(kernel, each / scale, summary.parameters)
    prior = estimate_prior(variances.variance, variances.df, abundance, robust, unequal=True)
    if prior is None:
        raise impossible
    tails = np.ones(len(abundance))
    if heavy_tails:
        tails = quasi.tail_factors(variances.pearson_ratio, summary.nobs - summary.rank, prior.df)
    return summary, Shared(dispersion, scale, variances, prior, tails)
