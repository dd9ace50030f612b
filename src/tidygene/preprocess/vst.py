"""Put counts on a log-like scale where their variance does not depend on their mean."""

from concurrent.futures import Executor
from functools import partial
from typing import Literal, Unpack, overload

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_flags
from tidygene.data.convert import Table
from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.engine.basis import build_basis
from tidygene.engine.newton import Glm
from tidygene.errors import DesignError
from tidygene.execution import rows
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.formula.parse import parse, response_only
from tidygene.models.counts.negative_binomial import NegativeBinomial
from tidygene.models.libraries import Absent, Libraries, Normalize, each_with_libraries
from tidygene.parallel import working
from tidygene.preprocess.dispersion_curve import (
    DispersionCurve,
    curve_genes,
    dispersions,
    fit_curve,
)
from tidygene.preprocess.samples import LayoutArguments, read_by_sample
from tidygene.preprocess.spread import GeneSpread, LogValues

# Fitted means and leverages hardly depend on the dispersion, so a typical one serves for them.
_TYPICAL_DISPERSION = 0.1


class _Options(LayoutArguments, total=False):
    normalize: Normalize
    absent: Absent


@overload
def vst(
    data: Table, count: str, *, lazy: Literal[False] = False, **options: Unpack[_Options]
) -> pl.DataFrame: ...
@overload
def vst(
    data: Table, count: str, *, lazy: Literal[True], **options: Unpack[_Options]
) -> pl.LazyFrame: ...
@working("vst")
def vst(
    data: Table,
    count: str,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    normalize: Normalize = "auto",
    absent: Absent = "error",
    executor: Executor | None = None,
    lazy: bool = False,
) -> pl.DataFrame | pl.LazyFrame:
    """The rows with a variance-stabilised ``vst`` column, as DESeq2's ``vst`` gives it.

    Large counts become log₂ of the normalised count. Small ones are drawn together, so that their
    noise does not dominate `pca`, distances or a heatmap. To test genes, use the counts instead.

    Args:
        data: A long table of counts, as `voom` takes.
        count: The column of counts, for a transformation that is blind to the design. Or a formula,
            such as ``"count ~ donor + treatment"``, whose fixed effects are then not taken for
            noise. No effect is removed from the values either way.
        by: The column, or columns, naming a gene.
        sample: The column naming a sample.
        within: Strata, each of which is transformed on its own.
        sheet: A table of the samples' variables, as in `lm`.
        normalize: How to normalise library sizes, as in `voom`.
        absent: What a gene's absent row means, as in `voom`.
        executor: As in `lm`.
        lazy: Give a LazyFrame that is made a part at a time, to sink data too large for memory.

    Examples:
        >>> import tidygene as tg
        >>> tg.vst(tg.datasets.pasilla(), "count", by="gene", sample="sample").columns[-1]
        'vst'
    """
    check_flags(lazy=lazy)
    is_formula = isinstance(count, str) and "~" in count
    formula = parse(count, allows_random=True) if is_formula else response_only(count)
    analysis = read_by_sample("vst", data, formula, by, sample, within, sheet, executor)
    analysis.dataset.check_unused(["vst"])

    def job(passes: Passes, design: Design, libraries: Libraries) -> rows.RowJob:
        return passes, partial(_column, stabilizing_scale(passes, design, libraries.exposure())), []

    jobs = each_with_libraries(analysis, job, normalize, absent, warns_of_design=False)
    return rows.with_columns(analysis.dataset, jobs, ["vst"], lazy)


def stabilizing_scale(passes: Passes, design: Design, library: FloatArray) -> LogValues:
    """Fit a stratum's dispersion curve, given its effective library sizes (samples × 1)."""
    relative = library / np.exp(np.log(library).mean())
    spread = GeneSpread.of(passes, partial(_normalized, relative))
    chosen = curve_genes(spread.mean, spread.squares, len(library))
    # With no replicates, only the differences between all samples can show the noise.
    replicated = design if design.shared_basis.rank < len(library) else None
    if len(library) < 2 or not chosen.any():
        raise DesignError("Stabilising the variance needs counts in two samples or more.")
    estimates = passes.only(chosen).map(partial(_dispersions, replicated, relative))
    return partial(_stabilized, fit_curve(spread.mean[chosen], estimates), relative)


def _size_factors(relative: FloatArray, batch: GeneBatch) -> FloatArray:
    return relative if batch.offset is None else relative * batch.relative_exposure()


def _normalized(relative: FloatArray, batch: GeneBatch) -> FloatArray:
    return batch.y / _size_factors(relative, batch)


def _dispersions(design: Design | None, relative: FloatArray, batch: GeneBatch) -> FloatArray:
    counts, exposure = batch.y, _size_factors(relative, batch)
    if batch.observed is not None:
        counts, exposure = np.nan_to_num(counts), exposure * batch.observed
    if design is None:
        basis = build_basis(np.ones((1, len(counts))))
    else:
        basis = design.basis(batch.gene_specific)
    fit = Glm(basis, NegativeBinomial(counts, exposure, np.array([_TYPICAL_DISPERSION]))).fit()
    return dispersions(counts, fit.mean, fit.information().leverages())


def _stabilized(curve: DispersionCurve, relative: FloatArray, batch: GeneBatch) -> FloatArray:
    return curve.stabilize(_normalized(relative, batch))


def _column(scale: LogValues, batch: GeneBatch) -> dict[str, FloatArray]:
    return {"vst": scale(batch)}
