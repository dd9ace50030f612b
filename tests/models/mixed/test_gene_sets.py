"""Gene sets in a mixed fit use the correlation at the level where the contrast lies."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_agree
from dense import long

import tidygene as tg

DONORS, VISITS, SIZE = 10, 3, 10
DONOR, VISIT = np.divmod(np.arange(DONORS * VISITS), VISITS)
DESIGN = {"donor": DONOR, "arm": np.array(["a", "b"])[DONOR % 2], "visit": VISIT}


def study(sets, between, within, donor_sd=1.0, slope_sd=0.0):
    """Null sets whose genes have one correlation in their donor effects and another in the rest."""
    rng = np.random.default_rng(0)

    def correlated(columns, correlation):
        shared = rng.normal(size=(sets, columns)).repeat(SIZE, axis=0)
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * rng.normal(size=shared.shape)

    y = donor_sd * correlated(DONORS, between)[:, DONOR] + correlated(len(DONOR), within)
    y += slope_sd * correlated(DONORS, between)[:, DONOR] * VISIT
    return long(y, **DESIGN), {n: range(SIZE * n, SIZE * (n + 1)) for n in range(sets)}


@pytest.mark.parametrize("test", ["fry", "camera"])
def test_between_balanced_donors_it_is_the_test_of_their_means(test):
    data, sets = study(5, between=0.5, within=0, donor_sd=5)
    means = data.group_by("gene", "donor", "arm").agg(pl.mean("y"))
    mixed = tg.lm(data, "y ~ arm + visit + (1 | donor)", **KEYS)
    plain = tg.lm(means, "y ~ arm", by="gene", sample="donor")
    assert_agree(*(fit.gene_sets(sets, "arm", test=test) for fit in (mixed, plain)), ["set"], 1e-5)


@pytest.mark.parametrize("test", ["fry", "camera"])
def test_within_balanced_donors_it_is_the_paired_test(test):
    data, sets = study(5, between=0.5, within=0.2, donor_sd=2)
    fits = [tg.lm(data, f"y ~ visit + {donor}", **KEYS) for donor in ("(1 | donor)", "C(donor)")]
    assert_agree(*(fit.gene_sets(sets, "visit", test=test) for fit in fits), ["set"], 1e-5)


@pytest.mark.parametrize(("between", "within"), [(0.7, 0), (0, 0.7)])
@pytest.mark.parametrize(
    ("random", "slope_sd"),
    [("(1 | donor)", 0), ("(visit | donor)", 1), ("(1 | donor) + (1 | batch)", 0)],
)
def test_null_statistics_have_the_right_spread(between, within, random, slope_sd):
    data, sets = study(300, between, within, slope_sd=slope_sd)
    data = data.with_columns(batch=pl.col("sample") % 4).sample(fraction=0.9, seed=0)
    fit = tg.lm(data, f"y ~ arm + visit + {random}", **KEYS).moderate()
    table = fit.gene_sets(sets, ["arm", "visit"], min_size=5)
    for term, share in table.group_by("term").agg((pl.col("p_value") < 0.2).mean()).rows():
        assert 0.1 < share < 0.27, term
