"""Linear models for every gene, with or without random terms."""

from concurrent.futures import Executor
from functools import partial

from tidygene.arguments import Names, check_flags
from tidygene.data.convert import Table
from tidygene.formula.parse import Functions, parse
from tidygene.models import cautions
from tidygene.models.analysis import Aliased, Analysis
from tidygene.models.linear import fitting as linear
from tidygene.models.linear.fit import LinearFit
from tidygene.models.linear.noise import warn_if_correlations_differ
from tidygene.models.mixed import fitting as mixed
from tidygene.models.mixed.fit import MixedFit
from tidygene.parallel import working


@working("lm")
def lm(
    data: Table,
    formula: str,
    *,
    by: Names = None,
    sample: Names = None,
    within: Names = None,
    sheet: Table | None = None,
    weights: str | None = None,
    aliased: Aliased = "null",
    block: str | None = None,
    sample_weights: bool = False,
    functions: Functions | None = None,
    executor: Executor | None = None,
) -> LinearFit:
    """Fit a linear model to every gene.

    Args:
        data: A long polars DataFrame or LazyFrame, or a pandas or Arrow table. A null or NaN
            response, like an absent row, is not observed for that gene.
        formula: As in R, such as ``"expression ~ age * genotype"``. A random term, such as
            ``(1 | donor)`` or ``(hours | donor)``, gives a mixed model, in which each gene has
            variances of its own.
        by: The column, or columns, naming a gene. None fits one model to all rows.
        sample: The column naming a sample. With it, a repeated gene and sample pair is an error.
        within: Strata, such as cell types. Each is a separate analysis.
        sheet: A table with a row for each sample, matched to ``sample`` by name. Its columns can be
            used as if they had been joined, without being repeated for each gene.
        weights: A column of precision weights. Zero means not observed.
        aliased: ``"null"`` reports a coefficient only if the data can estimate it. ``"drop"``
            drops the later of the dependent columns and reports the rest, as R does.
        block: A column of correlated samples, with one correlation for all genes, as in limma.
            A random term is safer.
        sample_weights: Estimate a quality weight for each sample.
        functions: Your own elementwise functions for the formula, by name.
        executor: Any ``concurrent.futures.Executor``, to fit parts of the data on its workers.

    Examples:
        >>> import tidygene as tg
        >>> fit = tg.lm(tg.datasets.leukemia(), "expression ~ lineage", by="gene", sample="sample")
        >>> fit.moderate().top("lineage")["gene"][0]
        '38147_at'
    """
    check_flags(sample_weights=sample_weights)
    analysis = Analysis.read(
        data,
        parse(formula, functions, allows_random=True),
        by,
        sample,
        within,
        sheet=sheet,
        weights=weights,
        block=block,
        aliased=aliased,
        executor=executor,
    )
    cautions.of_repeats(analysis.dataset)
    return fit_linear(analysis, sample_weights)


def fit_linear(analysis: Analysis, sample_weights: bool = False, checks: bool = True) -> LinearFit:
    """Fit each stratum of a study, by the family that its formula calls for.

    Without ``checks``, a random term that no gene can estimate gives statuses, and not an error.
    """
    if analysis.block is not None or sample_weights:
        analysis.needs_samples("sample_weights" if sample_weights else "block")

    if analysis.formula.random:
        fit = partial(mixed.fit_stratum, sample_weights=sample_weights, checks=checks)
        return MixedFit(analysis.dataset, analysis.each_stratum(fit))
    fit_fixed = partial(linear.fit_stratum, block=analysis.block, sample_weights=sample_weights)
    result = LinearFit(analysis.dataset, analysis.each_stratum(fit_fixed))
    warn_if_correlations_differ(result._fitted, analysis.block)
    return result
