"""Markdown tables, and a note of the machine and software that they were measured on."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import tidygene as tg
from benchmarks.rscript import run_r
from benchmarks.studies import Unavailable

PYTHON = ["polars", "numpy", "scipy", "pylimma", "edgepython", "polars-ds", "lme-python"]
R_VERSIONS = """
writeLines(paste("R", getRversion()))
for (package in c("limma", "edgeR", "DESeq2", "sva", "lmerTest", "MASS")) {
  if (nzchar(system.file(package = package))) writeLines(paste(package, packageVersion(package)))
}"""


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))


def print_machine():
    versions = [f"Python {platform.python_version()}", f"tidygene {tg.__version__}"]
    for package in PYTHON:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    with suppress(Unavailable):
        versions += run_r(R_VERSIONS).splitlines()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    print(f"\n{_processor()}, {cores} cores, {platform.system()}. {', '.join(versions)}.")


def _processor():
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
