"""What every estimator gives for one specification."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fdfi.core.parallel import row_blocks, run_tasks, worker_count
from fdfi.core.types import Array
from fdfi.transfer_entropy.recording import Embedding, Recording
from fdfi.transfer_entropy.surrogates import Surrogates

#: Each surrogate's transfer entropy less the observed one, and its rows; 0 and 0 for too few.
Comparison = tuple[Array, Array]

_RARE_ROW_COUNT = 0.05
_NEGLIGIBLE_BIAS = 0.1  # in standard deviations of the surrogates


class Support(NamedTuple):
    """How well a discrete specification's histories are populated."""

    n_target_histories: int
    n_joint_histories: int
    n_singletons: int
    min_count: int
    max_count: int


class Evaluation(NamedTuple):
    """One specification's numbers.

    Attributes:
        local: The value at each usable row, in time order, if asked for.
        surrogate_bits: Each surrogate's transfer entropy on its own rows; NaN if it has too few.
        excess: Each surrogate's lead over the observed series, from which p-values come.
        on_shared_rows: Whether that lead was measured on the rows that both have.
    """

    bits: float
    n_rows: int
    support: Support | None
    local: Array | None = None
    surrogate_bits: Array | None = None
    excess: Array | None = None
    on_shared_rows: bool = False


class Estimator(ABC):
    """Evaluates specifications on one recording, and keeps the work that they share."""

    #: Rough nanoseconds per row and evaluation, to tell whether threads are worth starting.
    cost: float

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    @abstractmethod
    def rows(self, embedding: Embedding) -> Array:
        """The usable rows; raises ValueError when there are too few."""

    @abstractmethod
    def evaluate(
        self,
        embedding: Embedding,
        surrogates: Surrogates | None,
        n_jobs: int | None,
        with_local: bool = False,
    ) -> Evaluation: ...


def with_surrogates(
    observed: Evaluation,
    embedding: Embedding,
    compare: Callable[[bool, Surrogates], Comparison],
    surrogates: Surrogates,
    n_jobs: int | None,
) -> Evaluation:
    """Add the surrogates' results. ``compare`` is told whether to keep to shared rows.

    An estimate's bias depends on its number of rows. Where that alone would set the observed
    series apart from its surrogates, it is ranked against each on the rows that both have.
    """
    excess, n_rows = _in_blocks(partial(compare, False), surrogates, n_jobs)
    if (n_rows == observed.n_rows).all():
        return observed._replace(surrogate_bits=observed.bits + excess, excess=excess)
    if not n_rows.any():
        raise ValueError(f"With {embedding}, gaps leave every surrogate too few windows.")
    bits = np.where(n_rows > 0, observed.bits + excess, np.nan)
    observed = observed._replace(surrogate_bits=bits, excess=excess)
    if surrogates.shortens or _rows_stand_out(observed.n_rows, n_rows, sum(embedding)):
        shared, _ = _in_blocks(partial(compare, True), surrogates, n_jobs)
        if surrogates.shortens or (shared - excess).mean() > _NEGLIGIBLE_BIAS * excess.std():
            return observed._replace(excess=shared, on_shared_rows=True)
    return observed


def _rows_stand_out(observed: int, surrogates: Array, slack: int) -> bool:
    """Whether the source's gaps follow or avoid the others'. The ends explain ``slack`` rows."""
    reaching = min(
        np.count_nonzero(surrogates >= observed - slack),
        np.count_nonzero(surrogates <= observed + slack),
    )
    return bool(reaching <= _RARE_ROW_COUNT * len(surrogates))


def _in_blocks(
    compare: Callable[[Surrogates], Comparison], surrogates: Surrogates, n_jobs: int | None
) -> Comparison:
    count = len(surrogates.shifts)
    workers = 1 if n_jobs == 1 else worker_count(n_jobs)
    if workers == 1 or count == 1:
        return compare(surrogates)
    parts = [surrogates.part(block) for block in row_blocks(count, -(-count // workers))]
    excess, n_rows = map(np.concatenate, zip(*run_tasks(compare, parts, n_jobs), strict=True))
    return excess, n_rows
