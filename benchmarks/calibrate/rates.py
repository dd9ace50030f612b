"""The four rates by which a test is judged, as means over random splits."""

from collections import defaultdict

import numpy as np
from scipy.stats import false_discovery_control

LEVEL = 0.05


def measure(draw, tests, splits):
    """Yield a row for each test: its name and its four rates, on the same splits for all.

    Args:
        draw: Takes a random generator and gives a null split, a `RealStudy`.
        tests: Takes a split and yields each test's name with its table of ``gene`` and
            ``p_value``. It is called on the null split, and again with effects added.
        splits: How many to draw.
    """
    rates = defaultdict(lambda: defaultdict(list))
    for rng in generators(splits):
        null = draw(rng)
        for name, table in tests(null):
            p_values = table["p_value"]
            rates[name]["Null p < 0.05"].append((p_values.fill_null(1) < LEVEL).mean())
            rates[name]["Null splits with a call"].append(calls(p_values).any())
        effects = null.random_effects(rng)
        changed_genes = null.genes.filter(effects != 0).implode()
        for name, table in tests(null.with_effects(rng, effects)):
            called, changed = calls(table["p_value"]), table["gene"].is_in(changed_genes).to_numpy()
            rates[name]["FDP"].append((called & ~changed).sum() / max(called.sum(), 1))
            rates[name]["Power"].append(called[changed].mean())
    for name, values in rates.items():
        yield {"Test": name} | {heading: percent(each) for heading, each in values.items()}


def generators(splits):
    """A seeded generator for each split, so that asking for more keeps the first ones."""
    return [np.random.default_rng(seed) for seed in range(splits)]


def calls(p_values):
    """Which p-values are called at a Benjamini-Hochberg FDR of 0.05. A null one is not."""
    tested = p_values.is_not_null().to_numpy()
    called = np.zeros(len(tested), bool)
    if tested.any():
        called[tested] = false_discovery_control(p_values.drop_nulls().to_numpy()) < LEVEL
    return called


def percent(values):
    """The mean of shares or Booleans, as a cell of a table."""
    return f"{np.mean(values):.1%}"
