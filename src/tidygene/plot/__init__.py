"""Altair charts of result tables and of fits. They need the ``altair`` package."""

from tidygene.plot.diagnostics import diagnostics
from tidygene.plot.distances import distances
from tidygene.plot.each_sample import distributions, library_sizes
from tidygene.plot.genes import genes
from tidygene.plot.heatmap import heatmap
from tidygene.plot.mean_variance import dispersion, mean_variance, shrinkage
from tidygene.plot.p_values import p_values
from tidygene.plot.samples import samples
from tidygene.plot.volcano import ma, volcano

__all__ = [
    "diagnostics",
    "dispersion",
    "distances",
    "distributions",
    "genes",
    "heatmap",
    "library_sizes",
    "ma",
    "mean_variance",
    "p_values",
    "samples",
    "shrinkage",
    "volcano",
]


def __dir__() -> list[str]:
    return __all__
