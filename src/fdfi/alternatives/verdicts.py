"""How each rule compares with its row's own prediction: what filters and rankings ask."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from fdfi.alternatives.tables import (
    HIGH,
    LOW,
    PREDICTION,
    Cases,
    Context,
    RuleTable,
    tolerances,
    widths,
)
from fdfi.core.types import Array

RANKING_METRICS = ("ensured", "feature_weight", "uncertainty")
PARETO_COSTS = ("uncertainty_width", "rule_size")


@dataclass(frozen=True)
class Verdicts:
    """One value per rule for each question."""

    context: Context
    cases: Cases
    rules: RuleTable

    @cached_property
    def weights(self) -> Array:
        """Weight, low and high. A factual weight is what the row loses outside the rule."""
        own, moved = self._own(PREDICTION)[:, None], self.rules.numbers
        if self.context.kind == "factual":
            return own - moved[:, [PREDICTION, HIGH, LOW]]
        return moved[:, :3] - own

    @cached_property
    def is_super(self) -> Array:
        return (self._gain > self._slack) & ~self._flips

    @cached_property
    def is_semi(self) -> Array:
        return (self._gain < -self._slack) & ~self._flips

    @cached_property
    def is_counter(self) -> Array:
        return self.is_semi if self._is_plain else self._flips

    @cached_property
    def is_ensured(self) -> Array:
        own = widths(self.cases.triples)[self.rules.owner]
        return widths(self.rules.numbers) < own - self._slack

    @cached_property
    def is_potential(self) -> Array:
        low, high = self.rules.numbers[:, LOW], self.rules.numbers[:, HIGH]
        if self._is_plain:
            return (low <= self._own(PREDICTION)) & (self._own(PREDICTION) <= high)
        return (low < 0.5 - self._slack) & (high > 0.5 + self._slack)

    @cached_property
    def names(self) -> Array:
        words = ["neutral", "higher", "lower"] if self._is_plain else ["neutral", "super", "semi"]
        kinds = self.is_super + 2 * self.is_semi + 3 * self._flips
        return np.array([*words, "counter"], dtype=object)[kinds]

    def pareto(self, cost_name: str) -> Array:
        """Each row's frontier by rising prediction: rules with none cheaper on one whole side."""
        owner, slack = self.rules.owner, self._slack
        by_width = cost_name == "uncertainty_width"
        # In these units, a difference of 1 or less is no difference.
        cost = widths(self.rules.numbers) / slack if by_width else 2.0 * self.rules.sizes
        level = np.rint(self.rules.numbers[:, PREDICTION] / slack)
        order = np.lexsort((np.rint(cost), level, owner))
        starts_row = np.diff(owner[order], prepend=-1) > 0
        is_cheapest = starts_row | (np.diff(level[order], prepend=0) != 0)
        order, starts = order[is_cheapest], np.flatnonzero(starts_row[is_cheapest]).tolist()
        cost, keep = cost[order], np.empty(len(order), bool)
        for start, stop in pairwise([*starts, len(order)]):
            own = cost[start:stop]
            left, right = np.minimum.accumulate(own), np.minimum.accumulate(own[::-1])[::-1]
            keep[start:stop] = own <= np.maximum(left, right) + 1
        return order[keep]

    def ranking(self, metric: str, weight: float) -> Array:
        """Each row's rules from the highest score to the lowest."""
        owner, width = self.rules.owner, widths(self.rules.numbers)
        if metric == "feature_weight":
            return np.lexsort((width, -np.abs(self.weights[:, 0]), owner))
        weight = 0.0 if metric == "uncertainty" else weight
        gain = -self._gain if self.context.kind == "factual" else self._gain
        if self._is_plain:
            width, gain = self._rescale(width), self._rescale(gain)
        score = (1 - abs(weight)) * (1 - width) + weight * gain
        return np.lexsort((-score.round(12), owner))

    @property
    def _is_plain(self) -> bool:
        return self.context.task == "regression"

    @cached_property
    def _slack(self) -> Array:
        return tolerances(self.cases.triples, self.context.task)[self.rules.owner]

    @cached_property
    def _flips(self) -> Array:
        return self.rules.labels != self.cases.labels[self.rules.owner]

    @cached_property
    def _gain(self) -> Array:
        """The rise in the predicted class's probability, or in a regression's prediction."""
        rise = self.rules.numbers[:, PREDICTION] - self._own(PREDICTION)
        if self.context.task in ("binary", "threshold"):
            return np.where(self.cases.labels[self.rules.owner] == 1, rise, -rise)
        return rise

    def _own(self, end: int) -> Array:
        return self.cases.triples[self.rules.owner, end]

    def _rescale(self, values: Array) -> Array:
        """Map each row's values onto [0, 1], unless they differ by rounding error alone."""
        owner = self.rules.owner
        least, greatest = np.full((2, len(self.cases.labels)), [[np.inf], [-np.inf]])
        np.minimum.at(least, owner, values)
        np.maximum.at(greatest, owner, values)
        span = (greatest - least)[owner]
        return (values - least[owner]) / np.where(span > self._slack, span, np.inf)
