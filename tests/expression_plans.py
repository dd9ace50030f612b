"""Ragged studies, and every kind of question that an expression can ask of them.

Run as a script, it writes its answers to a folder, at whatever thread count polars was given.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import tidygene as tg

SHEET = pl.DataFrame(
    {
        "arm": list("ABCD") * 6,
        "sex": list("ffffmmmm") * 3,
        "dose": np.repeat([0, 5, 20], 8),
        "age": np.random.default_rng(0).normal(size=24).round(2),
    }
).with_columns(flag=pl.col("age") > 0.3)


def ragged(seed, genes=12, enum=False):
    """Each gene of two tissues loses whole levels and single rows, and some values are null."""
    rng = np.random.default_rng(seed)
    pieces = []
    for tissue in "xy":
        for gene in range(genes // 2):
            kept = rng.random(SHEET.height) < rng.choice([0.3, 0.9, 1])
            for name in "arm", "sex", "dose":
                levels = SHEET[name].unique(maintain_order=True)
                lost = levels.filter(rng.random(len(levels)) < 0.25)
                kept &= ~SHEET[name].is_in(lost.implode()).to_numpy()
            kept[rng.integers(SHEET.height)] = True
            rows = SHEET.filter(kept)
            null = rng.random(rows.height) < 0.1
            null |= (rows["arm"] == rng.choice(list("ABCDEFGH"))).to_numpy()
            counts = rng.poisson(rng.gamma(5, 20, rows.height))
            pieces.append(
                rows.with_columns(
                    tissue=pl.lit(tissue),
                    gene=pl.lit(f"g{gene:03}"),
                    y=pl.Series(np.where(null, np.nan, counts), nan_to_null=True),
                )
            )
    data = pl.concat(pieces).sample(fraction=1, shuffle=True, seed=seed)
    declared = {"arm": pl.Enum(["B", "A", "C", "D", "unused"]), "sex": pl.Enum(["f", "m"])}
    return data.cast(declared) if enum else data


def _questions():
    lm, at = tg.expr.lm, tg.at
    crossed, added = lm("y ~ arm * sex + age"), lm("y ~ arm + C(dose) + flag")
    counts = tg.expr.glm_nb("y ~ arm + sex", normalize=None)
    return {
        "crossed tidy": crossed.tidy(),
        "crossed pairwise": crossed.pairwise("arm"),
        "crossed anova": crossed.anova(),
        "crossed glance": crossed.glance(),
        "pairs by": crossed.pairwise("arm", by="sex"),
        "reference": added.pairwise("arm", by=["dose", "flag"], reference="B"),
        "joint": added.anova(contrasts=["C - A", "C - B"]),
        "mixed": lm("y ~ arm + (1 | dose)").tidy("arm"),
        "term": added.tidy("arm"),
        "label": added.tidy("C(dose)[20 - 5]"),
        "pairwise": added.pairwise("dose"),
        "text": added.contrast(["C - B", "(arm[C] + arm[D]) / 2 - arm[A]", "20 - 5"]),
        "mean": added.contrast(at(arm="C")),
        "drop": added.anova(drop="arm"),
        "drop label": added.wald(drop="C(dose)[5 - 0]"),
        "reduced": added.anova("~ arm + dose + flag"),
        "reduced comparison": added.lrt('~ I(arm == "C")'),
        "residuals": added.residuals(),
        "slopes": lm("y ~ 0 + sex + arm:age").tidy(),
        "sum": lm("y ~ C(arm, contr.sum) + C(dose, contr.poly)").tidy(),
        "relevel": lm('y ~ relevel(arm, "C") * age').tidy(),
        "levels": lm("y ~ factor(dose, levels=c(20, 0, 5)) + I(age > median(age))").tidy(),
        "computed": lm('y ~ I(arm == "C") + scale(flag)').contrast(at(arm="C") - at(arm="A")),
        "curve": lm("y ~ poly(dose, 2) * sex").contrast([at(dose=5) - at(dose=0), at(sex="m")]),
        "knots": lm("y ~ ns(age, knots=0.5)").tidy(),
        "aliased": lm("y ~ arm + sex", aliased="drop").pairwise("arm"),
        "count tidy": counts.tidy(),
        "count test": counts.anova(drop="arm"),
        "count glance": counts.glance(),
    }


QUESTIONS = _questions()


def flatten(table):
    """A row for each struct or value of the column ``result``, in the order of the keys."""
    table = table.sort(pl.exclude("result"))
    if table.schema["result"] == pl.List:
        table = table.explode("result")
    return table.unnest("result") if table.schema["result"] == pl.Struct else table


def sorted_stream(data, question):
    """polars cuts sorted groups into batches, by its thread count."""
    query = data.lazy().sort("tissue", "gene", maintain_order=True).group_by("tissue", "gene")
    return flatten(query.agg(result=question).collect(engine="streaming"))


THREADED = ["crossed tidy", "text", "count test"]

if __name__ == "__main__":
    warnings.simplefilter("ignore", tg.TidygeneWarning)
    for enum in False, True:
        for name in THREADED:
            table = sorted_stream(ragged(0, enum=enum), QUESTIONS[name])
            table.write_ipc(Path(sys.argv[1], f"{name} {enum}"))
