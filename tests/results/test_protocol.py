"""A new family needs only the protocol: here, least squares with a variance that is known."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same
from scipy import stats
from small_study import small_study

import tidygene as tg
from tidygene.data import dataset
from tidygene.design.contrasts import contrast_rows
from tidygene.engine.arrays import apply, dot, for_each_gene
from tidygene.engine.solver import factorize
from tidygene.formula.parse import parse
from tidygene.models.analysis import Analysis
from tidygene.results import inference
from tidygene.results.fit import Fit
from tidygene.results.moderation import Variances
from tidygene.results.protocol import Description, Diagnostics, Display, StratumFit


class ToySummary(NamedTuple):
    nobs: np.ndarray
    rank: np.ndarray
    rss: np.ndarray


def regress(design, batch):
    factors = factorize(design.basis(batch.gene_specific), None)
    parameters, residuals, _ = factors.regress(batch.y)
    return factors, parameters, residuals


def summarize(design, batch):
    factors, _, residuals = regress(design, batch)
    samples, genes = batch.y.shape
    rank = for_each_gene(factors.rank, genes)
    return ToySummary(np.full(genes, samples), rank, dot(residuals, residuals))


def estimate(design, contrasts, batch):
    factors, parameters, _ = regress(design, batch)
    rows = factors.basis.translate(contrast_rows(design, contrasts, batch.gene_specific))
    return apply(rows, parameters), for_each_gene(factors.variances(rows), batch.y.shape[1])


def compare(hypotheses, batch):
    pairs = [(summarize(h.larger, batch), summarize(h.smaller, batch)) for h in hypotheses]
    gain = np.array([smaller.rss - larger.rss for larger, smaller in pairs])
    return gain, np.array([larger.rank - smaller.rank for larger, smaller in pairs])


@dataclass(frozen=True)
class KnownVarianceFit(StratumFit):
    sigma: float

    def gene_variances(self):
        ones = np.ones(len(self.summary.rss))
        return Variances(self.sigma**2 * ones, np.inf * ones, np.zeros(len(ones), np.uint8))

    def effects(self, contrasts, options):
        estimates = self.passes.map(partial(estimate, self.design, contrasts))
        scale = self.gene_variances().scale()
        columns = inference.effect_columns(*estimates, scale, options.conf_level)
        return columns | {"status": scale.status}

    def tests(self, hypotheses, test):
        gain, df = self.passes.map(partial(compare, hypotheses))
        scale = self.gene_variances().scale()
        columns = inference.test_columns(test, gain / scale.variance, df, scale.df)
        return columns | {"status": scale.status}

    def glance(self):
        return {"deviance": self.summary.rss, "status": self.status()}

    def diagnostics(self):
        return Diagnostics([".resid"], lambda batch: {".resid": regress(self.design, batch)[2]})

    def display(self):
        return Display("response", lambda batch, fitted=None: batch.y if fitted is None else fitted)

    @classmethod
    def describe(cls, strata, roles):
        return Description("least squares", {"Sigma": [f"known to be {strata[0].sigma}"]})


def known_variance(data, formula, sigma, *, by, sample, within=None):
    analysis = Analysis.read(data, parse(formula), by, sample, within)

    def fit(passes, design):
        return KnownVarianceFit(passes, design, passes.map(partial(summarize, design)), sigma)

    return Fit(analysis.dataset, analysis.each_stratum(fit))


FORMULA = "log(y) ~ group + own"


def test_estimates_and_tests_are_those_of_least_squares_with_that_variance():
    toy = known_variance(small_study(), FORMULA, 0.4, **KEYS)
    usual = tg.lm(small_study(), FORMULA, **KEYS)
    for ours, theirs in (
        (toy.tidy(), usual.tidy()),
        (toy.pairwise("group"), usual.pairwise("group")),
    ):
        theirs = theirs.join(
            usual.glance().select("gene", "sigma"), on="gene", maintain_order="left"
        )
        z = (theirs["statistic"] * theirs["sigma"] / 0.4).to_numpy()
        np.testing.assert_allclose(ours["estimate"], theirs["estimate"])
        np.testing.assert_allclose(ours["p_value"], 2 * stats.norm.sf(abs(z)), rtol=1e-7)
    theirs = usual.anova()
    chi_square = (theirs["rss_reduced"] - theirs["rss"]) / 0.4**2
    np.testing.assert_allclose(toy.anova()["p_value"], stats.chi2.sf(chi_square, theirs["df"]))
    np.testing.assert_allclose(toy.augment()[".resid"], usual.augment()[".resid"], atol=1e-12)


def test_it_prints_its_own_facts_among_the_common_ones():
    text = repr(known_variance(small_study(), FORMULA, 0.4, **KEYS))
    for fact in "Fit: least squares", "known to be 0.4", "40 genes", 'baseline "a"', "40 ok":
        assert fact in text


@pytest.mark.parametrize("lazy", [False, True])
def test_strata_and_files_need_nothing_of_the_family(lazy, tmp_path, monkeypatch):
    parts = [small_study().with_columns(pl.col("y") + k, stratum=k) for k in (0, 50)]
    data = pl.concat(parts)
    if lazy:
        monkeypatch.setattr(dataset, "ROWS_IN_MEMORY", 0)
        data.write_parquet(tmp_path / "study.parquet")
        data = pl.scan_parquet(tmp_path / "study.parquet")
    together = known_variance(data, FORMULA, 0.4, within="stratum", **KEYS)
    for rows in parts:
        alone, stratum = known_variance(rows, FORMULA, 0.4, **KEYS), rows["stratum"][0]
        assert_same(together.tidy().filter(stratum=stratum), alone.tidy())
        assert_same(together.anova().filter(stratum=stratum), alone.anova())
