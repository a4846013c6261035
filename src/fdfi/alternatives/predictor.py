"""A model with its calibration, asked one question about one batch of rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fdfi.alternatives.changes import ChangedRows, unchanged
from fdfi.alternatives.classification import ClassCalibration
from fdfi.alternatives.difficulty import FittedDifficulty, GivenDifficulty
from fdfi.alternatives.groups import Grouping
from fdfi.alternatives.regression import (
    IntervalCalibration,
    RegressionCalibration,
    read_percentiles,
)
from fdfi.alternatives.scoring import Scorer
from fdfi.alternatives.tables import Task
from fdfi.alternatives.thresholds import EventCalibration, read_threshold
from fdfi.alternatives.wording import event_text
from fdfi.core.types import Array, Table


class Assessment(NamedTuple):
    """The model's own output, and the calibrated triples of shape (3, points, outputs)."""

    output: Array
    triples: Array


@dataclass(frozen=True)
class Query:
    """Rows, and how any change to them is predicted. Every prediction goes through `assess`."""

    task: Task
    scorer: Scorer
    calibration: ClassCalibration | EventCalibration | IntervalCalibration
    difficulty: FittedDifficulty | GivenDifficulty | None
    grouping: Grouping | None
    codes: Array
    groups: Array | None

    @property
    def bounds(self) -> Array | None:
        return self.calibration.bounds if isinstance(self.calibration, EventCalibration) else None

    @property
    def widths_vary(self) -> bool:
        """Whether a change to a row can change the width of its interval."""
        changes_group = self.grouping is not None and self.grouping.reads_rows
        return self.task != "regression" or self.difficulty is not None or changes_group

    def assess(self, changed: ChangedRows | None = None) -> Assessment:
        """Predict changed rows, or the rows as they are. An uncalibrated group gives NaN."""
        changed = unchanged(self.codes) if changed is None else changed
        schema, output = self.scorer.model.schema, self.scorer(changed)
        difficulty = groups = None
        if self.difficulty is not None and self.calibration.uses_difficulty:
            difficulty = self.difficulty(schema, changed, output)
        if self.grouping is not None and self.groups is not None:
            groups = self.grouping.of_changed(schema, changed, self.groups)
        triples = self.calibration.calibrate(output, difficulty, groups, changed.rows)
        return Assessment(output, triples)

    def labels(self, triples: Array) -> Array:
        """The predicted classes; zeros in plain regression."""
        if self.task == "multiclass":
            return triples[0].argmax(axis=1)
        return ((triples[0, :, 0] >= 0.5) & (self.task != "regression")).astype(np.int64)

    def follow(self, triples: Array, labels: Array) -> Array:
        """Triples of shape (points, 3): those of the classes ``labels``, if there are several."""
        if self.task != "multiclass":
            return triples[:, :, 0].T
        return triples[:, np.arange(len(labels)), labels].T


@dataclass(frozen=True)
class Predictor:
    """Everything that calibration has fitted."""

    scorer: Scorer
    calibration: ClassCalibration | RegressionCalibration
    grouping: Grouping | None
    interval_summary: str
    threshold_score: str

    def ask(self, x: Table, bins: Any, threshold: Any, percentiles: Any) -> Query:
        schema, codes = self.scorer.model.schema.read(x, "x")
        if self.grouping is None and bins is not None:
            raise ValueError("bins were given, but the explainer was calibrated without groups.")
        groups = None if self.grouping is None else self.grouping.of_rows(schema, codes, bins)
        scorer = self.scorer.for_rows(schema, codes)
        rows = (self.grouping, np.array(codes, order="C"), groups)
        fitted = self.calibration
        if isinstance(fitted, ClassCalibration):
            if threshold is not None:
                raise ValueError("threshold is for regression, and this explainer classifies.")
            task: Task = "binary" if scorer.model.n_outputs == 1 else "multiclass"
            return Query(task, scorer, fitted, None, *rows)
        if threshold is not None:
            bounds = read_threshold(threshold, len(codes))
            event = EventCalibration(
                fitted.groups, bounds, self.threshold_score, self.interval_summary
            )
            return Query("threshold", scorer, event, fitted.difficulty, *rows)
        percentiles = read_percentiles(percentiles)
        fitted.check_enough(percentiles, groups, self.grouping.labels if self.grouping else ())
        return Query("regression", scorer, fitted.intervals(percentiles), fitted.difficulty, *rows)

    def settings(self, query: Query, percentiles: Any) -> dict[str, Any]:
        """The choices that shaped a query's intervals."""
        found: dict[str, Any] = {}
        if query.task == "regression":
            found["low_high_percentiles"] = read_percentiles(percentiles)
        else:
            found["interval_summary"] = self.interval_summary
        if query.bounds is not None:
            is_shared = (query.bounds == query.bounds[0]).all()
            found["event"] = event_text(*query.bounds[0]) if is_shared else "one for each row"
            has_single = np.isinf(query.bounds[:, 0]).any()
            found["threshold_score"] = self.threshold_score if has_single else "conformal"
        if query.calibration.uses_difficulty:
            kinds = {FittedDifficulty: "auto", GivenDifficulty: "given", type(None): None}
            found["difficulty_estimator"] = kinds[type(query.difficulty)]
        return found
