"""Read gene sets as people have them, and match their members to a fit's genes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from os import PathLike
from typing import TypeAlias

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from tidygene.data.convert import Table, frame_of, to_polars
from tidygene.data.keys import encode, positions_in
from tidygene.data.roles import list_keys, pick
from tidygene.engine.arrays import BoolArray, IntArray
from tidygene.errors import ArgumentError, DataError, counted, listing, quote, warn

Sets: TypeAlias = "Table | Mapping[str, Iterable[str | int]]"

# Between IDs of different kinds or species, about one in a hundred matches by chance.
_LEAST_SHARE_MATCHED = 0.1
# Only in Ensembl's and RefSeq's IDs is the number after a dot surely a version.
_ACCESSION = r"^(ENS[A-Z]*\d+|[NX][MRP]_\d+)(?:\.\d+)?$"


@dataclass(frozen=True)
class GeneSets:
    """Which sets each of a fit's gene IDs belongs to."""

    names: pl.Series
    ids: pl.DataFrame
    """The distinct IDs, as text, under the names of the ``by`` columns that the sets use."""
    membership: csr_array
    """IDs × sets: 1 for a member, and otherwise 0."""

    def of_genes(self, genes: pl.DataFrame, chosen: IntArray) -> csr_array:
        """Give the membership of some of a stratum's genes, as sets × genes in the chosen order."""
        rows = positions_in(self.ids, _as_text(pick(genes, self.ids.columns)))
        return self.membership[rows[chosen]].T.tocsr()


def check_sets(sets: object) -> None:
    """Refuse what is often passed for sets: a file's name, an effect, or one set's genes."""
    if isinstance(sets, str | PathLike | list | tuple | set | pl.Series):
        raise ArgumentError(
            'sets must be a frame of "set" and "gene", or a mapping such as {"name": genes}, not '
            f"{type(sets).__name__}. They come before the effect.\n"
            'Read a file first: the section "Gene sets" of the manual has the lines for a GMT file.'
        )


def read_sets(sets: Sets, genes: pl.DataFrame) -> GeneSets:
    """Match sets to ``genes``, a frame of a fit's ``by`` columns in which rows may repeat."""
    if not genes.width:
        raise ArgumentError("Gene sets need a fit of many genes. Fit the model with by=.")
    if isinstance(sets, Mapping):
        names, members = _from_mapping(sets)
    else:
        names, members = _from_frame(to_polars(sets, "sets"), genes.columns)
    if names.is_empty():
        raise DataError("The sets are empty. Check the file or the filter that they came from.")
    members = _as_text(members)
    # One column of members goes with the by column that it matches best, its namesake in a tie.
    columns = sorted(genes.columns, key=lambda column: column not in members.columns)
    keys = [members.columns] if members.width > 1 else [[column] for column in columns]
    candidates = (_as_text(pick(genes, key)) for key in keys)
    distinct = [encode(ids).distinct(ids) for ids in candidates]
    matches = [(ids, positions_in(ids, members)) for ids in distinct]
    ids, rows = max(matches, key=lambda match: np.count_nonzero(match[1] >= 0))

    found, numbered = rows >= 0, encode(names.to_frame("set"))
    places = rows[found].astype(np.int32), numbered.codes()[found].astype(np.int32)
    membership = csr_array((np.ones(len(places[0])), places), shape=(ids.height, len(numbered)))
    membership.data[:] = 1  # a repeated member was summed
    _check_matched(int(np.count_nonzero(np.diff(membership.indptr))), ids, members, found)
    _warn_of_versions(ids, membership, members.filter(~found))
    return GeneSets(names.gather(numbered.first).alias("set"), ids, membership)


def _from_mapping(sets: Mapping[str, Iterable[str | int]]) -> tuple[pl.Series, pl.DataFrame]:
    for name, genes in sets.items():
        if isinstance(genes, str) or not isinstance(genes, Iterable):
            raise ArgumentError(f"The set {quote(name)} must be a list of genes, not {genes!r}.")
    lists = [list(genes) for genes in sets.values()]
    numbers = np.arange(len(lists)).repeat([len(genes) for genes in lists])
    members = pl.Series(list(chain.from_iterable(lists)), strict=False)
    return pl.Series(list(sets), strict=False).gather(numbers), frame_of([members])


def _from_frame(frame: pl.DataFrame, by: list[str]) -> tuple[pl.Series, pl.DataFrame]:
    name = next((column for column in ("set", "source") if column in frame), None)
    key = [column for column in by if column in frame and column != name]
    unnamed = [column for column in ("target", "gene") if column in frame][:1]
    if name is None or not (key or unnamed):
        raise DataError(
            f'The sets need a column "set" and a column of genes named as in by= ({listing(by)}), '
            f'or "source" and "target". They have {listing(frame.columns, 12)}. Rename two of them.'
        )
    if "weight" in frame and frame["weight"].dtype.is_numeric() and (frame["weight"] < 0).any():
        warn(
            "The sets' weights are not used, so members with opposite signs can cancel. To test "
            "them apart, give those with a negative weight a set name of their own."
        )
    names, members = frame[name], pick(frame, key or unnamed)
    if members.width == 1 and (lists := members.to_series()).dtype == pl.List:
        names = names.gather(np.arange(len(lists)).repeat(lists.list.len().fill_null(0)))
        members = frame_of([lists.explode(empty_as_null=False, keep_nulls=False)])
    if names.has_nulls():
        nameless = members.filter(names.is_null()).drop_nulls()
        if nameless.height:
            raise DataError(
                f"The column {quote(name)} of the sets is null beside {list_keys(nameless)}. "
                "Fill it in, or drop those rows."
            )
        names, members = names.drop_nulls(), members.filter(names.is_not_null())
    return names, members


def _as_text(ids: pl.DataFrame) -> pl.DataFrame:
    """Spell IDs alike, whether they were read as text, as integers or as floats."""

    def spelt(column: pl.Series) -> pl.Series:
        if column.dtype.is_nested() or column.dtype == pl.Object:
            raise DataError(
                f"A gene in a set must be text or an integer, not {column[0]!r}. "
                "To match on several columns, pass the sets as a frame that has them."
            )
        text = column.cast(pl.String)
        return text.str.strip_suffix(".0") if column.dtype.is_float() else text.str.strip_chars()

    return frame_of(map(spelt, ids))


def _check_matched(
    matched: int, ids: pl.DataFrame, members: pl.DataFrame, found: BoolArray
) -> None:
    """A small panel has few of a collection's genes, and one set has few of a study's: not both."""
    if matched >= _LEAST_SHARE_MATCHED * ids.height:
        return
    others = members.filter(~found).drop_nulls()
    others = encode(others).distinct(others) if others.height else others
    if not matched or matched < _LEAST_SHARE_MATCHED * (matched + others.height):
        raise DataError(
            f"Only {matched:,} of the sets' {counted(matched + others.height, 'gene')} are in the "
            f"fit.\nThe sets have {list_keys(others, 3)}.\n"
            f"The fit's {listing(ids.columns)} has {list_keys(ids, 3)}.\n"
            "Make the IDs alike: they often differ by a version suffix, by case, or by species."
        )


def _warn_of_versions(ids: pl.DataFrame, membership: csr_array, unmatched: pl.DataFrame) -> None:
    """Between two releases of an annotation most IDs match, and the revised ones would be lost."""
    ours, theirs = ids.to_series().filter(np.diff(membership.indptr) == 0), unmatched.to_series()
    if not any(side.str.contains(".", literal=True).any() for side in (ours, theirs)):
        return
    fit_side, set_side = (
        side.unique().sort().to_frame("id").with_columns(stem=pl.col("id").str.extract(_ACCESSION))
        for side in (ours, theirs)
    )
    pairs = fit_side.join(set_side, on="stem", maintain_order="left_right")
    pairs = pairs.filter(pl.col("id") != pl.col("id_right")).unique("id", maintain_order=True)
    if pairs.height:
        in_fit, _, in_sets = pairs.row(0)
        warn(
            f"The sets miss {counted(pairs.height, 'gene')} of the fit by a version suffix alone, "
            f"such as {quote(in_fit)}, which they have as {quote(in_sets)}. Drop the suffixes on "
            r'both sides, with .str.replace(r"\.\d+$", "").'
        )
