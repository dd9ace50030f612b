"""Find the coefficients or terms that a user names."""

import re
from collections.abc import Sequence
from itertools import product

from tidygene.design.matrix import Design
from tidygene.errors import DesignError, quote, suggestion
from tidygene.formula.parse import Term, term_label
from tidygene.formula.syntax import Atom


def unspaced(name: str) -> str:
    """A name without the spaces and the style of quotes that a user may type differently."""
    return "".join(name.replace("`", "").replace("'", '"').split())


def find_label(name: str, labels: Sequence[str]) -> str | None:
    """The label with this name, allowing other spacing where that is unambiguous."""
    if name in labels:
        return name
    matches = [label for label in labels if unspaced(label) == unspaced(name)]
    return matches[0] if len(matches) == 1 else None


def atoms_of(design: Design, name: str) -> list[Atom]:
    """The atoms that read a variable, or else the one with this label."""
    atoms = design.formula.atoms
    readers = [atom for atom in atoms if {name, name.strip("`")} & set(atom.variables)]
    label = find_label(name, [atom.label for atom in atoms])
    return readers or [atom for atom in atoms if atom.label == label]


def find_term(design: Design, name: str) -> Term | None:
    """The term with this label, with its parts in any order."""
    terms = {term_label(term): term for term in design.formula.terms}
    label = find_label(name, list(terms))
    if label is not None:
        return terms[label]
    parts = re.split("(?<!:):(?!:)", unspaced(name))  # not at the :: of splines::ns
    for term in terms.values():
        # A variable's name may stand for its atom, as batch does in C(batch):group.
        names = [{unspaced(atom.label), *map(unspaced, atom.variables[:1])} for atom in term]
        if len(parts) == len(term) > 1 and any(
            set(choice) == set(parts) for choice in product(*names)
        ):
            return term
    return None


def unknown(design: Design, name: str) -> DesignError:
    """The error for a name that the model does not have."""
    formula = design.formula.fixed_part()
    for term in design.formula.random:
        variables = [variable for atom in term.atoms for variable in atom.variables]
        if name not in formula.covariates and find_label(name, [term.label, *variables]):
            return DesignError(
                f"{quote(name)} is only in the random part of the model, and estimates and tests "
                "are of fixed terms. For the size of a random term, use variance_components()."
            )
    known = [*formula.covariates, *map(term_label, formula.terms), *design.labels]
    return DesignError(
        f"The model has no coefficient, term or variable {quote(name)}. {suggestion(name, known)}"
    )


def coefficients_named(design: Design, name: str) -> list[int]:
    """The coefficient with this label, or those of this term or variable."""
    label = find_label(name, design.labels)
    if label is not None:
        return [design.labels.index(label)]
    term, atoms = find_term(design, name), set(atoms_of(design, name))
    involved = [other for other in design.formula.terms if atoms & set(other)]
    terms = [term] if term is not None else [t for t in involved if len(t) == 1] or involved
    if not terms:
        raise unknown(design, name)
    return [i for i, other in enumerate(design.terms) if other in terms]
