"""The steps that every model starts with: read the data, and build each stratum's design."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from tidygene.arguments import Names, check_choice, check_optional_names
from tidygene.data.convert import Table
from tidygene.data.dataset import Dataset
from tidygene.data.roles import Roles, with_gaps
from tidygene.data.stratum import StratumData, Unfitted
from tidygene.design.matrix import MOST_COEFFICIENTS, Design, Samples
from tidygene.engine.arrays import BoolArray
from tidygene.errors import ArgumentError, DesignError, quote
from tidygene.execution.batches import BatchReader, CountRules, GeneBatch
from tidygene.execution.executors import check_executor
from tidygene.execution.passes import Passes
from tidygene.formula.parse import Formula
from tidygene.formula.syntax import Atom
from tidygene.formula.values import Factor, level_order
from tidygene.models import cautions
from tidygene.parallel import Result

Aliased = Literal["null", "drop"]

_PROBED_GENES = 8


@dataclass(frozen=True)
class Analysis:
    """A formula and its data, checked and laid out."""

    formula: Formula
    dataset: Dataset
    weights: str | None
    block: str | None
    drops: bool
    executor: Executor | None

    @classmethod
    def read(
        cls,
        data: Table,
        formula: Formula,
        by: Names,
        sample: Names,
        within: Names,
        *,
        sheet: Table | None = None,
        weights: str | None = None,
        block: str | None = None,
        aliased: Aliased = "null",
        executor: Executor | None = None,
    ) -> "Analysis":
        """Check the arguments and the data."""
        check_choice("aliased", aliased, ("null", "drop"))
        check_optional_names(weights=weights, block=block)
        if block is not None and formula.random:
            raise ArgumentError(
                f"The formula has the random term {formula.random[0].label}, so it cannot have "
                f"block={quote(block)} as well. Leave out block=, and write each grouping as a "
                "random term."
            )
        if executor is not None:
            check_executor(executor, formula.functions, isinstance(data, pl.LazyFrame))
        measures = [*formula.response.variables, *([] if weights is None else [weights])]
        blocks = [] if block is None or block in formula.covariates else [block]
        roles = replace(
            Roles.of(by, sample, within, measures),
            covariates=(*formula.covariates, *blocks),
            discrete=formula.discrete | set(blocks),
        )
        if genes := [name for name in roles.by if name in roles.covariates]:
            raise ArgumentError(
                f"{quote(genes[0])} is in by=, so each of its values gets a model of its own and "
                "it cannot be in the formula too. As a factor it would soon pass the limit of "
                f"{MOST_COEFFICIENTS:,} coefficients. Remove it from one of the two."
            )
        dataset = Dataset.read(data, roles, in_parts=executor is not None, sheet=sheet)
        return cls(formula, dataset, weights, block, aliased == "drop", executor)

    def needs_samples(self, what: str) -> None:
        """Refuse to go on without ``sample`` and ``by``."""
        if not self.dataset.roles.sample or not self.dataset.roles.by:
            raise ArgumentError(
                f'{what} needs both by= and sample=, such as by="gene", sample="sample".'
            )

    def each_stratum(
        self,
        fit: Callable[[Passes, Design], Result],
        counts: CountRules | None = None,
        warns_of_design: bool = True,
        needs_replicates: bool = True,
    ) -> list[Result | Unfitted]:
        """Fit each stratum. One that cannot be fitted stops nothing, unless none can."""
        strata_data = self.dataset.strata

        def prepare(data: StratumData) -> tuple[Passes, Design] | DesignError:
            try:
                return self._prepare(data, counts)
            except DesignError as error:
                return error

        prepared = self.dataset.each(prepare, strata_data)
        baselines = _usual_baselines([p[1] for p in prepared if not isinstance(p, DesignError)])

        def attempt(
            ready: tuple[Passes, Design] | DesignError,
        ) -> tuple[Result, Design] | DesignError:
            if isinstance(ready, DesignError):
                return ready
            passes, design = ready
            if moved := [
                a for a, first in baselines.items() if design.codings[a].levels[0] != first
            ]:
                design = design.spelling_out(moved)
            try:
                return fit(passes, design), design
            except DesignError as error:
                return error if passes.map(_has_data).any() else _no_data(self.formula)

        outcomes = self.dataset.each(attempt, prepared)
        designs = [outcome[1] for outcome in outcomes if not isinstance(outcome, DesignError)]
        results: list[Result | Unfitted] = [
            Unfitted(data, str(outcome)) if isinstance(outcome, DesignError) else outcome[0]
            for data, outcome in zip(strata_data, outcomes, strict=True)
        ]
        unfitted = [result for result in results if isinstance(result, Unfitted)]
        if not designs and isinstance(outcomes[0], DesignError):
            if len({stratum.reason for stratum in unfitted}) == 1:
                raise outcomes[0]
            raise DesignError(cautions.why_unfitted(unfitted))
        cautions.of_left_out(self.dataset)
        cautions.of_unfitted(unfitted)
        if warns_of_design:
            cautions.of_designs(designs, len(strata_data), needs_replicates)
        return results

    def _design(self, samples: Samples) -> Design:
        return Design.build(self.formula, samples, self.drops)

    def _prepare(self, data: StratumData, counts: CountRules | None) -> tuple[Passes, Design]:
        samples, roles = data.samples.height, self.dataset.roles
        if not samples:
            raise DesignError(
                f"Every sample has a null in {with_gaps(data.left_out)}, so none is left "
                "to fit. Check the join that added it, or remove it from the formula."
            )
        reader = BatchReader(self.formula, data.shared, data.kept, self.weights, counts)
        passes = Passes(data, reader, roles.sample, self.executor, samples)
        has_specific = bool(roles.gene_specific(data.samples))
        probe = next(passes.specific_variables(_PROBED_GENES)) if has_specific else {}
        variables = Samples(samples, data.shared, probe, passes.specific_variables)
        design = self._design(variables)
        if not design.labels:
            raise DesignError(f"{quote(self.formula.text)} has no coefficient to estimate.")
        width = len(design.shared_basis.columns)
        cells = samples * (1 + width // 2 if has_specific or self.block else 1)
        return replace(passes, gene_cells=cells + width**2 // 4), design


def _usual_baselines(designs: Sequence[Design]) -> dict[Atom, Any]:
    """Give the study's first level of each factor that strata would compare with different ones.

    Strata that share no level, as with the donors of separate cohorts, have no such factor.
    """
    baselines = {}
    for atom in designs[0].formula.atoms if designs else ():
        codings = [design.codings[atom] for design in designs]
        pairs = {(level, coding.levels[0]) for coding in codings for level in coding.levels}
        if len(pairs) > len({level for level, _ in pairs}):
            values = [design.value(atom, design.probe) for design in designs]
            orders = {value.levels for value in values if isinstance(value, Factor)}
            firsts = {coding.levels[0] for coding in codings}
            order = level_order(orders, firsts)
            baselines[atom] = next(level for level in order if level in firsts)
    return baselines


def _has_data(batch: GeneBatch) -> BoolArray:
    observed: BoolArray = (~np.isnan(batch.y)).sum(axis=0) > 0
    return observed


def _no_data(formula: Formula) -> DesignError:
    return DesignError(
        f"No gene has any value of {quote(formula.response.label)}: it is null or NaN, or has no "
        "weight, in every row. Check the join or the cast that made it."
    )
