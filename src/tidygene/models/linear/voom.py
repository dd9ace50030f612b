"""Linear models of counts, by way of log CPM with precision weights."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from tidygene.arguments import Names, check_choice
from tidygene.data.convert import Table
from tidygene.design.matrix import Design
from tidygene.errors import ArgumentError, DesignError
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse
from tidygene.models.analysis import Aliased, Analysis
from tidygene.models.libraries import (
    FEWEST_TO_POOL,
    Absent,
    Libraries,
    Normalize,
    each_with_libraries,
)
from tidygene.models.linear.fit import LinearFit
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.noise import with_noise
from tidygene.models.linear.response import LogCpm, mean_variance_trend
from tidygene.models.linear.stratum import LinearStratumFit
from tidygene.parallel import working


@working("voom")
def voom(
    data: Table,
    formula: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    normalize: Normalize = "auto",
    span: float | None = None,
    absent: Absent = "error",
    aliased: Aliased = "null",
    block: str | None = None,
    sample_weights: bool = False,
    functions: Functions | None = None,
    executor: Executor | None = None,
) -> LinearFit:
    """Fit linear models to log2 CPM, weighted by the counts' mean-variance trend.

    Call ``moderate()`` on the result. Arguments that are not listed are as in `lm`.

    Args:
        normalize: ``"tmm"``, ``"rle"``, ``"upperquartile"``, ``"total"``, or None, which
            ignores sequencing depth altogether. ``"auto"`` is TMM, unless the formula has an
            offset that differs between samples, such as ``offset(log(library_size))``. A method
            that you name always applies, to the counts with any offset divided out.
        span: The share of genes in each window of the trend. By default it narrows as genes grow
            many.
        absent: A gene and sample pair with no row is an error, unless this is ``"zero"``.

    Examples:
        >>> import tidygene as tg
        >>> keys = dict(by="gene", sample="sample")
        >>> counts = tg.filter_expressed(tg.datasets.pasilla(), "count ~ condition", **keys)
        >>> table = tg.voom(counts, "count ~ condition", **keys).moderate().tidy("condition")
    """
    check_choice("sample_weights", sample_weights, (False, True))
    if span is not None and not (isinstance(span, Real) and 0 < span <= 1):
        raise ArgumentError(f"span must be above 0 and at most 1, not {span!r}.")
    parsed = parse(formula, functions)
    analysis = Analysis.read(
        data,
        parsed,
        by,
        sample,
        within,
        sheet=sheet,
        block=block,
        aliased=aliased,
        executor=executor,
    )
    analysis.needs_samples("voom")

    def fit(passes: Passes, design: Design, libraries: Libraries) -> LinearStratumFit:
        response = LogCpm(libraries)
        model = LinearModel(design, response)
        # The trend depends on the samples' weights and correlation, and they on it.
        for _ in range(2 if block is not None or sample_weights else 1):
            pilot = replace(model, response=response)
            points = partial(pilot.mean_and_sigma, response)
            log_count, sigma = passes.map(points)
            used = ~np.isnan(sigma)
            if used.sum() < FEWEST_TO_POOL:
                raise DesignError(
                    f"voom's trend needs {FEWEST_TO_POOL} genes with counts and replication, and "
                    f"there are {used.sum()}. Try tg.glm_nb, with a known dispersion if there "
                    'are no replicates, or dispersion="per_gene" for a few genes.'
                )
            trend = mean_variance_trend(log_count[used], sigma[used], span)
            model = replace(model, response=LogCpm(libraries, trend, pilot.pilot_values, points))
            model = with_noise(passes, model, block, sample_weights)
        return LinearStratumFit(passes, design, passes.map(model.summarize), model)

    return LinearFit(analysis.dataset, each_with_libraries(analysis, fit, normalize, absent))
