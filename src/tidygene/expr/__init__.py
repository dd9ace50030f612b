"""The same models as polars expressions, for ``group_by(...).agg`` and ``.over``.

A model's methods hold only what a gene's own rows determine. The steps that pool across genes,
`moderate`, `shrink` and `p_adjust`, take a whole column, so they work with ``.over("cell_type")``.
"""

from tidygene.expr.model import Model, glm_nb, lm
from tidygene.expr.pooling import moderate, p_adjust, shrink

__all__ = ["Model", "glm_nb", "lm", "moderate", "p_adjust", "shrink"]
