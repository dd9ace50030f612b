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
from tidygene.design.matrix import AtomValues, Design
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
from tidygene.models.linear.kernels import LinearModel
from tidygene.models.linear.least_squares import LeastSquares, centred_effect, least_squares
from tidygene.models.mixed.fitting import with_random_terms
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
    sheet: Table | None = None,
    weights: str | None = None,
    functions: Functions | None = None,
) -> pl.DataFrame:
    """The rows, with the fitted effect of some variables subtracted from the response.

    For plots and clustering; to test, keep the variables in the model instead. The other terms and
    each gene's mean are kept. The response is null for a gene whose missing values confound the
    two. A transformed response, such as ``log2(count + 1)``, becomes a new column of that name.
    To remove a random term's grouping, such as ``batch`` in ``(1 | batch)``, is to subtract each
    level's predicted effect, which is shrunken where the level has few samples.

    Examples:
        >>> import tidygene as tg
        >>> data, formula = tg.datasets.leukemia(), "expression ~ lineage + sex"
        >>> clean = tg.remove_effects(data, formula, remove="sex", by="gene", sample="sample")
    """
    removed = as_names("remove", remove)
    analysis = Analysis.read(
        data,
        parse(formula, functions, allows_random=True),
        by,
        sample,
        within,
        sheet=sheet,
        weights=weights,
    )
    cautions.of_repeats(analysis.dataset)
    response = analysis.formula.response
    if response.label not in response.variables:
        analysis.dataset.check_unused([response.label])

    checks: list[tuple[pl.DataFrame, FloatArray]] = []

    def job(passes: Passes, design: Design) -> rows.RowJob:
        separate = partial(_without_random_terms, design)
        if design.formula.random:
            passes, model = with_random_terms(passes, LinearModel(design), checks=True)
            separate = partial(model.separate, [name.strip("`") for name in removed])
        kernel = partial(_adjusted, design, _atoms(design, removed), separate, response.label)
        summaries = np.zeros((4, passes.data.genes.height))
        checks.append((passes.data.genes, summaries))
        return passes, kernel, [summaries]

    jobs = analysis.each_stratum(job)
    frame, adjusted = rows.beside_input(analysis.dataset, jobs, [response.label])
    lost, unlogged = [], False
    for genes, (values_lost, mean, sigma, smallest) in checks:
        lost.append(genes.filter(values_lost > 0))
        unlogged |= looks_unlogged(mean, sigma) and not (smallest < 0).any()
    if (genes := pl.concat(lost)).height:
        warn(
            f"Missing values confound {listing(removed)} with the other terms for "
            f"{counted(genes.height, 'gene')}, whose response is now null: {list_keys(genes)}."
        )
    if unlogged:
        warn_of_unlogged("Subtracting an effect from such values can make them negative.")
    return frame.with_columns(adjusted.to_series())


def _atoms(design: Design, removed: list[str]) -> list[Atom]:
    """The fixed atoms to remove, which the design must be able to tell from those to keep."""
    random = {name for term in design.formula.random for a in term.atoms for name in a.variables}
    for name in removed:
        if not names.atoms_of(design, name) and name.strip("`") not in random:
            offer = suggestion(name, design.formula.covariates)
            raise DesignError(f"{quote(name)} is not a variable of the formula. {offer}")
    atoms = [atom for name in removed for atom in names.atoms_of(design, name)]
    nuisance = _nuisance(design, atoms, design.probe, None)
    if np.isnan(design.shared_basis.translate(nuisance - nuisance.mean(axis=0))).any():
        raise DesignError(
            f"{listing(removed)} is confounded with the terms to keep, so removing it would "
            f"remove them too: {'; '.join(design.dependencies()[:3])}."
        )
    return atoms


def _nuisance(
    design: Design, removed: list[Atom], gene_specific: Variables, observed: BoolArray | None
) -> FloatArray:
    """Samples × coefficients × genes: the design, less itself with the removed atoms averaged.

    An atom that differs between genes is averaged over the samples where each is ``observed``.
    """
    values = design.sample_values(gene_specific)
    averaged = dict(values)
    for atom in removed:
        included = observed if design.is_gene_specific(atom) else None
        averaged[atom] = AtomValues(values[atom].value, design.samples, included)
    difference = design.rows(values, design.samples) - design.rows(averaged, design.samples)
    return difference.transpose(1, 0, 2)


def _without_random_terms(design: Design, batch: GeneBatch) -> tuple[LeastSquares, FloatArray]:
    data = LinearModel(design).observe(batch)
    return least_squares(design.basis(batch.gene_specific), data), np.zeros((1, 1))


def _adjusted(
    design: Design,
    removed: list[Atom],
    separate: Callable[[GeneBatch], tuple[LeastSquares, FloatArray]],
    label: str,
    batch: GeneBatch,
    summaries: FloatArray,
) -> dict[str, FloatArray]:
    """The response less the removed effects. Also fills in what the warnings need of each gene.

    ``separate`` gives the fit of the fixed effects, and the random effects to remove.
    """
    data, (fit, random_part) = LinearModel(design).observe(batch), separate(batch)
    nuisance = _nuisance(design, removed, batch.gene_specific, batch.observed)
    adjusted = batch.y - centred_effect(fit, data, nuisance)
    if random_part.any():
        adjusted -= random_part - data.filled(random_part).sum(axis=0) / data.counts()
    values_lost = (np.isnan(adjusted) & ~np.isnan(batch.y)).sum(axis=0)
    mean = data.means()
    sigma = np.sqrt(np.nansum((batch.y - mean) ** 2, axis=0) / data.counts())
    summaries[:] = values_lost, mean, sigma, np.fmin.reduce(batch.y, axis=0)
    return {label: adjusted}
