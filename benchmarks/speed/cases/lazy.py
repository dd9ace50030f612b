"""Fits of Parquet files that are never read whole."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import tidygene as tg
from benchmarks import studies
from benchmarks.speed.case import Case, Memory
from benchmarks.speed.cases.linear import moderated
from benchmarks.speed.measures import in_new_process
from benchmarks.speed.peers import timed
from benchmarks.studies import Study

CACHE = Path(tempfile.gettempdir(), "tidygene-benchmarks")
GENES, SAMPLES, FILES = 400_000, 500, 50


def parquet_files(split, files, seed):
    """A scan of some files of one large study, which is kept for later runs."""
    folder = CACHE / f"{GENES}x{SAMPLES}-split-by-{split}"
    if not folder.exists():
        in_new_process(_write_files, folder, split)  # whose memory is then not counted as ours
    paths = sorted(np.random.default_rng(seed).permutation(sorted(folder.iterdir()))[:files])
    for path in paths:
        path.read_bytes()  # into the page cache, for us and the peer alike
    return Study(pl.scan_parquet(paths), "expression ~ age + group")


def _write_files(folder, split):
    CACHE.mkdir(exist_ok=True)
    # Renamed when whole, so that an interrupted run leaves no half study to be timed.
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        for index, part in enumerate(_parts(split)):
            part.write_parquet(draft / f"{index:03}.parquet")
        draft.rename(folder)


def _parts(split):
    rng = np.random.default_rng(0)
    truth = tg.datasets.simulate(GENES, 2).gather_every(2).select("gene", "true_sigma")
    sheet = tg.datasets.simulate(1, SAMPLES).select("sample", "group", "age")
    sheet = sheet.with_columns(pl.col("group").shuffle(seed=0))  # so any few files have both
    if split == "gene":
        pairs = ((some, sheet) for some in truth.iter_slices(GENES // FILES))
    else:
        pairs = ((some, truth) for some in sheet.iter_slices(SAMPLES // FILES))
    for outer, inner in pairs:
        rows = outer.join(inner, how="cross", maintain_order="left_right")
        expression = pl.Series("expression", rng.normal(8, rows["true_sigma"].to_numpy()))
        yield rows.select("gene", "sample", expression, "group", "age")


def streaming_scan(study):
    # Batches, because an aggregate could be answered from the files' statistics.
    return sum(batch.height for batch in study.data.collect_batches(engine="streaming"))


def strata_in_a_file(first_key, **shape):
    study = studies.stratified(**shape)
    study = Study(study.data.sort(first_key, maintain_order=True), study.formula)
    folder = tempfile.TemporaryDirectory()  # removed with the study that holds it
    path = Path(folder.name, "strata.parquet")
    study.data.write_parquet(path)
    return Study(pl.scan_parquet(path), study.formula, {"in_memory": study, "folder": folder})


def by_cell_type(study):
    return moderated(study, within="cell_type")


CASES = [
    *(
        Case(
            f"strata-by-{order}",
            f"Moderated table in strata, from one Parquet file sorted by {order}",
            partial(strata_in_a_file, key),
            {"genes": (8000, 12_000), "samples": (10, 16), "strata": [(35, 45), (8, 20)]},
            by_cell_type,
            {"ours, in memory": timed(lambda study: by_cell_type(study.extras["in_memory"]))},
            target=1 / 3,
            draws=2,
        )
        for order, key in (("stratum", "cell_type"), ("gene", "gene"))
    ),
    *(
        Case(
            f"parquet-by-{split}",
            f"Moderated table of {GENES:,} × {SAMPLES}, split by {split} in {FILES} Parquet files",
            partial(parquet_files, split),
            {"files": [FILES, (6, 20)]},
            moderated,
            {"polars' streaming scan of the same columns": timed(streaming_scan)},
            target=1 / 3,
            draws=2,
            memory=Memory("1.5 GB", lambda study: 1.5e9, whole_process=True),
        )
        for split in ("gene", "sample")
    ),
]
