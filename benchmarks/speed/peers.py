"""What a case is compared with. A peer is a function from a study to seconds.

Unless it is their job, the peers are not charged for reshaping the data.
"""

from functools import partial

import polars as pl

from benchmarks.rscript import run_r
from benchmarks.speed.measures import best


def timed(work):
    """A peer that does ``work`` on the study, timed as our own work is."""
    return lambda study: best(partial(work, study))


def budget(label, seconds):
    return {f"budget: {label}": lambda study: seconds}


def in_r(label, code, *, packages=("limma",), genes=None, setup="", inputs=lambda study: {}):
    """A labelled peer that times R code, after loading ``packages`` and running ``setup``.

    The code sees the response ``y`` (genes × samples), the sample ``sheet``, the ``design`` (made
    only if the code names it), and what ``inputs`` gives: matrices or frames, by name. With
    ``genes``, only so many rows of each matrix are timed, and the time is scaled up to them all.
    """
    needs = "".join(f'need("{package}")\n' for package in packages)
    script = f"{needs}{setup}\ncat(best(function() {{\n{code}\n}}))"

    def peer(study):
        y = study.matrix()
        given = {"y": y, "sheet": study.sheet(), **inputs(study)}
        given = {
            name: value if isinstance(value, pl.DataFrame) else value[:genes]
            for name, value in given.items()
        }
        if "design" in script:
            given.setdefault("design", study.design())
        return float(run_r(script, **given)) * len(y) / len(given["y"])

    return {label + (f", scaled from {genes:,} genes" if genes else ""): peer}


def pylimma(study):
    from pylimma import e_bayes, lm_fit

    y, design = study.matrix(), study.design()
    e_bayes(lm_fit(y[:100], design))  # its first call loads code
    return best(lambda: e_bayes(lm_fit(y, design)))


def polars_ds(covariate, study):
    from polars_ds import lin_reg_report

    treated = (pl.col("group") == "treated").cast(pl.Float64)
    frame = study.data.with_columns(pl.col(covariate).cast(pl.Float64), treated=treated)
    report = lin_reg_report(covariate, "treated", target="expression", add_bias=True)
    return best(lambda: frame.group_by("gene").agg(report))
