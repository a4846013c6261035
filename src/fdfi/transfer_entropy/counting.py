"""Kernels that count transitions.

A *context* is the target's history together with any conditions, an *outcome* is a context with
the target's next state, and a *window* is a source history. With f(c) = c·log c, the part of
n·TE that depends on the source is its *score*:

    Σ f(count of outcome and window) − Σ f(count of context and window).

Scores are fixed-point integers, so equal scores tie whatever the order of summation. They may
wrap round 2**64; their differences do not. Indices are unsigned, which spares numba's test for
negative ones.
"""

import math

import numpy as np

from fdfi.core.jit import kernel
from fdfi.core.types import Array


@kernel()
def place(
    codes: Array, bounds: Array, donors: Array, shift: int, absent: int, placed: Array
) -> None:
    """Give each trial its donor's codes, rolled by ``shift``; ``absent`` once those run out."""
    for trial in range(len(donors)):
        start, length = bounds[trial], bounds[trial + 1] - bounds[trial]
        origin = bounds[donors[trial]]
        shared = min(length, bounds[donors[trial] + 1] - origin)
        turn = shift % shared
        for i in range(turn):
            placed[np.uint64(start + i)] = codes[np.uint64(origin + shared - turn + i)]
        for i in range(shared - turn):
            placed[np.uint64(start + turn + i)] = codes[np.uint64(origin + i)]
        for i in range(shared, length):
            placed[np.uint64(start + i)] = absent


@kernel()
def fill_n_log_n(table: Array, scale: float) -> None:
    """Fill zeros with c·log2(c)·scale.

    Only the logarithms of primes are rounded, so that identities such as
    log 6 = log 2 + log 3, and the ties that follow from them, hold exactly.
    """
    for prime in range(2, len(table)):
        if table[prime] == 0:
            logarithm = np.uint64(math.log2(prime) * scale + 0.5)
            power = prime
            while power < len(table):
                for multiple in range(power, len(table), power):
                    table[multiple] += logarithm
                power *= prime
    for count in range(len(table)):
        table[count] *= np.uint64(count)


@kernel()
def table_offsets(
    outcomes: Array, usable: Array, n_windows: int, spare: int, offsets: Array
) -> None:
    """Where each time's line of the count table starts. Unusable times go to a spare line."""
    for t in range(len(offsets)):
        offset = np.uint32(outcomes[t] * np.uint32(n_windows))
        offsets[t] = offset if usable[t] else np.uint32(spare)


@kernel()
def count_cells(offsets: Array, windows: Array, table: Array) -> None:
    for cell in range(len(table)):
        table[cell] = 0
    # Four distant streams: a persistent series would otherwise wait on one counter.
    part = np.uint64(len(offsets) // 4)
    for a in range(part):
        b = np.uint64(a) + part
        c = b + part
        d = c + part
        table[offsets[a] + windows[a]] += 1
        table[offsets[b] + windows[b]] += 1
        table[offsets[c] + windows[c]] += 1
        table[offsets[d] + windows[d]] += 1
    for t in range(len(offsets) // 4 * 4, len(offsets)):
        table[offsets[t] + windows[t]] += 1


@kernel()
def look_up_cells(
    offsets: Array, windows: Array, usable: Array, by_cell: Array, by_row: Array
) -> None:
    row = 0
    for t in range(len(offsets)):
        if usable[t]:
            by_row[row] = by_cell[offsets[t] + windows[t]]
            row += 1


@kernel()
def _table_score(table: Array, n_next: int, n_windows: int, n_log_n: Array) -> int:
    score = np.uint64(0)
    for first in range(0, len(table) - n_windows, n_next * n_windows):
        for window in range(first, first + n_windows):
            total = np.uint64(0)
            for state in range(n_next):
                count = table[np.uint64(window + state * n_windows)]
                total += count
                score += n_log_n[count]
            score -= n_log_n[total]
    return score  # type: ignore[return-value]


@kernel()
def sorted_plan(contexts: Array, following: Array, positions: Array, plan: Array) -> int:
    """For rows sorted by outcome, list each window's position and where its groups begin.

    A context with only one next state scores zero whatever the source, so it is left out.
    """
    kept = start = 0
    while start < len(contexts):
        stop = start + 1
        while stop < len(contexts) and contexts[stop] == contexts[start]:
            stop += 1
        if following[start] != following[stop - 1]:
            context_start = outcome_start = kept
            for row in range(start, stop):
                if row > start and following[row] != following[row - 1]:
                    outcome_start = kept
                plan[3 * kept] = positions[row]
                plan[3 * kept + 1] = context_start
                plan[3 * kept + 2] = outcome_start
                kept += 1
        start = stop
    return 3 * kept


@kernel()
def _sorted_score(plan: Array, windows: Array, marks: Array, gains: Array) -> int:
    """A window's mark is its group's first row plus its count there, so none needs resetting."""
    for cell in range(len(marks)):
        marks[cell] = 0
    score, one = np.uint64(0), np.uint64(1)
    for row in range(len(plan) // 3):
        at = np.uint64(3 * row)
        window = np.uint64(2) * windows[plan[at]]
        context_start, outcome_start = plan[at + one], plan[at + one + one]
        in_context = max(marks[window], context_start)
        in_outcome = max(marks[window + one], outcome_start)
        marks[window] = in_context + one
        marks[window + one] = in_outcome + one
        score += gains[in_outcome - outcome_start] - gains[in_context - context_start]
    return score  # type: ignore[return-value]


@kernel()
def _score(
    plan: Array, windows: Array, table: Array, n_next: int, n_windows: int, terms: Array
) -> int:
    if n_next == 0:
        return _sorted_score(plan, windows, table, terms)
    count_cells(plan, windows, table)
    return _table_score(table, n_next, n_windows, terms)


@kernel()
def surrogate_excess(
    plan: Array,
    table: Array,
    n_next: int,
    terms: Array,
    windows: Array,
    n_windows: int,
    paired: bool,
    usable: Array,
    bounds: Array,
    donors: Array,
    shifts: Array,
    excess: Array,
    n_shared: Array,
) -> None:
    """Each surrogate's score less the observed one.

    Args:
        plan: Table offsets, with ``terms`` holding f(c); or, when ``n_next`` is 0, a sorted
            plan, with ``terms`` holding f(c + 1) − f(c).
        paired: Whether a surrogate can lack rows. The last window code then means "absent",
            the observed series loses the same rows, and their scores there cancel.
        usable: Which windows belong to a usable row.
        n_shared: Receives the number of rows compared, when ``paired``.
    """
    absent = n_windows - 1
    moved = np.empty(len(windows), np.uint32)
    matched = np.empty(len(windows) if paired else 0, np.uint32)
    observed = _score(plan, windows, table, n_next, n_windows, terms)
    for index in range(len(shifts)):
        place(windows, bounds, donors[index % len(donors)], shifts[index], absent, moved)
        if paired:
            shared = 0
            for t in range(len(usable)):
                there = moved[t] != absent
                matched[t] = windows[t] if there else np.uint32(absent)
                shared += there & usable[t]
            n_shared[index] = shared
            observed = _score(plan, matched, table, n_next, n_windows, terms)
        excess[index] = np.int64(_score(plan, moved, table, n_next, n_windows, terms) - observed)


@kernel()
def describe_cells(
    contexts: Array, following: Array, windows: Array, weights: Array, tallies: Array, ratios: Array
) -> tuple[int, int, int, int, int]:
    """Fill in p(next | context, window) / p(next | context) for weighted rows sorted by outcome.

    Returns:
        The numbers of contexts, of joint histories (a context and a window) and of those seen
        once, and the least and greatest count of a joint history.
    """
    in_context, in_outcome = tallies[0], tallies[1]
    n_contexts = n_joint = n_single = most = start = 0
    least = 1 << 62
    while start < len(contexts):
        stop, context_total = start, 0
        while stop < len(contexts) and contexts[stop] == contexts[start]:
            in_context[windows[stop]] += weights[stop]
            context_total += weights[stop]
            stop += 1
        first = start
        while first < stop:
            last, outcome_total = first, 0
            while last < stop and following[last] == following[first]:
                in_outcome[windows[last]] += weights[last]
                outcome_total += weights[last]
                last += 1
            for row in range(first, last):
                joint = in_outcome[windows[row]] * context_total
                ratios[row] = joint / (in_context[windows[row]] * outcome_total)
            for row in range(first, last):
                in_outcome[windows[row]] = 0
            first = last
        for row in range(start, stop):
            count = in_context[windows[row]]
            in_context[windows[row]] = 0
            n_joint += count > 0
            n_single += count == 1
            least, most = min(least, count if count else least), max(most, count)
        n_contexts += 1
        start = stop
    return n_contexts, n_joint, n_single, least, most
