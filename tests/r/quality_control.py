"""The frames for quality_control.R. Run this file to remake its tables.

It also needs the public studies in the `shared` folder beside the checkout.
"""

import subprocess
import tempfile
from pathlib import Path

import polars as pl
from r.inputs import FOLDER, GENE, SAMPLE, arrays, counts

import tidygene as tg

KEYS = {"by": "gene", "sample": "sample"}


def intensities():
    """Arrays with many ties, and with holes where the values are low. One gene has no value."""
    value = pl.col("expression").round(1)
    seen = (value > 3 + SAMPLE % 4 / 2) & (GENE != 7)
    return arrays().filter(SAMPLE < 6).with_columns(expression=pl.when(seen).then(value))


def mouse_log_cpm(bottomly):
    return tg.log_cpm(tg.filter_expressed(bottomly, "count ~ strain", **KEYS), "count", **KEYS)


if __name__ == "__main__":
    frames = {"arrays": arrays(), "counts": counts(), "intensities": intensities()}
    for name in ("airway", "mammary", "bottomly"):
        frames[name] = pl.read_parquet(FOLDER.parents[2] / "shared" / "data" / f"{name}.parquet")
    frames["bottomly"] = mouse_log_cpm(frames["bottomly"])
    with tempfile.TemporaryDirectory() as scratch:
        for name, frame in frames.items():
            frame.write_csv(Path(scratch, f"{name}.csv"))
        subprocess.run(["Rscript", FOLDER / "quality_control.R", scratch, FOLDER], check=True)
