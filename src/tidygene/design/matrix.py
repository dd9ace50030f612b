"""A formula's design matrix for the samples of one stratum."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import chain, product
from math import prod

import numpy as np

from tidygene.design import algebra
from tidygene.design.coding import Coding
from tidygene.design.labels import Labelling, Piece
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.basis import Basis, build_basis
from tidygene.engine.groups import Groups
from tidygene.errors import DesignError, FormulaError, listing, quote
from tidygene.formula.evaluate import check_finite, evaluate
from tidygene.formula.parse import Formula, Term, term_label
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Factor, Value, Variables, array_of

MOST_COEFFICIENTS = 2_000
MOST_ENTRIES = 20_000_000
_WORTH_ABSORBING = 8


def stacked(blocks: Sequence[FloatArray]) -> FloatArray:
    """Join arrays along their first axis, repeating those that all genes or rows share."""
    shape = np.broadcast_shapes(*(block.shape[1:] for block in blocks))
    return np.concatenate([np.broadcast_to(block, (len(block), *shape)) for block in blocks])


@dataclass(frozen=True)
class AtomValues:
    """What an atom contributes to some rows of a design: a value each, or an average of several."""

    value: Value
    """With ``averaged`` consecutive values for each row, or for all the rows alike."""
    averaged: int = 1
    included: BoolArray | None = None
    """Which of those enter each gene's average: values × genes. None if all do."""

    def columns(self, coding: Coding, reduced: bool) -> FloatArray:
        """Code the values, and then average them: columns × rows × genes."""
        coded = coding.columns(self.value, reduced)
        if self.averaged == 1:
            return coded
        included = np.ones((self.averaged, 1)) if self.included is None else self.included
        runs = coded.reshape(len(coded), -1, self.averaged, coded.shape[2])
        means: FloatArray = (runs * included).sum(axis=2) / np.maximum(included.sum(axis=0), 1)
        return means


@dataclass(frozen=True)
class Samples:
    """The samples of one stratum, as the variables that a design is built on."""

    count: int
    shared: Variables
    """The variables that are the same for every gene."""
    probe: Variables
    """The gene-specific variables of a few genes, enough to tell their types and shapes."""
    scan: Callable[[], Iterable[Variables]]
    """Reads the gene-specific variables of all genes, a part at a time."""


@dataclass(frozen=True)
class Design:
    """A formula's coefficients, and how to build their columns for any batch of genes."""

    formula: Formula
    samples: int
    shared: Variables
    probe: Variables
    codings: Mapping[Atom, Coding]
    drops: bool
    """Whether aliased columns are dropped, as in R."""
    without: frozenset[str] = frozenset()
    """Labels of coefficients that are held at zero."""
    labelling: Labelling = field(default_factory=Labelling)

    @classmethod
    def build(cls, formula: Formula, samples: Samples, drops: bool) -> "Design":
        """Learn each atom's coding, and check that the design is within the limits."""
        return cls(formula, samples.count, {}, {}, {}, drops).rebuilt(formula, samples)

    def rebuilt(self, formula: Formula, samples: Samples) -> "Design":
        """A design with these settings, for any formula on the same samples."""
        design = replace(self, formula=formula, shared=samples.shared, probe=samples.probe)
        codings = {}
        for atom in formula.atoms:
            values: Iterable[Value] = [value := design.value(atom, samples.probe)]
            if isinstance(value, Factor) and design.is_gene_specific(atom):
                values = (design.value(atom, gene_specific) for gene_specific in samples.scan())
            codings[atom] = design.learn_coding(atom, values)
        design = replace(design, codings=codings)
        design._check_size()
        repeated = [label for label, count in Counter(design.labels).items() if count > 1]
        if repeated:
            raise FormulaError(f"Two coefficients would be called {listing(repeated)}. Rename one.")
        return design

    def learn_coding(self, atom: Atom, values: Iterable[Value]) -> Coding:
        """Code an atom by the levels that the samples have."""
        return Coding.learn(atom, values)

    def _check_size(self) -> None:
        """Count the coefficients without formulaic, whose work grows with the design."""
        sizes: Counter[Term] = Counter()
        spanned: set[frozenset[Atom]] = set()
        for term in self.formula.terms:
            # A term spans its numbers times every choice of its factors, each less its baseline.
            options = [[(a,), ()] if self.codings[a].levels else [(a,)] for a in term]
            new = {frozenset(chain(*choice)) for choice in product(*options)} - spanned
            sizes[term] = sum(prod(self.codings[a].size(True) for a in atoms) for atoms in new)
            spanned |= new
        width = sizes.total()
        if width > MOST_COEFFICIENTS or width * self.samples > MOST_ENTRIES:
            widest = max(sizes, key=lambda term: sizes[term])
            raise DesignError(
                f"The design is too large: {self.samples:,} samples by {width:,} coefficients, "
                f"{sizes[widest]:,} of them from {quote(term_label(widest))}. The limit is "
                f"{MOST_COEFFICIENTS:,} coefficients and {MOST_ENTRIES:,} cells. "
                "Use fewer levels or interactions; a column of genes belongs in by=."
            )

    def is_gene_specific(self, atom: Atom) -> bool:
        """Whether the atom differs between genes."""
        return any(name not in self.shared for name in atom.variables)

    def value(self, atom: Atom, gene_specific: Variables) -> Value:
        """An atom's value in each sample, for the genes that have these variables."""
        variables = {**gene_specific, **self.shared}
        value = evaluate(atom, variables, self.formula.functions)
        check_finite(atom, value, variables)
        return value

    @cached_property
    def pieces(self) -> list[tuple[Term, Piece]]:
        """The products of atoms that give each term's columns."""
        atoms, terms = self.formula.atoms, self.formula.terms
        codings = [self.codings[atom] for atom in atoms]
        structure = algebra.pieces(
            tuple(tuple(map(atoms.index, term)) for term in terms),
            tuple(bool(coding.levels) for coding in codings),
        )
        return [
            (term, tuple((codings[i], reduced) for i, reduced in piece))
            for term, pieces in zip(terms, structure, strict=True)
            for piece in pieces
        ]

    @cached_property
    def _coefficients(self) -> list[tuple[Term, str]]:
        return [
            (term, name) for term, piece in self.pieces for name in self.labelling.labels(piece)
        ]

    @cached_property
    def labels(self) -> list[str]:
        """The label of each coefficient."""
        return [label for _, label in self._coefficients]

    @cached_property
    def terms(self) -> list[Term]:
        """The term of each coefficient."""
        return [term for term, _ in self._coefficients]

    @cached_property
    def gene_specific(self) -> BoolArray:
        """Which coefficients have columns that differ between genes."""
        differs = {term: any(map(self.is_gene_specific, term)) for term in self.formula.terms}
        return np.array([differs[term] for term in self.terms], bool)

    @cached_property
    def is_free(self) -> BoolArray:
        """Which coefficients are not held at zero."""
        return np.array([label not in self.without for label in self.labels], bool)

    def rows(
        self, values: Mapping[Atom, AtomValues], count: int, gene_specific: bool | None = None
    ) -> FloatArray:
        """Build ``count`` rows from the atoms' values: coefficients × rows × genes, or × 1.

        With ``gene_specific``, give only the columns that differ between genes, or only the others.
        """
        blocks = []
        for term, piece in self.pieces:
            if gene_specific in (None, any(map(self.is_gene_specific, term))):
                parts = [values[coding.atom].columns(coding, reduced) for coding, reduced in piece]
                block = reduce(_interaction, parts) if parts else np.ones((1, 1, 1))
                blocks.append(np.broadcast_to(block, (len(block), count, block.shape[2])))
        return stacked(blocks)

    def sample_values(self, gene_specific: Variables) -> dict[Atom, AtomValues]:
        """Every atom's value in each sample, for the genes that have these variables."""
        return {atom: AtomValues(self.value(atom, gene_specific)) for atom in self.codings}

    @cached_property
    def matrix(self) -> FloatArray:
        """The design matrix, coefficients × samples, with zeros for the gene-specific columns."""
        matrix = np.zeros((len(self.labels), self.samples))
        if not self.gene_specific.all():
            columns = self.rows(self.sample_values(self.probe), self.samples, gene_specific=False)
            matrix[~self.gene_specific] = columns[:, :, 0]
        matrix[~self.is_free] = 0
        return matrix

    def specific_columns(self, gene_specific: Variables) -> FloatArray:
        """The columns that differ between genes: columns × samples × genes."""
        columns = self.rows(self.sample_values(gene_specific), self.samples, gene_specific=True)
        columns[~self.is_free[self.gene_specific]] = 0
        return columns

    @cached_property
    def shared_basis(self) -> Basis:
        """The solver's basis, before the gene-specific columns are filled in."""
        groups = self._largest_factor()
        return build_basis(self.matrix, self.gene_specific, groups, self.drops)

    def basis(self, gene_specific: Variables) -> Basis:
        """The solver's basis for the genes that have these variables."""
        if not self.gene_specific.any():
            return self.shared_basis
        return self.shared_basis.with_specific_columns(self.specific_columns(gene_specific))

    def _largest_factor(self) -> Groups | None:
        """The finest grouping that a term of factors makes, whose means the solver can absorb."""
        if self.without:  # A coefficient that is held at zero may be one of those means.
            return None
        groupings = []
        for term in self.formula.terms:
            sizes = [0 if self.is_gene_specific(a) else len(self.codings[a].levels) for a in term]
            if prod(sizes) >= _WORTH_ABSORBING:
                codes = np.hstack([array_of(self.value(atom, {})) for atom in term])
                groupings.append(Groups.of(np.unique(codes, axis=0, return_inverse=True)[1]))
        return max(groupings, key=len, default=None)

    def spelling_out(self, atoms: Iterable[Atom]) -> "Design":
        """The same design, with labels that name the baselines of these factors."""
        factors, pieces = {a: self.codings[a] for a in atoms}, [piece for _, piece in self.pieces]
        return replace(self, labelling=Labelling.spelling_out(factors, pieces))

    def with_terms(self, terms: list[Term]) -> "Design":
        """The design of another choice of terms, coded afresh."""
        if len(terms) == len(self.formula.terms) and set(terms) == set(self.formula.terms):
            return self
        formula = self.formula.with_terms(sorted(terms, key=len))
        return replace(self, formula=formula, codings={a: self.codings[a] for a in formula.atoms})

    def dependencies(self) -> list[str]:
        """Write each confounded column as an equation in the other columns."""
        basis, equations = self.shared_basis, []
        for column, vector in zip(basis.aliased, basis.null.T, strict=True):
            others = np.flatnonzero(abs(vector) * basis.norms > 1e-7 * basis.norms[column])[:-1]
            parts = [
                f"{'-' if vector[i] > 0 else '+'} {abs(vector[i]):.4g} * {self.labels[i]}"
                for i in others[:6]
            ]
            right = " ".join(parts).replace(" 1 * ", " ").removeprefix("+ ")
            more = " ..." if len(others) > 6 else ""
            equations.append(f"{self.labels[column]} = {right or '0 in every sample'}{more}")
        return equations


def _interaction(left: FloatArray, right: FloatArray) -> FloatArray:
    """Multiply each column on the left by each on the right. The left varies fastest, as in R."""
    return np.concatenate(right[:, None] * left)
