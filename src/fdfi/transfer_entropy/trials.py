"""Where trials begin and end."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from fdfi.core.types import Array
from fdfi.transfer_entropy.counting import place
from fdfi.transfer_entropy.labels import join, renumber
from fdfi.transfer_entropy.series import Samples, read_samples, read_trial_labels


@dataclass(frozen=True)
class Trials:
    """Trials laid end to end. A single recording is one trial.

    Attributes:
        bounds: Trial j holds the samples ``bounds[j]`` to ``bounds[j + 1] - 1``.
        order: The input row of each sample, when a long table's trials were interleaved.
    """

    bounds: Array
    order: Array | None = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def n_samples(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def longest(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def _ages(self) -> Array:
        return (np.arange(self.n_samples) - np.repeat(self.bounds[:-1], self.lengths)).astype("u4")

    def after(self, depth: int) -> Array:
        """Which samples have at least ``depth`` earlier ones in their trial."""
        if len(self) > 1:
            return self._ages >= min(depth, self.longest)
        late = np.ones(self.n_samples, bool)
        late[:depth] = False
        return late

    def arrange(self, values: Any) -> Any:
        """Put a column of the input in trial order."""
        return values if self.order is None else values[self.order]

    def roll(self, codes: Array, shift: int) -> Array:
        """``numpy.roll`` of uint32 codes, within each trial."""
        rolled = np.empty_like(codes)
        place(codes, self.bounds, np.arange(len(self)), shift, 0, rolled)
        return rolled


def read_trials(samples: Samples, label_columns: Sequence[Any]) -> Trials:
    """The trials of a series: its own, or those that columns of labels mark out."""
    n_samples = len(samples.values)
    if not label_columns:
        lengths = [length for length in samples.lengths or [n_samples] if length]
        return Trials(np.array([0, *lengths], np.int64).cumsum())
    if samples.lengths is not None:
        raise ValueError("Give either lists of trials or trial labels, not both.")
    columns = [read_samples(column, "trial").values for column in label_columns]
    for column in columns:
        if len(column) != n_samples:
            raise ValueError(f"trial has {len(column):,} labels for {n_samples:,} samples.")
    codes = renumber(reduce(join, map(read_trial_labels, columns)).codes.astype(np.int64)).codes
    order = np.argsort(codes, kind="stable") if (codes[1:] < codes[:-1]).any() else None
    return Trials(np.concatenate([[0], np.bincount(codes).cumsum()]), order)
