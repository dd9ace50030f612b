"""Questions that compare nested models."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from tidygene.design import nesting
from tidygene.design.nesting import Hypothesis
from tidygene.errors import SameModelError
from tidygene.expr.checks import Cautions
from tidygene.expr.design import GroupDesign
from tidygene.expr.estimates import WrittenContrasts, coefficients_if_any, in_labels
from tidygene.expr.questions import Question
from tidygene.formula.parse import Formula, Term, parse, source_of, term_label
from tidygene.formula.syntax import Atom
from tidygene.results import questions, tables
from tidygene.results.fit import Fit
from tidygene.results.inference import Test, liberal_chi_square


@dataclass(frozen=True)
class Tests(Question):
    """The comparison of nested models."""

    test: Test
    reduced: str | None
    drop: list[str]

    def formulas(self, model: Formula) -> list[Formula]:
        if not isinstance(self.reduced, str) or "~" not in self.reduced:
            return [model]
        return [
            model,
            parse(self.reduced, model.functions, needs_response=False, allows_random=True),
        ]

    def named_factors(self, atoms: list[Atom]) -> list[Atom]:
        return in_labels(self.drop, atoms)

    def hypotheses(self, fit: Fit[Any], cautions: Cautions) -> list[Hypothesis]:
        """Find the pairs of models to compare."""
        (stratum,) = fit._fitted
        if self.drop:
            return [_dropping(stratum.design, self.drop, cautions)]
        if self.reduced is None:
            return nesting.each_term(stratum.design)
        reduced = questions.reduced_design(fit._dataset, stratum, self.reduced)
        assert isinstance(reduced, GroupDesign)
        return [_against(stratum.design, reduced)]

    def table(self, fit: Fit[Any], cautions: Cautions) -> pl.DataFrame:
        (stratum,), hypotheses = fit._fitted, self.hypotheses(fit, cautions)
        if self.test != "anova" and stratum.is_small_for_chi_square(hypotheses):
            cautions["liberal"] = liberal_chi_square(self.test)
        columns = stratum.carried() | stratum.tests(hypotheses, self.test)
        return tables.gene_table(stratum.data, [each.label for each in hypotheses], columns)


@dataclass(frozen=True)
class TestOfContrasts(Tests):
    """The test that several contrasts are all zero. It is null if a group lacks a level of any."""

    contrasts: WrittenContrasts

    def needs_same_rows(self, formula: Formula, rows: pl.DataFrame, drops: bool) -> bool:
        return self.contrasts.needs_same_rows(formula, rows, drops)

    def averaged_factors(self, design: GroupDesign) -> list[Atom]:
        # Beside other groups, a level that one lacks would lower its df and not make it null.
        rows = self.contrasts.rows(design, {}).values()
        parts = [part for row in rows if row.contrast for _, part in row.contrast.parts]
        named = in_labels([part for part in parts if isinstance(part, str)], design.open_factors)
        fixed = {name for part in parts if not isinstance(part, str) for name, _ in part}
        named += [atom for atom in design.open_factors if fixed & {atom.label, *atom.variables}]
        return [*named, *self.contrasts.averaged_factors(design)]

    def hypotheses(self, fit: Fit[Any], cautions: Cautions) -> list[Hypothesis]:
        design = fit._fitted[0].design
        rows = self.contrasts.rows(design, cautions)
        found = {name: row.contrast for name, row in rows.items() if row.contrast}
        if len(found) == len(rows):
            with contextlib.suppress(SameModelError):
                return [nesting.all_zero(design, found)]
        return [Hypothesis(", ".join(rows), design, design)]


def _dropping(design: GroupDesign, dropped: list[str], cautions: Cautions) -> Hypothesis:
    """Drop terms or coefficients. Groups with nothing to drop get a test with no df."""
    found = {name: coefficients_if_any(design, name, cautions) for name in dropped}
    if all(chosen for name, chosen in found.items() if "[" in name):
        try:
            return nesting.dropping(design, dropped)
        except SameModelError as error:
            cautions["same model"] = f"Some groups get a null test. In one: {error}"
    return Hypothesis(" + ".join(dropped), design, design)


def _against(design: GroupDesign, reduced: GroupDesign) -> Hypothesis:
    """Make the test of a reduced formula, labelled from the two formulas and not from the rows."""
    full_terms, kept = dict(_spans(design)), dict(_spans(reduced))
    if any(all(is_factor for _, is_factor in span) for span in kept):
        kept[frozenset()] = ()  # a mean for each level spans the intercept
    lost = [term_label(term) for span, term in full_terms.items() if span not in kept]
    if not lost:
        return nesting.against(design, reduced)  # which says why the formulas are no test
    if not dict(_spans(reduced)).keys() <= full_terms.keys():
        with contextlib.suppress(SameModelError):
            nesting.against(design.with_sample_levels(), reduced.with_sample_levels())
    return Hypothesis(" + ".join(lost), design, reduced)


def _spans(design: GroupDesign) -> Iterator[tuple[frozenset[Any], Term]]:
    """Give each term, after a key that is the same for ``C(dose)`` and ``factor(dose)``."""
    for term in design.formula.terms:
        parts = ((source_of(a) or a, bool(design.codings[a].levels)) for a in term)
        yield frozenset(parts), term
