"""From a genes × samples matrix to a long frame sorted by gene."""

from typing import Any

import polars as pl
from numpy.typing import NDArray

from tidygene.io.long import lengthen


def long_frame(
    name: str, values: NDArray[Any], genes: pl.DataFrame, samples: pl.DataFrame
) -> pl.DataFrame:
    """Columns ``gene``, ``sample`` and ``name``, then the rest of ``samples`` and ``genes``."""
    flat = pl.Series(name, values.ravel(), nan_to_null=True)
    return lengthen(genes, samples, flat, ["gene", "sample"])
