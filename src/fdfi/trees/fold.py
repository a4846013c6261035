"""Restating a library's trees in the user's own columns and codes."""

from dataclasses import replace

import numpy as np

from fdfi.core.types import Array, Table
from fdfi.trees.ensemble import TreeEnsemble
from fdfi.trees.inputs import Inputs, is_sparse, numbers_of, values_of
from fdfi.trees.native import NativeTrees, level_tables
from fdfi.trees.thresholds import restate


def fold_inputs(native: NativeTrees, inputs: Inputs, codes: Array) -> TreeEnsemble:
    """The same trees, with everything between the codes and the splits folded into them."""
    trees, columns = native.trees, inputs.model.schema.columns
    needs_levels = inputs.steps or any(column.is_discrete for column in columns)
    table = inputs.transform_levels() if needs_levels else None
    threshold, missing_left = trees.threshold.copy(), trees.missing_left.copy()
    is_numeric = np.zeros(len(inputs.features) + 1, bool)  # the last entry serves the leaves
    tables = []
    for index in np.flatnonzero(np.bincount(trees.feature + 1)[1:]).tolist():
        feature = inputs.features[index]
        column = columns[feature.column]
        if not column.is_discrete:
            is_ordered = feature.shape in ("same", "affine", "increasing")
            if index in native.coders or not is_ordered or column.kind == "date":
                raise inputs.refusal(feature, index in native.coders)
            is_numeric[index] = feature.slope != 0
            if is_numeric[index] and not (inputs.steps and column.has_missing):
                continue
        nodes = np.flatnonzero(trees.feature == index)
        seen = _split_values(native, table, index)
        if column.has_missing:
            missing_left[nodes] = _directions(trees, nodes, seen[-1:])[:, 0]
        if column.is_discrete:
            tables.append((nodes, _directions(trees, nodes, seen[: len(column.levels)])))
        elif not is_numeric[index]:  # a missing indicator is the same for every number
            left = _directions(trees, nodes, np.array([feature.offset]))[:, 0]
            threshold[nodes] = np.where(left, np.inf, -np.inf)
    numeric = is_numeric[trees.feature]
    threshold[numeric] = restate(inputs, trees.feature[numeric], threshold[numeric], codes)
    level_start, level_left = level_tables(len(threshold), tables)
    return replace(
        trees,
        feature=np.array([*(f.column for f in inputs.features), -1], np.int32)[trees.feature],
        threshold=threshold,
        missing_left=missing_left,
        zero_is_missing=trees.zero_is_missing & numeric,
        level_start=level_start,
        level_left=level_left,
    )


def _split_values(native: NativeTrees, table: Table, feature: int) -> Array:
    """The numbers that the library's splits read in one feature."""
    if feature in native.coders:
        return native.coders[feature](values_of(table, feature))
    values = numbers_of(table, feature)
    if native.absent_is_missing and is_sparse(table):
        stored = table.indices[table.indptr[feature] : table.indptr[feature + 1]]
        values[~np.isin(np.arange(len(values)), stored)] = np.nan
    return values


def _directions(trees: TreeEnsemble, nodes: Array, values: Array) -> Array:
    """Whether each value goes left at each node, shape (nodes, values)."""
    distinct, inverse = np.unique(values, return_inverse=True)
    return trees.goes_left(*np.broadcast_arrays(nodes[:, None], distinct))[:, inverse]
