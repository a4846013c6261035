"""Turning numbers into states. No estimator does this unasked."""

from typing import Any

import numpy as np

from fdfi.core.checks import check_count
from fdfi.core.types import Array
from fdfi.transfer_entropy.series import Samples, read_numbers, read_samples
from fdfi.transfer_entropy.trials import read_trials

_HIGHEST_ORDER = 18  # 18! is the last factorial that a float holds exactly


def quantile_bins(series: Any, n_bins: int) -> Array | list[Array]:
    """Code each value by the number of quantile edges strictly below it.

    Equal values share a bin, so heavy ties can leave some bins empty. Trials share their edges.

    Args:
        series: Numbers, or a list of trials.
        n_bins: How many equally filled bins to aim for.

    Returns:
        Codes from 0 to ``n_bins - 1``, shaped like the series: integers, or floats with NaN
        where a sample is missing.
    """
    n_bins = check_count("n_bins", n_bins, 2)
    samples = read_samples(series, "series")
    numbers, present = read_numbers(samples.values, "series")
    values = numbers if present is None else numbers[present]
    if n_bins > len(values):
        raise ValueError(f"n_bins is {n_bins:,}, but the series has {len(values):,} values.")
    edges = np.quantile(values, np.arange(1, n_bins) / n_bins)
    if values.min() < values.max() <= edges[0]:
        raise ValueError(
            f"So many samples equal the maximum, {values.max():g}, that all would fall in one of "
            f"the {n_bins} bins. Use more bins, or a threshold of your own."
        )
    codes = np.searchsorted(edges, numbers)
    return _shaped_like(samples, codes if present is None else np.where(present, codes, np.nan))


def ordinal_patterns(
    series: Any, order: int = 3, *, delay: int = 1, trial: Any = None
) -> Array | list[Array]:
    """Code each time by the ranking of the ``order`` samples that end there (Bandt and Pompe).

    A pattern uses no later sample and never crosses a trial. Of two equal values, the later
    ranks higher.

    Args:
        series: Numbers, or a list of trials.
        order: Samples per pattern, which gives ``order!`` states.
        delay: The distance between those samples.
        trial: The trial of each sample, for a column of a long table.

    Returns:
        Codes from 0 (rising) to ``order! - 1`` (falling), shaped like the series. They are NaN
        where a pattern would start before its trial or use a missing sample.
    """
    order, delay = check_count("order", order, 2), check_count("delay", delay)
    if order > _HIGHEST_ORDER:
        raise ValueError(f"order is {order}; the limit is {_HIGHEST_ORDER}.")
    samples = read_samples(series, "series")
    trials = read_trials(samples, [] if trial is None else [trial])
    numbers, present = read_numbers(trials.arrange(samples.values), "series")
    span = (order - 1) * delay
    if span >= trials.longest:
        raise ValueError(
            f"A pattern of order {order} and delay {delay} needs {span + 1:,} consecutive samples, "
            f"and there are at most {trials.longest:,}."
        )
    steps = [slice(step * delay, len(numbers) - span + step * delay) for step in range(order)]
    codes, usable = np.zeros(len(numbers)), trials.after(span)
    for position, step in enumerate(steps):
        # The Lehmer code: each digit counts the later samples that are smaller.
        codes *= order - position
        for later in steps[position + 1 :]:
            codes[span:] += numbers[later] < numbers[step]
        if present is not None:
            usable[span:] &= present[step]
    codes[~usable] = np.nan
    if trials.order is not None:
        codes[trials.order] = codes.copy()
    return _shaped_like(samples, codes)


def _shaped_like(samples: Samples, codes: Array) -> Array | list[Array]:
    return codes if samples.lengths is None else np.split(codes, np.cumsum(samples.lengths)[:-1])
