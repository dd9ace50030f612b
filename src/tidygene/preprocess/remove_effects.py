"""Subtract nuisance terms from the response, for plotting."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import polars as pl

from tidygene.arguments import Names, as_names
from tidygene.data.convert import Table
from tidygene.data.roles import list_keys
from tidygene.data.scales import looks_unlogged, warn_of_unlogged
from tidygene.design import names
from tidygene.design.coding import Coding
from tidygene.design.matrix import Design, stacked
from tidygene.engine.arrays import BoolArray, FloatArray
from tidygene.errors import DesignError, counted, listing, quote, suggestion, warn
from tidygene.execution import rows
from tidygene.execution.batches import GeneBatch
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Functions, parse
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Variables
from tidygene.models import cautions
from tidygene.models.analysis import Analysis
from tidygene.models.linear import least_squares
from tidygene.models.linear.kernels import LinearModel
from tidygene.parallel import working


@working("remove_effects")
def remove_effects(
    data: Table,
    formula: str,
    remove: str | Sequence[str],
    *,
    by: Names = None,
    sample: Names = None,
    within: Names = None,
    weights: str | None = None,
    functions: Functions | None = None,
) -> pl.DataFrame:
    """The rows, with the fitted effect of some variables subtracted from the response.

    For plots and clustering; to test, keep the variables in the model instead. The other terms and
    each gene's mean are kept. The response is null for a gene whose missing values confound the
    two. A transformed response, such as ``log2(count + 1)``, becomes a new column of that name.

    Examples:
        >>> import tidygene as tg
        >>> data, formula = tg.datasets.leukemia(), "expression ~ lineage + sex"
        >>> clean = tg.remove_effects(data, formula, remove="sex", by="gene", sample="sample")
    """
    removed = as_names("remove", remove)
    analysis = Analysis.read(data, parse(formula, functions), by, sample, within, weights=weights)
    cautions.of_repeats(analysis.dataset)
    response = analysis.formula.response
    assert response is not None
    if response.label not in response.variables:
        analysis.dataset.check_unused([response.label])

    lost: list[pl.DataFrame] = []
    unlogged: list[bool] = []

    def job(passes: Passes, design: Design) -> rows.RowJob:
        atoms = _atoms(design, removed)
        kernel = partial(_adjusted, design, atoms, response.label)
        nuisance = _nuisance(design, atoms, design.probe)
        if np.isnan(design.shared_basis.translate(nuisance - nuisance.mean(axis=0))).any():
            raise DesignError(
                f"{listing(removed)} is confounded with the terms to keep, so removing it would "
                f"remove them too: {'; '.join(design.dependencies()[:3])}."
            )
        lost.append(passes.data.genes.filter(passes.map(partial(_loses_values, kernel))))
        mean, sigma, smallest = passes.map(_mean_sigma_smallest)
        unlogged.append(looks_unlogged(mean, sigma) and not (smallest < 0).any())
        return passes, kernel, []

    frame, adjusted = rows.beside_input(
        analysis.dataset, analysis.each_stratum(job), [response.label]
    )
    if (genes := pl.concat(lost)).height:
        warn(
            f"Missing values confound {listing(removed)} with the other terms for "
            f"{counted(genes.height, 'gene')}, whose response is now null: {list_keys(genes)}."
        )
    if any(unlogged):
        warn_of_unlogged("Subtracting an effect from such values can make them negative.")
    return frame.with_columns(adjusted.to_series())


def _mean_sigma_smallest(batch: GeneBatch) -> tuple[FloatArray, FloatArray, FloatArray]:
    nobs = (~np.isnan(batch.y)).sum(axis=0)
    mean = np.nansum(batch.y, axis=0) / nobs
    sigma = np.sqrt(np.nansum((batch.y - mean) ** 2, axis=0) / nobs)
    return mean, sigma, np.fmin.reduce(batch.y, axis=0)


def _loses_values(
    kernel: Callable[[GeneBatch], dict[str, FloatArray]], batch: GeneBatch
) -> BoolArray:
    (adjusted,) = kernel(batch).values()
    lost: BoolArray = (np.isnan(adjusted) & ~np.isnan(batch.y)).sum(axis=0) > 0
    return lost


def _atoms(design: Design, removed: list[str]) -> frozenset[Atom]:
    atoms: set[Atom] = set()
    for name in removed:
        term = names.find_term(design, name) or ()
        found = names.atoms_of(design, name) or (term if len(term) == 1 else ())
        if not found:
            raise DesignError(
                f"{quote(name)} is not a variable of the formula. "
                f"{suggestion(name, design.formula.covariates)}"
            )
        atoms.update(found)
    return frozenset(atoms)


def _nuisance(
    design: Design,
    removed: frozenset[Atom],
    gene_specific: Variables,
    seen: BoolArray | None = None,
) -> FloatArray:
    """Samples × coefficients × genes: the design, less itself with the removed atoms averaged.

    An atom that differs between genes is averaged over the samples where each is ``seen``.
    """
    values = {atom: design.value(atom, gene_specific) for atom in design.codings}

    def columns(flattened: frozenset[Atom], coding: Coding, reduced: bool) -> FloatArray:
        coded = coding.columns(values[coding.atom], reduced)
        if coding.atom not in flattened:
            return coded
        share = np.ones(coded.shape[1:])
        if seen is not None and design.is_gene_specific(coding.atom):
            share *= seen
        total = (coded * share).sum(axis=1, keepdims=True)
        return np.broadcast_to(total / np.maximum(share.sum(axis=0), 1), coded.shape)

    whole, flat = (
        design.multiply(partial(columns, a), design.samples) for a in (frozenset(), removed)
    )
    return stacked([a - b for a, b in zip(whole, flat, strict=True)]).transpose(1, 0, 2)


def _adjusted(
    design: Design, removed: frozenset[Atom], label: str, batch: GeneBatch
) -> dict[str, FloatArray]:
    data = LinearModel(design).observe(batch)
    fit = least_squares.least_squares(design.basis(batch.gene_specific), data)
    nuisance = _nuisance(design, removed, batch.gene_specific, batch.observed)
    return {label: batch.y - least_squares.centred_effect(fit, data, nuisance)}
