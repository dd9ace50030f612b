import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

from tidygene import ArgumentError, datasets
from tidygene.datasets import leukemia, pasilla, simulate, simulate_counts


def matrix(frame, column):
    return frame[column].to_numpy().reshape(frame["gene"].n_unique(), -1)


@pytest.mark.parametrize(
    ("load", "genes", "samples"),
    [(leukemia, 3157, 123), (pasilla, 14599, 7), (simulate, 1000, 12), (simulate_counts, 1000, 6)],
)
def test_frames_are_complete_and_sorted_by_gene(load, genes, samples):
    frame = load()
    assert frame.columns[:2] == ["gene", "sample"]
    assert frame["gene"].is_sorted()
    assert frame.height == frame.n_unique(["gene", "sample"]) == genes * samples
    assert frame["sample"].n_unique() == samples
    assert sum(frame.null_count().row(0)) == 0


def test_leukemia_has_the_values_of_its_source():
    row = leukemia().row(by_predicate=(pl.col.gene == "1000_at") & (pl.col.sample == "01005"))
    assert row == ("1000_at", "01005", 7.597, "B", "BCR/ABL", "M", 53)


def test_pasilla_counts_are_matched_to_their_samples_by_name():
    gene = pasilla().filter(gene="FBgn0000008")
    assert gene["condition"].dtype == pl.Enum(["untreated", "treated"])
    assert gene.filter(sample="untreated2").row(0)[2:] == (161, "untreated", "single-read")
    assert gene.filter(sample="treated2").row(0)[2:] == (88, "treated", "paired-end")


def test_shipped_files_are_small_and_credited():
    folder = Path(datasets.__file__).parent
    data = [*folder.glob("*.parquet"), *folder.glob("*.csv")]
    assert sum(path.stat().st_size for path in data) < 1_500_000
    assert all(path.name in (folder / "CREDITS").read_text() for path in data)


@pytest.mark.parametrize("simulator", [simulate, simulate_counts])
def test_the_seed_decides_the_frame(simulator):
    assert simulator(20, seed=1).equals(simulator(np.int64(20), seed=1))
    assert not simulator(20, seed=1).equals(simulator(20, seed=2))


def test_sample_variances_follow_the_prior():
    frame = simulate(5000, 6, df_prior=7, sigma_prior=0.5, changed=0)
    variance = matrix(frame, "expression").var(axis=1, ddof=1)
    assert stats.kstest(variance / 0.25, stats.f(5, 7).cdf).pvalue > 0.01


def test_infinite_prior_df_gives_equal_variances():
    assert set(simulate(10, df_prior=math.inf, sigma_prior=2)["true_sigma"]) == {2}


def test_true_effect_is_treated_minus_control():
    frame = simulate(200, 4, sigma_prior=1e-9, changed=0.25)
    values, effect = matrix(frame, "expression"), matrix(frame, "true_effect")[:, 0]
    assert frame["group"][:4].to_list() == ["control", "control", "treated", "treated"]
    assert np.count_nonzero(effect) == 50
    np.testing.assert_allclose(values[:, 2] - values[:, 0], effect, atol=1e-7)


def test_missing_values_are_null():
    expression = simulate(missing=0.2)["expression"]
    assert expression.is_null().mean() == pytest.approx(0.2, abs=0.01)
    assert not expression.is_nan().any()


def test_samples_of_a_donor_are_correlated_and_share_a_group():
    frame = simulate(20000, 8, donors=4, correlation=0.6, changed=0)
    values = matrix(frame, "expression") / matrix(frame, "true_sigma")
    assert np.var(values[:, 0] - values[:, 1]) == pytest.approx(2 * (1 - 0.6), rel=0.05)
    assert np.var(values[:, 1] - values[:, 2]) == pytest.approx(2, rel=0.05)
    assert frame.n_unique(["donor", "group", "age"]) == 4


@pytest.mark.parametrize("options", [{}, {"dispersion": 0, "trend": 0}])
def test_counts_have_the_stated_mean_and_variance(options):
    frame = simulate_counts(300, 1000, changed=0.5, **options)
    counts, dispersion = matrix(frame, "count"), matrix(frame, "true_dispersion")
    change = matrix(frame, "true_log2_fold_change") * (matrix(frame, "group") == "treated")
    exposure = matrix(frame, "true_library_size") * 2**change
    share = counts.sum(axis=1, keepdims=True) / exposure.sum(axis=1, keepdims=True)
    mean = share * exposure
    assert share.sum() == pytest.approx(1, rel=0.01)
    assert np.mean((counts - mean) ** 2 / (mean + dispersion * mean**2)) == pytest.approx(1, 0.02)


@pytest.mark.parametrize(
    ("simulator", "name", "value"),
    [
        (simulate, "genes", 0),
        (simulate, "genes", 10.5),
        (simulate, "genes", True),
        (simulate, "genes", 10**12),
        (simulate, "samples", 1),
        (simulate, "df_prior", 0),
        (simulate, "sigma_prior", math.nan),
        (simulate, "missing", 20),
        (simulate, "donors", 13),
        (simulate, "correlation", 0.5),
        (simulate, "seed", None),
        (simulate_counts, "changed", "all"),
        (simulate_counts, "dispersion", -1),
        (simulate_counts, "mean_count", math.inf),
        (simulate_counts, "effect_size", 1000),
    ],
)
def test_a_bad_argument_is_named(simulator, name, value):
    with pytest.raises(ArgumentError, match=name):
        simulator(**{name: value})
