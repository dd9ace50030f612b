"""Gene sets.

Random groups of people, with the Gene Ontology's biological processes as sets. Each cell is the
share of null splits in which any set is called, and then the power: the share of 20 random sets of
30 to 200 genes that are called, after the counts of a fifth of their genes are halved in one group.
`tuberculosis` (Blischak et al. 2017) has two samples a person: the mixed model uses both, and the
others the uninfected one. `lm` is on log CPM, and the linear fits are moderated.
"""

from functools import partial

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks.calibrate.rates import LEVEL, generators
from benchmarks.calibrate.splits import RealStudy
from benchmarks.studies import KEYS, read_study

SPLITS = 40
TESTS = {
    "fry": {},
    "camera": {"test": "camera"},
    "camera, ρ = 0.01": {"test": "camera", "correlation": 0.01},
    "overlap": {"test": "overlap"},
}
CHANGED_SETS = 20


def independent_fits(split):
    counts = split.expressed()
    logged = tg.log_cpm(counts, "count", **KEYS)
    yield "`lm`", tg.lm(logged, "log_cpm ~ group", **KEYS).moderate(trend=True)
    yield "`voom`", tg.voom(counts, "count ~ group", **KEYS).moderate()
    yield "`glm_nb`", tg.glm_nb(counts, "count ~ group", **KEYS)


def mixed_fits(split):
    formula = "count ~ treatment + group + (1 | individual)"
    yield "`voom`, mixed", tg.voom(split.expressed(), formula, **KEYS).moderate()


def calls(split, fits, sets):
    """The sets that each fit and test calls."""
    return {
        (name, test): fit.gene_sets(sets, "group", **options).filter(pl.col("p_adjusted") < LEVEL)
        for name, fit in fits(split)
        for test, options in TESTS.items()
    }


def change_sets(split, sets, rng):
    """Some random sets, and the split with a fifth of the expressed genes of each one thinned."""
    expressed = sets.join(split.expressed(), on="gene", how="semi", maintain_order="left")
    middling = expressed.filter(pl.len().over("set").is_between(30, 200))
    chosen = rng.choice(middling["set"].unique(maintain_order=True), CHANGED_SETS, replace=False)
    thinned = []
    for name in chosen:
        genes = middling.filter(set=name)["gene"]
        thinned += rng.choice(genes, len(genes) // 5, replace=False).tolist()
    return chosen.tolist(), split.with_effects(rng, -1.0 * split.genes.is_in(thinned).to_numpy())


def measure(draw, fits, sets, splits):
    any_call, power = [], []
    for rng in generators(splits):
        null = draw(rng)
        any_call.append({key: len(found) > 0 for key, found in calls(null, fits, sets).items()})
        changed, thinned = change_sets(null, sets, rng)
        found = calls(thinned, fits, sets)
        power.append({key: table["set"].is_in(changed).sum() for key, table in found.items()})
    cells = {}
    for name, test in any_call[0]:
        null, found = (np.mean([split[name, test] for split in each]) for each in (any_call, power))
        cells.setdefault(name, {"Fit": name})[test] = f"{null:.0%}; {found / CHANGED_SETS:.0%}"
    return cells.values()


def rows(splits):
    sets = read_study("go_bp_human")
    both, people = RealStudy.read("tuberculosis"), RealStudy.read("population")
    plans = [
        ("`population`", people, people.split, independent_fits, (3, 20)),
        ("`tuberculosis`", both, both.where(treatment="noninf").split, independent_fits, (3, 12)),
        ("Between its people", both, partial(both.split, unit="individual"), mixed_fits, (3, 12)),
        ("Within them", both, partial(both.split_within, unit="individual"), mixed_fits, (6,)),
    ]
    for name, study, split, fits, sizes in plans:
        own_sets = sets.filter(pl.col("gene").is_in(study.genes.implode()))
        for size in sizes:
            for row in measure(partial(split, size=size), fits, own_sets, splits):
                yield {"Study": name, "People a group": size} | row
