"""A source, a target and any conditions on one time axis, and the rows a specification uses."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fdfi.core.checks import check_count, listing, suggestion
from fdfi.core.containers import container_of
from fdfi.core.types import Array
from fdfi.transfer_entropy.labels import Labels
from fdfi.transfer_entropy.series import (
    Samples,
    is_series,
    read_numbers,
    read_samples,
    read_states,
)
from fdfi.transfer_entropy.trials import Trials, read_trials


class Embedding(NamedTuple):
    """One specification's k, l and d."""

    target_history: int
    source_history: int
    source_lag: int

    def __str__(self) -> str:
        return "k={}, l={}, d={}".format(*self)


@dataclass
class Channel:
    """One series, in trial order. It is read as states or numbers by whoever needs it.

    Attributes:
        title: What errors call the series.
        present: Which samples are there, or ``None`` for all. Known once it has been read.
    """

    name: str
    title: str
    values: Any
    trials: Trials
    present: Array | None = None
    _complete: dict[int, Array] = field(default_factory=dict)

    def states(self) -> Labels:
        labels, self.present = read_states(self.values, self.title)
        return labels

    def numbers(self) -> Array:
        numbers, self.present = read_numbers(self.values, self.title)
        return numbers

    def complete(self, length: int) -> Array | None:
        """Whether the window that ends at each sample has no gap; windows wrap round a trial."""
        if self.present is None or length == 1:
            return self.present
        if length not in self._complete:
            present = self.present.astype(np.uint32)
            whole = present.copy()
            for age in range(1, length):
                whole &= self.trials.roll(present, age)
            self._complete[length] = whole.astype(bool)
        return self._complete[length]


class Condition(NamedTuple):
    channel: Channel
    history: int
    lag: int


@dataclass(frozen=True)
class Recording:
    trials: Trials
    source: Channel
    target: Channel
    conditions: tuple[Condition, ...]

    def rows(self, embedding: Embedding, minimum: int = 1, *, any_source: bool = False) -> Array:
        """Which times have every sample that the specification needs, within one trial.

        Args:
            any_source: Disregard the source's gaps, which a surrogate has elsewhere.
        """
        windows = [
            (self.target, embedding.target_history + 1, 0),
            (self.source, embedding.source_history, embedding.source_lag),
            *self.conditions,
        ]
        depth = max(length + lag - 1 for _, length, lag in windows)
        if depth >= self.trials.longest:
            whole = "the longest trial" if len(self.trials) > 1 else "the series"
            raise ValueError(
                f"{embedding} needs at least {depth + 1:,} consecutive samples, and {whole} has "
                f"{self.trials.longest:,}."
            )
        usable = self.trials.after(depth)
        for channel, length, lag in windows:
            if any_source and channel is self.source:
                continue
            if (complete := channel.complete(length)) is not None:
                usable[lag:] &= complete[: len(usable) - lag]
        if (n_rows := np.count_nonzero(usable)) < minimum:
            raise ValueError(
                f"{embedding} leaves {n_rows} windows without a missing sample, and this "
                f"estimator needs at least {minimum}."
            )
        return usable


def read_recording(
    source: Any,
    target: Any,
    data: Any,
    trial: Any,
    condition: Any,
    condition_history: Any,
    condition_lag: Any,
) -> Recording:
    """Gather the series, given directly or as names of the columns of ``data``."""
    source_name, source = _look_up(data, source, "source")
    target_name, target = _look_up(data, target, "target")
    first = read_samples(source, "source")
    if trial is None:
        label_columns = []
    elif data is not None and _names_columns(data, trial):
        label_columns = [_look_up(data, name, "trial")[1] for name in trial]
    else:
        label_columns = [_look_up(data, trial, "trial")[1]]
    trials = read_trials(first, label_columns)

    def channel(role: str, name: str, samples: Samples) -> Channel:
        title = role if name == role else f"{role} {name!r}"
        _check_aligned(first, samples, title)
        return Channel(name, title, trials.arrange(samples.values), trials)

    named = _name_conditions(data, condition, first)
    histories = _per_condition("condition_history", condition_history, len(named), 1)
    lags = _per_condition("condition_lag", condition_lag, len(named), 0)
    return Recording(
        trials,
        channel("source", source_name, first),
        channel("target", target_name, read_samples(target, "target")),
        tuple(
            Condition(channel("condition", name, read_samples(series, "condition")), history, lag)
            for (name, series), history, lag in zip(named, histories, lags, strict=True)
        ),
    )


def _column_names(data: Any) -> list[Any]:
    if isinstance(data, Mapping):
        return list(data)
    container = container_of(data)
    if container == "numpy":
        raise TypeError(
            "data must be a pandas, Polars or Arrow table, or a dict of columns; "
            f"got {type(data).__name__}."
        )
    return list(data.column_names if container == "pyarrow" else data.columns)


def _names_columns(data: Any, value: Any) -> bool:
    """Whether a value lists column names, as opposed to samples."""
    return (
        isinstance(value, list | tuple)
        and 0 < len(value) <= len(_column_names(data))
        and not any(map(is_series, value))
    )


def _look_up(data: Any, value: Any, role: str) -> tuple[str, Any]:
    """A series and its name."""
    if data is None or is_series(value) or not isinstance(value, Hashable):
        name = getattr(value, "name", None)
        return (name if name and isinstance(name, str) else role), value
    names = _column_names(data)
    if value not in names:
        raise ValueError(
            f"{role} names the unknown column {value!r}.{suggestion(value, names)} "
            f"The columns are {listing(names)}."
        )
    return str(value), data[value]


def _name_conditions(data: Any, condition: Any, source: Samples) -> list[tuple[str, Any]]:
    """Split the argument into series, each shaped like the source."""
    if condition is None:
        return []
    if isinstance(condition, Mapping) or container_of(condition) != "numpy":
        names = _column_names(condition)
        return [(str(name), _look_up(data, condition[name], "condition")[1]) for name in names]
    if isinstance(condition, np.ndarray) and condition.ndim == 2 and source.lengths is None:
        several = list(condition.T if len(condition) == len(source.values) else condition)
    elif (
        (data is not None and _names_columns(data, condition))
        or _depth(condition) > (1 if source.lengths is None else 2)
        or (isinstance(condition, list | tuple) and not condition)
    ):
        several = list(condition)
    else:
        several = [condition]
    return [_look_up(data, series, "condition") for series in several]


def _depth(value: Any) -> int:
    """How deeply series are nested."""
    if not (is_series(value) or isinstance(value, tuple)):
        return 0
    head = next(iter(value), None)
    return 1 + (_depth(head) if is_series(head) else 0)


def _per_condition(name: str, value: Any, n_conditions: int, minimum: int) -> list[int]:
    if not isinstance(value, Iterable):
        if not n_conditions and value != 1:
            raise ValueError(f"{name} was given without a condition.")
        value = [value] * n_conditions
    counts = [check_count(name, item, minimum) for item in value]
    if len(counts) != n_conditions:
        raise ValueError(
            f"{name} must be one number, or one for each of the {n_conditions} conditions; "
            f"got {len(counts)}."
        )
    return counts


def _check_aligned(source: Samples, other: Samples, title: str) -> None:
    ours, theirs = (part.lengths or [len(part.values)] for part in (source, other))
    if len(ours) != len(theirs):
        raise ValueError(f"source has {len(ours)} trials, but {title} has {len(theirs)}.")
    for index, (expected, length) in enumerate(zip(ours, theirs, strict=True)):
        if length != expected:
            where = f" in trial {index}" if len(ours) > 1 else ""
            raise ValueError(
                f"source has {expected:,} samples{where}, but {title} has {length:,}; they must "
                "have equal length."
            )
