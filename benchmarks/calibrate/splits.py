"""Real studies, split at random into two groups that differ only where we make them differ."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.studies import KEYS, read_study
from tidygene.datasets.layout import long_frame

SHARE_CHANGED = 0.1
EFFECT_SD = 0.8


@dataclass(frozen=True)
class RealStudy:
    """A complete study as a matrix, from which samples are cheap to draw."""

    response: str
    """``"count"`` or ``"expression"``, which is on the log2 scale."""
    values: np.ndarray
    """Genes × samples."""
    genes: pl.Series
    sheet: pl.DataFrame
    """A row for each sample. A split adds ``group``, which is ``"a"`` or ``"b"``."""

    @classmethod
    def read(cls, name):
        """A public study, without the genes that are zero throughout."""
        frame = read_study(name).sort("gene", "sample")
        response = "count" if "count" in frame.columns else "expression"
        sheet = frame.drop("gene", response).unique("sample", maintain_order=True)
        values = frame[response].to_numpy().reshape(-1, sheet.height)
        study = cls(response, values, frame["gene"].unique(maintain_order=True), sheet)
        return study.some_genes(values.any(axis=1))

    def frame(self):
        """The long frame that a user would have."""
        return long_frame(self.response, self.values, self.genes.to_frame(), self.sheet)

    def expressed(self, formula="count ~ group"):
        """The long frame after the usual filter for counts."""
        return tg.filter_expressed(self.frame(), formula, **KEYS)

    def some_genes(self, chosen):
        """The genes of a mask, a slice or an array of positions."""
        rows = np.arange(len(self.genes))[chosen]
        return replace(self, values=self.values[rows], genes=self.genes[rows])

    def where(self, *predicates, **equalities):
        """The samples that pass a polars filter."""
        return self._samples(self.sheet.filter(*predicates, **equalities))

    def split(self, rng, size, unit="sample", balance=None):
        """Two random groups of ``size`` units each, such as donors with all their samples.

        With ``balance``, the groups have nearly the same number from each level of that column.
        """
        units = self.sheet.unique(unit, maintain_order=True)
        if 2 * size > units.height:
            raise ValueError(f"Two groups of {size} need more than {units.height} of {unit!r}.")
        drawn = units[rng.permutation(units.height)[: 2 * size]]
        if balance is not None:  # dealing them out in turn, level by level, balances the groups
            drawn = drawn.sort(balance, maintain_order=True)
        groups = drawn.select(unit, group=pl.Series(["a", "b"] * size))
        return self._samples(self.sheet.join(groups, on=unit, maintain_order="left"))

    def split_unequally(self, rng, in_a, in_b):
        """Two random groups of these numbers of samples."""
        drawn = self.sheet[rng.permutation(self.sheet.height)[: in_a + in_b]]
        return self._samples(drawn.with_columns(group=np.repeat(["a", "b"], [in_a, in_b])))

    def split_within(self, rng, size, unit):
        """``size`` random donors, each with its samples dealt at random to the two groups."""
        repeated = self.sheet.filter(pl.len().over(unit) > 1)
        drawn = rng.choice(repeated[unit].unique(maintain_order=True), size, replace=False)
        sheet = repeated.filter(pl.col(unit).is_in(drawn.tolist()))
        sheet = sheet[rng.permutation(sheet.height)].sort(unit, maintain_order=True)
        groups = np.resize(["a", "b"], sheet.height)
        return self._samples(sheet.with_columns(group=groups))

    def random_effects(self, rng):
        """A log2 effect for each gene: normal for a tenth of them, and zero for the others."""
        changed = rng.random(len(self.genes)) < SHARE_CHANGED
        return changed * rng.normal(0, EFFECT_SD, len(self.genes))

    def with_effects(self, rng, effects):
        """The split with each gene's log2 effect of group b added to its real noise.

        Counts are thinned binomially in the group that is to be lower (Gerard 2020).
        """
        in_b = (self.sheet["group"] == "b").to_numpy()
        changed = np.flatnonzero(effects)
        shifts = effects[changed, None] * in_b
        values = self.values.copy()
        if self.response == "count":
            kept = 2.0 ** (shifts - shifts.max(axis=1, keepdims=True))
            values[changed] = rng.binomial(values[changed], kept)
        else:
            values[changed] += shifts
        return replace(self, values=values)

    def _samples(self, sheet):
        position = {sample: index for index, sample in enumerate(self.sheet["sample"])}
        columns = [position[sample] for sample in sheet["sample"]]
        return replace(self, values=self.values[:, columns], sheet=sheet)
