"""The tables about a fit as a whole: its priors, samples and problems."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tidygene.data.stratum import Unfitted
from tidygene.engine.status import Status
from tidygene.results import tables
from tidygene.results.glossary import REASONS
from tidygene.results.protocol import StratumFit


def priors(strata: Sequence[StratumFit | Unfitted]) -> pl.DataFrame:
    """Make a row for each stratum."""
    rows = [{"genes": 0} if isinstance(s, Unfitted) else s.prior_row() for s in strata]
    return tables.stack(
        [tables.stratum_row(s.data, row) for s, row in zip(strata, rows, strict=True)]
    )


def samples(strata: Sequence[StratumFit]) -> pl.DataFrame:
    """Make a row for each sample of each stratum."""
    parts = []
    for stratum in strata:
        table, design = stratum.data.samples, stratum.design
        keys = tables.stratum_keys(stratum.data, table.height)
        keys += [column for column in table if column.name not in stratum.data.key.columns]
        taken = {column.name for column in keys}
        rows = zip(design.labels, design.matrix, design.gene_specific, strict=True)
        keys += [
            pl.Series(label, row)
            for label, row, gene_specific in rows
            if not gene_specific and label not in taken
        ]
        columns = stratum.sample_columns()
        # A covariate may be called weight, so long as there are no weights to report.
        if "weight" not in taken:
            columns = columns | {"weight": columns.get("weight", np.ones(table.height))}
        parts.append(tables.keyed(keys, [tables.series(*item) for item in columns.items()]))
    return tables.stack(parts)


def problems(strata: Sequence[StratumFit | Unfitted]) -> pl.DataFrame:
    """Make a row for each gene with a problem, and one with null genes for an unfitted stratum."""
    parts = []
    for stratum in strata:
        if isinstance(stratum, Unfitted):
            genes, status = stratum.data.genes.clear(1), np.array([Status.NO_DESIGN])
            reasons = pl.Series("reason", [stratum.reason])
        else:
            troubled = np.flatnonzero(status := stratum.status())
            genes, status = stratum.data.genes[troubled], status[troubled]
            reasons = pl.Series("reason", [REASONS[code] for code in Status]).gather(status)
        keys = [*tables.stratum_keys(stratum.data, len(status)), *genes]
        parts.append(tables.keyed(keys, [tables.series("status", status), reasons]))
    return tables.stack(parts)
