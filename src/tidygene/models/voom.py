"""Linear models of counts, by way of log CPM with precision weights."""

from concurrent.futures import Executor
from functools import partial
from numbers import Real

from tidygene.arguments import Names, check_flags
from tidygene.data.convert import Table
from tidygene.errors import ArgumentError
from tidygene.formula.parse import Functions, parse
from tidygene.models.analysis import Aliased, Analysis
from tidygene.models.libraries import (
    Absent,
    Normalize,
    each_with_libraries,
)
from tidygene.models.linear import fitting as linear
from tidygene.models.linear.fit import LinearFit
from tidygene.models.linear.noise import warn_if_correlations_differ
from tidygene.models.mixed import fitting as mixed
from tidygene.models.mixed.fit import MixedFit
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
    check_flags(sample_weights=sample_weights)
    if span is not None and not (isinstance(span, Real) and 0 < span <= 1):
        raise ArgumentError(f"span must be above 0 and at most 1, not {span!r}.")
    parsed = parse(formula, functions, allows_random=True)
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

    if parsed.random:
        fit = partial(mixed.fit_voom_stratum, span=span, sample_weights=sample_weights)
        return MixedFit(analysis.dataset, each_with_libraries(analysis, fit, normalize, absent))
    fit_fixed = partial(
        linear.fit_voom_stratum, span=span, block=block, sample_weights=sample_weights
    )
    strata = each_with_libraries(analysis, fit_fixed, normalize, absent)
    result = LinearFit(analysis.dataset, strata)
    warn_if_correlations_differ(result._fitted, block)
    return result
