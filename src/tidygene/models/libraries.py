"""Decide what stands for each sample's sequencing depth: its library size, an offset, or both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import polars as pl

from tidygene.design.matrix import Design
from tidygene.engine import normalize as methods
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.normalize import METHODS, Method
from tidygene.errors import ArgumentError, DataError, DesignError, check_choice, counted, warn
from tidygene.fits.chunks import Chunk, CountRules
from tidygene.fits.passes import Passes
from tidygene.fits.stratum import Libraries, Unfitted
from tidygene.frames.roles import GROUP, names_of, pick
from tidygene.frames.summary_rows import refuse_summary_rows
from tidygene.frames.survey import LARGE_PART_CELLS
from tidygene.models.count_checks import check_fractional, check_response_name, refuse_huge
from tidygene.models.study import Study
from tidygene.parallel import on_threads

Absent = Literal["error", "zero"]
Normalize = Method | Literal["auto"] | None
Result = TypeVar("Result")

FEWEST_GENES = 10
_ENOUGH_GENES = 200
"""Fewer genes than this may well be a list of hits, most of which do change."""
_FAR_APART = 1.5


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


def each_with_libraries(
    study: Study,
    fit: Callable[[Passes, Design, Libraries], Result],
    normalize: Normalize,
    absent: Absent,
    warns_of_design: bool = True,
    needs_replicates: bool = True,
) -> list[Result | Unfitted]:
    """Check that a study holds counts, and fit each stratum given its libraries."""
    rules = _count_rules(study, normalize, absent)
    check_response_name(study.formula)
    for ids in pl.concat(panel.genes for panel in study.dataset.panels):
        refuse_summary_rows(ids, "data")
    found: list[Libraries] = []

    def fit_stratum(passes: Passes, design: Design) -> Result:
        libraries = _find_libraries(passes, normalize if study.dataset.roles.by else None)
        result = fit(passes, design, libraries)
        found.append(libraries)
        return result

    results = study.each_stratum(fit_stratum, rules, warns_of_design, needs_replicates)
    if normalize == "auto":
        _warn_of_defaults(found)
    return results


def _count_rules(study: Study, normalize: Normalize, absent: Absent) -> CountRules:
    """What a count model makes of absent rows and null counts."""
    check_choice("normalize", normalize, ("auto", *METHODS))
    check_choice("absent", absent, ("error", "zero"))
    roles = study.dataset.roles
    if not roles.by and normalize not in ("auto", None):
        raise ArgumentError(
            f'normalize="{normalize}" needs many genes, and without by= there is one. Put '
            "offset(log(library_size)) in the formula instead (see tg.library_sizes)."
        )
    allows_null = normalize is None or bool(study.formula.offsets) or not roles.by
    return CountRules(absent if roles.sample else "missing", allows_null)


def _find_libraries(passes: Passes, normalize: Normalize) -> Libraries:
    """Sum and check the counts, and normalise them unless an offset stands for depth."""
    totals = passes.map(_totals)
    sizes, expressed = totals.sizes.sum(axis=1), totals.largest > 0
    refuse_huge(passes.panel.genes, totals.largest)
    # polars decides which groups reach an expression together, so they cannot be judged together.
    if not totals.whole.all() and passes.panel.genes.columns != [GROUP]:
        check_fractional(passes, totals.sample_largest.max(axis=1), sizes)
    if passes.sample_keys and (expressed.sum() >= FEWEST_GENES or normalize == "total"):
        _refuse_empty_samples(passes, sizes)
    method = "offset" if passes.reader.formula.offsets else None
    plain = Libraries(method, sizes, np.ones(len(sizes)), expressed)
    if normalize is None:
        return plain
    used, adjusted = expressed & totals.complete, totals.adjusted_sizes.sum(axis=1)
    if normalize == "auto" and totals.offset_varies.any():
        if not passes.sample_keys or used.sum() < _ENOUGH_GENES or _spread(adjusted) < _FAR_APART:
            return plain
        # An offset from TMM also leaves totals apart, if a few genes dominate some samples.
        effective = adjusted * _norm_factors(passes, "tmm", used, adjusted)
        return replace(plain, depth_left=min(_spread(adjusted), _spread(effective)))
    method = "tmm" if normalize == "auto" else normalize
    _check_can_normalize(passes, method, int(used.sum()))
    factors = _norm_factors(passes, method, used, adjusted) * (adjusted / sizes)
    if not (factors > 0).all():
        raise DesignError(
            f'The counts have too many zeros for normalize="{method}". '
            'Use "tmm", or first remove rare genes with tg.filter_expressed.'
        )
    factors /= np.exp(np.log(factors).mean())
    return Libraries(method, sizes, factors, expressed, normalized_on=int(used.sum()))


def _spread(sizes: FloatArray) -> float:
    return float(sizes.max() / sizes.min())


def _totals(chunk: Chunk) -> _Totals:
    y = chunk.measured if chunk.observed is None else np.nan_to_num(chunk.measured)
    sizes = adjusted_sizes = y.sum(axis=1, keepdims=True)
    complete, offset_varies = np.ones(y.shape[1], bool), np.zeros(y.shape[1], bool)
    if chunk.offset is not None:
        relative = chunk.relative_exposure()
        complete &= ~np.isnan(chunk.measured).any(axis=0)
        offset_varies |= abs(relative - 1).max(axis=0) > 1e-9
        adjusted_sizes = (y / relative * complete).sum(axis=1, keepdims=True)
    whole = np.array([(np.rint(y) == y).all()])
    largest = y.max(axis=1, keepdims=True), y.max(axis=0)
    return _Totals(sizes, *largest, whole, complete, offset_varies, adjusted_sizes)


def _refuse_empty_samples(passes: Passes, sizes: FloatArray) -> None:
    if not sizes.all():
        empty = passes.panel.key[np.zeros((sizes == 0).sum(), int)]
        empty = empty.hstack(pick(passes.panel.sheet.table, passes.sample_keys).filter(sizes == 0))
        raise DataError(
            f"Every count is zero in {counted(empty.height, 'sample')}: {names_of(empty)}. "
            "Filter out those rows."
        )


def _check_can_normalize(passes: Passes, method: Method, genes: int) -> None:
    otherwise = (
        "put offset(log(library_size)) in the formula, with sizes from all genes (see "
        "tg.library_sizes), or pass normalize=None to ignore sequencing depth."
    )
    if not passes.sample_keys:
        raise ArgumentError(
            'Normalising library sizes needs sample=, such as sample="sample". '
            f"Otherwise {otherwise}"
        )
    if genes < (2 if method == "total" else FEWEST_GENES):
        raise DesignError(
            f"Too few genes to normalise library sizes: {genes} with counts and no nulls, and "
            f"{FEWEST_GENES} are needed. Either {otherwise}"
        )


def _warn_of_defaults(strata: Sequence[Libraries]) -> None:
    """Warn where the default way to allow for depth may not be what the data need."""
    few = [s.normalized_on for s in strata if 0 < s.normalized_on < _ENOUGH_GENES]
    if few:
        among = f" in {counted(len(few), 'stratum')}" if len(strata) > 1 else ""
        warn(
            f"Library sizes were normalised on as few as {counted(min(few), 'gene')}{among}, "
            "which assumes that most of them do not change. For chosen genes, such as a list of "
            "hits, use the sizes of all genes: see tg.library_sizes, and offset(...) in a formula. "
            'If most are unchanged, say so with normalize="tmm".'
        )
    if apart := [s.depth_left for s in strata if s.depth_left >= _FAR_APART]:
        warn(
            f"The offset leaves the samples' total counts {max(apart):.2g} times apart, so it may "
            'not allow for sequencing depth. Pass normalize="tmm" to normalise as well, or '
            "normalize=None if the offset is meant to stand alone, as with spike-ins."
        )


def _norm_factors(passes: Passes, method: Method, used: BoolArray, sizes: FloatArray) -> FloatArray:
    by_sample = _BySample(passes, used)
    log_means = passes.map(_log_means)[used] if method == "rle" else np.zeros(0)
    return methods.norm_factors(method, sizes, by_sample.each, by_sample.counts, log_means)


def _adjusted_counts(chunk: Chunk) -> FloatArray:
    """The counts with any offset divided out, so that what it explains is not normalised twice."""
    return chunk.measured if chunk.offset is None else chunk.measured / chunk.relative_exposure()


def _log_means(chunk: Chunk) -> FloatArray:
    means: FloatArray = np.log(_adjusted_counts(chunk)).mean(axis=0)
    return means


class _BySample:
    """All genes' counts for one sample at a time, read as many samples as fit in memory."""

    def __init__(self, passes: Passes, expressed: BoolArray) -> None:
        self.samples = passes.panel.sheet.table.height
        self.step = max(LARGE_PART_CELLS // 2 // len(expressed), 1)
        self.passes, self.expressed = passes, expressed
        self.start, self.matrix = -1, np.zeros((0, 0))

    def _load(self, start: int) -> FloatArray:
        if start != self.start:
            self.start, self.matrix = start, np.zeros((0, 0))
            self.matrix = self.passes.map(
                partial(_rows, slice(start, start + self.step)), self.expressed
            )
        return self.matrix

    def counts(self, sample: int) -> FloatArray:
        counts: FloatArray = self._load(sample - sample % self.step)[sample % self.step].copy()
        return counts

    def each(self, function: Callable[[int, FloatArray], float]) -> FloatArray:
        values = []
        for start in range(0, self.samples, self.step):
            rows = list(enumerate(self._load(start), start))
            values += on_threads(lambda row: function(*row), rows, len(self.expressed) > 5_000)
            del rows  # so that the next samples can take these ones' memory
        return np.array(values)


def _rows(samples: slice, chunk: Chunk, expressed: BoolArray) -> FloatArray:
    rows: FloatArray = _adjusted_counts(chunk)[samples]
    return rows if expressed.all() else rows.compress(expressed, axis=1)
