"""What a model warns of: at most one warning of each kind, whatever the number of strata."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tidygene.data.dataset import Dataset
from tidygene.data.roles import list_keys, pick, with_gaps
from tidygene.data.stratum import Unfitted
from tidygene.design.matrix import Design
from tidygene.errors import among, counted, listing, warn

_MOST_REASONS = 5


def of_left_out(dataset: Dataset) -> None:
    """Samples, and single rows, that a null covariate leaves out."""
    roles, strata, parts = dataset.roles, dataset.strata, []
    if tables := [data.left_out for data in strata if data.left_out.height]:
        samples = pl.concat(tables, how="diagonal")
        which = f": {list_keys(pick(samples, roles.sample))}" if roles.sample else ""
        what = counted(samples.height, "sample" if roles.sample or roles.by else "row")
        parts.append(f"{what} with a null in {with_gaps(*tables)}{which}")
    specific = [
        name for name in roles.covariates if any(name not in data.shared for data in strata)
    ]
    if specific and (rows := dataset.null_covariates(specific)).height:
        which = f": {list_keys(pick(rows, roles.keys))}" if roles.sample else ""
        parts.append(
            f"{counted(rows.height, 'row')} with a null in {with_gaps(pick(rows, specific))}{which}"
        )
    if parts:
        warn(f"Left out {'; and '.join(parts)}.")


def of_unfitted(strata: Sequence[Unfitted]) -> None:
    """Warn of strata that the model could not be fitted to."""
    if strata:
        warn(f"{why_unfitted(strata)} See problems().")


def why_unfitted(strata: Sequence[Unfitted]) -> str:
    """Name the strata that could not be fitted, each with its own reason."""
    keys_by_reason: dict[str, list[pl.DataFrame]] = {}
    for stratum in strata:
        keys_by_reason.setdefault(stratum.reason, []).append(stratum.data.key)
    causes = [f"{list_keys(pl.concat(keys))}. {reason}" for reason, keys in keys_by_reason.items()]
    if len(causes) > _MOST_REASONS:
        causes[_MOST_REASONS:] = ["The others have other reasons."]
    separator = " " if len(causes) == 1 else "\n"
    return separator.join([f"{counted(len(strata), 'stratum')} could not be fitted:", *causes])


def of_designs(designs: Sequence[Design], strata: int, needs_replicates: bool) -> None:
    """Confounding, a lack of replication, and baselines that differ between strata."""

    if confounded := [(design, found) for design in designs if (found := design.dependencies())]:
        design, equations = confounded[0]
        warn(
            f"Terms are confounded{among(len(confounded), strata)}: {'; '.join(equations[:3])}"
            f"{f'; and {len(equations) - 3} more' if len(equations) > 3 else ''}. "
            + outcome_of_confounding(design)
        )
    saturated = [design for design in designs if design.shared_basis.rank >= design.samples]
    if saturated and needs_replicates:
        warn(
            f"There is no replication{among(len(saturated), strata)}: "
            f"{counted(saturated[0].samples, 'sample')} for as many coefficients, so no "
            "variance can be estimated for tests."
        )
    if moved := dict.fromkeys(a.label for design in designs for a in design.labelling.spelt_out):
        warn(
            f"The baseline of {listing(moved)} differs between strata, because some lack the "
            "first level. There the labels spell it out, as in arm[C - B] for arm[T.C]. "
            "pairwise(), and a contrast() of levels, give the same comparison in all."
        )


def outcome_of_confounding(design: Design) -> str:
    """Say what becomes of the coefficients that are confounded."""
    if design.drops:
        return "The later columns are dropped, as in R, so the others include their effects."
    return "What the data cannot separate is null."


def of_repeats(dataset: Dataset) -> None:
    """Without a sample key, two probes under one name show only as a multiple of the rows."""
    if dataset.roles.sample:
        return
    suspects = []
    for data in dataset.strata:
        usual = np.bincount(data.rows).argmax()
        suspects.append(data.genes.filter((data.rows > usual) & (data.rows % usual == 0)))
    genes = pl.concat(suspects)
    if genes.height:
        warn(
            f"{counted(genes.height, 'gene')} with a multiple of the usual number of rows may "
            f"be several probes under one name: {list_keys(genes)}. Pass sample= to check."
        )
