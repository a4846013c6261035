"""Shapley values of a tree ensemble: the work is cut into tasks, and their sums are laid out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from fdfi.core.checks import check_memory
from fdfi.core.parallel import row_blocks, run_tasks
from fdfi.core.types import Array
from fdfi.shapley.interventional import interventional
from fdfi.shapley.path_dependent import path_dependent
from fdfi.shapley.splits import GROUP, Forest

_ROWS_PER_TASK = 1024
_CELLS_PER_TASK = 2**21
_VISITS_PER_TASK = 2**22  # of a node by a row; a few milliseconds


@dataclass(frozen=True)
class _Job:
    forest: Forest
    background: Array | None
    n_background: int
    pairs: bool

    def __call__(self, task: tuple[Array, slice]) -> Array:
        if self.background is None:
            return path_dependent(self.forest, *task, self.pairs)
        return interventional(self.forest, *task, self.pairs, self.background, self.n_background)


def tree_values(
    forest: Forest, codes: Array, background: Array | None, n_jobs: int | None
) -> Array:
    """Shape (rows, columns, outputs). They are path-dependent if there is no background."""
    shape = (*codes.shape, len(forest.trees.base))
    check_memory(8.0 * math.prod(shape), "The Shapley values", "Explain fewer rows at a time.")
    values = np.zeros(shape)
    for rows, cells in _sums(forest, codes, background, False, n_jobs):
        values[rows, forest.used] = cells
    return values


def tree_interactions(
    forest: Forest, codes: Array, background: Array | None, n_jobs: int | None
) -> Array:
    """Shape (rows, columns, columns, outputs).

    A pair's interaction index is split between its two entries, and the diagonal holds what
    remains of each Shapley value.
    """
    used = forest.used
    shape = (*codes.shape, codes.shape[1], len(forest.trees.base))
    check_memory(8.0 * math.prod(shape), "The interaction values", "Explain fewer rows at a time.")
    values = np.zeros(shape)
    first, second = (used[index] for index in np.tril_indices(len(used)))
    for rows, cells in _sums(forest, codes, background, True, n_jobs):
        block = values[rows]
        block[:, first, second] = block[:, second, first] = cells / 2
        block[:, used, used] = 0.0
        block[:, used, used] = cells[:, first == second] - block.sum(axis=2)[:, used]
    return values


def _sums(
    forest: Forest, codes: Array, background: Array | None, pairs: bool, n_jobs: int | None
) -> Iterator[tuple[slice, Array]]:
    """Blocks of rows with their cells. The tasks do not depend on the number of workers."""
    n_background = 0 if background is None else len(background)
    n_cells = max(1, forest.n_cells(pairs) * len(forest.trees.base))
    # Every block walks the background again, so it should not be much smaller than that.
    block_size = min(max(_ROWS_PER_TASK, n_background), _CELLS_PER_TASK // n_cells)
    blocks = row_blocks(len(codes), max(1, block_size // GROUP) * GROUP)
    visitors = max(GROUP, blocks[0].stop) + n_background
    chunks = _tree_chunks(forest.trees.roots, max(_VISITS_PER_TASK // visitors, 4 * n_cells))
    columns = None if background is None else forest.columns(background)
    tasks = [(codes[rows], trees) for rows, trees in product(blocks, chunks)]
    job = _Job(forest, columns, n_background, pairs)
    parts = run_tasks(job, tasks, n_jobs, progress="Shapley values")
    cells = np.zeros(0)
    for done, part in enumerate(parts):
        block, chunk = divmod(done, len(chunks))
        cells = cells + part if chunk else part
        if chunk == len(chunks) - 1:
            yield blocks[block], cells


def _tree_chunks(roots: Array, n_nodes: int) -> list[slice]:
    """Runs of whole trees with about this many nodes each."""
    starts = np.flatnonzero(np.diff(roots[:-1] // n_nodes, prepend=-1)).tolist()
    return [slice(*ends) for ends in pairwise([*starts, len(roots) - 1])]
