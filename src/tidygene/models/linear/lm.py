"""Linear models for every gene."""

from concurrent.futures import Executor

from tidygene.arguments import Names, check_choice
from tidygene.data.convert import Table
from tidygene.design.matrix import Design
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse
from tidygene.models import cautions
from tidygene.models.analysis import Aliased, Analysis
from tidygene.models.linear.fit import LinearFit
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.noise import with_noise
from tidygene.models.linear.stratum import LinearStratumFit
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
        formula: As in R, such as ``"expression ~ age * genotype"``.
        by: The column, or columns, naming a gene. None fits one model to all rows.
        sample: The column naming a sample. With it, a repeated gene and sample pair is an error.
        within: Strata, such as cell types. Each is a separate analysis.
        sheet: A table with a row for each sample, matched to ``sample`` by name. Its columns can be
            used as if they had been joined, without being repeated for each gene.
        weights: A column of precision weights. Zero means not observed.
        aliased: ``"null"`` reports a coefficient only if the data can estimate it. ``"drop"``
            drops the later of the dependent columns and reports the rest, as R does.
        block: A column of correlated samples, such as donors.
        sample_weights: Estimate a quality weight for each sample.
        functions: Your own elementwise functions for the formula, by name.
        executor: Any ``concurrent.futures.Executor``, to fit parts of the data on its workers.

    Examples:
        >>> import tidygene as tg
        >>> fit = tg.lm(tg.datasets.leukemia(), "expression ~ lineage", by="gene", sample="sample")
        >>> table = fit.moderate().tidy("lineage")
        >>> table.sort("p_value", nulls_last=True)["gene"][0]
        '38147_at'
    """
    check_choice("sample_weights", sample_weights, (False, True))
    analysis = Analysis.read(
        data,
        parse(formula, functions),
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


def fit_linear(analysis: Analysis, sample_weights: bool = False) -> LinearFit:
    """Fit each stratum of a study."""
    if analysis.block is not None or sample_weights:
        analysis.needs_samples("sample_weights" if sample_weights else "block")

    def fit(passes: Passes, design: Design) -> LinearStratumFit:
        model = with_noise(passes, LinearModel(design), analysis.block, sample_weights)
        return LinearStratumFit(passes, design, passes.map(model.summarize), model)

    return LinearFit(analysis.dataset, analysis.each_stratum(fit))
