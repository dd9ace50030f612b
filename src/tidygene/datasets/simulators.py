"""Seeded two-group studies drawn from the models that tidygene fits."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tidygene.arguments import check_number
from tidygene.datasets.layout import long_frame
from tidygene.errors import ArgumentError

_MOST_ROWS = 2**32 - 1  # what a polars frame can index


def simulate(
    genes: int = 1000,
    samples: int = 12,
    *,
    df_prior: float = 4.0,
    sigma_prior: float = 0.3,
    changed: float = 0.1,
    effect_size: float = 1.0,
    missing: float = 0.0,
    donors: int | None = None,
    correlation: float = 0.0,
    seed: int = 0,
) -> pl.DataFrame:
    """Gaussian log expression, with variances from the prior that ``moderate`` estimates.

    Args:
        genes: The number of genes.
        samples: The number of samples in all. The first half are controls.
        df_prior: The degrees of freedom of the scaled inverse chi-square that gives the genes'
            variances. With infinity, all are equal.
        sigma_prior: The square root of its scale.
        changed: The share of genes that differ between the groups.
        effect_size: The standard deviation of those genes' differences.
        missing: The chance that a value is null.
        donors: Share the samples evenly among this many donors, each wholly in one group.
        correlation: The correlation between two samples of one donor.
        seed: The same seed gives the same frame.

    Returns:
        A frame sorted by gene, with ``gene``, ``sample``, ``expression``, ``group`` (``control``
        or ``treated``), ``age`` (which has no effect), ``donor`` if there are donors, and the
        truth: ``true_effect`` (treated minus control) and ``true_sigma``.
    """
    _check_study(genes, samples, changed, effect_size, seed)
    check_number("df_prior", df_prior, 0.1, math.inf)
    check_number("sigma_prior", sigma_prior, 1e-100, 1e100)
    check_number("missing", missing, 0, 1)
    check_number("correlation", correlation, 0, 1)
    if donors is not None:
        check_number("donors", donors, 2, samples, whole=True)
    elif correlation:
        raise ArgumentError(f"correlation={correlation} is within donors: give donors= as well.")

    rng = np.random.default_rng(seed)
    units = samples if donors is None else donors
    donor = np.arange(samples) * units // samples
    treated = donor >= units // 2
    sheet = _sample_sheet(treated).with_columns(age=rng.integers(20, 80, units)[donor])
    effect = _effects(rng, genes, changed, effect_size)
    sigma = np.full(genes, float(sigma_prior))
    if math.isfinite(df_prior):
        sigma *= np.sqrt(df_prior / rng.chisquare(df_prior, genes))
    mean = rng.normal(8, 2, genes)

    noise = rng.standard_normal((genes, samples))
    if donors is not None:
        sheet = sheet.with_columns(donor=_names("donor", donors).gather(donor))
        noise *= math.sqrt(1 - correlation)
        noise += math.sqrt(correlation) * rng.standard_normal((genes, donors))[:, donor]
    values = mean[:, None] + np.outer(effect, treated) + sigma[:, None] * noise
    if missing:
        values[rng.random(values.shape) < missing] = np.nan
    truth = pl.DataFrame(
        {"gene": _names("gene", genes), "true_effect": effect, "true_sigma": sigma}
    )
    return long_frame("expression", values, truth, sheet)


def simulate_counts(
    genes: int = 1000,
    samples: int = 6,
    *,
    mean_count: float = 500.0,
    library_spread: float = 0.3,
    dispersion: float = 0.04,
    trend: float = 1.0,
    scatter: float = 0.5,
    changed: float = 0.1,
    effect_size: float = 1.0,
    seed: int = 0,
) -> pl.DataFrame:
    """Negative binomial counts, with variance μ + φμ² and a dispersion φ for each gene.

    A gene whose typical count is m has φ = (``dispersion`` + ``trend`` / m) · exp(``scatter`` · z),
    for a standard normal z.

    Args:
        genes: The number of genes.
        samples: The number of samples in all. The first half are controls.
        mean_count: The mean count of a typical library, whose size is ``genes * mean_count``.
            Genes' abundances are log-normal, and span about four orders of magnitude.
        library_spread: The standard deviation of the log library sizes.
        dispersion: The dispersion of abundant genes.
        trend: How much more dispersed rare genes are.
        scatter: The standard deviation of log dispersion about the trend.
        changed: The share of genes that differ between the groups.
        effect_size: The standard deviation of those genes' log2 fold changes.
        seed: The same seed gives the same frame.

    Returns:
        A frame sorted by gene, with ``gene``, ``sample``, ``count``, ``group`` (``control`` or
        ``treated``), and the truth: ``true_library_size`` (the expected total had no gene changed,
        so its log is the right offset), ``true_log2_fold_change`` and ``true_dispersion``.
    """
    _check_study(genes, samples, changed, effect_size, seed)
    check_number("mean_count", mean_count, 1e-3, 1e9)
    check_number("library_spread", library_spread, 0, 5)
    check_number("dispersion", dispersion, 0, 100)
    check_number("trend", trend, 0, 100)
    check_number("scatter", scatter, 0, 5)

    rng = np.random.default_rng(seed)
    treated = np.arange(samples) >= samples // 2
    depth = rng.lognormal(0, library_spread, samples)
    typical = rng.lognormal(0, 1.5, genes)
    typical *= mean_count / typical.mean()
    effect = _effects(rng, genes, changed, effect_size)
    phi = (dispersion + trend / typical) * rng.lognormal(0, scatter, genes)

    with np.errstate(over="ignore", invalid="ignore"):
        rate = np.outer(typical, depth) * np.exp2(np.outer(effect, treated))
        # A gamma mixture of Poissons; the floor makes φ = 0 a plain Poisson.
        shape = 1 / np.maximum(phi, 1e-30)[:, None]
        rate *= rng.gamma(shape, 1 / shape, rate.shape)
    if not (rate < 1e18).all():
        raise ArgumentError("The counts would pass 1e18. Lower mean_count or effect_size.")
    sheet = _sample_sheet(treated).with_columns(true_library_size=depth * genes * mean_count)
    truth = pl.DataFrame(
        {"gene": _names("gene", genes), "true_log2_fold_change": effect, "true_dispersion": phi}
    )
    return long_frame("count", rng.poisson(rate), truth, sheet)


def _effects(
    rng: np.random.Generator, genes: int, changed: float, size: float
) -> NDArray[np.float64]:
    return np.where(rng.permutation(genes) < round(changed * genes), rng.normal(0, size, genes), 0)


def _sample_sheet(treated: NDArray[np.bool_]) -> pl.DataFrame:
    group = np.where(treated, "treated", "control")
    return pl.DataFrame({"sample": _names("sample", len(treated)), "group": group})


def _names(prefix: str, count: int) -> pl.Series:
    """Padded with zeros, so that the names sort as their numbers do."""
    numbers = pl.int_range(1, count + 1, eager=True).cast(pl.String)
    return prefix + numbers.str.zfill(len(str(count)))


def _check_study(genes: int, samples: int, changed: float, effect_size: float, seed: int) -> None:
    check_number("genes", genes, 1, math.inf, whole=True)
    check_number("samples", samples, 2, math.inf, whole=True)
    check_number("genes × samples", int(genes) * int(samples), 2, _MOST_ROWS, whole=True)
    check_number("changed", changed, 0, 1)
    check_number("effect_size", effect_size, 0, 1e100)
    check_number("seed", seed, 0, math.inf, whole=True)
