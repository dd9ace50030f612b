"""Steps before and beside a count model: filter genes, library sizes and log CPM."""

from functools import partial

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_not_negative
from tidygene.data.convert import Table
from tidygene.data.stratum import Unfitted
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.solver import factorize
from tidygene.errors import DataError
from tidygene.execution import rows
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse, response_only
from tidygene.models.libraries import Absent, Libraries, Normalize, each_with_libraries
from tidygene.parallel import working
from tidygene.preprocess.samples import read_by_sample, sample_table
from tidygene.results import tables


@working("filter_expressed")
def filter_expressed(
    data: Table,
    formula: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    min_count: float = 10,
    min_total: float = 15,
    absent: Absent = "error",
    functions: Functions | None = None,
) -> pl.DataFrame:
    """The rows of the genes with enough reads to test, as edgeR's ``filterByExpr`` chooses them.

    A gene is kept if it has the CPM of ``min_count`` reads at the median library size in as many
    samples as the design's smallest group, and ``min_total`` reads in all. Each stratum keeps its
    own genes; one that the formula cannot be fitted to keeps all.
    """
    check_not_negative(min_count=min_count, min_total=min_total)
    parsed = parse(formula, functions, allows_random=True)
    analysis = read_by_sample("filter_expressed", data, parsed, by, sample, within, sheet)

    def choose(passes: Passes, design: Design, libraries: Libraries) -> BoolArray:
        sizes = libraries.sizes[:, None]
        return passes.map(partial(_is_expressed, design, sizes, min_count, min_total))

    normalize: Normalize = None if analysis.formula.offsets else "total"
    chosen = each_with_libraries(analysis, choose, normalize, absent, warns_of_design=False)
    parts = []
    for stratum, result in zip(analysis.dataset.strata, chosen, strict=True):
        mask = np.ones(stratum.genes.height, bool) if isinstance(result, Unfitted) else result
        parts += [(part, mask[part.genes.start : part.genes.stop]) for part in stratum.parts]
    kept = analysis.dataset.rows.of_genes(parts)
    if kept.is_empty():
        raise DataError(
            f"No gene has about {min_count:g} reads in enough samples. Check that these are raw "
            "counts, or lower min_count and min_total."
        )
    return kept


def _is_expressed(
    design: Design, sizes: FloatArray, min_count: float, min_total: float, batch: GeneBatch
) -> BoolArray:
    """Apply the rule of Chen, Lun and Smyth (2016) to each gene."""
    counts = batch.measured if batch.observed is None else np.nan_to_num(batch.measured)
    # One over the largest leverage is the size of the smallest group, in any design.
    group = 1 / factorize(design.basis(batch.gene_specific), None).leverages().max(axis=0)
    needed = np.minimum(group, 10 + 0.7 * (group - 10))
    enough = (counts >= min_count * (sizes / np.median(sizes))).sum(axis=0, dtype=np.int32)
    kept: BoolArray = (enough >= needed - 1e-9) & (counts.sum(axis=0) >= min_total - 1e-9)
    return kept


@working("library_sizes")
def library_sizes(
    data: Table,
    count: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    normalize: Normalize = "auto",
    absent: Absent = "error",
) -> pl.DataFrame:
    """A row for each sample, with its ``library_size`` and ``norm_factor``.

    Their product is the effective size that `voom` and `glm_nb` use.
    """
    analysis = read_by_sample(
        "library_sizes", data, response_only(count), by, sample, within, sheet
    )

    def columns_of(_passes: Passes, _design: Design, libraries: Libraries) -> tables.Columns:
        return libraries.columns()

    found = each_with_libraries(analysis, columns_of, normalize, absent, warns_of_design=False)
    return sample_table(analysis.dataset, found)


@working("log_cpm")
def log_cpm(
    data: Table,
    count: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    normalize: Normalize = "auto",
    prior_count: float = 2,
    absent: Absent = "error",
) -> pl.DataFrame:
    """The rows with a ``log_cpm`` column for plots and clustering, as edgeR's ``cpm(log=TRUE)``.

    ``prior_count`` reads are added at the mean library size, and in proportion at the others.
    """
    check_not_negative(prior_count=prior_count)
    analysis = read_by_sample("log_cpm", data, response_only(count), by, sample, within, sheet)
    analysis.dataset.check_unused(["log_cpm"])

    def job(passes: Passes, _: Design, libraries: Libraries) -> rows.RowJob:
        return passes, partial(_log_cpm, libraries.effective(), prior_count), []

    jobs = each_with_libraries(analysis, job, normalize, absent, warns_of_design=False)
    return pl.DataFrame.hstack(*rows.beside_input(analysis.dataset, jobs, ["log_cpm"]))


def _log_cpm(library: FloatArray, prior_count: float, batch: GeneBatch) -> dict[str, FloatArray]:
    added = prior_count * library / library.mean()
    return {"log_cpm": np.log2((batch.y + added) * (1e6 / (library + 2 * added)))}
