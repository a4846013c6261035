"""Conformal intervals for a regressor, and the calibration rows behind them."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from fdfi.alternatives.changes import unchanged
from fdfi.alternatives.difficulty import (
    FittedDifficulty,
    GivenDifficulty,
    fit_difficulty,
)
from fdfi.alternatives.groups import partition, row_function
from fdfi.core.table import Schema
from fdfi.core.types import Array

#: The rows that a 90% interval needs. The default difficulty never takes a group below this.
_ROWS_KEPT = 19
_FEWEST_DIFFICULTY_ROWS = 10
_MOST_DIFFICULTY_ROWS = 2000
UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Residuals:
    """One group's calibration rows in random order. The first ``spent`` fitted the difficulty."""

    output: Array
    target: Array
    difficulty: Array
    spent: int
    centre: float

    def scaled(self, rows: slice) -> Array:
        errors = self.target[rows] - self.output[rows] - self.centre
        return np.sort(errors / self.difficulty[rows])


@dataclass(frozen=True)
class IntervalCalibration:
    """Per group, and NaN for an unknown one: prediction, low and high as offset + factor * σ.

    Attributes:
        holds_median: Whether the percentiles lie on either side of the median.
    """

    offsets: Array
    factors: Array
    holds_median: bool
    uses_difficulty: ClassVar[bool] = True

    def calibrate(
        self, output: Array, difficulty: Array | None, groups: Array | None, rows: Array
    ) -> Array:
        """Prediction, low and high, shape (3, points, 1)."""
        chosen = slice(0, 1) if groups is None else groups
        triples = np.empty((3, len(output)))
        np.multiply(self.factors[:, chosen], 1.0 if difficulty is None else difficulty, out=triples)
        triples += self.offsets[:, chosen]
        triples += output
        if self.holds_median:  # the prediction is not scaled by σ, so a narrow interval can miss it
            np.minimum(triples[1], triples[0], out=triples[1])
            np.maximum(triples[2], triples[0], out=triples[2])
        return triples[:, :, None]


@dataclass(frozen=True)
class RegressionCalibration:
    """What intervals and threshold probabilities are made from.

    Attributes:
        scale: The difficulty of each calibration row, in their given order.
    """

    groups: tuple[Residuals, ...]
    difficulty: FittedDifficulty | GivenDifficulty | None
    scale: Array

    def intervals(self, percentiles: tuple[float, float]) -> IntervalCalibration:
        """Intervals between two percentiles; NaN in groups that are too small for them."""
        offsets, factors = np.full((2, 3, len(self.groups) + 1), np.nan)
        for index, group in enumerate(self.groups):
            scaled = group.scaled(slice(group.spent, None))
            if len(scaled) < rows_needed(percentiles):
                continue
            offsets[:, index] = group.centre
            factors[:, index] = np.median(scaled), *_bounds(scaled, percentiles)
            if isinstance(self.difficulty, FittedDifficulty):
                # A feature that the model ignores may change the width, but not the prediction.
                offsets[0, index], factors[0, index] = np.median(group.target - group.output), 0
        return IntervalCalibration(offsets, factors, percentiles[0] <= 50 <= percentiles[1])

    def check_enough(
        self, percentiles: tuple[float, float], groups: Array | None, labels: tuple[Any, ...]
    ) -> None:
        needed = rows_needed(percentiles)
        for index in [0] if groups is None else np.unique(groups):
            group = self.groups[index]
            if (usable := len(group.target) - group.spent) >= needed:
                continue
            owner = "x_cal" if groups is None else f"the Mondrian group {labels[index]!r}"
            spent = (
                f" after {group.spent} were set aside to estimate difficulty "
                "(difficulty_estimator=None keeps them)"
            )
            raise ValueError(
                f"Too few calibration rows: the percentiles {percentiles[0]:g} and "
                f"{percentiles[1]:g} need at least {needed}, and {owner} has {usable}"
                f"{spent if group.spent else ''}. Add rows, or ask for a narrower interval."
            )


def fit_regression(
    schema: Schema,
    codes: Array,
    output: Array,
    target: Array,
    groups: Array,
    difficulty_estimator: Any,
    seed: int,
) -> RegressionCalibration:
    """Calibrate a regressor.

    The default difficulty is fitted on rows that no interval then uses, so the remaining
    scaled errors stay exchangeable with those of a new row.
    """
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    members = [shuffled[positions] for _, positions in partition(groups[shuffled])]
    spent, centres = [0] * len(members), [0.0] * len(members)
    difficulty: FittedDifficulty | GivenDifficulty | None = None
    if isinstance(difficulty_estimator, str) and difficulty_estimator == "auto":
        share = min(1 / 3, _MOST_DIFFICULTY_ROWS / len(codes))
        aside = [
            rows[: max(0, min(int(len(rows) * share), len(rows) - _ROWS_KEPT))] for rows in members
        ]
        if len(used := np.concatenate(aside)) >= _FEWEST_DIFFICULTY_ROWS:
            errors = target - output
            medians = [float(np.median(errors[rows if len(rows) else used])) for rows in aside]
            centred = errors[used] - np.array(medians)[groups[used]]
            difficulty = fit_difficulty(schema, codes[used], output[used], centred)
            if difficulty is not None:
                spent, centres = [len(rows) for rows in aside], medians
    elif difficulty_estimator is not None:
        function = row_function(difficulty_estimator, "difficulty_estimator", "'auto', None")
        difficulty = GivenDifficulty(function)
    scale = (
        np.ones(len(codes)) if difficulty is None else difficulty(schema, unchanged(codes), output)
    )
    residuals = (
        Residuals(output[rows], target[rows], scale[rows], count, centre)
        for rows, count, centre in zip(members, spent, centres, strict=True)
    )
    return RegressionCalibration(tuple(residuals), difficulty, scale)


def read_percentiles(given: Any) -> tuple[float, float]:
    """Two percentiles. 0 and 100 leave their side open, as infinities do."""
    pair = list(given) if np.ndim(given) == 1 else []
    if len(pair) == 2 and all(isinstance(value, Real) for value in pair):
        low = -math.inf if pair[0] == 0 else float(pair[0])
        high = math.inf if pair[1] == 100 else float(pair[1])
        # A high percentile below 1 is surely meant as a fraction.
        if low < high and high > 1 and all(math.isinf(q) or 0 < q < 100 for q in (low, high)):
            return low, high
    raise ValueError(
        f"low_high_percentiles must be two rising percentages, such as (5, 95); got {given!r}."
    )


def rows_needed(percentiles: tuple[float, float]) -> int:
    """The fewest scaled errors for which both bounds are finite, where they should be."""
    low, high = percentiles
    tails = [_share(low)] if math.isfinite(low) else []
    tails += [1 - _share(high)] if math.isfinite(high) else []
    return max([1, *(math.ceil(1 / tail) - 1 for tail in tails)])


def _bounds(scaled: Array, percentiles: tuple[float, float]) -> tuple[float, float]:
    low, high = percentiles
    places = len(scaled) + 1
    return (
        scaled[math.floor(_share(low) * places) - 1] if math.isfinite(low) else low,
        scaled[math.ceil(_share(high) * places) - 1] if math.isfinite(high) else high,
    )


def _share(percentile: float) -> Fraction:
    """Exact, so that 5% of 20 places is not rounded down to none."""
    return Fraction(f"{percentile:.12g}") / 100
