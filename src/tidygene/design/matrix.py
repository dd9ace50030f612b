"""A formula's design matrix for the samples of one stratum."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, product
from math import prod

import numpy as np

from tidygene.design import algebra
from tidygene.design.coding import Coding
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.engine.basis import Basis, build_basis
from tidygene.engine.groups import Groups
from tidygene.errors import DesignError, FormulaError, listing, quote
from tidygene.formula.evaluate import check_finite, evaluate
from tidygene.formula.parse import Formula, Term, term_label
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Factor, Value, Variables

MOST_COEFFICIENTS = 2_000
MOST_CELLS = 20_000_000
_WORTH_ABSORBING = 8

Piece = tuple[tuple[Coding, bool], ...]
"""A product of coded atoms, each with whether its baseline is left out."""


def stacked(pieces: Sequence[FloatArray]) -> FloatArray:
    """Pieces' columns as one array, where some may be shared by genes and others not."""
    genes = max(piece.shape[-1] for piece in pieces)
    return np.concatenate([np.broadcast_to(piece, (*piece.shape[:-1], genes)) for piece in pieces])


@dataclass(frozen=True)
class Samples:
    """What a design is built on."""

    count: int
    shared: Variables
    """The variables that are the same for every gene."""
    probe: Variables
    """The others, for a few genes."""
    scan: Callable[[], Iterable[Variables]]
    """The others, for all genes, a part at a time."""


@dataclass(frozen=True)
class Design:
    """Coefficients, and how to build their columns for any block of genes."""

    formula: Formula
    samples: int
    shared: Variables
    probe: Variables
    codings: Mapping[Atom, Coding]
    drops: bool
    """Whether aliased columns are dropped, as in R."""
    absorbs: bool = True
    without: frozenset[str] = frozenset()
    """Labels of coefficients that are held at zero."""

    @classmethod
    def build(cls, formula: Formula, samples: Samples, drops: bool, absorbs: bool) -> "Design":
        """Learn each atom's coding, and check that the design is within the limits."""
        return cls(formula, samples.count, {}, {}, {}, drops, absorbs).rebuilt(formula, samples)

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
        if width > MOST_COEFFICIENTS or width * self.samples > MOST_CELLS:
            widest = max(sizes, key=lambda term: sizes[term])
            raise DesignError(
                f"The design is too large: {self.samples:,} samples by {width:,} coefficients, "
                f"{sizes[widest]:,} of them from {quote(term_label(widest))}. The limit is "
                f"{MOST_COEFFICIENTS:,} coefficients and {MOST_CELLS:,} cells. "
                "Use fewer levels or interactions; a column of genes belongs in by=."
            )

    def is_gene_specific(self, atom: Atom) -> bool:
        """Whether the atom differs between genes."""
        return any(name not in self.shared for name in atom.variables)

    def value(self, atom: Atom, gene_specific: Variables) -> Value:
        """An atom's value for the genes that have these variables of their own."""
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
            (term, ":".join(reversed(names)) or "Intercept")
            for term, piece in self.pieces
            for names in product(*(coding.labels(reduced) for coding, reduced in reversed(piece)))
        ]

    @cached_property
    def labels(self) -> list[str]:
        """Of the coefficients."""
        return [label for _, label in self._coefficients]

    @cached_property
    def terms(self) -> list[Term]:
        """The term of each coefficient."""
        return [term for term, _ in self._coefficients]

    @cached_property
    def gene_specific(self) -> BoolArray:
        """The columns that differ between genes."""
        gene_specific = {term: any(map(self.is_gene_specific, term)) for term in self.formula.terms}
        return np.array([gene_specific[term] for term in self.terms], bool)

    def multiply(
        self,
        columns: Callable[[Coding, bool], FloatArray],
        rows: int,
        gene_specific: bool | None = None,
    ) -> Iterator[FloatArray]:
        """Each piece's columns, from those of its atoms. ``own`` picks one kind of piece."""
        for term, piece in self.pieces:
            if gene_specific is None or gene_specific == any(map(self.is_gene_specific, term)):
                result = np.ones((1, rows, 1))
                for i, (coding, reduced) in enumerate(piece):
                    part = columns(coding, reduced)
                    result = np.concatenate(part[:, None] * result) if i else part
                yield result

    def _columns(self, variables: Variables, gene_specific: bool) -> list[FloatArray]:
        values = {
            a: self.value(a, variables)
            for a in self.codings
            if gene_specific or not self.is_gene_specific(a)
        }
        return list(
            self.multiply(lambda c, r: c.columns(values[c.atom], r), self.samples, gene_specific)
        )

    @cached_property
    def matrix(self) -> FloatArray:
        """Coefficients × samples, with zeros for the genes' own columns."""
        matrix = np.zeros((len(self.labels), self.samples))
        if not self.gene_specific.all():
            matrix[~self.gene_specific] = np.concatenate(self._columns({}, gene_specific=False))[
                :, :, 0
            ]
        matrix[[label in self.without for label in self.labels]] = 0
        return matrix

    def specific_columns(self, gene_specific: Variables) -> FloatArray:
        """The columns that differ between genes: columns × samples × genes."""
        columns = stacked(self._columns(gene_specific, gene_specific=True))
        columns[np.array([label in self.without for label in self.labels])[self.gene_specific]] = 0
        return columns

    @cached_property
    def shared_basis(self) -> Basis:
        """The basis, before any gene's own columns are filled in."""
        groups = self._largest_factor() if self.absorbs else None
        return build_basis(self.matrix, self.gene_specific, groups, self.drops)

    def basis(self, gene_specific: Variables) -> Basis:
        """The basis for the genes that have these variables of their own."""
        basis = self.shared_basis
        return (
            basis.with_specific_columns(self.specific_columns(gene_specific))
            if self.gene_specific.any()
            else basis
        )

    def _largest_factor(self) -> Groups | None:
        """The finest grouping that a term of factors makes, which the coding always spans."""
        best = None
        for term in self.formula.terms if not self.without else ():
            if term and all(self.codings[a].levels and not self.is_gene_specific(a) for a in term):
                if prod(len(self.codings[atom].levels) for atom in term) < _WORTH_ABSORBING:
                    continue
                cells = np.zeros(self.samples, np.int64)
                for atom in term:
                    factor = self.value(atom, {})
                    assert isinstance(factor, Factor)
                    cells = cells * len(factor.levels) + factor.codes[:, 0]
                groups = Groups.of(cells)
                best = groups if best is None or len(groups) > len(best) else best
        return best

    def with_terms(self, terms: list[Term]) -> "Design":
        """The design of another choice of terms, coded afresh."""
        if len(terms) == len(self.formula.terms) and set(terms) == set(self.formula.terms):
            return self
        formula = self.formula.with_terms(sorted(terms, key=len))
        return replace(self, formula=formula, codings={a: self.codings[a] for a in formula.atoms})

    def dependencies(self) -> list[str]:
        """Each confounded column, as an equation."""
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
