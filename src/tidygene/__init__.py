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
from tidygene.models.lm import lm
from tidygene.models.mixed.fit import MixedFit
from tidygene.models.voom import voom
from tidygene.preprocess.counts import filter_expressed, library_sizes, log_cpm
from tidygene.preprocess.hidden_factors import hidden_factors
from tidygene.preprocess.normalize import normalize
from tidygene.preprocess.pca import pca
from tidygene.preprocess.remove_effects import remove_effects
from tidygene.preprocess.scores import explain_components
from tidygene.preprocess.vst import vst

__version__ = "0.2.0"

__all__ = [
    "ArgumentError",
    "Contrast",
    "CountFit",
    "DataError",
    "DesignError",
    "FormulaError",
    "LinearFit",
    "MixedFit",
    "TidygeneError",
    "TidygeneWarning",
    "at",
    "datasets",
    "explain_components",
    "expr",
    "filter_expressed",
    "from_anndata",
    "from_wide",
    "glm_nb",
    "hidden_factors",
    "library_sizes",
    "lm",
    "log_cpm",
    "normalize",
    "pca",
    "plot",
    "pseudobulk",
    "remove_effects",
    "voom",
    "vst",
]
