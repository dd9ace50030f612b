"""Pairs of nested models to compare."""

from dataclasses import dataclass, replace

import numpy as np

from tidygene.design import names
from tidygene.design.constraints import ConstrainedDesign
from tidygene.design.contrasts import Contrast, contrast_offsets, contrast_rows
from tidygene.design.matrix import Design
from tidygene.engine.arrays import FloatArray
from tidygene.engine.solver import factorize
from tidygene.errors import DesignError, SameModelError, listing, quote
from tidygene.formula.parse import Formula, Term, term_label
from tidygene.formula.values import Variables, missing


@dataclass(frozen=True)
class Hypothesis:
    """Two nested designs. The hypothesis is that ``larger`` explains no more than ``smaller``."""

    label: str
    larger: Design
    smaller: Design

    def contrast(self, gene_specific: Variables) -> FloatArray | None:
        """The row of the one contrast or further coefficient that sets the models apart, if any."""
        if isinstance(self.smaller, ConstrainedDesign):
            contrasts = self.smaller.contrasts
            return None if contrasts[1:] else contrast_rows(self.larger, contrasts, gene_specific)
        larger, smaller = self.larger, self.smaller
        kept = set(smaller.labels) - smaller.without
        if () in smaller.terms and () not in larger.terms:
            # The intercept stands for the larger model's group means, so the labels differ.
            terms = set(map(frozenset, smaller.terms)) - {frozenset()}
            if not terms <= set(map(frozenset, larger.terms)):
                return None
            kept = {
                c for c, t in zip(larger.labels, larger.terms, strict=True) if frozenset(t) in terms
            }
        row = np.array([label not in kept for label in larger.labels], np.float64)
        return row[None, :, None] if row.sum() == 1 and kept < set(larger.labels) else None


def _submodel(design: Design, terms: list[Term]) -> Design:
    """The design of some of the terms. If group means stood for an intercept, it gets one."""
    all_terms = design.formula.terms
    spanned = any(term and all(design.codings[a].levels for a in term) for term in all_terms)
    if () not in all_terms and spanned and set(terms) != set(all_terms):
        terms = [(), *terms]
    return design.with_terms(terms)


def each_term(design: Design) -> list[Hypothesis]:
    """Test each term after all the terms that do not contain it (type II)."""
    hypotheses = []
    for term in filter(None, design.formula.terms):
        others = [other for other in design.formula.terms if not set(term) <= set(other)]
        pair = _submodel(design, [*others, term]), _submodel(design, others)
        hypotheses.append(Hypothesis(term_label(term), *pair))
    if not hypotheses:
        raise DesignError(f"{quote(design.formula.text)} has no term to test. Use tidy().")
    return hypotheses


def overall(design: Design) -> Hypothesis:
    """Test all terms against the intercept, or against zero if there is none, as R does."""
    return Hypothesis("", design, design.with_terms([t for t in design.formula.terms if not t]))


def dropping(design: Design, dropped: list[str]) -> Hypothesis:
    """Test the model against itself without these variables, terms or coefficients.

    A variable or a term takes with it every term that involves it.
    """
    terms, labels = list(design.formula.terms), set()
    for name in dropped:
        atoms, term = set(names.atoms_of(design, name)), names.find_term(design, name)
        if atoms:
            terms = [other for other in terms if not atoms & set(other)]
        elif term:
            terms = [other for other in terms if not set(term) <= set(other)]
        elif label := names.find_label(name, design.labels):
            labels.add(label)
        else:
            raise names.unknown(design, name)
    smaller = _submodel(design, terms)
    if labels:
        labels.update(c for c, t in zip(design.labels, design.terms, strict=True) if t not in terms)
        smaller = replace(design, without=frozenset(labels))
    same_rank = smaller.shared_basis.rank == design.shared_basis.rank
    if same_rank and _specific_width(smaller) == _specific_width(design):
        equations = "; ".join(design.dependencies()[:3])
        raise SameModelError(
            f"Dropping {listing(dropped)} leaves the same model, so there is nothing to test: the "
            f"other terms can represent it{f' ({equations})' if equations else ''}."
        )
    return Hypothesis(" + ".join(dropped), design, smaller)


def _specific_width(design: Design) -> int:
    """How many free columns differ between genes. Only each gene can tell their rank."""
    return int((design.is_free & design.gene_specific).sum())


def all_zero(design: Design, contrasts: dict[str, Contrast]) -> Hypothesis:
    """Test that all these contrasts are zero. One that follows from the others adds no df."""
    listed = list(contrasts.values())
    if contrast_offsets(design, listed, design.probe).any():
        raise DesignError(
            f"The offset does not cancel in {listing(contrasts)}, so no smaller model sets it to "
            "zero. Compare points that agree in the offset, or test each with contrast()."
        )
    smaller = ConstrainedDesign.of(design, listed)
    if smaller.shared_basis.rank == design.shared_basis.rank and not design.gene_specific.any():
        raise SameModelError(
            f"The samples cannot estimate {listing(contrasts)}, so there is nothing to test: "
            f"{'; '.join(design.dependencies()[:3])}."
        )
    return Hypothesis(", ".join(contrasts), design, smaller)


def against(design: Design, reduced: Design) -> Hypothesis:
    """Test the model against a reduced one, whose columns must lie in its span."""
    outside, lost = _terms_outside(reduced, design), _terms_outside(design, reduced)
    if outside:
        raise not_nested(design.formula, outside, swapped=not lost)
    if not lost:
        full, smaller = quote(design.formula.text), quote(reduced.formula.text)
        terms = [term_label(term) for term in design.formula.terms if term]
        if design.formula.random:
            raise SameModelError(
                f"The reduced model {smaller} has the same fixed terms as {full}. Tests keep the "
                "random terms, so there is nothing to test. For their size, use "
                "variance_components()."
            )
        raise SameModelError(
            f"The reduced model {smaller} is the same as the full model {full}, so there is "
            f"nothing to test. Remove one of {listing(terms)} from it."
        )
    return Hypothesis(" + ".join(lost), design, reduced)


def not_nested(full: Formula, terms: list[str], swapped: bool = False) -> DesignError:
    """The error for a reduced model that has terms beyond the full one."""
    remedy = (
        "The two seem to be swapped: fit the larger model, and pass the smaller."
        if swapped
        else f"Add {listing(terms)} to the full formula, or remove it from the reduced one."
    )
    return DesignError(
        "The reduced model is not nested in the full one.\n"
        f"{quote(full.text)} cannot represent the term {listing(terms)}.\n{remedy}"
    )


def _terms_outside(design: Design, other: Design) -> list[str]:
    """The labels of the design's terms that the other cannot represent."""
    gaps = np.zeros((design.samples, 1), bool)
    for variable in design.probe.values():
        gaps = gaps | missing(variable)
    factors = factorize(other.basis(design.probe), (~gaps).astype(np.float64))
    if other.gene_specific.any():
        for_each_gene = np.repeat(design.matrix[:, :, None], gaps.shape[1], axis=2)
        outside = np.array(
            [factors.leaves_residuals(column).any() for column in for_each_gene], bool
        )
    else:
        outside = factorize(other.shared_basis, None).leaves_residuals(design.matrix.T)
    if design.gene_specific.any():
        columns = design.specific_columns(design.probe)
        outside[design.gene_specific] = [
            factors.leaves_residuals(column).any() for column in columns
        ]
    # A few genes cannot show that a term of their own is spanned unless its variables are there.
    for i in np.flatnonzero(design.gene_specific):
        read = {name for atom in design.terms[i] for name in atom.variables}
        outside[i] |= not read & set(design.probe) <= set(other.formula.covariates)
    return list(dict.fromkeys(term_label(design.terms[i]) for i in np.flatnonzero(outside)))
