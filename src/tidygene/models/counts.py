"""Steps before and beside a count model: filter genes, library sizes and log CPM."""

from functools import partial

import numpy as np
import polars as pl

from tidygene.design.formula import Functions, parse, response_only
from tidygene.design.matrix import Design
from tidygene.engine import expressed
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.glm import Counts
from tidygene.engine.solver import factorize
from tidygene.errors import DataError, check_not_negative
from tidygene.fits import overview, rows, tables
from tidygene.fits.chunks import Chunk
from tidygene.fits.passes import Passes
from tidygene.fits.stratum import Libraries, Unfitted
from tidygene.frames.convert import Table
from tidygene.frames.roles import Names
from tidygene.models.libraries import Absent, Normalize, each_with_libraries
from tidygene.models.study import Study
from tidygene.parallel import working


@working("filter_expressed")
def filter_expressed(
    data: Table,
    formula: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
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
    study = Study.read(data, parse(formula, functions), by, sample, within)
    study.needs_samples("filter_expressed")

    def choose(passes: Passes, design: Design, libraries: Libraries) -> BoolArray:
        sizes = libraries.sizes[:, None]
        return passes.map(partial(_is_expressed, design, sizes, min_count, min_total))

    normalize: Normalize = None if study.formula.offsets else "total"
    chosen = each_with_libraries(study, choose, normalize, absent, warns_of_design=False)
    masks = [None if isinstance(mask, Unfitted) else mask for mask in chosen]
    kept = rows.of_genes(study.dataset, masks)
    if kept.is_empty():
        raise DataError(
            f"No gene has about {min_count:g} reads in enough samples. Check that these are raw "
            "counts, or lower min_count and min_total."
        )
    return kept


def _is_expressed(
    design: Design, sizes: FloatArray, min_count: float, min_total: float, chunk: Chunk
) -> BoolArray:
    leverages = factorize(design.basis(chunk.own), None).leverages()
    return expressed.is_expressed(
        np.nan_to_num(chunk.measured), sizes, leverages, min_count, min_total
    )


@working("library_sizes")
def library_sizes(
    data: Table,
    count: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    normalize: Normalize = "auto",
    absent: Absent = "error",
) -> pl.DataFrame:
    """A row for each sample, with its ``library_size`` and ``norm_factor``.

    Their product is the effective size that `voom` and `glm_nb` use.
    """
    study = Study.read(data, response_only(count), by, sample, within)
    study.needs_samples("library_sizes")
    found = each_with_libraries(
        study,
        lambda _passes, _design, libraries: libraries,
        normalize,
        absent,
        warns_of_design=False,
    )
    parts = []
    for panel, libraries in zip(study.dataset.panels, found, strict=True):
        keys = [*tables.stratum_keys(panel, panel.sheet.table.height), *panel.sheet.table]
        columns = [] if isinstance(libraries, Unfitted) else overview.library_columns(libraries)
        parts.append(tables.keyed(keys, columns))
    return tables.stack(parts)


@working("log_cpm")
def log_cpm(
    data: Table,
    count: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    normalize: Normalize = "auto",
    prior_count: float = 2,
    absent: Absent = "error",
) -> pl.DataFrame:
    """The rows with a ``log_cpm`` column for plots and clustering, as edgeR's ``cpm(log=TRUE)``.

    ``prior_count`` reads are added at the mean library size, and in proportion at the others.
    """
    check_not_negative(prior_count=prior_count)
    study = Study.read(data, response_only(count), by, sample, within)
    study.needs_samples("log_cpm")
    study.dataset.check_unused(["log_cpm"])

    def job(passes: Passes, _: Design, libraries: Libraries) -> rows.Job:
        return passes, partial(_log_cpm, libraries.effective(), prior_count), []

    jobs = each_with_libraries(study, job, normalize, absent, warns_of_design=False)
    return pl.DataFrame.hstack(*rows.beside_input(study.dataset, jobs, ["log_cpm"]))


def _log_cpm(library: FloatArray, prior_count: float, chunk: Chunk) -> dict[str, FloatArray]:
    padded = Counts(chunk.y, library).padded(prior_count)
    return {"log_cpm": np.log2(padded.y * (1e6 / padded.exposure))}
