"""Raw scores of changed rows, redoing only the part of a model that a change reaches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fdfi.alternatives.changes import ChangedRows
from fdfi.core.jit import kernel
from fdfi.core.parallel import row_blocks, run_tasks, worker_count
from fdfi.core.types import Array
from fdfi.trees.ensemble import LinearModel, Link, TreeEnsemble

#: Points times trees, from which threads pay.
_THREADED_WORK = 80_000


@dataclass(frozen=True)
class TreeScores:
    """Trees whose leaves are whole multiples of ``unit``, so that sums are exact in any order."""

    trees: TreeEnsemble
    leaves: Array
    unit: float

    @classmethod
    def of(cls, trees: TreeEnsemble) -> Self:
        largest = max(trees.value.max(), -trees.value.min(), 1e-280) * len(trees.first_output)
        unit = 2.0 ** (np.ceil(np.log2(largest)) - 61)
        return cls(trees, (trees.value * (1 / unit)).astype(np.int64), unit)

    @property
    def link(self) -> Link:
        return self.trees.link

    def __call__(self, changed: ChangedRows) -> Array:
        trees, n_trees = self.trees, len(self.trees.first_output)
        index = _index_changes(*changed)
        nodes = (trees.feature, trees.left, trees.right, trees.threshold)
        nodes += (trees.missing_left, trees.level_start, np.append([False, True], trees.level_left))

        def total(block: slice) -> Array:
            chosen = (trees.roots[block], trees.first_output[block])
            return _sum_leaves(*changed, *index, *chosen, nodes, self.leaves, len(trees.base))

        workers = worker_count(None) if len(changed.rows) * n_trees > _THREADED_WORK else 1
        totals = sum(run_tasks(total, row_blocks(n_trees, -(-n_trees // workers)), workers))
        return totals * self.unit + trees.base


@dataclass(frozen=True)
class LinearScores:
    """A linear model, with the effects of all levels in one table."""

    model: LinearModel
    level_start: Array
    level_effects: Array

    @classmethod
    def of(cls, model: LinearModel) -> Self:
        none = np.empty((0, len(model.base)))
        effects = [model.level_effects.get(column, none) for column in range(len(model.slope))]
        return cls(model, np.cumsum([0, *map(len, effects)]), np.concatenate(effects))

    @property
    def link(self) -> Link:
        return self.model.link

    def __call__(self, changed: ChangedRows) -> Array:
        model = self.model
        effects = np.array([model.slope, model.offset, model.missing_effect])
        return _sum_terms(*changed, effects, self.level_start, self.level_effects) + model.base


@kernel()
def _sum_terms(
    codes: Array,
    rows: Array,
    features: Array,
    values: Array,
    effects: Array,
    level_start: Array,
    level_effects: Array,
) -> Array:
    """Add each point's terms in one fixed order, four columns abreast."""
    n_columns, n_outputs = effects.shape[1:]
    scores = np.empty((len(rows), n_outputs))
    own, terms = np.zeros(n_columns + 3), np.zeros(n_columns + 3)
    for output in range(n_outputs):
        row = -1
        for point in range(len(rows)):
            if rows[point] != row:
                row = rows[point]
                for j in range(n_columns):
                    own[j] = _term(j, codes[row, j], output, effects, level_start, level_effects)
                    terms[j] = own[j]
            for part in range(features.shape[1]):
                j, value = features[point, part], values[point, part]
                if j >= 0:
                    terms[j] = _term(j, value, output, effects, level_start, level_effects)
            a = b = c = d = 0.0
            for j in range(0, n_columns, 4):
                a, b, c, d = a + terms[j], b + terms[j + 1], c + terms[j + 2], d + terms[j + 3]
            scores[point, output] = (a + b) + (c + d)
            for part in range(features.shape[1]):
                j = max(features[point, part], 0)
                terms[j] = own[j]
    return scores


@kernel()
def _term(
    j: int, value: float, output: int, effects: Array, level_start: Array, level_effects: Array
) -> float:
    if np.isnan(value):
        return effects[2, j, output]
    if level_start[j + 1] > level_start[j]:
        return level_effects[level_start[j] + int(value), output]
    return effects[0, j, output] * value + effects[1, j, output]


@kernel()
def _index_changes(
    codes: Array, rows: Array, features: Array, values: Array
) -> tuple[Array, Array, Array, Array, Array]:
    """The distinct rows, each point's place among them, and the changes by row and column."""
    n_columns = codes.shape[1]
    place_of_row, places = np.full(len(codes), -1), np.empty(len(rows), np.int64)
    distinct, n_distinct = np.empty(len(rows), np.uint32), 0
    for point in range(len(rows)):
        if place_of_row[rows[point]] < 0:
            place_of_row[rows[point]], distinct[n_distinct] = n_distinct, rows[point]
            n_distinct += 1
        places[point] = place_of_row[rows[point]]
    starts = np.zeros(n_distinct * n_columns + 2, np.int64)
    for point in range(len(rows)):
        for part in range(features.shape[1]):
            if features[point, part] >= 0:
                starts[places[point] * n_columns + features[point, part] + 2] += 1
    for cell in range(2, len(starts)):
        starts[cell] += starts[cell - 1]
    changers, new_values = np.empty(starts[-1], np.uint32), np.empty(starts[-1])
    for point in range(len(rows)):
        for part in range(features.shape[1]):
            if features[point, part] >= 0:
                cell = places[point] * n_columns + features[point, part] + 1
                changers[starts[cell]], new_values[starts[cell]] = point, values[point, part]
                starts[cell] += 1
    return distinct[:n_distinct], places, starts, changers, new_values


@kernel()
def _sum_leaves(
    codes: Array,
    rows: Array,
    features: Array,
    values: Array,
    distinct: Array,
    places: Array,
    starts: Array,
    changers: Array,
    new_values: Array,
    roots: Array,
    first_output: Array,
    nodes: tuple[Array, ...],
    leaves: Array,
    n_outputs: int,
) -> Array:
    """Walk each row down each tree once, and a point only from where it leaves its row's path.

    All walks advance a level at a time, without branching, which lets the processor overlap them.
    """
    feature, left, right, threshold, missing_left, level_start, answers = nodes
    n_columns, n_points, width = codes.shape[1], len(rows), leaves.shape[1]
    own_sums = np.zeros((len(distinct), n_outputs), np.int64)
    sums, last_left = np.zeros((n_points, n_outputs), np.int64), np.full(n_points, -1)
    own_node, node_of = np.empty(len(distinct), np.uint32), np.empty(n_points + 1, np.uint32)
    walking, strays = np.empty(n_points + 1, np.uint32), np.empty(n_points + 1, np.uint32)
    for tree in range(len(roots)):
        for place in range(len(distinct)):
            own_node[place], walking[place] = roots[tree], place
        n_walking, n_strays = (len(distinct) if feature[roots[tree]] >= 0 else 0), 0
        while n_walking:
            kept = 0
            for i in range(n_walking):
                place = walking[i]
                node = own_node[place]
                column = np.uint32(feature[node])
                split = (threshold[node], missing_left[node], level_start[node])
                goes_left = answers[_answer(codes[distinct[place], column], *split)]
                onward = _choose(goes_left, left[node], right[node])
                cell = np.uint32(place * n_columns + column)
                for entry in range(starts[cell], starts[cell + 1]):
                    point = changers[entry]
                    turns = answers[_answer(new_values[entry], *split)] != goes_left
                    turns &= last_left[point] != tree
                    strays[n_strays], node_of[n_strays] = point, left[node] + right[node] - onward
                    last_left[point] = _choose(turns, tree, last_left[point])
                    n_strays += turns
                own_node[place], walking[kept] = onward, place
                kept += feature[onward] >= 0
            n_walking = kept
        _walk_strays(codes, rows, features, values, nodes, strays, n_strays, node_of, walking)
        for k in range(width):
            output = first_output[tree] + k
            for place in range(len(distinct)):
                own_sums[place, output] += leaves[own_node[place], k]
            for i in range(n_strays):
                sums[strays[i], output] += (
                    leaves[node_of[i], k] - leaves[own_node[places[strays[i]]], k]
                )
    for point in range(n_points):
        for output in range(n_outputs):
            sums[point, output] += own_sums[places[point], output]
    return sums


@kernel()
def _walk_strays(
    codes: Array,
    rows: Array,
    features: Array,
    values: Array,
    nodes: tuple[Array, ...],
    strays: Array,
    n_strays: int,
    node_of: Array,
    walking: Array,
) -> None:
    """Move each stray point's node down to its leaf."""
    feature, left, right, threshold, missing_left, level_start, answers = nodes
    n_walking = 0
    for stray in range(n_strays):
        walking[n_walking] = stray
        n_walking += feature[node_of[stray]] >= 0
    while n_walking:
        kept = 0
        for i in range(n_walking):
            stray = walking[i]
            point, node = strays[stray], node_of[stray]
            value = codes[rows[point], feature[node]]
            for part in range(features.shape[1]):
                replaced = values[point, part]
                value = replaced if features[point, part] == feature[node] else value
            split = (threshold[node], missing_left[node], level_start[node])
            node = _choose(answers[_answer(value, *split)], left[node], right[node])
            node_of[stray], walking[kept] = node, stray
            kept += feature[node] >= 0
        n_walking = kept


@kernel()
def _answer(value: float, threshold: float, missing_left: bool, level_start: int) -> int:
    """Where ``answers`` says if a value goes left. It takes no array, whose counting is slow."""
    if value != value:
        return np.uint32(missing_left)
    return np.uint32(2 + level_start + int(value) if level_start >= 0 else int(value <= threshold))


@kernel()
def _choose(condition: bool, chosen: int, otherwise: int) -> int:
    return otherwise + (chosen - otherwise) * condition
