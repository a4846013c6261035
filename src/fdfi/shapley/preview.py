"""What a tree model shows before any rows are known."""

from typing import Any

import numpy as np

from fdfi.core.columns import Column
from fdfi.core.model import Model
from fdfi.core.table import Schema
from fdfi.trees.classes import check_not_overridden
from fdfi.trees.ensemble import TreeEnsemble, UnsupportedModel
from fdfi.trees.inputs import Inputs, trace_inputs
from fdfi.trees.read import _READERS, _describe, _tree_library
from fdfi.trees.steps import split_pipeline


def preview_trees(model: Any) -> TreeEnsemble:
    """A fitted estimator's trees, whose leaves and covers are final but whose splits are not.

    Raises:
        UnsupportedModel: The model could not be read, whatever the rows.
    """
    steps, estimator = split_pipeline(model)
    library = _tree_library(estimator)
    if library is None:
        raise UnsupportedModel(f"{_describe(estimator)} is not a tree model that can be read.")
    check_not_overridden(estimator, library)
    if steps and (n_columns := getattr(model, "n_features_in_", 0)):
        trace_inputs(_stand_in(model, n_columns, []), steps, np.zeros((1, n_columns)))
    # Of the readers, only CatBoost's asks the model about rows: one for each level.
    n_features, categorical = 1, []
    if library == "catboost":
        n_features, categorical = len(estimator.feature_names_), estimator.get_cat_feature_indices()
    inputs = Inputs(_stand_in(None, n_features, categorical), [], [], np.zeros(n_features))
    return _READERS[library].read(estimator, inputs).trees


def _stand_in(estimator: Any, n_columns: int, categorical: list[int]) -> Model:
    columns = tuple(
        Column(position, "nominal", np.dtype(object), ("0",))
        if position in categorical
        else Column(position, "continuous", np.dtype(float))
        for position in range(n_columns)
    )
    return Model(np.asarray, estimator, Schema(columns, "numpy"))
