"""The model's own output on changed rows, from its parameters or from calls."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fdfi.alternatives.changes import ChangedRows, unchanged
from fdfi.alternatives.linear_scores import LinearScores
from fdfi.alternatives.tree_scores import ForestScores, TreeScores
from fdfi.core.model import Model, adapt_and_predict, estimator_behind
from fdfi.core.table import Schema
from fdfi.core.types import Array
from fdfi.trees import from_sklearn, linear
from fdfi.trees.classes import check_not_overridden, known_class
from fdfi.trees.ensemble import UnsupportedModel, apply_link
from fdfi.trees.read import read_linear, read_trees
from fdfi.trees.steps import split_pipeline

_CHECKED_ROWS, _CHECKED_TREES = 32, 3
Form = ForestScores | TreeScores | LinearScores


@dataclass(frozen=True)
class Scorer:
    """A model, and its parameters if they reproduce it to double precision.

    Parameters then serve every prediction, so a row's score has the same bits in any batch.
    """

    model: Model
    form: Form | None = None

    def for_rows(self, schema: Schema, codes: Array) -> "Scorer":
        """The scorer for rows that may have brought new levels or missing values."""
        if schema is self.model.schema:
            return self
        model = self.model.with_schema(schema)
        if self.form is None:
            return Scorer(model)
        checked = codes[_rows_to_check(codes)]
        expected = model.predict(checked)
        scorer = Scorer(model, _read_form(model, codes))
        return scorer if _agree(scorer(unchanged(checked)), expected) else Scorer(model)

    def __call__(self, changed: ChangedRows) -> Array:
        if self.form is not None:
            output = apply_link(self.form.link, self.form(changed))
            if np.isfinite(output).all():  # otherwise the model says what is wrong
                if self.model.classes is not None:
                    np.clip(output, 0, 1, out=output)
                return output[:, 0] if self.model.n_outputs == 1 else output
        return changed.apply(self.model.predict)


def make_scorer(model: Any, schema: Schema, codes: Array) -> tuple[Scorer, Array]:
    """A scorer, and its output on ``codes``."""
    estimator = estimator_behind(model)
    kind = _form_kind(estimator)
    if kind is None:
        adapted, output = adapt_and_predict(model, schema, codes)
        return Scorer(adapted), output
    if kind == "forest" and (scorer := _forest_scorer(estimator, schema, codes)):
        return scorer, scorer(unchanged(codes))
    checked = _rows_to_check(codes)
    adapted, expected = adapt_and_predict(model, schema, codes[checked])
    scorer = Scorer(adapted, _read_form(adapted, codes))
    output = scorer(unchanged(codes))
    if scorer.form is None or _agree(output[checked], expected):
        return scorer, output
    return Scorer(adapted), adapted.predict(codes)


def _forest_scorer(forest: Any, schema: Schema, codes: Array) -> Scorer | None:
    """Check the reading of a forest on its first trees: calling all is a third of a small job."""
    if not hasattr(forest, "estimators_"):
        return None
    sample = copy.copy(forest)
    sample.estimators_, sample.n_jobs = forest.estimators_[:_CHECKED_TREES], 1
    checked = codes[_rows_to_check(codes)]
    trial, expected = adapt_and_predict(sample, schema, checked)
    if not _is_read_in_place(trial):
        return None
    if not _agree(Scorer(trial, _read_form(trial, codes))(unchanged(checked)), expected):
        return None
    method = forest.predict_proba if hasattr(forest, "predict_proba") else forest.predict
    model = replace(trial, function=method, estimator=forest)
    return Scorer(model, _read_form(model, codes))


def _rows_to_check(codes: Array) -> Array:
    """Rows from all over the table, and for each column one that misses it, if any does."""
    spread = np.linspace(0, len(codes) - 1, _CHECKED_ROWS).astype(np.intp)
    return np.union1d(spread, np.isnan(codes).argmax(axis=0))


def _agree(found: Array, expected: Array) -> bool:
    return np.abs(found - expected).max() <= 1e-12 * np.abs(expected).max()


def _form_kind(estimator: Any) -> str | None:
    """The boosting libraries are left out: they predict about as fast as they can be read."""
    try:
        final = split_pipeline(estimator)[1]
    except UnsupportedModel:
        return None
    if known_class(final, "sklearn", linear.CLASSES):
        return "linear"
    if known_class(estimator, "sklearn", ("ForestRegressor", "ForestClassifier")):
        return "forest"
    return "trees" if known_class(final, "sklearn", from_sklearn.CLASSES) else None


def _read_form(model: Model, codes: Array) -> Form | None:
    kind = _form_kind(model.estimator)
    try:
        if kind == "linear":
            return LinearScores.of(read_linear(model, codes))
        if kind == "forest" and _is_read_in_place(model):
            check_not_overridden(model.estimator, "sklearn")
            return ForestScores(model.estimator, model.classes is not None and model.n_outputs == 1)
        trees = read_trees(model, codes)
    except UnsupportedModel:
        return None
    return None if trees.zero_is_missing.any() else TreeScores(trees)


def _is_read_in_place(model: Model) -> bool:
    """Whether a forest has one target, and takes the codes as they are."""
    schema, order = model.input_schema()
    is_number = (column.kind in ("continuous", "integer") for column in schema.columns)
    return model.estimator.n_outputs_ == 1 and all(is_number) and order == sorted(order)
