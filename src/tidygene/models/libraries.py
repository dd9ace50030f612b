"""Decide what stands for each sample's sequencing depth: its library size, an offset, or both."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from tidygene.arguments import check_choice
from tidygene.data import scales
from tidygene.data.roles import GROUP, list_keys
from tidygene.data.stratum import Unfitted
from tidygene.data.summary_rows import refuse_summary_rows
from tidygene.design.matrix import Design
from tidygene.engine.arrays import BoolArray, FloatArray, IntArray
from tidygene.errors import (
    ArgumentError,
    DataError,
    DesignError,
    FormulaError,
    among,
    counted,
    quote,
    span,
    warn,
)
from tidygene.execution.batches import CountRules, GeneBatch
from tidygene.execution.passes import Passes
from tidygene.models.analysis import Analysis
from tidygene.models.normalization import NORMALIZATIONS, Normalization, norm_factors
from tidygene.parallel import Result
from tidygene.results.tables import Columns

Absent = Literal["error", "zero"]
Normalize = Normalization | Literal["auto"] | None

FEWEST_TO_POOL = 10
ADD_LIBRARY_SIZES = (
    "Join tg.library_sizes(...), and add offset(log(library_size * norm_factor)) to the formula"
)
_ENOUGH_GENES = 200
"""Fewer genes than this may well be a list of hits, most of which do change."""
_ALIKE, _FAR_APART = 1.1, 1.5
"""Ratios of the largest sample to the smallest."""


_METHOD_NAMES = {
    "tmm": "TMM",
    "rle": "RLE",
    "upperquartile": "upper quartile",
    "total": "total counts",
    "offset": "by the formula's offset",
    None: "none",
}


@dataclass(frozen=True)
class Libraries:
    """The samples' library sizes, and how they were normalised."""

    method: str | None
    """A ``normalize`` method, ``"offset"``, or None."""
    sizes: FloatArray
    factors: FloatArray
    expressed: BoolArray
    """The genes that have any count."""
    normalized_on: int = 0
    """How many genes the factors were estimated from; 0 if the sizes were not normalised."""
    depth_left: float = 1
    """The ratio of the deepest sample to the shallowest, after an offset that stands alone."""

    def effective(self) -> FloatArray:
        """Samples × 1: size times factor."""
        return (self.sizes * self.factors)[:, None]

    def exposure(self) -> FloatArray:
        """Samples × 1: what multiplies a gene's rate, besides any offset."""
        return self.effective() if self.normalized_on else np.ones((len(self.sizes), 1))

    def columns(self) -> Columns:
        """Give each sample's size and factor. Sizes are whole numbers unless the counts are not."""
        whole = (self.sizes % 1 == 0).all() and self.sizes.max() < 2**53
        sizes = self.sizes.astype(np.int64) if whole else self.sizes
        return {"library_size": sizes, "norm_factor": self.factors}

    @staticmethod
    def describe(strata: Sequence["Libraries"]) -> str:
        """Sum up the strata's normalisation for a printed fit."""
        method = strata[0].method
        line = _METHOD_NAMES[method]
        if method not in (None, "offset"):
            line += f"; libraries of {span(np.concatenate([s.sizes for s in strata]), ',.0f')}"
        if method not in (None, "offset", "total"):
            line += f"; factors {span(np.concatenate([s.factors for s in strata]))}"
        return line


class _Totals(NamedTuple):
    """What one pass over the counts tells. Values by sample are samples × blocks of genes."""

    sizes: FloatArray
    sample_largest: FloatArray
    largest: FloatArray
    """For each gene, its largest count."""
    whole: BoolArray
    """For each block, whether all counts are whole numbers."""
    complete: BoolArray
    """For each gene, whether it has a count in every sample."""
    offset_varies: BoolArray
    """For each gene, whether its offset differs between samples."""
    adjusted_sizes: FloatArray
    """The sums of the complete genes' counts, with the offset divided out."""
    offset_sums: FloatArray
    """The sums of the complete genes' offsets, each centred on its gene's mean."""
    offsets_differ: BoolArray
    """For each block, whether genes differ in how their offsets vary between samples."""


def each_with_libraries(
    analysis: Analysis,
    fit: Callable[[Passes, Design, Libraries], Result],
    normalize: Normalize,
    absent: Absent,
    warns_of_design: bool = True,
    needs_replicates: bool = True,
) -> list[Result | Unfitted]:
    """Check that a study holds counts, and fit each stratum given its libraries."""
    rules = _count_rules(analysis, normalize, absent)
    # A response of several columns may turn a rate back into a count.
    if len(measures := analysis.dataset.roles.measures) == 1:
        scales.refuse_rate_by_name(measures[0])
    for ids in pl.concat(data.genes for data in analysis.dataset.strata):
        refuse_summary_rows(ids, "data")
    found: list[Libraries] = []
    shallow: list[pl.DataFrame] = []

    def fit_stratum(passes: Passes, design: Design) -> Result:
        libraries = _find_libraries(passes, normalize if analysis.dataset.roles.by else None)
        result = fit(passes, design, libraries)
        found.append(libraries)
        if libraries.normalized_on:
            is_shallow = 1_000 * libraries.sizes < np.median(libraries.sizes)
            shallow.append(passes.sample_names.filter(is_shallow))
        return result

    results = analysis.each_stratum(fit_stratum, rules, warns_of_design, needs_replicates)
    if warns_of_design and shallow and (samples := pl.concat(shallow)).height:
        warn(
            f"{counted(samples.height, 'sample')} with under a thousandth of the usual library "
            f"size may distort the fit: {list_keys(samples)}. See samples(), and consider dropping."
        )
    if normalize == "auto":
        _warn_of_defaults(found)
    return results


def _count_rules(analysis: Analysis, normalize: Normalize, absent: Absent) -> CountRules:
    """What a count model makes of absent rows and null counts."""
    check_choice("normalize", normalize, ("auto", *NORMALIZATIONS))
    check_choice("absent", absent, ("error", "zero"))
    roles = analysis.dataset.roles
    if not roles.by and normalize not in ("auto", None):
        raise ArgumentError(
            f'normalize="{normalize}" needs many genes, and without by= there is one. Put '
            "offset(log(library_size)) in the formula instead (see tg.library_sizes)."
        )
    for atom in analysis.formula.offsets:
        if re.fullmatch(r"offset\((np\.)?log(2|10)\([^()]*\)\)", atom.label):
            raise FormulaError(
                f"{quote(atom.label)} is not a natural log, as a count model's offset must be. "
                "Use log()."
            )
    allows_null = normalize is None or bool(analysis.formula.offsets) or not roles.by
    return CountRules(absent if roles.sample else "missing", allows_null)


def _find_libraries(passes: Passes, normalize: Normalize) -> Libraries:
    """Sum and check the counts, and normalise them unless an offset stands for depth."""
    totals = passes.map(_totals)
    sizes, expressed = totals.sizes.sum(axis=1), totals.largest > 0
    scales.refuse_huge(passes.data.genes, totals.largest)
    # polars decides which groups reach an expression together, so they cannot be judged together.
    if not totals.whole.all() and passes.data.genes.columns != [GROUP]:
        _check_fractional(passes, totals.sample_largest.max(axis=1), sizes)
    if passes.sample_keys and (expressed.sum() >= FEWEST_TO_POOL or normalize == "total"):
        _refuse_empty_samples(passes, sizes)
    method = "offset" if passes.reader.formula.offsets else None
    plain = Libraries(method, sizes, np.ones(len(sizes)), expressed)
    if normalize is None:
        return plain
    used, adjusted = expressed & totals.complete, totals.adjusted_sizes.sum(axis=1)
    if normalize == "auto" and totals.offset_varies.any():
        if not passes.sample_keys or used.sum() < _ENOUGH_GENES or _spread(adjusted) < _ALIKE:
            return plain
        # An offset from TMM also leaves totals apart, if a few genes dominate some samples.
        effective = adjusted * norm_factors(passes, "tmm", used, adjusted)
        plain = replace(plain, depth_left=min(_spread(adjusted), _spread(effective)))
        if plain.depth_left < _ALIKE or not _averages_out(totals):
            return plain
    method = "tmm" if normalize == "auto" else normalize
    _check_can_normalize(passes, method, int(used.sum()))
    factors = norm_factors(passes, method, used, adjusted) * (adjusted / sizes)
    if not (factors > 0).all():
        raise DesignError(
            f'The counts have too many zeros for normalize="{method}". '
            'Use "tmm", or first remove rare genes with tg.filter_expressed.'
        )
    factors /= np.exp(np.log(factors).mean())
    return replace(plain, method=method, factors=factors, normalized_on=int(used.sum()))


def _averages_out(totals: _Totals) -> bool:
    """Whether the offset varies gene by gene but not overall, as effective lengths do.

    Such an offset says nothing of depth.
    """
    overall = np.exp(totals.offset_sums.sum(axis=1) / totals.complete.sum())
    return bool(totals.offsets_differ.any()) and _spread(overall) < _ALIKE


def _spread(sizes: FloatArray) -> float:
    return float(sizes.max() / sizes.min())


def _totals(batch: GeneBatch) -> _Totals:
    y = batch.measured if batch.observed is None else np.nan_to_num(batch.measured)
    sizes = adjusted_sizes = y.sum(axis=1, keepdims=True)
    complete, offset_varies = np.ones(y.shape[1], bool), np.zeros(y.shape[1], bool)
    offset_sums, offsets_differ = np.zeros(sizes.shape), np.zeros(1, bool)
    if batch.offset is not None:
        relative = batch.relative_exposure()
        complete &= ~np.isnan(batch.measured).any(axis=0)
        offset_varies |= abs(relative - 1).max(axis=0) > 1e-9
        adjusted_sizes = (y / relative * complete).sum(axis=1, keepdims=True)
        centred = np.log(np.broadcast_to(relative, y.shape)[:, complete])
        offset_sums = centred.sum(axis=1, keepdims=True)
        offsets_differ |= (abs(centred - centred[:, :1]) > 1e-9).any()
    whole = np.array([(np.rint(y) == y).all()])
    largest = y.max(axis=1, keepdims=True), y.max(axis=0)
    of_offset = offset_varies, adjusted_sizes, offset_sums, offsets_differ
    return _Totals(sizes, *largest, whole, complete, *of_offset)


def _check_fractional(passes: Passes, largest: FloatArray, sizes: FloatArray) -> None:
    """Tell estimated counts from logs, rates and misread numbers, by samples' maxima and sums."""
    remedy = "Count models need raw or estimated counts. For log values, use tg.lm."
    scales.refuse_logs(largest.max(), "the response", remedy)
    scales.refuse_per_million(sizes)
    if (suspects := largest < 1_000).any():
        samples = passes.sample_names.filter(suspects)
        scales.refuse_thousands_points(passes.map(_tally).sum(axis=-1)[:, suspects], samples)


def _tally(batch: GeneBatch) -> IntArray:
    return scales.tally_fractions(batch.measured)


def _refuse_empty_samples(passes: Passes, sizes: FloatArray) -> None:
    if not sizes.all():
        empty = passes.data.with_key(passes.sample_names.filter(sizes == 0))
        raise DataError(
            f"Every count is zero in {counted(empty.height, 'sample')}: {list_keys(empty)}. "
            "Filter out those rows."
        )


def _check_can_normalize(passes: Passes, method: Normalization, genes: int) -> None:
    otherwise = (
        "put offset(log(library_size)) in the formula, with sizes from all genes (see "
        "tg.library_sizes), or pass normalize=None to ignore sequencing depth."
    )
    if not passes.sample_keys:
        raise ArgumentError(
            'Normalising library sizes needs sample=, such as sample="sample". '
            f"Otherwise {otherwise}"
        )
    if genes < (2 if method == "total" else FEWEST_TO_POOL):
        raise DesignError(
            f"Too few genes to normalise library sizes: {genes} with counts and no nulls, and "
            f"{FEWEST_TO_POOL} are needed. Either {otherwise}"
        )


def warn_of_ignored_depth(cause: str) -> None:
    """Warn that a model of one gene's counts has nothing to stand for sequencing depth."""
    warn(
        f"{cause}, so differences in sequencing depth will pass for effects. "
        f"{ADD_LIBRARY_SIZES}; or pass normalize=None if depth is to be ignored."
    )


def _warn_of_defaults(strata: Sequence[Libraries]) -> None:
    """Warn where the default way to allow for depth may not be what the data need."""
    few = [s.normalized_on for s in strata if 0 < s.normalized_on < _ENOUGH_GENES]
    if few:
        where = among(len(few), len(strata))
        warn(
            f"Library sizes were normalised on as few as {counted(min(few), 'gene')}{where}, "
            "which assumes that most of them do not change. For chosen genes, such as a list of "
            "hits, use the sizes of all genes: see tg.library_sizes, and offset(...) in a formula. "
            'If most are unchanged, say so with normalize="tmm".'
        )
    deepest = max(strata, key=lambda libraries: libraries.depth_left)
    if deepest.depth_left >= _FAR_APART:
        advice = (
            'so they were normalised as well. Say so with normalize="tmm"'
            if deepest.normalized_on
            else 'so it may not allow for depth. Pass normalize="tmm" to normalise as well'
        )
        warn(
            f"The offset leaves the samples' total counts {deepest.depth_left:.2g} times apart, "
            f"{advice}, or pass normalize=None if the offset is to stand alone, as with spike-ins."
        )
