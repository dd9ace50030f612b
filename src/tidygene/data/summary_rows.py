"""The rows in which a counting program reports the reads that belong to no gene."""

import polars as pl

from tidygene.data.text import is_text
from tidygene.errors import DataError, counted, listing

# Those of HTSeq, DEXSeq and STAR. Early HTSeq has no underscores, and R may put an X before them.
_UNASSIGNED = (
    r"^\s*((X?__)?(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|X?_(ambiguous(_readpair_position)?|empty|lowaqual|notaligned)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous))\s*$"
)


def refuse_summary_rows(ids: pl.Series, table: str) -> None:
    """Refuse gene IDs such as ``__no_feature``. ``table`` is the name of the user's argument."""
    if not is_text(ids):
        return
    names = ids.alias("id").cast(pl.String)
    found = names.filter(names.str.contains(_UNASSIGNED)).unique(maintain_order=True).to_list()
    # Alone, this ordinary word is no evidence of a counter.
    if found and found != ["ambiguous"]:
        raise DataError(
            f"{table} has {counted(len(found), 'summary row')} of reads that belong to no gene, "
            f"which would skew the normalisation: {listing(found, 12)}.\n"
            f"Remove them, as in {table}.filter(~pl.col({ids.name!r}).is_in({found!r}))."
        )
