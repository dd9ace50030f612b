"""A real cluster on loopback, which loses a worker in the middle of a fit."""

import os
from pathlib import Path

import polars as pl
import pytest
from agreement import KEYS, assert_same

import tidygene as tg
from tidygene.data.lazy import scan

distributed = pytest.importorskip("distributed")


def test_a_fit_survives_a_lost_worker_and_outlives_its_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "BATCH_ROWS", 1_000)
    data = tg.datasets.simulate(600, 12)
    data.write_parquet(tmp_path / "study.parquet", row_group_size=500)
    client_process, death = os.getpid(), str(tmp_path / "died")

    def same(x):
        """The first worker to get this far dies, with its task in hand."""
        if os.getpid() != client_process and not Path(death).exists():
            Path(death).touch()
            os._exit(1)
        return x

    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )
    with cluster, distributed.Client(cluster) as client:
        fit = tg.lm(
            pl.scan_parquet(tmp_path / "study.parquet"),
            "same(expression) ~ group",
            functions={"same": same},
            executor=client.get_executor(),
            **KEYS,
        )
        tested = fit.moderate().anova()
    assert Path(death).exists()
    expected = tg.lm(data, "expression ~ group", **KEYS)
    assert_same(tested, expected.moderate().anova())
    assert_same(fit.glance(), expected.glance())
