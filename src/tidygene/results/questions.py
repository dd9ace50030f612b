"""Resolve what a user asks for, by name, in each stratum's own design."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tidygene.arguments import Names, as_names
from tidygene.data.dataset import Dataset
from tidygene.data.stratum import Unfitted
from tidygene.data.variables import shared_covariate
from tidygene.design import contrast_text, names, nesting
from tidygene.design.contrast_text import Contrasts, Written
from tidygene.design.contrasts import Contrast, contrast_rows, weights_cancel
from tidygene.design.matrix import Design, Samples
from tidygene.design.nesting import Hypothesis
from tidygene.engine.status import Status
from tidygene.errors import ArgumentError, DesignError, FormulaError, LevelError, quote
from tidygene.formula.parse import NO_RESPONSE, Formula, parse
from tidygene.formula.values import missing
from tidygene.parallel import Result
from tidygene.results.protocol import StratumFit

Wanted = dict[str, Callable[[Design], dict[str, Contrast]]]
"""Each request by name, with how to find its labelled contrasts in a design."""


def in_each(
    strata: Sequence[StratumFit | Unfitted], ask: Callable[[StratumFit], Result]
) -> list[Result | None]:
    """Ask each stratum, with None if it is unfitted or cannot answer. If none can, raise why."""
    answers: list[Result | None] = []
    errors = []
    for stratum in strata:
        try:
            answers.append(None if isinstance(stratum, Unfitted) else ask(stratum))
        except DesignError as error:
            answers.append(None)
            errors.append(error)
    if all(answer is None for answer in answers):
        raise errors[0]
    return answers


def in_each_design(
    strata: Sequence[StratumFit | Unfitted], ask: Callable[[Design], Result]
) -> list[Result | None]:
    """Do the same for a question that needs only each stratum's design."""
    return in_each(strata, lambda stratum: ask(stratum.design))


def why_unanswered(stratum: StratumFit | Unfitted) -> Status:
    """Give the status for the null rows of a stratum that has no answer."""
    return Status.NO_DESIGN if isinstance(stratum, Unfitted) else Status.NOT_ESTIMABLE


def resolve(
    strata: Sequence[StratumFit | Unfitted], wanted: Wanted
) -> list[dict[str, Contrast | None]]:
    """Find each stratum's contrasts by label. One that only other strata have is None."""
    resolved: list[dict[str, Contrast | None]] = [{} for _ in strata]
    for find in wanted.values():
        answers = in_each_design(strata, find)
        lacking = dict.fromkeys(next(answer for answer in answers if answer is not None))
        for found, answer in zip(resolved, answers, strict=True):
            found |= answer if answer is not None else {k: found.get(k) for k in lacking}
    return resolved


def coefficients(terms: str | Sequence[str] | None) -> Wanted:
    """Ask for all coefficients, or for those named."""

    def find(name: str | None, design: Design) -> dict[str, Contrast]:
        chosen = (
            range(len(design.labels)) if name is None else names.coefficients_named(design, name)
        )
        return {design.labels[i]: Contrast.of(design.labels[i]) for i in chosen}

    if terms is None:
        return {"": partial(find, None)}
    return {name: partial(find, name) for name in as_names("terms", terms)}


def contrasts(written: Contrasts) -> Wanted:
    """Ask for contrasts, however they are written."""

    def find(name: str, text: Written, design: Design) -> dict[str, Contrast]:
        contrast = contrast_text.read(design, text)
        if _is_zero(design, contrast):
            raise DesignError(
                f"The contrast {quote(name)} is zero whatever the data, so it tests nothing. "
                "Check its labels, and that the formula has the terms that it compares."
            )
        return {name: contrast}

    return {name: partial(find, name, text) for name, text in contrast_text.named(written).items()}


def effects(effect: Contrasts | None) -> Wanted:
    """Ask for whatever `coefficients` or `contrasts` takes, or else for all but the intercept."""
    if effect is None:
        return {"": _all_but_intercept}
    written = contrast_text.named(effect)

    def find(name: str, design: Design) -> dict[str, Contrast]:
        text, as_contrast = written[name], contrasts({name: written[name]})[name]
        if not isinstance(text, str):
            return as_contrast(design)
        try:
            found = coefficients(text)[text](design)
        except DesignError as unknown_term:
            try:
                return as_contrast(design)
            except LevelError:
                if text.isidentifier():  # One word is more likely a misspelt variable than a level.
                    raise unknown_term from None
                raise
        if name == text:
            return found
        # Under a name of the user's, several coefficients still need their labels.
        return {f"{name}: {label}" if len(found) > 1 else name: c for label, c in found.items()}

    return {name: partial(find, name) for name in written}


def _all_but_intercept(design: Design) -> dict[str, Contrast]:
    labels = [label for label, term in zip(design.labels, design.terms, strict=True) if term]
    if not labels:
        raise DesignError(
            f'{quote(design.formula.text)} has only an intercept. To test it, name "Intercept".'
        )
    return {label: Contrast.of(label) for label in labels}


def _is_zero(design: Design, contrast: Contrast) -> bool:
    rows = contrast_rows(design, [contrast], design.probe)
    if not design.gene_specific.any():
        return not rows.any()
    # Its row may vanish for the few genes probed and not for others, so only the weights can tell.
    weights = defaultdict(list)
    for weight, part in contrast.parts:
        weights[part].append(weight)
    return all(weights_cancel(same) for same in weights.values())


class Tested(NamedTuple):
    """The three ways to say what a test is of. With none, it is of each term."""

    reduced: str | None
    drop: Names
    contrasts: Contrasts | None

    def check(self) -> None:
        """Refuse more than one of them."""
        if sum(way is not None for way in self) > 1:
            raise ArgumentError("Give only one of a reduced formula, drop= and contrasts=.")


def hypotheses(dataset: Dataset, tested: Tested, stratum: StratumFit) -> list[Hypothesis]:
    """Find the pairs of nested models that a test compares."""
    design = stratum.design
    if tested.drop is not None:
        return [nesting.dropping(design, as_names("drop", tested.drop))]
    if tested.contrasts is not None:
        found = {name: find(design)[name] for name, find in contrasts(tested.contrasts).items()}
        return [nesting.all_zero(design, found)]
    if tested.reduced is not None:
        return [nesting.against(design, reduced_design(dataset, stratum, tested.reduced))]
    return nesting.each_term(design)


def reduced_design(dataset: Dataset, stratum: StratumFit, text: str) -> Design:
    """The design of a reduced formula, on the stratum's samples."""
    full, table = stratum.design, stratum.data.samples
    if not isinstance(text, str) or "~" not in text:
        raise ArgumentError(
            f'The reduced model is a formula, such as "~ age", not {text!r}. '
            "To test a term or a variable, pass it as drop=; to test contrasts, as contrasts=."
        )
    formula = parse(text, full.formula.functions, needs_response=False, allows_random=True)
    if formula.response not in (NO_RESPONSE, full.formula.response):
        raise FormulaError(f"{quote(text)} has another response than the full model. Leave it out.")
    if formula.offsets and set(formula.offsets) != set(full.formula.offsets):
        raise FormulaError(f"{quote(text)} has another offset than the full model. Leave it out.")
    if formula.random and set(formula.random) != set(full.formula.random):
        raise FormulaError(
            f"{quote(text)} has other random terms than the full model. Tests are of fixed terms, "
            "and keep the random ones, so leave those out."
        )
    formula, shared = formula.fixed_part(), dict(full.shared)
    for name in formula.covariates:
        if name in full.probe:
            _check_same_kind(dataset, full, formula, name)
        elif name not in shared or name in full.formula.discrete - formula.discrete:
            # A variable that the full model lacks may yet be nested in it, as age is in stage.
            found = dataset.look_up(stratum.data, table, [name])
            column = None if found is None else found.to_series().alias(name)
            variable = (
                None if column is None else shared_covariate(column, name in formula.discrete)
            )
            if variable is None or missing(variable).any():
                raise nesting.not_nested(full.formula, [name])
            shared[name] = variable
    samples = Samples(full.samples, shared, full.probe, stratum.passes.specific_variables)
    return full.rebuilt(formula, samples)


def _check_same_kind(dataset: Dataset, full: Design, reduced: Formula, name: str) -> None:
    """A gene's own variable is read once, so after ``C(copies)`` a bare ``copies`` is no slope."""
    bare = any(atom.function is None and atom.variables == (name,) for atom in reduced.atoms)
    if (
        bare
        and name in full.formula.discrete
        and dataset.source.collect_schema()[name].is_numeric()
    ):
        raise FormulaError(
            f"{quote(name)} differs between genes, and the full model reads it as a factor. "
            f"In the reduced model write as.numeric({name}) for a slope, or C({name})."
        )
