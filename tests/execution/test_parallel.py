"""Threads, the progress bar and interruption."""

import io
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from agreement import KEYS

import tidygene as tg
from tidygene import parallel


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "seconds", "shown"),
    [(Terminal, 0, True), (Terminal, 1e6, False), (io.StringIO, 0, False)],
)
def test_a_bar_shows_only_for_long_work_that_someone_watches(monkeypatch, stream, seconds, shown):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(parallel, "SILENT_SECONDS", seconds)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    tg.lm(tg.datasets.simulate(20_000, 40), "expression ~ group", **KEYS)
    assert ("lm" in sys.stderr.getvalue()) == shown
    assert bool(sys.stderr.getvalue()) == shown


def test_an_interrupt_stops_every_thread():
    started = []

    def task(index):
        started.append(index)
        time.sleep(0.002)
        if threading.current_thread() is threading.main_thread() and index >= 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        parallel.on_threads(task, range(100_000))
    count = len(started)
    time.sleep(0.02)
    assert len(started) == count < 50_000


@pytest.mark.parametrize("limit", [1, 3])
def test_threads_stay_within_polars_limit(monkeypatch, limit):
    monkeypatch.setenv("POLARS_MAX_THREADS", str(limit))

    def task(_):
        time.sleep(0.002)
        return threading.get_ident()

    def nested(_):
        return parallel.on_threads(task, range(5))

    assert (
        len({ident for each in parallel.on_threads(nested, range(12)) for ident in each}) <= limit
    )


def test_the_process_keeps_its_settings():
    before = np.geterr(), dict(os.environ)
    tg.glm_nb(tg.datasets.pasilla(), "count ~ condition", **KEYS).tidy()
    assert (np.geterr(), dict(os.environ)) == before


def test_import_is_light():
    heavy = "{'scipy.stats', 'scipy.optimize', 'altair', 'anndata', 'dask'}"
    program = f"import sys, tidygene; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
