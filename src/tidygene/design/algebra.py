"""Choose a full-rank coding for the factors of each term, with formulaic.

formulaic sees stand-in names alone, so it never runs a user's text or meets an awkward column name.
"""

from functools import lru_cache

import formulaic  # type: ignore[import-untyped]
import numpy as np
import pandas as pd
from formulaic.transforms import contrasts  # type: ignore[import-untyped]

from tidygene.engine.arrays import FloatArray

IndexedPiece = tuple[tuple[int, bool], ...]
"""A product of atoms, by index, each with whether its baseline is left out."""


@lru_cache(maxsize=256)
def pieces(
    terms: tuple[tuple[int, ...], ...], categorical: tuple[bool, ...]
) -> tuple[tuple[IndexedPiece, ...], ...]:
    """For each term, the products of coded atoms that give its columns."""
    if not terms:
        return ()
    columns = [pd.Categorical([0, 1]) if is_factor else [0.0, 1.0] for is_factor in categorical]
    stand_ins = pd.DataFrame({f"x{i}": column for i, column in enumerate(columns)}, index=range(2))
    formula = formulaic.SimpleFormula.from_spec(
        [":".join(f"x{i}" for i in term) or "1" for term in terms], ordering="none"
    )
    structure = formula.get_model_matrix(stand_ins, output="numpy").model_spec.structure
    return tuple(
        tuple(
            tuple((int(part.factor.expr[1:]), part.reduced) for part in scoped.factors)
            for scoped in entry.scoped_terms
        )
        for entry in structure or ()
    )


@lru_cache(maxsize=32)
def coding_matrix(coding: str, levels: tuple[str, ...]) -> tuple[FloatArray, list[str]]:
    """Columns × levels, with the baseline left out, and the suffix of each column's label."""
    contrast = getattr(contrasts.ContrastsRegistry, coding.removeprefix("contr."))()
    matrix = contrast.get_coding_matrix(list(levels), reduced_rank=True)
    form = contrast.get_factor_format(list(levels), reduced_rank=True)
    return np.asarray(matrix, np.float64).T, [form.format(name="", field=c) for c in matrix.columns]
