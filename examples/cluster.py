"""Fit a study that stays in Parquet files, on a Dask cluster. Needs the ``dask`` extra."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from distributed import Client, LocalCluster

import tidygene as tg

if __name__ == "__main__":  # the workers import this file too
    with TemporaryDirectory() as folder:
        study = tg.datasets.simulate(20_000, 120)
        for i, genes in enumerate(study.iter_slices(600_000)):
            genes.write_parquet(Path(folder, f"part-{i}.parquet"))

        # For a real cluster, give Client its scheduler's address. Every worker must see the files.
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
        with cluster, Client(cluster) as client:
            fit = tg.lm(
                pl.scan_parquet(Path(folder, "*.parquet")),
                "expression ~ group + age",
                by="gene",
                sample="sample",
                executor=client.get_executor(),
            )
            table = fit.moderate().top("group", n=5)

    print(table.select("gene", "comparison", "estimate", "p_adjusted"))
