"""A small trial with repeated measures, for the tests of mixed models."""

import numpy as np
import polars as pl


def trial(genes=6, donors=12, seed=0, missing=0.0):
    """Donors in two arms, each with two tissues at three visits, processed in four batches."""
    rng = np.random.default_rng(seed)
    samples = 6 * donors
    donor, tissue = np.arange(samples) // 6, np.arange(samples) // 3 % 2
    visit, batch = np.arange(samples) % 3, rng.permutation(samples) % 4
    hours = visit * 4 + rng.uniform(0, 2, samples)

    def effects(levels, sd):
        return (rng.normal(size=(genes, levels.max() + 1)) * rng.gamma(2, sd / 2, (genes, 1)))[
            :, levels
        ]

    y = 8 + 0.3 * (donor % 2) + effects(donor, 1) + effects(donor, 0.1) * hours
    y += effects(2 * donor + tissue, 0.6) + effects(batch, 0.6) + effects(np.arange(samples), 0.6)
    sheet = pl.DataFrame(
        {
            "sample": [f"s{i:03}" for i in range(samples)],
            "donor": [f"d{i:02}" for i in donor],
            "arm": np.array(["drug", "placebo"])[donor % 2],
            "tissue": np.array(["blood", "skin"])[tissue],
            "visit": [f"v{i}" for i in visit],
            "batch": batch,
            "hours": hours,
        }
    )
    names = pl.DataFrame({"gene": [f"g{i:04}" for i in range(genes)]})
    return names.join(sheet, how="cross", maintain_order="left_right").with_columns(
        y=pl.Series(np.where(rng.random(y.shape) < missing, np.nan, y).ravel(), nan_to_null=True),
        w=rng.gamma(4, 1, y.size),
        copies=rng.normal(2, 1, y.size),
        count=rng.poisson(2 ** (y + rng.uniform(-3, 2, (genes, 1)))).ravel(),
    )
