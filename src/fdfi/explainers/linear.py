"""Exact Shapley values of linear models."""

from dataclasses import replace
from typing import Any

import numpy as np

from fdfi.core.checks import check_memory
from fdfi.core.model import BATCH_CELLS, Model, adapt_model, estimator_behind
from fdfi.core.parallel import row_blocks
from fdfi.core.table import Schema, read_table
from fdfi.core.types import Array, Table
from fdfi.explainers.shapley import Attribution, ShapleyExplainer
from fdfi.shapley.background import read_beside
from fdfi.shapley.result import ShapleyResult
from fdfi.trees.ensemble import UnsupportedModel
from fdfi.trees.read import read_additive
from fdfi.trees.steps import split_pipeline


class LinearExplainer(ShapleyExplainer):
    """Exact Shapley values of scikit-learn's linear, logistic and generalised linear models.

    A column's value is its term in the linear score less that term's mean over ``data``. The
    model may stand behind Pipeline steps that treat each column on its own, such as scalers,
    imputers, encoders and splines; values are credited to the columns that you pass. The
    result's ``output_scale`` names the score: the prediction, the log-odds and so on.

    Args:
        model: A fitted estimator or Pipeline, or one of its methods. For a classifier without
            probabilities, or if you pass ``decision_function``, that score is explained.
        data: Background rows, all of which are used; results follow their column order.

    Raises:
        TypeError: The model is not a sum of one term per column. `KernelExplainer` takes any.

    Example:
        >>> result = LinearExplainer(model, X_train)(X_test)
        >>> result["shap_values"].sum(axis=1) + result["base_values"]  # the linear score
    """

    def __init__(self, model: Any, data: Table) -> None:
        schema, codes = read_table(data)
        self._scorer = _scoring_classifier(model)
        try:
            if self._scorer is None:
                adapted = adapt_model(model, schema, codes)
            else:
                n_classes = len(self._scorer.classes_)
                n_outputs = 1 if n_classes == 2 else n_classes
                adapted = Model(
                    self._scorer.decision_function, self._scorer, schema, None, n_outputs
                )
            self._form = read_additive(adapted, codes)
        except UnsupportedModel as error:
            raise UnsupportedModel(
                f"LinearExplainer cannot represent this model exactly. {error} "
                "KernelExplainer works with any model."
            ) from error
        blocks = row_blocks(len(codes), BATCH_CELLS // (len(schema) * adapted.n_outputs))
        sums = [self._terms(schema, codes[rows], "data").sum(axis=0) for rows in blocks]
        self._mean_terms, self._n_background = np.sum(sums, axis=0) / len(codes), len(codes)
        self._base = self._form.base + self._mean_terms.sum(axis=0)

    def __call__(
        self, X: Table, *, sample_weight: Any = None, clusters: Any = None
    ) -> ShapleyResult:
        result = super().__call__(X, sample_weight=sample_weight, clusters=clusters)
        if self._scorer is not None:
            classes = tuple(self._scorer.classes_[-len(self._base) :].tolist())
            result = self._latest = replace(
                result, output_scale="decision score", output_names=classes, is_classifier=True
            )
        return result

    def _read(self, X: Table) -> tuple[Schema, Array]:
        return read_beside(self._form.inputs.model, X)

    def _attribute(self, schema: Schema, codes: Array) -> Attribution:
        check_memory(16 * codes.size * len(self._base), "The result", "Explain fewer rows.")
        values = self._terms(schema, codes, "X")
        values -= self._mean_terms
        model = self._form.inputs.model
        settings = {
            "model": type(split_pipeline(model.estimator)[1]).__name__,
            "background rows": self._n_background,
        }
        algorithm = f"exact, interventional (background of {self._n_background:,})"
        return Attribution(model, values, algorithm, settings, self._form.link)

    def _terms(self, schema: Schema, codes: Array, argument: str) -> Array:
        terms = self._form.with_model(self._form.inputs.model.with_schema(schema)).terms(codes)
        if not np.isfinite(terms.sum()):
            row, column, _ = np.argwhere(~np.isfinite(terms))[0]
            value = schema.columns[column].value(codes[row, column])
            raise ValueError(
                f"The model cannot use {'a missing value' if value is None else repr(value)}, "
                f"which {argument} has in column {schema.names[column]!r}."
            )
        return terms


def _scoring_classifier(model: Any) -> Any:
    """The fitted classifier whose ``decision_function`` is to be explained, if any."""
    if getattr(model, "__name__", None) == "decision_function":
        estimator = getattr(model, "__self__", None)
    elif hasattr(estimator := estimator_behind(model), "predict_proba"):
        return None
    is_scorer = hasattr(estimator, "decision_function") and hasattr(estimator, "classes_")
    return estimator if is_scorer else None
