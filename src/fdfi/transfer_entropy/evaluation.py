"""What every estimator gives for one specification."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fdfi.core.parallel import row_blocks, run_tasks, worker_count
from fdfi.core.types import Array
from fdfi.transfer_entropy.recording import Embedding, Recording
from fdfi.transfer_entropy.surrogates import Surrogates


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
        excess: Each surrogate's transfer entropy less the observed one, on the rows they share.
        fewest_shared: The least number of such rows.
    """

    bits: float
    n_rows: int
    support: Support | None
    local: Array | None = None
    excess: Array | None = None
    fewest_shared: int = 0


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


def compare_in_blocks(
    observed: Evaluation,
    compare: Callable[[Surrogates], tuple[Array, Array]],
    surrogates: Surrogates,
    n_jobs: int | None,
) -> Evaluation:
    """Add the surrogates' results. ``compare`` gives their excess and their shared rows."""
    count = len(surrogates.shifts)
    workers = 1 if n_jobs == 1 else worker_count(n_jobs)
    if workers == 1 or count == 1:
        excess, n_shared = compare(surrogates)
    else:
        parts = [surrogates.part(block) for block in row_blocks(count, -(-count // workers))]
        excess, n_shared = map(np.concatenate, zip(*run_tasks(compare, parts, n_jobs), strict=True))
    return observed._replace(excess=excess, fewest_shared=int(n_shared.min()))
