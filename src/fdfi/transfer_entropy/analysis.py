"""The steps that single estimates, single tests and grids share."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from fdfi.core.checks import check_choice, check_count, check_seed
from fdfi.core.parallel import check_n_jobs
from fdfi.core.types import Array
from fdfi.transfer_entropy.continuous import GaussianEstimator, KsgEstimator
from fdfi.transfer_entropy.design import Design, Null
from fdfi.transfer_entropy.discrete import DiscreteEstimator
from fdfi.transfer_entropy.evaluation import Estimator, Evaluation
from fdfi.transfer_entropy.recording import Recording
from fdfi.transfer_entropy.surrogates import (
    Surrogates,
    circular_shifts,
    permuted_trials,
    realigning,
)

ESTIMATORS = ("discrete", "gaussian", "ksg")
_DEFAULT_NEIGHBORS = 4
_NANOSECONDS_WORTH_THREADS = 8e6


def prepare(
    recording: Recording, names: Sequence[str], n_neighbors: int | None, random_state: Any
) -> tuple[dict[str, Estimator], Design]:
    """The named estimators on this recording, and the record of what was analysed."""
    for name in names:
        check_choice("estimator", name, ESTIMATORS)
    if "ksg" in names:
        n_neighbors = _DEFAULT_NEIGHBORS if n_neighbors is None else n_neighbors
        n_neighbors = check_count("n_neighbors", n_neighbors)
    elif n_neighbors is not None:
        raise ValueError("n_neighbors applies only to estimator='ksg'.")
    seed = check_seed(random_state)
    estimators: dict[str, Estimator] = {}
    if "discrete" in names:
        estimators["discrete"] = DiscreteEstimator(recording)
    if "gaussian" in names:
        estimators["gaussian"] = GaussianEstimator(recording)
    if n_neighbors is not None:
        estimators["ksg"] = KsgEstimator(recording, n_neighbors, seed)
    channels = [recording.source, recording.target, *(c.channel for c in recording.conditions)]
    present = [channel.present for channel in channels if channel.present is not None]
    design = Design(
        source=recording.source.name,
        target=recording.target.name,
        conditions=tuple((c.channel.name, c.history, c.lag) for c in recording.conditions),
        estimators=tuple(names),
        n_neighbors=n_neighbors,
        random_state=seed,
        n_observations=recording.trials.n_samples,
        n_incomplete=int((~np.logical_and.reduce(present)).sum()) if present else 0,
        n_trials=len(recording.trials),
        longest_trial=recording.trials.longest,
    )
    return estimators, design


def choose_surrogates(
    recording: Recording, shifts: Any, trial_permutations: int | None, seed: int
) -> Surrogates | None:
    if shifts is not None and trial_permutations is not None:
        raise ValueError("Give shifts or trial_permutations, not both: they test different nulls.")
    if trial_permutations is not None:
        return permuted_trials(trial_permutations, recording.trials.lengths, seed)
    return None if shifts is None else circular_shifts(shifts, recording.trials.lengths)


def jobs_for(n_jobs: int | None, nanoseconds: float) -> int | None:
    """Left to choose, run a short job on one thread: starting more would take longer."""
    n_jobs = check_n_jobs(n_jobs)
    return 1 if n_jobs is None and nanoseconds < _NANOSECONDS_WORTH_THREADS else n_jobs


def support_columns(evaluation: Evaluation, n_observations: int) -> dict[str, Any]:
    """An estimate and its diagnostics. Continuous estimators have no histories to count."""
    n_contexts, n_joint, n_singletons, least, most = evaluation.support or (math.nan,) * 5
    return {
        "transfer_entropy_bits": evaluation.bits,
        "n_effective": evaluation.n_rows,
        "effective_fraction": evaluation.n_rows / n_observations,
        "n_target_histories": n_contexts,
        "n_joint_histories": n_joint,
        "singleton_joint_history_fraction": n_singletons / n_joint,
        "min_joint_history_count": least,
        "max_joint_history_count": most,
        "mean_joint_history_count": evaluation.n_rows / n_joint,
    }


def describe_null(
    surrogates: Surrogates,
    evaluations: Sequence[Evaluation],
    design: Design,
    reach: int,
    stacklevel: int,
) -> tuple[Null, Array, Array]:
    """The record of the surrogates, their values, and their lead over each observed value.

    Args:
        reach: The oldest source lag that any specification uses.
    """
    excess = np.array([evaluation.excess for evaluation in evaluations])
    n_rows = np.array([evaluation.n_rows for evaluation in evaluations])
    n_shared = sum(evaluation.on_shared_rows for evaluation in evaluations)
    bits = np.array([evaluation.surrogate_bits for evaluation in evaluations])
    n_empty = int(np.isnan(bits).any(axis=0).sum())
    shifts = surrogates.shifts
    if not shifts.any():
        return Null(None, len(shifts), (), n_shared, n_empty), bits, excess
    suspect = shifts[realigning(shifts, design.longest_trial, reach, excess, n_rows)]
    null = Null(tuple(shifts.tolist()), len(shifts), tuple(suspect.tolist()), n_shared, n_empty)
    if null.realigning_shifts:
        warnings.warn(null.realignment_note(), stacklevel=stacklevel)
    return null, bits, excess
