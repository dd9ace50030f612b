"""The verbs that every fit has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar, overload

import numpy as np
import polars as pl

from tidygene.arguments import (
    Names,
    as_optional_names,
    check_alpha,
    check_choice,
    check_count,
    check_flags,
)
from tidygene.data.convert import Table
from tidygene.data.dataset import Dataset
from tidygene.data.sets import Sets, check_sets
from tidygene.data.stratum import StratumData, Unfitted
from tidygene.design.contrast_text import Contrasts
from tidygene.design.contrasts import Contrast
from tidygene.engine.adjust import ADJUSTMENTS, Adjustment
from tidygene.errors import ArgumentError, warn
from tidygene.execution import rows
from tidygene.parallel import working
from tidygene.results import overview, questions, summary, tables
from tidygene.results.by_level import PairsByLevel
from tidygene.results.estimates import estimate_columns
from tidygene.results.gene_sets import SetOptions, SetTest, set_table
from tidygene.results.inference import Options, Test, liberal_chi_square
from tidygene.results.predictions import prediction_table
from tidygene.results.protocol import Description, StratumFit
from tidygene.results.tables import Columns
from tidygene.results.top import top_columns, top_table

S = TypeVar("S", bound=StratumFit)
TableJob = tuple[list[str], Callable[[], Columns]]
"""A stratum's labels, and how to compute its columns of labels × genes."""


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Generic[S]):
    """A model, fitted to every gene. Each verb gives a polars frame that starts with the keys."""

    _dataset: Dataset
    _strata: Sequence[S | Unfitted]

    def __repr__(self) -> str:
        return summary.as_text(self._summary())

    def _repr_html_(self) -> str:
        return summary.as_html(self._summary())

    def _summary(self) -> Description:
        return summary.describe_fit(type(self).__name__, self._strata, self._dataset.roles)

    @property
    def _fitted(self) -> list[S]:
        return [stratum for stratum in self._strata if not isinstance(stratum, Unfitted)]

    @working("top")
    def top(
        self,
        effect: Contrasts | None = None,
        n: int | None = 20,
        *,
        alpha: float | None = None,
        shrink: bool = False,
        threshold: float = 0,
    ) -> pl.DataFrame:
        """The best genes of each effect and stratum, by p-value, with untested ones last.

        ``comparison`` says in words what is compared with what. For counts, the fold change and
        its 95% interval are on the log2 scale.

        Args:
            effect: Whatever `tidy` or `contrast` takes: a term, a variable, contrast text or
                arithmetic on `tg.at`; or a list of those, or a mapping from names to those. By
                default, every coefficient but the intercept.
            n: How many genes to give for each. None gives all.
            alpha: Give only the genes whose ``p_adjusted`` is below this.
            shrink: As in `tidy`.
            threshold: As in `tidy`.

        Examples:
            >>> import tidygene as tg
            >>> fit = tg.lm(tg.datasets.leukemia(), "expression ~ lineage", by="gene")
            >>> fit.moderate().top(n=1).select("gene", "comparison").row(0)
            ('38147_at', 'T - B')
        """
        if isinstance(effect, int):
            raise ArgumentError(
                f"An effect is chosen by name, not {effect}. "
                f"For the best {effect} genes, write n={effect}."
            )
        if n is not None:
            check_count("n", n, 1)
        if alpha is not None:
            check_alpha(alpha)
        options = Options(threshold=threshold, shrink=shrink)
        jobs = self._effect_jobs(questions.effects(effect), top_columns, options)
        return self._stacked(jobs, partial(top_table, n, alpha))

    def tidy(
        self,
        terms: Names = None,
        *,
        conf_level: float = 0.95,
        adjust: Adjustment | None = "BH",
        threshold: float = 0,
        log_odds: bool = False,
        shrink: bool = False,
    ) -> pl.DataFrame:
        """A row for each gene and coefficient.

        Args:
            terms: Labels of coefficients or terms, or names of variables. All by default.
            conf_level: Of the confidence interval.
            adjust: ``"BH"`` (or ``"fdr"``), ``"BY"``, ``"holm"``, ``"hochberg"``,
                ``"bonferroni"``, ``"qvalue"`` or None.
            threshold: Test that the effect is larger than this, either way: a log2 fold change for
                counts, and otherwise in the response's units.
            log_odds: Add limma's B statistic. For moderated linear fits without random terms.
            shrink: Add the effect shrunken towards zero by what all genes show (``shrunk``), with
                its ``shrunk_sd`` and ``lfsr``. For counts it is a log2 fold change.
        """
        options = Options(conf_level, threshold, log_odds, shrink)
        return self._effects(questions.coefficients(terms), options, adjust)

    def contrast(
        self,
        contrasts: Contrasts,
        *,
        conf_level: float = 0.95,
        adjust: Adjustment | None = "BH",
        threshold: float = 0,
        log_odds: bool = False,
        shrink: bool = False,
    ) -> pl.DataFrame:
        """A row for each gene and contrast, with the columns and options of `tidy`.

        Args:
            contrasts: Text such as ``"group[b] - group[a]"``, a mapping of labels to weights, or
                arithmetic on `tg.at`; a list of those; or a mapping from names to those.
        """
        options = Options(conf_level, threshold, log_odds, shrink)
        return self._effects(questions.contrasts(contrasts), options, adjust)

    def pairwise(
        self,
        factor: str,
        *,
        by: Names = None,
        reference: Any = None,
        conf_level: float = 0.95,
        adjust: Adjustment | None = "BH",
        threshold: float = 0,
        log_odds: bool = False,
        shrink: bool = False,
    ) -> pl.DataFrame:
        """Each level of a factor less each earlier one, with the columns and options of `tidy`.

        Other factors are averaged evenly, and numbers are held at their mean.

        Args:
            factor: The factor whose levels are compared.
            by: Other factors, at each of whose levels to compare them. Each gets a column.
            reference: Compare each other level with this one only.
        """
        options = Options(conf_level, threshold, log_odds, shrink)
        pairs = PairsByLevel(factor, as_optional_names("by", by), reference)
        table = self._effects({factor: pairs.contrasts}, options, adjust)
        return pairs.relabel(table, self._strata, self._dataset)

    @working("predict")
    def predict(
        self, points: str | Sequence[str] | Table, *, genes: Any = None, conf_level: float = 0.95
    ) -> pl.DataFrame:
        """A row for each gene and point, with the fitted mean and its confidence interval.

        Variables that the points leave out are averaged as in `tg.at`. Counts are given as log2
        CPM. Splines keep the fit's knots, and a level that the fit lacks is an error.

        Args:
            points: A frame with a row for each point. Or the names of factors, for every
                combination of their levels; ``nobs`` then counts the gene's observations in each.
            genes: The only genes to compute: one, a list, or a frame that has their keys. A
                moderated mixed fit still reads all genes, for each point's prior.
            conf_level: Of the confidence interval.

        Examples:
            >>> import tidygene as tg
            >>> fit = tg.lm(tg.datasets.leukemia(), "expression ~ lineage", by="gene")
            >>> fit.predict("lineage", genes="38147_at").select("lineage", "nobs").rows()
            [('B', 91), ('T', 32)]
        """
        return prediction_table(self._dataset, self._strata, points, genes, Options(conf_level))

    def anova(
        self,
        reduced: str | None = None,
        *,
        drop: Names = None,
        contrasts: Contrasts | None = None,
        adjust: Adjustment | None = "BH",
    ) -> pl.DataFrame:
        """The F-test of nested models: the test to prefer.

        With no argument, each term is tested after all terms that do not contain it (type II).

        Args:
            reduced: The smaller model, such as ``"~ age"``.
            drop: Variables, terms or coefficients to test together. A variable or a term takes
                with it every term that involves it.
            contrasts: Contrasts, written as for `contrast`, to test in one test that all are zero.
                One that follows from the others does not count in ``df``.
            adjust: As in `tidy`.
        """
        return self._test("anova", questions.Tested(reduced, drop, contrasts), adjust)

    def lrt(
        self,
        reduced: str | None = None,
        *,
        drop: Names = None,
        contrasts: Contrasts | None = None,
        adjust: Adjustment | None = "BH",
    ) -> pl.DataFrame:
        """The large-sample likelihood ratio test, with the arguments of `anova`."""
        return self._test("lrt", questions.Tested(reduced, drop, contrasts), adjust)

    def wald(
        self,
        reduced: str | None = None,
        *,
        drop: Names = None,
        contrasts: Contrasts | None = None,
        adjust: Adjustment | None = "BH",
    ) -> pl.DataFrame:
        """The large-sample Wald test, with the arguments of `anova`."""
        return self._test("wald", questions.Tested(reduced, drop, contrasts), adjust)

    def score(
        self,
        reduced: str | None = None,
        *,
        drop: Names = None,
        contrasts: Contrasts | None = None,
        adjust: Adjustment | None = "BH",
    ) -> pl.DataFrame:
        """The large-sample score test, with the arguments of `anova`."""
        return self._test("score", questions.Tested(reduced, drop, contrasts), adjust)

    @working("gene_sets")
    def gene_sets(
        self,
        sets: Sets,
        effect: Contrasts,
        *,
        test: SetTest = "fry",
        correlation: float | None = None,
        alpha: float = 0.05,
        min_size: int = 10,
        max_size: int | None = None,
    ) -> pl.DataFrame:
        """A row for each gene set and effect, with each effect's best set first.

        Args:
            sets: A frame of ``set`` and a ``by`` column, or of ``source`` and ``target``; or a
                mapping from names to genes.
            effect: Anything that `tidy` or `contrast` accepts.
            test: ``"fry"`` asks whether the set changed, and ``"camera"`` whether it changed more
                than other genes did. Both allow for the correlation between genes. ``"overlap"``
                is Fisher's test of the significant genes, and takes genes as independent.
            correlation: For camera, take this as the correlation in every set, in place of
                estimating it. limma's default is 0.01.
            alpha: For the overlap test, a gene is significant if ``p_adjusted`` is below this.
            min_size: Leave out sets with fewer tested genes.
            max_size: Leave out sets with more.
        """
        check_sets(sets)
        options = SetOptions(test, correlation, alpha, min_size, max_size)
        return set_table(self._dataset, self._strata, sets, questions.effects(effect), options)

    @working("glance")
    def glance(self) -> pl.DataFrame:
        """A row for each gene, with broom's measures of fit."""
        jobs: list[TableJob | None] = questions.in_each(self._strata, lambda s: ([], s.glance))
        return self._gene_table(jobs)

    @overload
    def augment(self, *, lazy: Literal[False] = False) -> pl.DataFrame: ...
    @overload
    def augment(self, *, lazy: Literal[True]) -> pl.LazyFrame: ...
    def augment(self, *, lazy: bool = False) -> pl.DataFrame | pl.LazyFrame:
        """The input's rows, in their order, with fitted values and diagnostics.

        Args:
            lazy: Give a LazyFrame. On data that are read in parts it is made a part at a time, so
                that it can be filtered or sunk to a file, and its rows come part by part.
        """
        check_flags(lazy=lazy)
        names = self._fitted[0].diagnostics().names
        self._dataset.check_unused(names)
        jobs = [s if isinstance(s, Unfitted) else _row_job(s) for s in self._strata]
        with working("augment"):
            return rows.with_columns(self._dataset, jobs, names, lazy)

    def prior(self) -> pl.DataFrame:
        """A row for each stratum, with what its genes share. Nulls where they share nothing."""
        return overview.priors(self._strata)

    def samples(self) -> pl.DataFrame:
        """A row for each sample that was used: its variables, design row, library and weight."""
        return overview.samples(self._fitted)

    @working("problems")
    def problems(self) -> pl.DataFrame:
        """A row for each gene, or whole stratum, whose status is not ``ok``, with the reason."""
        return overview.problems(self._strata)

    @working("estimates")
    def _effects(
        self, wanted: questions.Wanted, options: Options, adjust: Adjustment | None
    ) -> pl.DataFrame:
        check_choice("adjust", adjust, ADJUSTMENTS)
        return self._gene_table(self._effect_jobs(wanted, estimate_columns, options), adjust)

    def _effect_jobs(
        self,
        wanted: questions.Wanted,
        columns: Callable[[StratumFit, dict[str, Contrast | None], Options], Columns],
        options: Options,
    ) -> list[TableJob | None]:
        resolved = questions.resolve(self._strata, wanted)
        return [
            (list(found), partial(columns, stratum, found, options))
            if isinstance(stratum, StratumFit) and any(found.values())
            else None
            for stratum, found in zip(self._strata, resolved, strict=True)
        ]

    @working("tests")
    def _test(
        self, test: Test, tested: questions.Tested, adjust: Adjustment | None
    ) -> pl.DataFrame:
        check_choice("adjust", adjust, ADJUSTMENTS)
        tested.check()
        is_small = []

        def job(stratum: StratumFit) -> TableJob:
            found = questions.hypotheses(self._dataset, tested, stratum)
            is_small.append(test != "anova" and stratum.is_small_for_chi_square(found))
            return [each.label for each in found], partial(stratum.tests, found, test)

        jobs = questions.in_each(self._strata, job)
        if any(is_small):
            warn(liberal_chi_square(test))
        return self._gene_table(jobs, adjust)

    def _gene_table(
        self, jobs: Sequence[TableJob | None], adjust: Adjustment | Literal[False] | None = False
    ) -> pl.DataFrame:
        return self._stacked(jobs, partial(tables.gene_table, method=adjust))

    def _stacked(
        self,
        jobs: Sequence[TableJob | None],
        build: Callable[[StratumData, list[str], Columns], pl.DataFrame],
    ) -> pl.DataFrame:
        """Build one table from the strata's jobs. One with no job keeps its genes, as nulls."""
        usual_labels = next(filter(None, jobs))[0]

        def table(task: tuple[S | Unfitted, TableJob | None]) -> pl.DataFrame:
            stratum, job = task
            if job is None:
                status = np.array([questions.why_unanswered(stratum)])
                return build(stratum.data, usual_labels, {"status": status})
            labels, compute = job
            return build(stratum.data, labels, compute())

        return tables.stack(self._dataset.each(table, list(zip(self._strata, jobs, strict=True))))


def _row_job(stratum: StratumFit) -> rows.RowJob:
    diagnostics = stratum.diagnostics()
    return stratum.passes, diagnostics.kernel, diagnostics.arrays
