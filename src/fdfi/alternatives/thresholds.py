"""Calibrated probabilities that a regression target is below a value, or between two."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fdfi.alternatives.groups import partition
from fdfi.alternatives.regression import Residuals
from fdfi.alternatives.venn_abers import ScoreOrder, order_scores, slot_table
from fdfi.core.types import Array

THRESHOLD_SCORES = ("prediction", "conformal")


@dataclass(frozen=True)
class EventCalibration:
    """Venn-Abers for the event ``bounds[row, 0] < y <= bounds[row, 1]``.

    With one threshold the score is the model's output. That orders the calibration rows alike
    at every threshold, and an isotonic fit rises with its labels, so P(y <= t) rises with t.
    No such order suits an interval: there half of the rows give a conformal probability, and
    the other half calibrate it.
    """

    groups: tuple[Residuals, ...]
    bounds: Array
    score: str
    summary: str

    @cached_property
    def uses_difficulty(self) -> bool:
        return self.score == "conformal" or bool(np.isfinite(self.bounds[:, 0]).any())

    def calibrate(
        self, output: Array, difficulty: Array | None, groups: Array | None, rows: Array
    ) -> Array:
        """Probability, low and high, shape (3, points, 1); NaN in an unknown group."""
        events, event_of_row = self._events
        scale = np.ones(len(output)) if difficulty is None else difficulty
        if groups is None and len(events) == 1:
            lower, upper = events[0]
            return self._in_group(0, lower, upper, output, scale)[:, :, None]
        triples = np.full((3, len(output)), np.nan)
        keys = event_of_row[rows] + (0 if groups is None else groups * len(events))
        for key, points in partition(keys):
            group, event = divmod(key, len(events))
            if group >= 0:
                lower, upper = events[event]
                triples[:, points] = self._in_group(
                    group, lower, upper, output[points], scale[points]
                )
        return triples[:, :, None]

    def progress(self, output: Array, rows: Array, labels: Array) -> Array:
        """How far the model's output has moved against the verdict ``labels``."""
        depth = np.minimum(output - self.bounds[rows, 0], self.bounds[rows, 1] - output)
        return np.where(labels == 1, -depth, depth)

    @cached_property
    def _events(self) -> tuple[list[list[float]], Array]:
        if (self.bounds == self.bounds[0]).all():
            return self.bounds[:1].tolist(), np.zeros(len(self.bounds), np.intp)
        events, event_of_row = np.unique(self.bounds, axis=0, return_inverse=True)
        return events.tolist(), event_of_row.ravel()

    @cached_property
    def _output_orders(self) -> list[ScoreOrder]:
        return [order_scores(-group.output) for group in self.groups]

    @cached_property
    def _first_halves(self) -> list[Array]:
        return [group.scaled(slice(len(group.target) // 2)) for group in self.groups]

    def _in_group(
        self, index: int, lower: float, upper: float, output: Array, scale: Array
    ) -> Array:
        group = self.groups[index]
        happened = (group.target > lower) & (group.target <= upper)
        if self.score == "prediction" and lower == -np.inf:
            order, scores = self._output_orders[index], -output
        else:
            errors = self._first_halves[index]

            def count_within(output: Array, scale: Array) -> Array:
                # The slack keeps the model's rounding error from deciding y == t.
                centre = output + group.centre - 1e-13 * np.abs(output)
                below = [errors.searchsorted((t - centre) / scale, "right") for t in (lower, upper)]
                return (below[1] - below[0]) / (len(errors) + 1)

            rest = slice(len(errors), None)
            order = order_scores(count_within(group.output[rest], group.difficulty[rest]))
            scores, happened = count_within(output, scale), happened[rest]
        return slot_table(order, happened, self.summary).take(order.slots(scores), axis=1)


def read_threshold(threshold: Any, n_rows: int) -> Array:
    """Each row's event as (lower, upper), with a lower bound of -inf for a single threshold."""
    if isinstance(threshold, list) and any(isinstance(each, tuple) for each in threshold):
        threshold = [each if np.ndim(each) else (-np.inf, each) for each in threshold]
    try:
        given = np.asarray(threshold, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"threshold must hold numbers, or pairs of numbers: {error}") from error
    bounds = np.full((n_rows, 2), -np.inf)
    if given.shape == (n_rows, 2) or (isinstance(threshold, tuple) and given.shape == (2,)):
        bounds[:] = given
    elif given.shape in ((), (n_rows,)):
        bounds[:, 1] = given
    else:
        raise ValueError(
            "threshold must be a number, a tuple (low, high), or a list with one of those for "
            f"each of the {n_rows} rows; its shape is {given.shape}."
        )
    if np.isnan(bounds).any() or np.isinf(bounds).all(axis=1).any():
        raise ValueError("threshold must be finite, except at one end of an interval.")
    if (empty := bounds[:, 0] >= bounds[:, 1]).any():
        low, high = bounds[empty.argmax()]
        raise ValueError(f"A threshold interval must rise; got ({low:g}, {high:g}).")
    return bounds
