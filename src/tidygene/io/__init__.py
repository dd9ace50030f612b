"""Ways in: turn a wide table or an AnnData into the long frame that the models take."""

from tidygene.io.single_cells import from_anndata, pseudobulk
from tidygene.io.wide import from_wide

__all__ = ["from_anndata", "from_wide", "pseudobulk"]
