"""The table of ``Fit.gene_sets``, for any family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from tidygene.arguments import check_alpha, check_choice, check_count, check_number
from tidygene.data.dataset import Dataset
from tidygene.data.roles import pick
from tidygene.data.sets import GeneSets, Sets, read_sets
from tidygene.data.stratum import StratumData, Unfitted
from tidygene.design.contrasts import Contrast
from tidygene.engine import set_tests
from tidygene.engine.adjust import adjust
from tidygene.engine.arrays import FloatArray, IntArray, dot, reciprocal
from tidygene.engine.set_tests import SetTests, sizes
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DataError
from tidygene.execution.batches import GeneBatch
from tidygene.results import questions, tables
from tidygene.results.inference import Options
from tidygene.results.protocol import StratumFit

SetTest = Literal["fry", "camera", "overlap"]
DIRECTION = pl.Enum(["up", "down"])

# A study with more values than this is passed over several times, for some of its samples each.
_MOST_RESIDUALS = 32_000_000


@dataclass(frozen=True)
class SetOptions:
    """How to test sets. The fields are the arguments of ``Fit.gene_sets``."""

    test: SetTest
    correlation: float | None
    alpha: float
    min_size: int
    max_size: int | None

    def __post_init__(self) -> None:
        check_choice("test", self.test, get_args(SetTest))
        if self.correlation is not None:
            if self.test != "camera":
                raise ArgumentError(f'correlation is for test="camera", not "{self.test}".')
            check_number("correlation", self.correlation, 0, 1)
        check_alpha(self.alpha)
        check_count("min_size", self.min_size, 1)
        if self.max_size is not None:
            check_count("max_size", self.max_size, self.min_size)

    def admitted(self, members: csr_array) -> IntArray:
        """Give the positions of the sets that are neither too small nor too large."""
        size = sizes(members)
        return np.flatnonzero((size >= self.min_size) & (size <= (self.max_size or np.inf)))


@dataclass(frozen=True)
class RankedGenes:
    """The genes that were tested for one effect, from the most raised to the most lowered."""

    stratum: StratumFit
    contrast: Contrast
    positions: IntArray
    """Among all the stratum's genes."""
    statistic: FloatArray
    df: FloatArray
    p_value: FloatArray


def set_table(
    dataset: Dataset,
    strata: Sequence[StratumFit | Unfitted],
    sets: Sets,
    wanted: questions.Wanted,
    options: SetOptions,
) -> pl.DataFrame:
    """Test each set for each effect in each stratum."""
    effects = questions.resolve(strata, wanted)
    matched = read_sets(sets, pl.concat(stratum.data.genes for stratum in strata))
    if options.test != "overlap" and options.correlation is None and not dataset.roles.sample:
        raise ArgumentError(
            f"{options.test} measures how genes move together, so it must know which rows are of "
            "the same sample. Fit the model with sample=."
        )
    tasks = [
        (stratum, label, contrast)
        for stratum, contrasts in zip(strata, effects, strict=True)
        for label, contrast in contrasts.items()
    ]
    rows = tables.stack(dataset.each(lambda task: _effect_rows(matched, options, *task), tasks))
    if rows.is_empty():
        upper = "or more" if options.max_size is None else f"to {options.max_size}"
        raise DataError(
            f"No set has {options.min_size} {upper} genes that were tested. The largest has "
            f"{matched.membership.sum(axis=0).max():.0f} in the fit. Change min_size or max_size."
        )
    return rows


def _effect_rows(
    sets: GeneSets,
    options: SetOptions,
    stratum: StratumFit | Unfitted,
    label: str,
    contrast: Contrast | None,
) -> pl.DataFrame:
    data = stratum.data
    if isinstance(stratum, Unfitted) or contrast is None:
        return _untested_rows(sets, options, data, label, questions.why_unanswered(stratum))
    columns = stratum.effects([contrast], Options())
    t, df, p_value, status = (
        np.broadcast_to(columns[name], (1, data.genes.height))[0]
        for name in ("statistic", "df", "p_value", "status")
    )
    tested = np.flatnonzero(~np.isnan(p_value))
    if not len(tested):
        commonest = Status(int(np.bincount(status).argmax()))
        return _untested_rows(sets, options, data, label, commonest)
    z = set_tests.normal_scores(t[tested], p_value[tested])
    order = np.argsort(-z)
    z, ranked = z[order], tested[order]
    members = sets.of_genes(data.genes, ranked)
    admitted = options.admitted(members)
    if not len(admitted):
        return _untested_rows(sets, options, data, label, Status.OK).clear()
    members = members[admitted]
    genes = RankedGenes(stratum, contrast, ranked, t[ranked], df[ranked], p_value[ranked])
    tests = _test(members, genes, z, options)

    size = sizes(members)
    strongest, places = set_tests.from_strongest(members, tests.up)
    if options.test == "overlap":  # the genes that are called are the strongest ones
        counts: IntArray = tests.statistic.astype(np.int64)
    else:
        strengths = z[strongest] * np.where(tests.up, 1.0, -1.0).repeat(size)
        counts = set_tests.leading_counts(strengths, places, size)
    counts[np.isnan(tests.p_value)] = 0
    leading = _lists(_keys(sets, data), ranked[strongest[places < counts.repeat(size)]], counts)
    no_df = stratum.summary.nobs[ranked] <= stratum.summary.rank[ranked]
    cause = np.where(members @ no_df == size, Status.NO_RESIDUAL_DF, Status.NOT_ESTIMABLE)
    status = np.where(np.isnan(tests.p_value), cause, Status.OK)
    return _rows(data, sets.names.gather(admitted), label, size, tests, leading, status)


def _test(members: csr_array, genes: RankedGenes, z: FloatArray, options: SetOptions) -> SetTests:
    size = sizes(members)
    if options.test == "overlap":
        called = adjust(genes.p_value, "BH") < options.alpha
        return set_tests.overlap(members, called & (z > 0), called & (z < 0))
    if options.correlation is not None:
        inflation = 1 + (size - 1) * float(options.correlation)
        return set_tests.camera(members, z, inflation, np.full(len(size), np.inf))
    if options.test == "camera":
        variance, df = _variance_of_sums(members, genes, np.ones(len(z)), unit_length=True)
        return set_tests.camera(members, z, np.maximum(variance / size, 1), df)
    rescaling = set_tests.null_rescaling(genes.statistic, genes.df)
    variance, df = _variance_of_sums(members, genes, rescaling, unit_length=False)
    return set_tests.fry(members @ (genes.statistic * rescaling), variance, df)


def _variance_of_sums(
    members: csr_array, genes: RankedGenes, weights: FloatArray, unit_length: bool
) -> tuple[FloatArray, FloatArray]:
    """Estimate the variance of each set's weighted sum of statistics, and give its df.

    Genes' statistics are correlated as their residuals are. Each gene's residuals are scaled to
    ``unit_length``, or else to its own σ over the one that it was tested against.
    """
    stratum, positions = genes.stratum, genes.positions
    residuals, summary = stratum.residuals(genes.contrast), stratum.summary
    own = residuals.variances
    df = np.minimum(own.df, summary.nobs - summary.rank)[positions]
    ratio = np.sqrt(own.estimate / own.scale().variance)[positions]
    has_residuals = (df > 0) & (ratio > 0)
    lengths = np.zeros(stratum.data.genes.height)
    lengths[positions] = np.where(has_residuals, weights * (1 if unit_length else ratio), 0)
    # A gene that only borrows its variance shows no correlation, but still adds that variance.
    variance = members @ (weights**2 * ~has_residuals)
    samples = stratum.design.samples
    passes = min(len(lengths) * samples // _MOST_RESIDUALS + 1, samples)
    for first in range(passes):
        kernel = partial(_scaled_residuals, residuals.kernel, slice(first, None, passes))
        scaled = stratum.passes.map(kernel, lengths, *residuals.arrays)
        variance += set_tests.squared_sums(members, np.ascontiguousarray(scaled.T[positions]))
    return variance, members @ np.nan_to_num(df) / sizes(members)


def _scaled_residuals(
    kernel: Callable[..., FloatArray],
    rows: slice,
    batch: GeneBatch,
    lengths: FloatArray,
    *arrays: Any,
) -> FloatArray:
    residuals = kernel(batch, *arrays)
    residuals[:, lengths == 0] = 0  # those of a gene that was not tested may be NaN
    return residuals[rows] * (lengths * reciprocal(np.sqrt(dot(residuals, residuals))))


def _keys(sets: GeneSets, data: StratumData) -> pl.Series:
    """Give the IDs by which the sets know the stratum's genes, in the fit's own dtype."""
    keys = pick(data.genes, sets.ids.columns)
    return keys.to_series() if keys.width == 1 else keys.to_struct()


def _lists(keys: pl.Series, chosen: IntArray, counts: IntArray) -> pl.Series:
    """Deal the chosen keys, in order, into lists of these lengths."""
    owners = pl.Series(np.arange(len(counts), dtype=np.uint32).repeat(counts)).set_sorted()
    frame = pl.DataFrame({"set": owners, "leading": keys.gather(chosen)})
    lists = frame.group_by("set", maintain_order=True).agg("leading")["leading"]
    with_empty = lists.append(keys.clear().implode())
    return with_empty.gather(np.where(counts > 0, np.cumsum(counts > 0) - 1, len(with_empty) - 1))


def _untested_rows(
    sets: GeneSets, options: SetOptions, data: StratumData, label: str, status: Status
) -> pl.DataFrame:
    """Where no gene was tested, keep a row of nulls for each set that might have been."""
    admitted = options.admitted(sets.of_genes(data.genes, np.arange(data.genes.height)))
    zeros, nulls = np.zeros(len(admitted), np.int64), np.full(len(admitted), np.nan)
    tests = SetTests(zeros > 0, nulls, nulls, nulls)
    leading = _lists(_keys(sets, data), zeros[:0], zeros)
    return _rows(data, sets.names.gather(admitted), label, zeros, tests, leading, zeros + status)


def _rows(
    data: StratumData,
    names: pl.Series,
    label: str,
    size: IntArray,
    tests: SetTests,
    leading: pl.Series,
    status: IntArray,
) -> pl.DataFrame:
    """Give one effect's rows, with the best set first."""
    # A set with no called gene, or no test, has no direction.
    sides = np.where(tests.up, 0, 1)
    sides[np.isnan(tests.statistic) | (tests.statistic == 0)] = 2
    columns = [
        names,
        pl.Series("term", [label]).new_from_index(0, len(names)),
        tables.series("size", size),
        pl.Series("direction", ["up", "down", None], DIRECTION).gather(sides),
        *(tables.series(name, getattr(tests, name)) for name in SetTests._fields[1:]),
        leading,
        tables.series("status", status),
    ]
    rows = tables.keyed(tables.stratum_keys(data, len(names)), columns)
    return rows.sort("p_value", "set", nulls_last=True)
