"""What the design assumes of formulaic, so that a release which changes it is noticed."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from small_study import SAMPLES, small_study

from tidygene.data.variables import shared_covariate
from tidygene.design import algebra, matrix
from tidygene.design.matrix import Design, Samples
from tidygene.errors import DesignError
from tidygene.formula.parse import parse

SHEET = small_study(1).drop("gene", "sample")


def design_of(terms):
    formula = parse(terms, needs_response=False)
    shared = {
        name: shared_covariate(SHEET[name], name in formula.discrete) for name in formula.covariates
    }
    return Design.build(formula, Samples(SAMPLES, shared, {}, list), drops=False)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + group",
        "group * stage",
        "stage * x * group",
        "0 + group",
        "group + sex - 1",
        "0 + x + group:sex",
        "group:stage",
        "group:x + sex",
        "stage / group",
        "x:group + x",
        "(group + sex + x)**2",
        "C(batch) * group",
        "C(group, contr.sum) * sex",
        "C(stage, contr.helmert)",
        "C(stage, contr.poly)",
        "poly(x, 2) * group",
        "bs(x, df=5)",
        "(x + sex):(group + age)",
        "(x + sex) * (group + age)",
        "(age + sex + x + own)**3",
        "(x + sex) / group",
        "scale(x) + center(age) + np.log(x)",
    ],
)
def test_columns_and_labels_are_formulaics(terms, monkeypatch):
    theirs = formulaic.model_matrix(terms, pd.DataFrame(SHEET.to_dict(as_series=False)))
    design = design_of(terms)
    assert design.labels == list(theirs.columns)
    np.testing.assert_allclose(design.matrix.T, theirs, atol=1e-12)
    # The limit counts the same columns without asking formulaic.
    monkeypatch.setattr(matrix, "MOST_COEFFICIENTS", theirs.shape[1] - 1)
    with pytest.raises(DesignError, match=f"by {theirs.shape[1]} coefficients"):
        design_of(terms)


def test_a_factor_loses_its_baseline_only_where_earlier_terms_span_it():
    assert algebra.pieces(((), (0,), (0, 1)), (True, True)) == (
        ((),),
        (((0, True),),),
        (((0, False), (1, True)),),
    )
    assert algebra.pieces(((0,), (1,)), (False, True)) == ((((0, False),),), (((1, False),),))


def test_a_level_is_not_read_as_a_format():
    assert algebra.coding_matrix("contr.treatment", ("a", "{name}"))[1] == ["[T.{name}]"]
