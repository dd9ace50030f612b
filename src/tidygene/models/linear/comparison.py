"""Compare nested linear models, from the full model's fit alone where that is the cheaper way.

Holding some coefficients at zero raises the residual sum of squares by b′C⁻¹b, where b are their
estimates and C is their unscaled covariance. So a test of a few coefficients needs no refit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidygene.design.constraints import ConstrainedDesign
from tidygene.design.contrasts import contrast_rows
from tidygene.design.matrix import Design
from tidygene.design.nesting import Hypothesis
from tidygene.engine import triangular
from tidygene.engine.arrays import FloatArray, IntArray, apply_transposed, for_each_gene
from tidygene.formula.values import Variables
from tidygene.models.linear.least_squares import LeastSquares


class LinearComparison(NamedTuple):
    """How each gene's fits of two nested models differ."""

    df: IntArray
    gain: FloatArray
    """The sum of squares that the larger model adds."""
    rss: FloatArray
    """The residual sum of squares of the larger model."""
    estimate: FloatArray
    """The one coefficient that sets the models apart, if that was asked for; otherwise NaN."""


@dataclass(frozen=True)
class NestedPair:
    """A hypothesis, and the contrasts of the full model that its two models hold at zero."""

    hypothesis: Hypothesis
    held: FloatArray | None = None
    """Contrasts × coefficients × 1, with the tested ones last. None if the models are refitted."""
    tested: int = 0

    @classmethod
    def within(cls, full: Design, hypothesis: Hypothesis) -> "NestedPair":
        """Place a hypothesis in the full model."""
        smaller = hypothesis.smaller
        if isinstance(smaller, ConstrainedDesign) and not full.gene_specific.any():
            df = full.shared_basis.rank - smaller.shared_basis.rank
            if df == len(smaller.contrasts):  # No contrast follows from the others.
                return cls(hypothesis, contrast_rows(full, smaller.contrasts, {}), df)
        both, either = _lacking(full, hypothesis.larger), _lacking(full, smaller)
        # A model that lacks most of the coefficients is so small that a refit costs less.
        if both is None or either is None or not len(both) < len(either) <= len(full.labels) / 2:
            return cls(hypothesis)
        tested = [position for position in either if position not in both]
        held = np.arange(len(full.labels)) == np.array(both + tested)[:, None]
        return cls(hypothesis, held[:, :, None].astype(np.float64), len(tested))


def _lacking(full: Design, design: Design) -> list[int] | None:
    """Find the coefficients that turn the full model into this one by being zero, if any do."""
    if design is full:
        return []
    kept = set(design.formula.terms)
    if type(design) is not type(full) or () not in kept or full.labels[0] in design.without:
        return None
    if not kept <= set(full.formula.terms) or not design.codings.items() <= full.codings.items():
        return None
    for term, piece in full.pieces:
        if term not in kept:
            # A term that is kept may be recoded to take over columns of one that is not.
            atoms = {coding.atom for coding, _ in piece}
            has_baseline = any(coding.levels and not reduced for coding, reduced in piece)
            if has_baseline or any(atoms <= set(other) for other in kept):
                return None
    coefficients = enumerate(zip(full.labels, full.terms, strict=True))
    return [i for i, (label, term) in coefficients if term not in kept or label in design.without]


def compare(
    full: Design,
    pairs: Sequence[NestedPair],
    fit_design: Callable[[Design], LeastSquares],
    gene_specific: Variables,
    with_estimates: bool,
) -> LinearComparison:
    """Compare each pair of models for a batch of genes, giving arrays of hypotheses × genes."""
    fit = fit_design(full)
    factors, rss = fit.factorization, fit.rss()
    # A gene that cannot estimate every coefficient may lose nothing by holding one at zero.
    is_sound = not factors.delicate and (factors.rank == len(full.labels)).all()

    def refit(design: Design) -> LeastSquares:
        return fit if design is full else fit_design(design)

    comparisons = []
    for pair in pairs:
        hypothesis = pair.hypothesis
        if is_sound and pair.held is not None:
            comparisons.append(_held_at_zero(fit, rss, pair.held, pair.tested))
        else:
            row = hypothesis.contrast(gene_specific) if with_estimates else None
            comparisons.append(_refitted(refit(hypothesis.larger), refit(hypothesis.smaller), row))
    return LinearComparison(*map(np.array, zip(*comparisons, strict=True)))


def _held_at_zero(
    fit: LeastSquares, rss: FloatArray, contrasts: FloatArray, tested: int
) -> LinearComparison:
    """Hold the contrasts at zero one after another. The last ``tested`` make up the gain."""
    roots = fit.factorization.covariance_roots(fit.factorization.basis.translate(contrasts))
    directions, variances, _ = triangular.from_columns(roots, np.zeros((len(roots), 1)))
    # Each contrast's estimate in the model that holds the earlier ones at zero.
    estimates = apply_transposed(directions, fit.estimates(contrasts).estimate)
    rises, genes = estimates**2 / variances, len(rss)
    return LinearComparison(
        df=np.full(genes, tested),
        gain=rises[-tested:].sum(axis=0),
        rss=rss + rises[:-tested].sum(axis=0),
        estimate=estimates[-1] if tested == 1 else np.full(genes, np.nan),
    )


def _refitted(
    larger: LeastSquares, smaller: LeastSquares, row: FloatArray | None
) -> LinearComparison:
    """Compare two fits. The gain is summed directly, so it is never negative."""
    gain = larger.squares(smaller.residuals - larger.residuals)
    df = larger.factorization.rank - smaller.factorization.rank
    estimate = np.full(len(gain), np.nan) if row is None else larger.estimates(row).estimate[0]
    rss = larger.squares(larger.residuals)
    return LinearComparison(for_each_gene(df, len(gain)), gain, rss, estimate)
