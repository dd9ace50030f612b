"""Linear and count models for every gene of a long polars frame, as tidy tables."""

from tidygene import datasets, expr, plot
from tidygene.design.contrasts import Contrast, at
from tidygene.errors import (
    ArgumentError,
    DataError,
    DesignError,
    FormulaError,
    TidygeneError,
    TidygeneWarning,
)
from tidygene.io import from_anndata, from_wide, pseudobulk
from tidygene.models.counts.fit import CountFit
from tidygene.models.counts.glm_nb import glm_nb
from tidygene.models.linear.fit import LinearFit
from tidygene.models.linear.lm import lm
from tidygene.models.linear.voom import voom
from tidygene.preprocess.counts import filter_expressed, library_sizes, log_cpm
from tidygene.preprocess.remove_effects import remove_effects

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "Contrast",
    "CountFit",
    "DataError",
    "DesignError",
    "FormulaError",
    "LinearFit",
    "TidygeneError",
    "TidygeneWarning",
    "at",
    "datasets",
    "expr",
    "filter_expressed",
    "from_anndata",
    "from_wide",
    "glm_nb",
    "library_sizes",
    "lm",
    "log_cpm",
    "plot",
    "pseudobulk",
    "remove_effects",
    "voom",
]
