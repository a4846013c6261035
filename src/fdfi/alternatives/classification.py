"""Calibrated class probabilities."""

import warnings
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from fdfi.alternatives.groups import partition
from fdfi.alternatives.venn_abers import ScoreOrder, order_scores, slot_table
from fdfi.core.checks import listing
from fdfi.core.model import Model
from fdfi.core.types import Array


@dataclass(frozen=True)
class ClassCalibration:
    """One Venn-Abers table per group and output; a binary classifier has one output."""

    tables: tuple[tuple[tuple[ScoreOrder, Array], ...], ...]
    scores_are_probabilities: bool
    uses_difficulty: ClassVar[bool] = False

    def calibrate(
        self, output: Array, difficulty: Array | None, groups: Array | None, rows: Array
    ) -> Array:
        """Probability, low and high, shape (3, points, outputs); NaN in an unknown group."""
        output = output.reshape(len(output), -1)
        if groups is None:
            return self._in_group(0, output)
        triples = np.full((3, *output.shape), np.nan)
        for group, points in partition(groups):
            if group >= 0:
                triples[:, points] = self._in_group(group, output[points])
        return triples

    def progress(self, output: Array, rows: Array, labels: Array) -> Array:
        """How far the model's own score has moved against the class ``labels``."""
        if output.ndim == 1:
            if self.scores_are_probabilities:  # log odds stay precise where these saturate
                output = np.clip(output, 1e-300, 1 - 1e-14)
                output = np.log(output / (1 - output))
            return np.where(labels == 1, -output, output)
        logs = np.log(np.maximum(output, 1e-300))
        points = np.arange(len(logs))
        own = logs[points, labels]
        logs[points, labels] = -np.inf
        return logs.max(axis=1) - own

    def _in_group(self, group: int, output: Array) -> Array:
        found = [
            table.take(order.slots(scores), axis=1)
            for (order, table), scores in zip(self.tables[group], output.T, strict=True)
        ]
        if len(found) == 1:
            return found[0][:, :, None]
        triples = np.stack(found, axis=2)
        triples /= reduce(np.add, (triple[0] for triple in found))[:, None]
        return np.minimum(triples, 1, out=triples)


def fit_classes(output: Array, targets: Array, groups: Array, summary: str) -> ClassCalibration:
    """Calibrate each class against the rest. ``targets`` are positions among the classes."""
    scores = {1: output} if output.ndim == 1 else dict(enumerate(output.T))
    if len(scores) > 1 and summary == "lower":
        raise ValueError(
            "interval_summary='lower' can be zero for every class, so it needs a binary problem."
        )
    tables = []
    for _, members in partition(groups):
        orders = {label: order_scores(column[members]) for label, column in scores.items()}
        tables.append(
            tuple(
                (order, slot_table(order, targets[members] == label, summary))
                for label, order in orders.items()
            )
        )
    return ClassCalibration(tuple(tables), bool(output.min() >= 0 and output.max() <= 1))


def read_classes(model: Model, y: Array) -> tuple[Array, Array]:
    """The classes in the order of the model's outputs, and each label's position among them."""
    try:
        seen, members = np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError(f"y_cal mixes labels of different types: {error}") from error
    classes = model.classes
    if classes is None and model.n_outputs > 1:
        raise ValueError(
            f"The model returns {model.n_outputs} values per row, and they are not class "
            "probabilities."
        )
    if not hasattr(model.estimator, "classes_"):
        count = max(2, model.n_outputs)
        classes = seen if len(seen) == count else np.arange(count)
    assert classes is not None
    positions = class_positions(classes, seen, "y_cal")
    if len(seen) == 1:
        warnings.warn(
            f"y_cal holds only the class {listing(seen)}, so nearly every row will be given it.",
            stacklevel=4,
        )
    return classes, positions[members]


def class_positions(classes: Array, labels: Array, argument: str) -> Array:
    position: dict[Any, int] = {label: index for index, label in enumerate(classes.tolist())}
    if foreign := [label for label in dict.fromkeys(labels.tolist()) if label not in position]:
        raise ValueError(
            f"{argument} has the label {listing(foreign)}, but the model's classes are "
            f"{listing(classes)}."
        )
    return np.array([position[label] for label in labels.tolist()])
