"""scikit-learn's linear, logistic and generalised linear models."""

from typing import Any

import numpy as np

from fdfi.core.types import Array
from fdfi.trees.classes import known_class
from fdfi.trees.ensemble import LinearModel, Link, UnsupportedModel
from fdfi.trees.from_sklearn import link_of
from fdfi.trees.inputs import Inputs, is_sparse, numbers_of

CLASSES = (
    "LinearModel",
    "LinearClassifierMixin",
    "BaseSGDRegressor",
    "_GeneralizedLinearRegressor",
)


def read_weights(estimator: Any) -> tuple[Array, Array, Link]:
    """Weights of shape (features, outputs), intercepts and the link."""
    weights = estimator.coef_.toarray() if is_sparse(estimator.coef_) else estimator.coef_
    weights = np.atleast_2d(weights).T
    base = np.zeros(weights.shape[1]) + np.ravel(estimator.intercept_)
    if known_class(estimator, "sklearn", ["_GeneralizedLinearRegressor"]):
        return weights, base, link_of(estimator._base_loss)[0]
    if not hasattr(estimator, "predict_proba"):
        return weights, base, "identity"
    if getattr(estimator, "loss", None) == "modified_huber":
        raise UnsupportedModel("With loss='modified_huber', probabilities are clipped scores.")
    if weights.shape[1] > 1 and known_class(estimator, "sklearn", ["SGDClassifier"]):
        raise UnsupportedModel(
            "A multiclass SGDClassifier rescales the probabilities of one-against-rest models."
        )
    return weights, base, "logistic" if weights.shape[1] == 1 else "softmax"


def fold_weights(weights: Array, base: Array, link: Link, inputs: Inputs) -> LinearModel:
    """The same model as a function of the user's own columns."""
    columns = inputs.model.schema.columns
    if len(weights) != len(inputs.features):
        raise UnsupportedModel(
            f"The model has {len(weights)} weights for {len(inputs.features)} features."
        )
    slope, offset, missing = np.zeros((3, len(columns), len(base)))
    missing[[not column.has_missing for column in columns]] = np.nan
    levels = {
        j: np.zeros((len(c.levels), len(base))) for j, c in enumerate(columns) if c.is_discrete
    }
    for index in np.flatnonzero(weights.any(axis=1)).tolist():
        feature, weight = inputs.features[index], weights[index].astype(float)
        position, column = feature.column, columns[feature.column]
        if not column.is_discrete:
            if feature.shape not in ("same", "affine") or column.kind == "date":
                raise inputs.refusal(feature)
            slope[position] += feature.slope * weight
            offset[position] += feature.offset * weight
        if column.is_discrete or column.has_missing:
            values = numbers_of(inputs.levels, index)
            missing[position] += values[-1] * weight
            if column.is_discrete:
                levels[position] += values[: len(column.levels), None] * weight
    return LinearModel(slope, offset, missing, levels, base, link)
