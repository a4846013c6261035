"""One adapter for callables, fitted estimators, Pipelines and their bound methods."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fdfi.core.checks import listing
from fdfi.core.parallel import row_blocks
from fdfi.core.table import Schema
from fdfi.core.types import Array, Table

#: Table cells in one call of the model.
BATCH_CELLS = 2_000_000
_PROBE_ROWS = 16


@dataclass(frozen=True)
class Model:
    """A user's model as a function of codes. Build it with `adapt_model`.

    Attributes:
        estimator: The object behind ``predict`` or ``predict_proba``; ``None`` for other callables.
        classes: The labels behind the probabilities; ``None`` when the output is not known
            to be class probabilities.
        n_outputs: 1 for a regressor or a binary classifier, else the number of columns.
    """

    function: Callable[[Table], Any]
    estimator: Any
    schema: Schema
    classes: Array | None = None
    n_outputs: int = 1

    def with_schema(self, schema: Schema) -> "Model":
        """The same model over a schema that `Schema.read` has widened."""
        return self if schema is self.schema else replace(self, schema=schema)

    def predict(self, codes: Array) -> Array:
        """Checked predictions, shape (n,) or (n, n_outputs).

        A binary classifier gives the probability of its second class.
        """
        blocks = row_blocks(len(codes), max(4096, BATCH_CELLS // codes.shape[1]))
        if not blocks:
            return np.empty((0,) if self.n_outputs == 1 else (0, self.n_outputs))
        parts = [self._call(codes[rows]) for rows in blocks]
        output = parts[0] if len(parts) == 1 else np.concatenate(parts)
        is_binary = self.classes is not None and len(self.classes) == 2
        if output.shape[1] != (2 if is_binary else self.n_outputs):
            raise ValueError(
                f"The model returned {output.shape[1]} values per row, unlike on earlier rows."
            )
        return output[:, -1] if self.n_outputs == 1 else output

    def input_schema(self) -> tuple[Schema, list[int]]:
        """The table that the model was trained on, and where our schema has its columns."""
        schema, order = self.schema, list(range(len(self.schema)))
        trained = _trained_names(self.estimator)
        if trained is None:
            if self._was_fitted_on_arrays():
                floats = tuple(replace(c, dtype=np.dtype(float)) for c in schema.columns)
                return Schema(floats, "numpy"), order
            return schema, order
        if schema.container == "numpy" and len(trained) == len(schema):
            named = (replace(c, name=n) for c, n in zip(schema.columns, trained, strict=True))
            return Schema(tuple(named), "pandas"), order
        # LightGBM stores names with underscores for spaces.
        position = {str(name).replace(" ", "_"): index for index, name in enumerate(schema.names)}
        position |= {str(name): index for index, name in enumerate(schema.names)}
        if absent := [name for name in trained if name not in position]:
            if schema.container == "numpy":
                raise ValueError(
                    f"The model was trained on {len(trained)} columns, but the data have "
                    f"{len(schema)}."
                )
            raise ValueError(f"The data lack the column {listing(absent)}, which the model needs.")
        if len(trained) < len(schema):
            used = {position[name] for name in trained}
            extra = [name for index, name in enumerate(schema.names) if index not in used]
            raise ValueError(f"The model was not trained on the column {listing(extra)}; drop it.")
        order = [position[name] for name in trained]
        return replace(schema, columns=tuple(schema.columns[index] for index in order)), order

    def _was_fitted_on_arrays(self) -> bool:
        """Whether scikit-learn would have kept the names of this numeric table, and has none."""
        return (
            self.schema.container != "numpy"
            and type(self.estimator).__module__.startswith("sklearn.")
            and hasattr(self.estimator, "n_features_in_")
            and all(
                isinstance(column.name, str)
                and column.kind != "date"
                and all(isinstance(level, int | float) for level in column.levels)
                for column in self.schema.columns
            )
        )

    def _call(self, codes: Array) -> Array:
        schema, order = self.input_schema()
        if order != sorted(order):
            codes = codes[:, order]
        elif not codes.flags.writeable:
            codes = codes.copy()  # a model may write to its input
        returned = self.function(schema.decode(codes))
        if hasattr(returned, "detach"):
            returned = returned.detach().cpu()
        try:
            output = np.asarray(returned, dtype=float)
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"The model must return numbers, such as probabilities: {error}"
            ) from error
        if output.ndim not in (1, 2) or len(output) != len(codes):
            raise ValueError(
                f"The model must return one prediction per row, but for {len(codes)} rows "
                f"it returned shape {output.shape}."
            )
        output = output.reshape(len(codes), -1)
        if not (finite := np.isfinite(output)).all():
            row = codes[finite.all(axis=1).argmin()]
            cells = [f"{c.name}={c.value(v)!r}" for c, v in zip(schema.columns, row, strict=True)]
            raise ValueError(
                f"The model returned NaN or infinity for the row {', '.join(cells[:12])}"
                + (", ..." if len(cells) > 12 else ".")
            )
        # The output may be a view of codes that the caller will overwrite.
        return output.copy() if np.may_share_memory(output, codes) else output


def adapt_model(model: Any, schema: Schema, codes: Array) -> Model:
    """Wrap a model, and try it on the first rows of ``codes``.

    A classifier, or its bound ``predict``, is read through ``predict_proba``. A callable whose
    columns are non-negative and sum to one is taken for a classifier of 0, 1, 2 and so on.
    """
    return adapt_and_predict(model, schema, codes[:_PROBE_ROWS])[0]


def adapt_and_predict(model: Any, schema: Schema, codes: Array) -> tuple[Model, Array]:
    """`adapt_model`, and the predictions for ``codes``, without a separate trial call."""
    estimator = estimator_behind(model)
    if estimator is None and not callable(model):
        raise TypeError(
            "model must be a callable, a fitted estimator or one of its methods; "
            f"got {type(model).__name__}."
        )
    if estimator is not None and not is_fitted(estimator):
        raise ValueError(
            f"The {type(estimator).__name__} is not fitted. Call its fit method first."
        )
    function = model if estimator is None else _prediction_method(estimator)
    adapted = Model(function, estimator, schema)
    output = adapted._call(np.array(codes[: max(_PROBE_ROWS, BATCH_CELLS // codes.shape[1])]))
    width = output.shape[1]
    if width == 1 and hasattr(estimator, "predict_proba") and len(_classes(estimator, 2)) == 1:
        raise ValueError("The classifier was trained on a single class.")
    is_regressor = hasattr(estimator, "score") and not hasattr(estimator, "predict_proba")
    if (
        width > 1
        and not is_regressor
        and output.min() >= 0
        and np.allclose(output.sum(axis=1), 1, atol=1e-4)
    ):
        classes = _classes(estimator, width)
        adapted = replace(adapted, classes=classes, n_outputs=1 if width == 2 else width)
    else:
        adapted = replace(adapted, n_outputs=width)
    first = output[:, -1] if adapted.n_outputs == 1 else output
    return adapted, np.concatenate([first, adapted.predict(codes[len(first) :])])


def estimator_behind(model: Any) -> Any:
    """The estimator that a model is, or whose ``predict`` or ``predict_proba`` it is."""
    if any(hasattr(model, name) for name in ("predict", "predict_proba", "final_estimator")):
        return model
    if getattr(model, "__name__", None) not in ("predict", "predict_proba"):
        return None
    # scikit-learn binds a Pipeline's methods through a descriptor, and they still have __self__.
    return getattr(model, "__self__", None)


def is_fitted(estimator: Any) -> bool:
    """False only for an estimator that is known to need ``fit``."""
    if type(estimator).__module__.startswith("catboost"):
        return bool(estimator.is_fitted())
    if not (hasattr(estimator, "__sklearn_tags__") and hasattr(estimator, "fit")):
        return True
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def check_gives_probabilities(classifier: Any) -> None:
    if not hasattr(classifier, "predict_proba"):
        raise TypeError(
            f"This {type(classifier).__name__} has no predict_proba. Wrap it in "
            "CalibratedClassifierCV, or pass model.decision_function to explain its raw score."
        )


@dataclass(frozen=True)
class _XGBoostPrediction:
    """A bare Booster's ``predict`` takes only a DMatrix."""

    booster: Any

    def __call__(self, table: Table) -> Any:
        import xgboost

        return self.booster.predict(xgboost.DMatrix(table, enable_categorical=True))


def _prediction_method(estimator: Any) -> Callable[[Table], Any]:
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba
    if hasattr(estimator, "inplace_predict"):
        return _XGBoostPrediction(estimator)
    if hasattr(estimator, "decision_function") and hasattr(estimator, "classes_"):
        check_gives_probabilities(estimator)
    return estimator.predict


def _classes(estimator: Any, count: int) -> Array:
    return np.asarray(getattr(estimator, "classes_", np.arange(count)))


def _trained_names(estimator: Any) -> list[str] | None:
    """The column names that an estimator saw in training, unless it made them up."""
    for attribute in ("feature_names_in_", "feature_names_", "feature_names", "feature_name"):
        names = getattr(estimator, attribute, None)
        if names is not None:
            names = [str(name) for name in (names() if callable(names) else names)]
            made_up = all(name in (f"{i}", f"Column_{i}") for i, name in enumerate(names))
            return None if made_up else names
    return None
