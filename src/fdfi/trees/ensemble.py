"""The array forms of tree ensembles and linear models, as functions of a schema's codes."""

from dataclasses import dataclass
from typing import Literal

from fdfi.core.types import Array

#: What turns raw scores into the output of `Model.predict`.
Link = Literal["identity", "logistic", "softmax", "exp", "signed_square"]


class UnsupportedModel(TypeError):
    """The model has no exact array form. The message names the cause."""


@dataclass(frozen=True)
class TreeEnsemble:
    """Trees whose leaves, added to ``base``, give the raw score.

    Splits read the user's own columns: casts to float32, category encodings and column-wise
    Pipeline steps are folded into them. A code goes left at a node as follows.

    - NaN, or ``abs(code) <= 1e-35`` where ``zero_is_missing``: if ``missing_left``.
    - In a discrete column (``level_start >= 0``): if ``level_left[level_start + code]``.
    - Otherwise: if ``code <= threshold``.

    A tree's nodes are contiguous, with each parent before its children.
    """

    roots: Array  # (trees + 1,) int32: each tree's first node, then the number of nodes
    first_output: Array  # (trees,) int32: a tree's leaves add to outputs first_output + 0, 1, ...
    feature: Array  # (nodes,) int32: the schema's column, or -1 at a leaf
    left: Array  # (nodes,) int32, into these arrays
    right: Array  # (nodes,) int32
    threshold: Array  # (nodes,) float64
    missing_left: Array  # (nodes,) bool
    zero_is_missing: Array  # (nodes,) bool
    level_start: Array  # (nodes,) int64
    level_left: Array  # (any,) bool
    value: Array  # (nodes, leaf width) float64, with learning rate and averaging applied
    cover: Array  # (nodes,) float64: the training weight that reached the node
    base: Array  # (outputs,) float64; a binary classifier has one output
    link: Link


@dataclass(frozen=True)
class LinearModel:
    """A raw score that is ``base`` plus one term per column.

    Column j adds ``missing_effect[j]`` for NaN, ``level_effects[j][code]`` if it is discrete,
    and otherwise ``slope[j] * code + offset[j]``.
    """

    slope: Array  # (columns, outputs); zero for discrete columns
    offset: Array  # (columns, outputs)
    missing_effect: Array  # (columns, outputs); NaN where the model accepts no missing value
    level_effects: dict[int, Array]  # column -> (levels, outputs)
    base: Array  # (outputs,)
    link: Link
