"""What would exhaust memory is refused, with the limit stated, in a process capped at 2 GB."""

import json
import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import tidygene as tg

NAMES = [f"v{i}" for i in range(400)]
CASES = {
    "genes as a factor": ("y ~ gene", "limit is 2,000 coefficients"),
    "cells": ("y ~ C(lot)", "20,000,000 cells"),
    "crossed factors": ("y ~ C(lot) * gene", "limit is 2,000 coefficients"),
    "deep interactions": (
        "y ~ " + " + ".join(":".join(f"C({v})" for v in NAMES[i : i + 8]) for i in range(48)),
        "limit is 2,000 coefficients",
    ),
    "length": ("y ~ " + "v1 + " * 1_000_000 + "v1", "limit is 10,000"),
    "nesting": ("y ~ " + "(" * 1000 + "v1" + ")" * 1000, "limit of 30"),
    "signs": ("y ~ I(" + "-" * 5000 + "v1)", "limit of 100 operators"),
    "power": (f"y ~ ({' + '.join(NAMES[:26])})^20", "limit of 400 terms"),
    "much work": ("y ~ " + " + ".join([f"({'+'.join(NAMES[:8])})^20"] * 200), "200,000 products"),
    "polynomial coding": ("y ~ C(lot, contr.poly)", "polynomials is 20"),
    "product": ("y ~ " + " * ".join(NAMES[:40]), "limit of 400 terms"),
    "small product": ("y ~ " + " * ".join(NAMES[:12]), "limit of 400 terms"),
    "repeated product": (f"y ~ ({' * '.join(NAMES[:11])})" + ":v0" * 300, "limit of 400 terms"),
    "terms": ("y ~ " + " + ".join(NAMES) + " + lot", "limit of 400 terms"),
    "degree": ("y ~ poly(y2, 1e9)", "1 to 50"),
}


def refusals():
    """Each case's message. Run in the capped process."""
    row = pl.int_range(30_000)
    data = pl.select(
        *((row // (i + 1) % 2).alias(name) for i, name in enumerate(NAMES[:60])),
        gene=pl.format("g{}", row),
        lot=row % 1000,
        y=row.sin(),
        y2=row.cos(),
    )
    messages = {}
    for case, (formula, _) in CASES.items():
        try:
            tg.lm(data, formula)
        except tg.TidygeneError as error:
            messages[case] = str(error)
    return messages


@pytest.fixture(scope="module")
def messages():
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap")
    script = (
        "import json, resource, runpy, sys;"
        "resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30));"
        "print(json.dumps(runpy.run_path(sys.argv[1])['refusals']()))"
    )
    # Each thread reserves address space, so the cap would otherwise depend on the number of cores.
    threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    command = [sys.executable, "-c", script, __file__]
    done = subprocess.run(command, capture_output=True, timeout=120, env=os.environ | threads)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", CASES)
def test_refused_with_the_limit(messages, case):
    assert CASES[case][1] in messages[case]


def test_500_paired_donors_fit():
    y = np.random.default_rng(0).normal(size=(3, 500, 2))
    gene, donor, treated = (index.ravel() for index in np.indices(y.shape))
    data = pl.DataFrame({"gene": gene, "donor": donor, "treated": treated, "y": y.ravel()})
    fit = tg.lm(data, "y ~ C(donor) + treated", by="gene", sample=["donor", "treated"])
    differences, table = y[..., 1] - y[..., 0], fit.tidy("treated")
    np.testing.assert_allclose(table["estimate"], differences.mean(axis=1))
    np.testing.assert_allclose(table["std_error"], differences.std(axis=1, ddof=1) / 500**0.5)
    with pytest.raises(tg.DesignError, match="limit for all pairs is 100"):
        fit.pairwise("donor")
    with pytest.raises(tg.ArgumentError, match="limit of 600 words"):
        fit.contrast("treated + " * 400 + "treated")
