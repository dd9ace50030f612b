"""Negative binomial models for every gene."""

from concurrent.futures import Executor
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import Literal

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_flags
from tidygene.data.convert import Table
from tidygene.data.roles import list_keys
from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.errors import ArgumentError, DataError
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse
from tidygene.models import cautions
from tidygene.models.analysis import Aliased, Analysis
from tidygene.models.counts.fit import CountFit
from tidygene.models.counts.kernels import CountModel, Mode
from tidygene.models.counts.shared import fit_shared
from tidygene.models.counts.stratum import CountStratumFit
from tidygene.models.libraries import (
    Absent,
    Libraries,
    Normalize,
    each_with_libraries,
    warn_of_ignored_depth,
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
    sheet: Table | None = None,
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
    check_flags(robust=robust, heavy_tails=heavy_tails)
    if robust and _mode(dispersion) != "shared":
        raise ArgumentError('robust=True is for the prior of dispersion="shared".')
    parsed = parse(formula, functions)
    analysis = Analysis.read(
        data, parsed, by, sample, within, sheet=sheet, aliased=aliased, executor=executor
    )
    cautions.of_repeats(analysis.dataset)
    if by is None and normalize == "auto" and not parsed.offsets:
        warn_of_ignored_depth("Without by= nothing is normalised, and the formula has no offset")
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
        # Newton's method holds twice the arrays that least squares does, so batches are halved.
        passes = replace(passes, gene_cells=2 * passes.gene_cells)
        model = CountModel(design, libraries.exposure(), mode, libraries.normalized_on > 0)
        abundance = passes.map(model.abundance)
        if mode == "shared":
            summary, shared = fit_shared(
                passes, model, abundance, libraries.expressed, robust, heavy_tails
            )
        else:
            known = _known(analysis, passes, 0 if isinstance(dispersion, str) else dispersion)
            summary, shared = passes.map(model.first_fit, known), None
        return CountStratumFit(passes, design, summary, model, libraries, abundance, shared)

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
