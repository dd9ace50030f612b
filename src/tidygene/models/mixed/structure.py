"""A formula's random terms on the samples of one stratum: their columns, names and checks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tidygene.design.matrix import Design, Samples
from tidygene.engine.arrays import IntArray
from tidygene.engine.random_effects.design import GroupedColumns
from tidygene.engine.random_effects.equations import cross_products
from tidygene.engine.random_effects.likelihood import parameters
from tidygene.engine.solver import factorize
from tidygene.errors import DesignError, LevelError, counted, quote
from tidygene.formula.functions import as_factor
from tidygene.formula.parse import term_label
from tidygene.formula.random_terms import RandomTerm
from tidygene.formula.values import Variables
from tidygene.models.mixed.estimation import StandardEffects, identifiable

MOST_PARAMETERS = 30
MOST_DENSE_EFFECTS = 1_000


class Component(NamedTuple):
    """One effect that varies between the levels of a grouping."""

    label: str
    """The grouping, such as ``donor``, or for a slope ``donor: hours``."""
    term: RandomTerm
    variables: frozenset[str]
    """The columns that the effect and its grouping read."""
    correlated_with: int | None
    """For each but the first of some correlated effects, the position of that first one."""


@dataclass(frozen=True)
class RandomStructure:
    """The random terms, each with the design that codes the effects on the left of its bar."""

    terms: tuple[tuple[RandomTerm, Design], ...]

    @classmethod
    def build(cls, fixed: Design, samples: Samples) -> "RandomStructure":
        """Code the random terms of the formula that has these fixed effects."""
        terms = []
        for term in fixed.formula.random:
            formula = fixed.formula.with_terms(list(term.effects))
            try:
                terms.append((term, Design.build(formula, samples, drops=False)))
            except LevelError as error:
                raise DesignError(f"In {term.label}: {error}") from None
        structure = cls(tuple(terms))
        if (count := structure.parameter_count()) > MOST_PARAMETERS:
            raise DesignError(
                f"The random terms have {count:,} variances and covariances; the limit is "
                f"{MOST_PARAMETERS}. For a factor with many levels, write (1 | donor/factor) in "
                "place of (factor | donor)."
            )
        return structure

    def parameter_count(self) -> int:
        """Count the variances and covariances, apart from the residual variance."""
        sizes = [(len(design.labels), term.correlated) for term, design in self.terms]
        return sum(k * (k + 1) // 2 if correlated else k for k, correlated in sizes)

    def components(self) -> list[Component]:
        """Name the effects, in the order of their columns."""
        found: list[Component] = []
        for term, design in self.terms:
            grouping, first = term_label(term.grouping), len(found)
            for effect, label in zip(design.terms, design.labels, strict=True):
                partner = first if term.correlated and len(found) > first else None
                name = f"{grouping}: {label}" if effect else grouping
                read = frozenset(v for atom in (*effect, *term.grouping) for v in atom.variables)
                found.append(Component(name, term, read, partner))
        return found

    def columns(self, gene_specific: Variables) -> list[GroupedColumns]:
        """Evaluate the terms for the genes that have these variables."""
        found = []
        for term, design in self.terms:
            levels = _levels(term, design, gene_specific)
            values = design.rows(design.sample_values(gene_specific), design.samples)
            parts = [values] if term.correlated else np.split(values, len(values))
            found += [GroupedColumns(levels, part) for part in parts]
        return found

    def level_counts(self) -> dict[str, int | None]:
        """Count each grouping's levels. None stands for a grouping that differs between genes."""
        return {
            term_label(term.grouping): (
                None
                if any(map(design.is_gene_specific, term.grouping))
                else len(np.unique(_levels(term, design, {})))
            )
            for term, design in self.terms
        }

    def numbers_per_gene(self, fixed: Design) -> int:
        """Say about how many numbers are in the largest array that a kernel has for each gene."""
        weights, rank = np.ones((fixed.samples, 1)), fixed.shared_basis.rank
        design = StandardEffects.of(self.columns(fixed.probe), weights, rank).design
        if design.dense_width > MOST_DENSE_EFFECTS:
            raise DesignError(
                f"The random terms have {design.dense_width:,} effects beside those of the largest "
                f"grouping and what is nested in it; the limit is {MOST_DENSE_EFFECTS:,}."
            )
        dense = design.dense_width + (rank if design.absorbed else 0)
        return max(design.absorbed, dense) * (dense + design.block_width)

    def check(self, fixed: Design) -> None:
        """Refuse terms whose variances no gene could estimate, even with no value missing."""
        counts = self.level_counts()
        for term, _ in self.terms:
            grouping = term_label(term.grouping)
            if counts[grouping] == 1:
                raise DesignError(
                    f"{quote(grouping)} has only one level, so {term.label} has no variance to "
                    "estimate. Fit these samples without it."
                )
            if counts[grouping] == fixed.samples and () in term.effects:
                raise DesignError(
                    f"Every level of {quote(grouping)} has only one sample, so {term.label} cannot "
                    "be told from the residuals. Remove it, or name the column that repeats."
                )
        if not fixed.probe and fixed.shared_basis.rank < fixed.samples:
            self._check_identifiable(fixed, counts)

    def _check_identifiable(self, fixed: Design, counts: dict[str, int | None]) -> None:
        basis = fixed.shared_basis
        design = StandardEffects.of(
            self.columns({}), np.ones((fixed.samples, 1)), basis.rank
        ).design
        products = cross_products(design, factorize(basis, None))
        known = identifiable(products, np.array([fixed.samples - basis.rank], np.float64))[0]
        if not known.all():
            term = self.components()[parameters(design)[known.argmin()][1]].term
            levels = counted(counts[term_label(term.grouping)] or 0, "level")
            raise DesignError(
                f"With {levels} in {counted(fixed.samples, 'sample')}, {term.label} cannot be told "
                "from the fixed terms, the other random terms and the residuals. It needs more "
                "levels than the fixed terms fit, levels that no other term has, and more samples "
                "in a level than effects. Remove it or simplify it."
            )


def _levels(term: RandomTerm, design: Design, gene_specific: Variables) -> IntArray:
    """Label each sample's level of the grouping, as samples × genes."""
    labels = np.zeros((design.samples, 1), np.int64)
    for atom in term.grouping:
        factor = as_factor(design.value(atom, gene_specific))
        labels = labels * (len(factor.levels) + 1) + factor.codes + 1
    return labels
