"""Altair charts of result tables and of fits. They need the ``altair`` package."""

from tidygene.plot.barcode import barcode
from tidygene.plot.diagnostics import diagnostics
from tidygene.plot.distances import distances
from tidygene.plot.each_sample import distributions, library_sizes
from tidygene.plot.gene_sets import gene_sets
from tidygene.plot.genes import genes
from tidygene.plot.heatmap import heatmap
from tidygene.plot.mean_variance import dispersion, mean_variance, shrinkage
from tidygene.plot.p_values import p_values
from tidygene.plot.samples import samples
from tidygene.plot.variance_components import variance_components
from tidygene.plot.volcano import ma, volcano

__all__ = [
    "barcode",
    "diagnostics",
    "dispersion",
    "distances",
    "distributions",
    "gene_sets",
    "genes",
    "heatmap",
    "library_sizes",
    "ma",
    "mean_variance",
    "p_values",
    "samples",
    "shrinkage",
    "variance_components",
    "volcano",
]


def __dir__() -> list[str]:
    return __all__
