"""The Gaussian and Kraskov (KSG) estimators for series of numbers."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from fdfi.core.checks import check_memory
from fdfi.core.types import Array
from fdfi.transfer_entropy.counting import place
from fdfi.transfer_entropy.evaluation import Comparison, Estimator, Evaluation, with_surrogates
from fdfi.transfer_entropy.neighbours import ksg_local_nats
from fdfi.transfer_entropy.recording import Channel, Embedding, Recording
from fdfi.transfer_entropy.surrogates import Surrogates

#: Local values in nats, given the source windows (lags × rows).
LocalValues = Callable[[Array], Array]

_NEGLIGIBLE_VARIANCE = 1e-20
_JITTER = 1e-8


class ContinuousEstimator(Estimator):
    """Standardises each series, and lays windows out as arrays of lags × rows."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self._source = self._read(recording.source)
        self._target = self._read(recording.target)
        self._conditions = [
            (self._read(channel), history, lag) for channel, history, lag in recording.conditions
        ]

    @abstractmethod
    def _fewest_rows(self, embedding: Embedding) -> int: ...

    @abstractmethod
    def _fit(self, following: Array, contexts: Array, n_jobs: int | None) -> LocalValues:
        """Do the work that does not depend on the source."""

    def _read(self, channel: Channel) -> Array:
        numbers = channel.numbers()
        there = slice(None) if channel.present is None else channel.present
        values = numbers[there]
        low, high = values.min(), values.max()
        if low == high:
            return np.zeros(len(numbers))
        values = values / max(-low, high)  # so that squares neither overflow nor vanish
        numbers[there] = self._break_ties((values - values.mean()) / values.std(ddof=1))
        return numbers

    def _break_ties(self, values: Array) -> Array:
        return values

    def _n_dimensions(self, embedding: Embedding) -> int:
        given = sum(history for _, history, _ in self._conditions)
        return 1 + embedding.target_history + embedding.source_history + given

    def rows(self, embedding: Embedding) -> Array:
        usable = self.recording.rows(embedding, self._fewest_rows(embedding))
        n_bytes = 48.0 * len(usable) * self._n_dimensions(embedding)
        check_memory(n_bytes, f"The windows of {embedding}", "Use shorter histories.")
        return usable

    def evaluate(
        self,
        embedding: Embedding,
        surrogates: Surrogates | None,
        n_jobs: int | None,
        with_local: bool = False,
    ) -> Evaluation:
        times = np.flatnonzero(self.rows(embedding))
        positions = np.arange(len(self._source), dtype=np.uint32)
        ages = range(embedding.source_history)
        windows = self._source[np.array([self.recording.trials.roll(positions, a) for a in ages])]
        fitted = self._fit_rows(embedding, times, n_jobs)
        local = fitted(windows.take(times - embedding.source_lag, axis=1))
        nats = float(local.mean())
        observed = Evaluation(
            nats / math.log(2), len(times), None, local / math.log(2) if with_local else None
        )
        if surrogates is None:
            return observed
        compare = partial(self._compare, embedding, times, windows, fitted, nats)
        return with_surrogates(observed, embedding, compare, surrogates, n_jobs)

    def _fit_rows(self, embedding: Embedding, times: Array, n_jobs: int | None) -> LocalValues:
        given = [(self._target, embedding.target_history, 1), *self._conditions]
        contexts = [
            series[times - lag - age] for series, history, lag in given for age in range(history)
        ]
        return self._fit(self._target[times], np.array(contexts), n_jobs)

    def _compare(
        self,
        embedding: Embedding,
        times: Array,
        windows: Array,
        fitted: LocalValues,
        observed_nats: float,
        shared: bool,
        surrogates: Surrogates,
    ) -> Comparison:
        absent, lag = len(self._source), embedding.source_lag
        positions, moved = np.arange(absent, dtype=np.uint32), np.empty(absent, np.uint32)
        if (complete := self.recording.source.complete(embedding.source_history)) is not None:
            positions[~complete] = absent
        candidates = np.flatnonzero(self.recording.rows(embedding, any_source=not shared))
        excess = np.zeros(len(surrogates.shifts))
        n_rows = np.zeros(len(excess), int)
        for index, shift in enumerate(surrogates.shifts):
            donors = surrogates.donors[index % len(surrogates.donors)]
            place(positions, self.recording.trials.bounds, donors, shift, absent, moved)
            kept = candidates[moved[candidates - lag] != absent]
            if len(kept) < self._fewest_rows(embedding):
                continue
            same = np.array_equal(kept, times)
            local = fitted if same else self._fit_rows(embedding, kept, 1)
            ours = observed_nats
            if shared and not same:
                ours = local(windows.take(kept - lag, axis=1)).mean()
            excess[index] = local(windows.take(moved[kept - lag], axis=1)).mean() - ours
            n_rows[index] = len(kept)
        return excess / math.log(2), n_rows


class GaussianEstimator(ContinuousEstimator):
    """Half the log ratio of residual variances, without and with the source (Granger)."""

    cost = 10.0

    def _fewest_rows(self, embedding: Embedding) -> int:
        return self._n_dimensions(embedding) + 1

    def _fit(self, following: Array, contexts: Array, n_jobs: int | None) -> LocalValues:
        basis = _extend_basis([np.full(len(following), len(following) ** -0.5)], contexts)
        return partial(_gaussian_local_nats, basis, _residual(following, basis))


def _dot(first: Array, second: Array) -> float:
    # BLAS would round differently for different thread counts.
    return float(np.einsum("i,i", first, second))


def _residual(vector: Array, basis: list[Array]) -> Array:
    for direction in basis:
        vector = vector - _dot(vector, direction) * direction
    return vector


def _extend_basis(basis: list[Array], vectors: Array) -> list[Array]:
    """Modified Gram-Schmidt. Vectors that add nothing, such as constants, are skipped."""
    basis = list(basis)
    for vector in vectors:
        rest = _residual(vector, basis)
        if (squares := _dot(rest, rest)) > _NEGLIGIBLE_VARIANCE * len(rest):
            basis.append(rest / math.sqrt(squares))
    return basis


def _gaussian_local_nats(basis: list[Array], before: Array, windows: Array) -> Array:
    """The log ratio of the two fitted normal densities at each row."""
    variance_before = _dot(before, before) / len(before)
    if variance_before <= _NEGLIGIBLE_VARIANCE:
        return np.zeros(len(before))
    after = _residual(before, _extend_basis(basis, windows)[len(basis) :])
    variance_after = _dot(after, after) / len(after)
    if variance_after <= _NEGLIGIBLE_VARIANCE:
        raise ValueError(
            "The target is an exact linear function of the source and its own past, so the "
            "Gaussian transfer entropy is infinite."
        )
    local = before * before * (0.5 / variance_before)
    local -= after * after * (0.5 / variance_after)
    local += 0.5 * math.log(variance_before / variance_after)
    return local


class KsgEstimator(ContinuousEstimator):
    """Algorithm 1 of Kraskov, Stögbauer and Grassberger, in its conditional form."""

    cost = 1000.0

    def __init__(self, recording: Recording, n_neighbors: int, seed: int) -> None:
        self._n_neighbors = n_neighbors
        self._rng = np.random.default_rng(seed)
        super().__init__(recording)

    def _break_ties(self, values: Array) -> Array:
        """Rounded recordings repeat values, and neighbour counts mean nothing at distance zero."""
        if np.diff(np.sort(values)).all():
            return values
        return values + _JITTER * self._rng.standard_normal(len(values))

    def _fewest_rows(self, embedding: Embedding) -> int:
        return self._n_neighbors + 1

    def _fit(self, following: Array, contexts: Array, n_jobs: int | None) -> LocalValues:
        return partial(ksg_local_nats, following, contexts, self._n_neighbors, n_jobs)
