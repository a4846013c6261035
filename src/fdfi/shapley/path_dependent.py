"""Path-dependent Shapley values and interactions, by quadrature in one walk of each tree.

For each distinct feature on a path, let h be 1 if a row passes all its splits and 0 otherwise,
and let c be the product of their cover shares. With a = t h + (1 - t) c and g = (h - c) / a,
a leaf of value v adds the integral over t of v g_i prod(a) to feature i, and that of
v g_i g_j prod(a) to the interaction of i and j (Quadrature-TreeSHAP, arXiv:2605.04497).

The walk carries prod(a) down, and its sum over leaves, times v, back up. Each edge is credited
with that sum times the change that the edge makes to its feature's g.

State is kept in frames: 0 for the root, and 2 * depth - 1 and 2 * depth for the children of
the path's node at depth - 1.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fdfi.core.jit import kernel
from fdfi.core.types import Array
from fdfi.shapley.lanes import filled, load, select, store
from fdfi.shapley.quadrature import gauss_legendre, points_needed
from fdfi.shapley.splits import EVERY_ROW, GROUP, Forest, Nodes, cell_of, left_bits

_GROUPS_PER_WALK = 4
_POINTS = 8  # treated at once where a number is needed for each point


class _Walk(NamedTuple):
    """Scratch space. A frame describes the edge into a node, and that edge's feature."""

    path: Array  # (depth,) the node
    frame_at: Array  # (depth,) its frame
    earlier: Array  # (depth,) the frame of the last edge above it on the feature that it splits
    latest: Array  # (features,) the frame of the path's last edge on each feature
    cover: Array  # (frames,) c
    passes: Array  # (frames, groups) h, a bit for each row
    inverse: Array  # (frames, points) 1 / a where h = 1
    slope: Array  # (frames, points) g where h = 1
    ratio: Array  # (4, points) what the two edges below a node multiply by, where h = 1 and 0
    sums: Array  # (frames, width, groups, points, rows) prod(a), and later the sum over leaves
    scale: Array  # (frames, width) what sums must be multiplied by; 0 where all leaves are 0
    credit: Array  # (points, rows) one node's integrand


def path_dependent(forest: Forest, codes: Array, trees: slice, pairs: bool) -> Array:
    """What some trees add, shape (rows, cells, outputs).

    A cell is a used feature or, with ``pairs``, a position in `cell_of`'s triangle. That holds
    the Shapley values on its diagonal, and whole interaction indices below.
    """
    n_used, ensemble = len(forest.used), forest.trees
    columns = forest.columns(codes)
    n_groups = columns.shape[1] // GROUP
    n_cells = n_used * (n_used + 1) // 2 if pairs else n_used
    found = np.zeros((n_groups, n_cells, len(ensemble.base), GROUP))
    n_points = points_needed(int(forest.n_slots[trees].max()))
    rule = _padded_rule(n_points)
    walk = _new_walk(forest, trees, min(n_groups, _GROUPS_PER_WALK), n_points, rule.shape[1])
    roots, outputs = ensemble.roots[trees], ensemble.first_output[trees]
    _walk_trees(forest.nodes, roots, outputs, columns, len(codes), rule, walk, pairs, found)
    return found.transpose(0, 3, 1, 2).reshape(n_groups * GROUP, *found.shape[1:3])[: len(codes)]


@cache
def _padded_rule(n_points: int) -> Array:
    """The points t, their weights, and g where h = 0."""
    points, weights = gauss_legendre(n_points)
    return np.pad([points, weights, -1 / (1 - points)], [(0, 0), (0, -n_points % _POINTS)], "edge")


def _new_walk(forest: Forest, trees: slice, n_groups: int, n_points: int, padded: int) -> _Walk:
    depth, width = int(forest.depth[trees].max()) + 1, forest.nodes.value.shape[1]
    return _Walk(
        path=np.zeros(depth, np.int64),
        frame_at=np.zeros(depth, np.int64),
        earlier=np.zeros(depth, np.int64),
        latest=np.zeros(len(forest.used), np.int64),
        cover=np.ones(2 * depth),
        passes=np.full((2 * depth, n_groups), EVERY_ROW),
        inverse=np.ones((2 * depth, padded)),
        slope=np.zeros((2 * depth, padded)),
        ratio=np.zeros((4, padded)),
        sums=_aligned((2 * depth, width, n_groups, n_points, GROUP)),
        scale=np.zeros((2 * depth, width)),
        credit=_aligned((n_points, GROUP)),
    )


def _aligned(shape: tuple[int, ...]) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    space = np.zeros(math.prod(shape) + 7)
    start = -space.ctypes.data % 64 // 8
    return space[start : start + len(space) - 7].reshape(shape)


@kernel()
def _walk_trees(
    nodes: Nodes,
    roots: Array,
    first_outputs: Array,
    columns: Array,
    n_rows: int,
    rule: Array,
    walk: _Walk,
    pairs: bool,
    found: Array,
) -> None:
    _, _, most_groups, n_points, _ = walk.sums.shape
    for first in range(0, len(found), most_groups):
        groups = (first, min(most_groups, len(found) - first))
        for tree in range(len(roots)):
            for vector in range(most_groups * n_points):
                store(walk.sums, vector * GROUP, filled(1.0, GROUP))
            depth, node, frame = 0, roots[tree], 0
            while True:
                if nodes.feature[node] >= 0:
                    walk.path[depth], walk.frame_at[depth] = node, frame
                    _descend(nodes, depth, columns, n_rows, groups, rule, walk)
                    depth += 1
                    frame = 2 * depth - 1
                    node = nodes.left[node]
                else:
                    for output in range(nodes.value.shape[1]):
                        walk.scale[frame, output] = nodes.value[node, output]
                    while depth and frame % 2 == 0:
                        depth -= 1
                        _ascend(nodes, depth, first_outputs[tree], groups, rule, walk, pairs, found)
                        frame = walk.frame_at[depth]
                    if not depth:
                        break
                    frame += 1
                    node = nodes.right[walk.path[depth - 1]]
                walk.latest[nodes.feature[walk.path[depth - 1]]] = frame


@kernel(inline=True)
def _descend(
    nodes: Nodes,
    depth: int,
    columns: Array,
    n_rows: int,
    groups: tuple[int, int],
    rule: Array,
    walk: _Walk,
) -> None:
    """Fill in the frames of a node's two children."""
    node, left = walk.path[depth], 2 * depth + 1
    earlier = walk.earlier[depth] = walk.latest[nodes.feature[node]]
    shares = nodes.share[nodes.left[node]], nodes.share[nodes.right[node]]
    sums, ratio, padded = walk.sums, walk.ratio, rule.shape[1]
    for side in range(2):
        cover = walk.cover[left + side] = walk.cover[earlier] * shares[side]
        for point in range(0, padded, _POINTS):
            t = load(rule, point, _POINTS)
            failing = (1.0 - t) * cover
            inverse, before = (
                1.0 / (t + failing),
                load(walk.inverse, earlier * padded + point, _POINTS),
            )
            store(walk.inverse, (left + side) * padded + point, inverse)
            store(walk.slope, (left + side) * padded + point, (1.0 - cover) * inverse)
            store(ratio, 2 * side * padded + point, (t + failing) * before)
            store(ratio, (2 * side + 1) * padded + point, failing * before)
    _, width, most_groups, n_points, _ = sums.shape
    stride = width * most_groups * n_points * GROUP
    source = walk.frame_at[depth] * stride
    for group in range(groups[1]):
        passed = walk.passes[earlier, group]
        goes_left = left_bits(nodes, node, columns, (groups[0] + group) * GROUP, n_rows)
        walk.passes[left, group] = passed & goes_left
        walk.passes[left + 1, group] = passed & ~goes_left
        for point in range(n_points):
            at = (group * n_points + point) * GROUP
            product = load(sums, source + at, GROUP)
            factor = select(goes_left, ratio[0, point], filled(ratio[1, point], GROUP))
            factor = select(passed, factor, filled(shares[0], GROUP))
            other = select(goes_left, ratio[3, point], filled(ratio[2, point], GROUP))
            other = select(passed, other, filled(shares[1], GROUP))
            store(sums, left * stride + at, product * factor)
            store(sums, (left + 1) * stride + at, product * other)


@kernel(inline=True)
def _ascend(
    nodes: Nodes,
    depth: int,
    first_output: int,
    groups: tuple[int, int],
    rule: Array,
    walk: _Walk,
    pairs: bool,
    found: Array,
) -> None:
    """Credit the two edges below a node, and add their sums into its own frame."""
    node, frame, earlier = walk.path[depth], walk.frame_at[depth], walk.earlier[depth]
    feature, left = nodes.feature[node], 2 * depth + 1
    walk.latest[feature] = earlier
    sums, change, padded = walk.sums, walk.ratio, rule.shape[1]
    for point in range(0, padded, _POINTS):
        weight = load(rule, padded + point, _POINTS)
        before = load(walk.slope, earlier * padded + point, _POINTS)
        for side in range(2):
            slope = load(walk.slope, (left + side) * padded + point, _POINTS)
            store(change, side * padded + point, weight * (slope - before))
        store(
            change, 2 * padded + point, weight * (load(rule, 2 * padded + point, _POINTS) - before)
        )
    _, width, most_groups, n_points, _ = sums.shape
    plane = most_groups * n_points * GROUP
    cell = cell_of(feature, feature) if pairs else feature
    for output in range(width):
        scales = walk.scale[left, output], walk.scale[left + 1, output]
        walk.scale[frame, output] = scales[0] != 0 or scales[1] != 0
        if not walk.scale[frame, output]:
            continue
        # A leaf's frame still holds the product, which all outputs share.
        on_left = (left * width + output * (nodes.feature[nodes.left[node]] >= 0)) * plane
        on_right = ((left + 1) * width + output * (nodes.feature[nodes.right[node]] >= 0)) * plane
        for group in range(groups[1]):
            passes = walk.passes[left, group], walk.passes[left + 1, group]
            integral = filled(0.0, GROUP)
            for point in range(n_points):
                at = (group * n_points + point) * GROUP
                first = load(sums, on_left + at, GROUP) * scales[0]
                second = load(sums, on_right + at, GROUP) * scales[1]
                store(sums, (frame * width + output) * plane + at, first + second)
                failing = filled(change[2, point], GROUP)
                credit = first * select(passes[0], change[0, point], failing)
                credit = credit + second * select(passes[1], change[1, point], failing)
                store(walk.credit, point * GROUP, credit)
                integral = integral + credit
            # Rows that failed this feature further up have g = -1 / (1 - t) on both edges.
            passed = passes[0] | passes[1]
            start = (
                (groups[0] + group) * found.shape[1] * found.shape[2] + first_output + output
            ) * GROUP
            at = start + cell * found.shape[2] * GROUP
            so_far = load(found, at, GROUP)
            store(found, at, select(passed, so_far + integral, so_far))
            if pairs:
                _credit_pairs(nodes, depth, group, passed, rule, walk, found, start)


@kernel(inline=True)
def _credit_pairs(
    nodes: Nodes,
    depth: int,
    group: int,
    passed: int,
    rule: Array,
    walk: _Walk,
    found: Array,
    start: int,
) -> None:
    """Multiply a node's integrand by the g of each other feature above it."""
    feature = nodes.feature[walk.path[depth]]
    failing = filled(0.0, GROUP)
    for point in range(len(walk.credit)):
        failing = failing + load(walk.credit, point * GROUP, GROUP) * rule[2, point]
    for above in range(depth):
        other, frame = nodes.feature[walk.path[above]], walk.frame_at[above + 1]
        if other != feature and walk.latest[other] == frame:
            passing = filled(0.0, GROUP)
            for point in range(len(walk.credit)):
                passing = (
                    passing + load(walk.credit, point * GROUP, GROUP) * walk.slope[frame, point]
                )
            at = start + cell_of(feature, other) * found.shape[2] * GROUP
            so_far = load(found, at, GROUP)
            integral = select(walk.passes[frame, group], passing, failing)
            store(found, at, select(passed, so_far + integral, so_far))
