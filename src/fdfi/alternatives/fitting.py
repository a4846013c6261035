"""From a model and labelled rows to a calibrated predictor."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from fdfi.alternatives.classification import ClassCalibration, fit_classes, read_classes
from fdfi.alternatives.regression import UNBOUNDED, RegressionCalibration, fit_regression
from fdfi.core.checks import listing
from fdfi.core.model import Model
from fdfi.core.types import Array


class Fit(NamedTuple):
    """A calibration, and its rows' observed and predicted targets or class positions."""

    calibration: ClassCalibration | RegressionCalibration
    classes: Array | None
    observed: Array
    predicted: Array


def infer_mode(model: Model, output: Array, y: Array) -> str:
    if model.classes is not None or getattr(model.function, "__name__", "") == "decision_function":
        return "classification"
    if output.min() < 0 or output.max() > 1 or len(set(y.tolist())) != 2:
        return "regression"
    # One probability per row and two labels: a classifier, unless it says otherwise.
    tags = getattr(model.estimator, "__sklearn_tags__", None)
    return "regression" if tags and tags().estimator_type == "regressor" else "classification"


def fit_classifier(model: Model, output: Array, y: Array, groups: Array, summary: str) -> Fit:
    classes, observed = read_classes(model, y)
    calibration = fit_classes(output, observed, groups, summary)
    probability = calibration.calibrate(output, None, groups if groups.any() else None, groups)[0]
    predicted = probability.argmax(axis=1) if len(classes) > 2 else probability[:, 0] >= 0.5
    return Fit(calibration, classes, observed, predicted)


def fit_regressor(
    model: Model,
    codes: Array,
    output: Array,
    y: Array,
    groups: Array,
    difficulty_estimator: Any,
    seed: int,
) -> Fit:
    if model.n_outputs > 1 or model.classes is not None:
        what = "class probabilities" if model.classes is not None else "several values"
        raise ValueError(f"Regression needs one number per row, but the model returns {what}.")
    try:
        observed = y.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Regression needs numbers in y_cal, which holds {listing(y[:3])}. "
            "For a classifier, pass mode='classification'."
        ) from error
    schema = model.schema
    fitted = fit_regression(schema, codes, output, observed, groups, difficulty_estimator, seed)
    predicted = fitted.intervals(UNBOUNDED).calibrate(output, fitted.scale, groups, groups)[0, :, 0]
    return Fit(fitted, None, observed, predicted)


def name_classes(classes: Array | None, class_labels: Any) -> tuple[str, ...]:
    """The text for each class. A dict may be keyed by the classes, or by their positions."""
    if classes is None:
        if class_labels is not None:
            raise ValueError("class_labels is for classification, and this is regression.")
        return ()
    labels = classes.tolist()
    if class_labels is None:
        return tuple(map(str, labels))
    if not isinstance(class_labels, Mapping):
        class_labels, labels = dict(enumerate(class_labels)), list(range(len(labels)))
    for keys in (labels, range(len(labels))):
        if set(class_labels) == set(keys):
            return tuple(str(class_labels[key]) for key in keys)
    raise ValueError(f"class_labels must name each of the classes {listing(classes)} once.")
