"""Thresholds on transformed features, restated exactly on the columns behind them."""

import numpy as np

from fdfi.core.parallel import row_blocks
from fdfi.core.types import Array
from fdfi.trees.inputs import Inputs, is_float32, numbers_of
from fdfi.trees.native import before_float32

_CELLS_PER_CALL = 2_000_000
#: Rows that cost about as much as calling the steps at all.
_ROWS_PER_ROUND = 2048
_NEAR_GUESS = np.arange(-2, 3)


def restate(inputs: Inputs, features: Array, thresholds: Array, codes: Array) -> Array:
    """The greatest code at which each increasing feature is at most its threshold."""
    columns = inputs.model.schema.columns
    is_narrow = np.array([is_float32(columns[f.column].dtype) for f in inputs.features])
    is_same = np.array([feature.shape == "same" for feature in inputs.features])
    restated = thresholds.copy()
    if len(moved := np.flatnonzero(~is_same[features] & np.isfinite(thresholds))):
        pairs, inverse = np.unique(features[moved] + 1j * thresholds[moved], return_inverse=True)
        distinct = pairs.real.astype(np.intp)
        restated[moved] = _Search(inputs, distinct, pairs.imag, is_narrow[distinct]).run(codes)[
            inverse
        ]
    if is_narrow.any():
        narrow = is_narrow[features]
        restated[narrow] = before_float32(restated[narrow])
    return restated


class _Search:
    """Narrows a bracket around each threshold to neighbouring floats, asking the real steps.

    Brackets are held as ranks: integers that count through the floats of the column's dtype.
    """

    def __init__(self, inputs: Inputs, features: Array, thresholds: Array, narrow: Array) -> None:
        self.inputs, self.features, self.thresholds, self.narrow = (
            inputs,
            features,
            thresholds,
            narrow,
        )
        self.columns = np.array([feature.column for feature in inputs.features])[features]

    def run(self, codes: Array) -> Array:
        slope, offset, is_affine = np.array(
            [(f.slope, f.offset, f.shape == "affine") for f in self.inputs.features]
        )[self.features].T
        if not is_affine.all():
            raise self.inputs.refusal(self.inputs.features[self.features[is_affine.argmin()]])
        guess = np.clip((self.thresholds - offset) / slope, -1e37, 1e37)
        margin = 1e-4 * (np.abs(guess) + np.abs(offset / slope)) + 1e-30
        low, high = _ranks(guess - margin, self.narrow), _ranks(guess + margin, self.narrow)
        open_ = np.arange(len(guess))
        tried = _ranks(guess, self.narrow)[:, None] + _NEAR_GUESS
        while True:
            is_left = self._goes_left(open_, tried)
            low[open_] = np.where(is_left, tried, low[open_, None]).max(axis=1)
            above = ~is_left & (tried > low[open_, None])
            high[open_] = np.where(above, tried, high[open_, None]).min(axis=1)
            open_ = open_[low[open_] + 1 < high[open_]]
            if not len(open_):
                return _floats(low, self.narrow)
            parts = max(2, _ROWS_PER_ROUND // np.bincount(self.columns[open_]).max())
            stride = np.maximum(high[open_] // parts - low[open_] // parts, 1)
            tried = low[open_, None] + stride[:, None] * np.arange(1, parts)
            tried = np.minimum(tried, high[open_, None] - 1)

    def _goes_left(self, searches: Array, ranks: Array) -> Array:
        """Try each search's candidates. Different columns share the rows of one table."""
        values = _floats(ranks, self.narrow[searches, None])
        columns, width = self.columns[searches], ranks.shape[1]
        order = np.argsort(columns, kind="stable")
        slot = np.empty(len(order), np.intp)
        slot[order] = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
        is_left = np.empty(ranks.shape, bool)
        n_cells = width * max(len(self.inputs.filler), len(self.inputs.features))
        for slots in row_blocks(slot.max() + 1, _CELLS_PER_CALL // n_cells):
            chosen = np.flatnonzero((slots.start <= slot) & (slot < slots.stop))
            rows = (slot[chosen, None] - slots.start) * width + np.arange(width)
            codes = np.tile(self.inputs.filler, (rows.max() + 1, 1))
            codes[rows, columns[chosen, None]] = values[chosen]
            table = self.inputs.transform(codes, integers_as_floats=True)
            used, index = np.unique(self.features[searches[chosen]], return_inverse=True)
            seen = np.array([numbers_of(table, feature) for feature in used])[index[:, None], rows]
            is_left[chosen] = ~(seen > self.thresholds[searches[chosen], None])
        return is_left


def _ranks(values: Array, narrow: Array) -> Array:
    size = np.abs(values)
    ranks = np.where(narrow, size.astype(np.float32).view(np.int32), size.view(np.int64))
    return np.where(values < 0, -ranks, ranks)


def _floats(ranks: Array, narrow: Array) -> Array:
    size = np.abs(ranks)
    singles = np.where(narrow, size, 0).astype(np.int32).view(np.float32)
    return np.where(narrow, singles, size.view(float)) * np.where(ranks < 0, -1.0, 1.0)
