"""Reading a fitted model into an array form that is checked against its predictions."""

from types import ModuleType
from typing import Any

from fdfi.core.model import Model, is_fitted
from fdfi.core.types import Array
from fdfi.trees import from_catboost, from_lightgbm, from_sklearn, from_xgboost, linear
from fdfi.trees.classes import check_not_overridden, known_class
from fdfi.trees.ensemble import LinearModel, TreeEnsemble, UnsupportedModel
from fdfi.trees.fold import fold_inputs
from fdfi.trees.inputs import input_features, trace_inputs
from fdfi.trees.probe import check_linear, check_trees
from fdfi.trees.steps import split_pipeline, trace, trace_unfitted

_READERS: dict[str, ModuleType] = {
    "sklearn": from_sklearn,
    "xgboost": from_xgboost,
    "lightgbm": from_lightgbm,
    "catboost": from_catboost,
}


def read_trees(model: Model, codes: Array, *, accept_sentinels: bool = False) -> TreeEnsemble:
    """The array form of a tree model, in the columns and codes of ``model.schema``.

    Args:
        codes: Real rows, at least one.
        accept_sentinels: A promise to pass all codes through `TreeEnsemble.without_sentinels`.
            It admits models that take a number other than zero for missing.

    Raises:
        UnsupportedModel: There is no exact form. The message names the cause.
    """
    steps, estimator = split_pipeline(model.estimator)
    library = _tree_library(estimator)
    if library is None:
        raise UnsupportedModel(f"{_describe(estimator)} is not a tree model that can be read.")
    check_not_overridden(estimator, library)
    inputs = trace_inputs(model, steps, codes)
    native = _READERS[library].read(estimator, inputs)
    trees = fold_inputs(native, inputs, codes, accept_sentinels)
    check_trees(trees, model, codes, native.precision)
    return trees


def read_linear(model: Model, codes: Array) -> LinearModel:
    """The array form of a linear model, in the columns and codes of ``model.schema``.

    Args:
        codes: Real rows, at least one.

    Raises:
        UnsupportedModel: There is no exact form. The message names the cause.
    """
    additive = _read_weights(model, codes)
    form = linear.fold_weights(additive)
    check_linear(form, model, codes, additive.weights.dtype)
    return form


def read_additive(model: Model, codes: Array) -> linear.AdditiveModel:
    """Like `read_linear`, but the form runs the steps, so they may be splines or logarithms."""
    form = _read_weights(model, codes)
    check_linear(form, model, codes, form.weights.dtype)
    return form


def categorical_inputs(model: Model) -> list[int]:
    """Positions of the schema's numeric columns that the model reads as categories.

    Read the table with these as ``categorical_features`` before asking for an array form.
    The model is not called, so ``Model(estimator.predict, estimator, schema)`` will do, and
    the estimator may be unfitted. The list is empty for models that are not known.
    """
    found: set[int] = set()
    try:
        steps, estimator = split_pipeline(model.estimator)
        library = _tree_library(estimator)
        if not steps and library is None:
            return []
        features, fitted = input_features(model), is_fitted(model.estimator)
        for step in steps:
            features = (
                trace(step, features) if fitted else trace_unfitted(step, features, model.schema)
            )
            found |= {feature.column for feature in features if feature.shape == "encoded"}
    except UnsupportedModel:
        library = None  # nothing is known past this step
    if library is not None and features:
        chosen = _READERS[library].categorical_features(estimator, [f.name for f in features])
        found |= {features[index].column for index in chosen if index < len(features)}
    return sorted(column for column in found if not model.schema.columns[column].is_discrete)


def _read_weights(model: Model, codes: Array) -> linear.AdditiveModel:
    steps, estimator = split_pipeline(model.estimator)
    if not known_class(estimator, "sklearn", linear.CLASSES):
        raise UnsupportedModel(f"{_describe(estimator)} is not a linear model that can be read.")
    check_not_overridden(estimator, "sklearn")
    return linear.read_weights(estimator, trace_inputs(model, steps, codes))


def _tree_library(estimator: Any) -> str | None:
    return next((k for k, v in _READERS.items() if known_class(estimator, k, v.CLASSES)), None)


def _describe(estimator: Any) -> str:
    return "A plain function" if estimator is None else type(estimator).__name__
