"""The samples' principal components."""

from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_count
from tidygene.data.convert import Table
from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.execution.passes import Passes
from tidygene.formula.parse import response_only
from tidygene.parallel import working
from tidygene.preprocess.components import principal_components
from tidygene.preprocess.samples import (
    SampleColumns,
    read_by_sample,
    sample_table,
    sample_variables,
)
from tidygene.preprocess.spread import (
    GeneSpread,
    LogValues,
    as_measured,
    at_samples,
    each_with_spread,
    values_in_key_order,
)
from tidygene.preprocess.vst import stabilizing_scale
from tidygene.results import tables
from tidygene.results.protocol import StratumFit


class StratumComponents(NamedTuple):
    """One stratum's principal components, and what they were made from."""

    columns: SampleColumns
    """``PC1``, ``PC2``, ... and then ``PC1_share``, ..."""
    genes: int
    has_missing: bool
    stabilized: bool = False


@working("pca")
def pca(
    data: Table,
    value: str,
    components: int = 5,
    genes: int | None = 500,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """A row for each sample: its variables, ``PC1``, ``PC2``, ..., and ``PC1_share``, ...

    The genes are centred but not scaled, and a share is of their total variance. Missing values
    are predicted from the leading components. Each component's farthest sample is positive.

    Args:
        data: A long table. Its columns that are constant within each sample are kept.
        value: A column on a log scale. For counts, use `vst` first.
        components: How many to give. There are fewer if the samples or genes are too few.
        genes: How many of the most variable genes to use, with any that tie. None uses all.
        by: The column, or columns, naming a gene.
        sample: The column naming a sample.
        within: Strata, each of which has components of its own.
        sheet: A table of the samples' variables, as in `lm`.
        executor: As in `lm`.

    Examples:
        >>> import tidygene as tg
        >>> scores = tg.pca(tg.datasets.leukemia(), "expression", 2, by="gene", sample="sample")
        >>> scores.columns[-4:]
        ['PC1', 'PC2', 'PC1_share', 'PC2_share']
    """
    check_count("components", components, 1)
    if genes is not None:
        check_count("genes", genes, 1)
    formula = response_only(value)
    analysis = read_by_sample("pca", data, formula, by, sample, within, sheet, executor)

    def decompose(passes: Passes, _: Design, spread: GeneSpread) -> SampleColumns:
        return _components(passes, as_measured, spread, components, genes).columns

    if_unlogged = "The few largest genes will decide the components."
    found = each_with_spread(analysis, decompose, if_unlogged)
    dataset = analysis.dataset
    scores = sample_table(dataset, found).drop(*dataset.roles.within, *dataset.roles.sample)
    return tables.keyed(sample_variables(dataset).get_columns(), scores.get_columns())


def components_of_fit(components: int, genes: int, fit: StratumFit) -> StratumComponents:
    """Decompose a fit's response. Counts are stabilised, with the fit's design and libraries."""
    display = fit.display()
    scale, library = display.kernel, display.library
    if library is not None:
        scale = stabilizing_scale(fit.passes, fit.design, library)
    found = _components(fit.passes, scale, GeneSpread.of(fit.passes, scale), components, genes)
    return found._replace(stabilized=library is not None)


def _components(
    passes: Passes, scale: LogValues, spread: GeneSpread, count: int, genes: int | None
) -> StratumComponents:
    chosen = spread.varies()
    if genes is not None and genes < chosen.sum():
        # Sums of squares, unlike variances, do not favour a gene that is seldom observed.
        least = np.sort(spread.squares[chosen])[-genes]
        chosen &= spread.squares >= least * (1 - 1e-10)
    values, samples = values_in_key_order(passes, scale, chosen)
    scores, shares = principal_components(values, count)
    columns: dict[str, FloatArray] = {}
    for number, column in enumerate(at_samples(scores, samples, passes).T, 1):
        columns[f"PC{number}"] = column
    for number, share in enumerate(shares, 1):
        columns[f"PC{number}_share"] = np.full(passes.data.samples.height, share)
    return StratumComponents(columns, values.shape[1], bool(np.isnan(values).any()))
