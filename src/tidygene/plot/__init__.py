"""Altair charts of result tables and of fits. They need the ``altair`` package."""

from tidygene.plot.chosen import diagnostics, genes
from tidygene.plot.patterns import heatmap, samples
from tidygene.plot.significance import ma, p_values, volcano
from tidygene.plot.variances import dispersion, mean_variance, shrinkage

__all__ = [
    "diagnostics",
    "dispersion",
    "genes",
    "heatmap",
    "ma",
    "mean_variance",
    "p_values",
    "samples",
    "shrinkage",
    "volcano",
]
