"""The model's own output on changed rows: from its parameters where that is exact, else by calls."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdfi.alternatives.changes import ChangedRows, unchanged
from fdfi.alternatives.raw_scores import LinearScores, TreeScores
from fdfi.core.model import Model, adapt_and_predict, estimator_behind
from fdfi.core.table import Schema
from fdfi.core.types import Array
from fdfi.trees import from_lightgbm, from_sklearn, linear
from fdfi.trees.classes import check_not_overridden, known_class
from fdfi.trees.ensemble import TreeEnsemble, UnsupportedModel, apply_link
from fdfi.trees.fold import fold_inputs
from fdfi.trees.inputs import trace_inputs
from fdfi.trees.read import read_linear, read_trees
from fdfi.trees.steps import split_pipeline

_CHECKED_ROWS = 32


@dataclass(frozen=True)
class Scorer:
    """A model, and its parameters if they reproduce it to double precision.

    Parameters then serve every prediction, so a row's score has the same bits in any batch.
    """

    model: Model
    form: TreeScores | LinearScores | None = None

    def for_rows(self, schema: Schema, codes: Array) -> "Scorer":
        """The scorer for rows that may have brought new levels or missing values."""
        if schema is self.model.schema:
            return self
        model = self.model.with_schema(schema)
        return Scorer(model, None if self.form is None else _read_form(model, codes, probe=True))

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
    if _form_kind(estimator_behind(model)) is None:
        adapted, output = adapt_and_predict(model, schema, codes)
        return Scorer(adapted), output
    checked = np.linspace(0, len(codes) - 1, min(len(codes), _CHECKED_ROWS)).astype(np.intp)
    adapted, expected = adapt_and_predict(model, schema, codes[checked])
    has_gaps = any(column.has_missing or column.is_discrete for column in schema.columns)
    scorer = Scorer(adapted, _read_form(adapted, codes, probe=has_gaps))
    output = scorer(unchanged(codes))
    if (
        scorer.form is None
        or np.abs(output[checked] - expected).max() <= 1e-12 * np.abs(expected).max()
    ):
        return scorer, output
    return Scorer(adapted), adapted.predict(codes)


def _form_kind(estimator: Any) -> str | None:
    """XGBoost and CatBoost are left out: one adds in single precision, and both are quick."""
    try:
        final = split_pipeline(estimator)[1]
    except UnsupportedModel:
        return None
    if known_class(final, "sklearn", linear.CLASSES):
        return "linear"
    if known_class(final, "sklearn", from_sklearn.CLASSES):
        return "plain trees" if final is estimator else "trees"
    return "trees" if known_class(final, "lightgbm", from_lightgbm.CLASSES) else None


def _read_form(model: Model, codes: Array, probe: bool) -> TreeScores | LinearScores | None:
    kind = _form_kind(model.estimator)
    try:
        if kind == "linear":
            return LinearScores.of(read_linear(model, codes))
        trees = read_trees(model, codes) if probe or kind == "trees" else _plain_trees(model, codes)
    except UnsupportedModel:
        return None
    return None if trees.zero_is_missing.any() else TreeScores.of(trees)


def _plain_trees(model: Model, codes: Array) -> TreeEnsemble:
    """Trees on plain numbers. `read_trees` would probe them too, which is half of a small job."""
    check_not_overridden(model.estimator, "sklearn")
    inputs = trace_inputs(model, [], codes)
    return fold_inputs(from_sklearn.read(model.estimator, inputs), inputs, codes, False)
