"""Explained rows that differ from the background in order, names or types."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from fdfi import KernelExplainer, LinearExplainer, TreeExplainer

X = np.random.default_rng(0).normal(size=(200, 3))
y = X @ [1, 2, 3]
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
LABELLED = FRAME.assign(c=pd.Categorical(np.array(list("zxy"))[np.digitize(X[:, 2], [-1, 1])]))
TREE = DecisionTreeRegressor(max_depth=4, random_state=0)
each_explainer = pytest.mark.parametrize(
    ("explainer", "model"),
    [(TreeExplainer, TREE), (LinearExplainer, Ridge()), (KernelExplainer, Ridge())],
)


@each_explainer
def test_an_array_is_not_matched_to_reordered_columns(explainer, model):
    model, reordered = model.fit(FRAME, y), FRAME[["c", "a", "b"]]
    with pytest.raises(ValueError, match="columns of X must be in the order of training"):
        explainer(model, X[:5])(reordered.iloc[0])
    with pytest.raises(ValueError, match="columns of data must be in the order of training"):
        explainer(model, reordered[:5])(X[:2])


def test_reordering_is_noticed_in_names_that_lightgbm_rewrites():
    spaced = FRAME.add_prefix("column ")
    model = LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(spaced, y)
    with pytest.raises(ValueError, match="order of training"):
        TreeExplainer(model, X)(spaced.iloc[:, ::-1])


@each_explainer
def test_rows_keep_their_names_beside_an_array(explainer, model):
    built = explainer(model.fit(FRAME, y), X[:5])
    assert built(FRAME[:2]).feature_names == built(FRAME.iloc[0]).feature_names == ("a", "b", "c")


@each_explainer
def test_numbers_are_not_cast_to_a_boolean_background(explainer, model):
    built = explainer(model.fit(X, y), X[:9] > 0)
    flags = X[9:12] > 0
    np.testing.assert_array_equal(built.shap_values(flags * 1.0), built.shap_values(flags))
    with pytest.raises(ValueError, match="not among its categories: False, True"):
        built(X[:2])


@pytest.mark.parametrize(
    ("explainer", "model"),
    [
        (TreeExplainer, LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)),
        (KernelExplainer, LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1)),
        (
            LinearExplainer,
            make_pipeline(make_column_transformer((OneHotEncoder(), ["c"])), Ridge()),
        ),
    ],
)
def test_the_background_may_list_fewer_categories(explainer, model):
    data = LABELLED[LABELLED["c"] != "x"][:6]
    narrow = data.assign(c=data["c"].cat.remove_unused_categories())
    expected = explainer(model.fit(LABELLED, y), data).shap_values(LABELLED[:20])
    found = explainer(model, narrow).shap_values(LABELLED[:20])
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_float32_background_does_not_round_a_linear_models_rows():
    model = make_pipeline(StandardScaler(), Ridge()).fit(X, y)
    result = LinearExplainer(model, X.astype(np.float32))(X)
    totals = result["shap_values"].sum(axis=1) + result["base_values"]
    np.testing.assert_allclose(totals, model.predict(X), atol=1e-12, rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1),
        XGBRegressor(n_estimators=5, enable_categorical=True, n_jobs=1),
    ],
)
def test_a_pandas_row_without_a_background(model):
    explainer = TreeExplainer(model.fit(LABELLED, y))
    one_by_one = np.vstack([explainer.shap_values(LABELLED.iloc[row]) for row in range(12)])
    np.testing.assert_allclose(one_by_one, explainer.shap_values(LABELLED[:12]), atol=1e-12)
    numbered = LABELLED.assign(c=LABELLED["c"].cat.rename_categories([5, 2, 9]))
    with pytest.raises(ValueError, match=r"X.iloc\[\[0\]\]"):
        TreeExplainer(model.fit(numbered, y))(numbered.iloc[0])
