"""Estimate unrecorded batches from the genes that follow them."""

import math
import sys
from concurrent.futures import Executor
from functools import partial

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_count
from tidygene.data.convert import Table, reading
from tidygene.data.keys import encode
from tidygene.data.roles import key_order, pick
from tidygene.data.scales import LARGEST_LOG, looks_unlogged
from tidygene.data.stratum import Unfitted
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.engine.basis import build_basis
from tidygene.errors import DesignError, counted, listing, span
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse
from tidygene.models.analysis import Analysis
from tidygene.models.libraries import Absent, Libraries, Normalize, each_with_libraries
from tidygene.parallel import working
from tidygene.preprocess.samples import SampleColumns, read_by_sample, sample_table
from tidygene.preprocess.spread import (
    GeneSpread,
    LogValues,
    as_measured,
    at_samples,
    each_with_spread,
    values_in_key_order,
)
from tidygene.preprocess.surrogates import Expression, count_factors, surrogate_variables

_MOST_VALUES, _ENOUGH_GENES, _FEWEST_GENES = 5_000_000, 5000, 10
_PRIOR_READS = 2
# A gene with typically fewer reads than this tells more of a sample's depth than of its batch.
_LEAST_READS = 5


@working("hidden_factors")
def hidden_factors(
    data: Table,
    formula: str,
    n: int | None = None,
    *,
    by: Names,
    sample: Names,
    within: Names = None,
    sheet: Table | None = None,
    normalize: Normalize = "auto",
    absent: Absent = "error",
    functions: Functions | None = None,
    executor: Executor | None = None,
) -> pl.DataFrame:
    """A row for each sample: ``hidden1``, ``hidden2``, ..., to join and add to the formula.

    These are surrogate variables, as R's ``sva`` finds them, each with mean 0 and variance 1. With
    them a test is usually more powerful, but makes more false discoveries, and a factor can absorb
    a real effect that most genes share. A batch that was recorded belongs in the formula instead.

    Args:
        data: A long table of log values, or of counts, which are recognised and taken as log CPM.
        formula: The model to be fitted, whose effects the factors are to leave alone. The
            groupings of random terms are left alone too.
        n: How many factors to give. By default a permutation test decides, and the number is
            printed. If it finds none, the table has only its keys.
        by: The column, or columns, naming a gene.
        sample: The column naming a sample.
        within: Strata, each with factors of its own. One with fewer than another has zeros in the
            columns that are left, since a null would leave its samples out of the fit.
        sheet: A table of the samples' variables, as in `lm`.
        normalize: For counts, as in `voom`.
        absent: For counts, as in `voom`.
        functions: Your own elementwise functions for the formula, by name.
        executor: As in `lm`.

    Examples:
        >>> import tidygene as tg
        >>> counts, keys = tg.datasets.pasilla(), {"by": "gene", "sample": "sample"}
        >>> tg.hidden_factors(counts, "count ~ condition", n=1, **keys).columns
        ['sample', 'hidden1']
    """
    if n is not None:
        check_count("n", n, 0)
    parsed = parse(formula, functions, allows_random=True)
    analysis = read_by_sample("hidden_factors", data, parsed, by, sample, within, sheet, executor)

    def of_logs(passes: Passes, design: Design, spread: GeneSpread) -> SampleColumns:
        return _factors(passes, design, as_measured, spread, spread.varies(), n)

    def of_counts(passes: Passes, design: Design, libraries: Libraries) -> SampleColumns:
        scale = partial(_log_reads, libraries.exposure() / libraries.exposure().mean())
        spread = GeneSpread.of(passes, scale)
        expressed = spread.mean > np.log2(_LEAST_READS + _PRIOR_READS)
        return _factors(passes, design, scale, spread, spread.varies() & expressed, n)

    if _holds_counts(analysis):
        found = each_with_libraries(analysis, of_counts, normalize, absent, warns_of_design=False)
    else:
        if_unlogged = "The few largest genes will decide the factors."
        found = each_with_spread(analysis, of_logs, if_unlogged)
    numbers = [len(columns) for columns in found if not isinstance(columns, Unfitted)]
    names = [f"hidden{number}" for number in range(1, max(numbers) + 1)]
    if n is None:
        print(_report(numbers, names), file=sys.stderr)
    padded = [
        dict.fromkeys(names, np.zeros(stratum.samples.height))
        | ({} if isinstance(columns, Unfitted) else dict(columns))
        for stratum, columns in zip(analysis.dataset.strata, found, strict=True)
    ]
    return sample_table(analysis.dataset, padded)


def _report(numbers: list[int], names: list[str]) -> str:
    if not names:
        return "Found no hidden factors, so the formula can stay as it is."
    found = counted(len(names), "hidden factor")
    if len(numbers) > 1:
        found = f"{span(np.array(numbers), 'd')} hidden factors in each stratum"
    return f"Found {found}. Add {' + '.join(names)} to the formula."


def _holds_counts(analysis: Analysis) -> bool:
    """Whether the response is a plain column of whole numbers from 0 up, or of estimated counts."""
    response, dataset = analysis.formula.response, analysis.dataset
    if response.label not in response.variables:
        return False
    value = pl.col(response.label).cast(pl.Float64).fill_nan(None)
    summary = dataset.used.select(
        smallest=value.min(), largest=value.max(), whole=(value == value.floor()).all()
    )
    with reading():
        smallest, largest, whole = summary.collect(engine="streaming").row(0)
        if smallest is None or smallest < 0 or (not whole and largest <= LARGEST_LOG):
            return False
        if whole:
            return True
        genes = dataset.used.group_by(*dataset.roles.within, *dataset.roles.by)
        moments = genes.agg(value.mean().alias("tidygene mean"), value.std().alias("tidygene sd"))
        *_, mean, sigma = moments.collect(engine="streaming")
    return looks_unlogged(mean.to_numpy(), sigma.to_numpy())


def _log_reads(depth: FloatArray, batch: GeneBatch) -> FloatArray:
    """Give `log_cpm` up to a constant: the log of the reads at the mean library size."""
    exposure = depth if batch.offset is None else depth * batch.relative_exposure()
    return np.log2(batch.y / exposure + _PRIOR_READS)


def _factors(
    passes: Passes,
    design: Design,
    scale: LogValues,
    spread: GeneSpread,
    candidates: BoolArray,
    count: int | None,
) -> SampleColumns:
    if design.gene_specific.any():
        raise DesignError(
            f"Hidden factors need one design for all genes, but {listing(design.probe)} differs "
            "between genes. Leave it out of this formula, and keep it in the fit's."
        )
    usable = candidates & (2 * spread.nobs >= design.samples)
    if usable.sum() < _FEWEST_GENES:
        raise DesignError(
            f"Hidden factors need {_FEWEST_GENES} genes that vary and are measured in half the "
            f"samples, but there are {usable.sum()}. Pass all the genes, not a chosen few."
        )
    values, samples = values_in_key_order(passes, scale, _at_most_enough(passes, usable))
    columns = _known_span(passes, design, samples)
    rank = columns.shape[1]
    most = max(len(samples) - rank - 1, 0)
    if count is not None and count > most:
        raise DesignError(
            f"n={count} would leave no residual degrees of freedom: {len(samples)} samples and "
            f"{counted(rank, 'coefficient')} allow at most n={most}."
        )
    expression = Expression.centred(values)
    count = count_factors(expression, columns) if count is None else count
    if not count:
        return {}
    factors = at_samples(surrogate_variables(expression, columns, count), samples, passes)
    return {f"hidden{number}": factor for number, factor in enumerate(factors.T, 1)}


def _known_span(passes: Passes, design: Design, samples: IntArray) -> FloatArray:
    """Give independent columns that span the intercept, the design and any random groupings."""
    blocks, table = [np.ones((1, design.samples)), design.matrix], passes.data.samples
    for term in design.formula.random:
        # A grouping that differs between genes is not in the samples' table, and is no batch.
        names = [name for atom in term.grouping for name in atom.variables if name in table]
        if names:
            levels = encode(pick(table, names))
            blocks.append(np.eye(len(levels))[:, levels.codes()])
    return build_basis(np.vstack(blocks)[:, samples]).columns[:, :, 0].T


def _at_most_enough(passes: Passes, usable: BoolArray) -> BoolArray:
    """Keep memory bounded by taking evenly spaced genes, in the order of their keys."""
    enough = max(_MOST_VALUES // passes.data.samples.height, _ENOUGH_GENES)
    genes = np.flatnonzero(usable)[key_order(passes.data.genes.filter(usable))]
    chosen = np.zeros(len(usable), bool)
    chosen[genes[:: math.ceil(len(genes) / enough)]] = True
    return chosen
