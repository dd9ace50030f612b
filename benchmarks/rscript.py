"""Run R code on matrices and frames. One R process serves all the calls of a Python process."""

import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.studies import Unavailable


@cache
def _session():
    """R, waiting for work. It ends when this process does, since its input then closes."""
    if shutil.which("Rscript") is None:
        raise Unavailable("no R")
    command = ["Rscript", Path(__file__).with_name("session.R")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_r(code, **inputs):
    """What the code prints. It sees each input by its name, and the functions of session.R."""
    session = _session()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "script.R").write_text(code)
        folder = Path(scratch, "inputs")
        folder.mkdir()
        for name, value in inputs.items():
            if isinstance(value, pl.DataFrame):
                value.write_csv(folder / f"{name}.csv")
            else:
                np.concatenate([value.shape, value.ravel("F")], dtype=float).tofile(folder / name)
        print(scratch, file=session.stdin, flush=True)
        answer = session.stdout.readline().strip()
        if answer.startswith("no "):
            raise Unavailable(answer)
        if answer != "done":
            raise RuntimeError(f"R failed. {answer}")
        return Path(scratch, "printed").read_text()
