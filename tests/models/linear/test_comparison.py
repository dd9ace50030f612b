"""A test that is read from the full fit equals the comparison of two separate fits."""

import numpy as np
import polars as pl
import pytest
from agreement import KEYS, assert_same
from small_study import small_study

import tidygene as tg
from tidygene.models.linear import comparison
from tidygene.models.linear.comparison import NestedPair


@pytest.mark.parametrize("model", ["lm", "voom"])
@pytest.mark.parametrize(
    ("terms", "drop"),
    [
        ("group * x + sex + own + age", ["x", "group[T.b]"]),
        ("donor + x + own + sex", ["x", "own"]),
        ("sex + sex:group + poly(x, 2) + age + own", "x"),
        ("x:sex + x:group + age + own", "sex"),
        ("0 + group + x + age + own", "age"),
        ("group * x + age", "age"),
    ],
)
def test_against_refitting_both_models(model, terms, drop, monkeypatch):
    data = small_study().with_columns(
        donor=(pl.int_range(pl.len()) % 9).cast(pl.String),
        w=np.random.default_rng(0).uniform(0.5, 2, 720),
    )
    if model == "lm":
        fit = tg.lm(data, f"log(y) ~ {terms}", weights="w", **KEYS)
    else:
        fit = tg.voom(data, f"y ~ {terms}", **KEYS)
    points = [tg.at(x=2) - tg.at(x=1), tg.at(x=3)]

    def tables():
        return fit.anova(), fit.lrt(), fit.anova(drop=drop), fit.anova(contrasts=points)

    from_full_fit = tables()
    monkeypatch.setattr(NestedPair, "within", lambda full, hypothesis: NestedPair(hypothesis))
    for ours, refitted in zip(from_full_fit, tables(), strict=True):
        assert_same(ours, refitted)


def test_terms_of_an_additive_model_need_no_refit(monkeypatch):
    fit = tg.lm(small_study(), "log(y) ~ group + x + sex + age", **KEYS)
    monkeypatch.delattr(comparison, "_refitted")
    assert fit.anova()["p_value"].count() == 4 * 40
