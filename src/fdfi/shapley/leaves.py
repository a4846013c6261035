"""Two ways to settle a leaf of `fdfi.shapley.interventional`, which defines Z and A.

- By table: one subset-sum transform over the 2^k masks serves all pairs at once, so the cost
  grows with rows plus background rows.
- By pairs: the disjoint pairs are found 64 at a time, and on long paths they are few.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from fdfi.core.jit import kernel
from fdfi.core.types import Array
from fdfi.shapley.lanes import (
    bit_count,
    bits_disjoint,
    filled,
    load,
    lowest_bit,
    select,
    store,
    total,
)
from fdfi.shapley.quadrature import gauss_legendre
from fdfi.shapley.splits import cell_of

SLOTS = 16  # bits in one piece of a mask; a table takes masks of one piece
_POINTS = SLOTS // 2
WORD = 64  # background rows that one integer has a bit for
_QUEUE = 2048
_TILE_CELLS = 2**12


class Leaf(NamedTuple):
    """The leaf being settled, and the rows."""

    masks: Array  # (depth, pieces, rows) the explained rows' and then the background's, padded
    pending: Array  # (depth,) the nodes that those masks belong to
    n_slots: Array  # (depth,) the distinct features above each
    features: Array  # (slots,) the feature behind each bit
    n_rows: int
    background_start: int
    n_background: int
    pairs: bool
    found: Array


class Table(NamedTuple):
    powers: Array  # (slots + 1, points) t^s
    weights: Array  # (5, slots + 1, points) quadrature weights for each integral, by |Z|
    sums: Array  # (masks, points)
    integrals: Array  # (5, masks)
    counts: Array  # (masks,)


class Queue(NamedTuple):
    beta: Array  # [s + 2, z + 2]: the integral of t^s (1 - t)^z, or 0 if either is negative
    partners: Array  # (queue,) a bit for each of 64 background rows
    origins: Array  # (queue,) the explained row, and above bit 32 the first of those 64
    seen: Array  # (tile,) 1 for the rows that have a partner
    touched: Array  # (tile,) those rows
    losses: Array  # (tile, 2) for each feature of Z, and for each two
    gains: Array  # (tile, 1 or slots + 2, slots) for each of A; with one of Z; with each of A


def new_table(n_slots: int) -> Table:
    size = 2**n_slots
    return Table(*_table_weights(), np.empty((size, _POINTS)), np.empty((5, size)), np.zeros(size))


def new_queue(n_slots: int, pairs: bool) -> Queue:
    """Rows are taken a tile at a time, so that their sums stay in the processor's cache."""
    padded = -(-n_slots // SLOTS) * SLOTS
    tile = max(8, _TILE_CELLS // padded // (2 if pairs else 1))
    return Queue(
        beta=_beta_table(padded),
        partners=np.empty(_QUEUE, np.int64),
        origins=np.empty(_QUEUE, np.int64),
        seen=np.zeros(tile, np.int64),
        touched=np.empty(tile, np.int64),
        losses=np.zeros((tile, 2)),
        gains=np.zeros((tile, n_slots + 2 if pairs else 1, padded)),
    )


@cache
def _table_weights() -> tuple[Array, Array]:
    """The integrals are of M over t, t (1 - t), t², t² (1 - t) and t² (1 - t)², in that order."""
    t, weight = gauss_legendre(_POINTS)
    sizes = np.arange(SLOTS + 1)[:, None]
    first = weight * (1 - t) ** sizes / t
    return t**sizes, np.array(
        [first, first / (1 - t), first / t, first / t / (1 - t), first / t / (1 - t) ** 2]
    )


@lru_cache(8)
def _beta_table(n_slots: int) -> Array:
    beta = np.zeros((n_slots + 3, n_slots + 3))
    z = np.arange(n_slots + 1)
    beta[2, 2:] = 1 / (z + 1)
    for s in range(1, n_slots + 1):
        beta[s + 2, 2:] = beta[s + 1, 2:] * s / (s + z + 1)
    return beta


@kernel(allocates=False)
def tabulate(leaf: Leaf, top: int, k: int, table: Table) -> None:
    """For each Z, integrals of M(Z), the sum of t^|A| (1 - t)^|Z| over the A disjoint from it."""
    sums, counts, every = table.sums, table.counts, (1 << k) - 1
    for row in range(leaf.background_start, leaf.background_start + leaf.n_background):
        counts[leaf.masks[top, 0, row]] += 1
    for mask in range(every + 1):
        power = load(table.powers, bit_count(mask) * _POINTS, _POINTS)
        store(sums, mask * _POINTS, power * counts[mask])
        counts[mask] = 0
    for slot in range(k):
        step = _POINTS << slot
        for index in range(1 << k - 1):
            without = (index + (index >> slot << slot)) * _POINTS
            both = load(sums, without, _POINTS) + load(sums, without + step, _POINTS)
            store(sums, without + step, both)
    for kind in range(5 if leaf.pairs else 2):
        for mask in range(every + 1):
            weights = load(table.weights, (kind * (SLOTS + 1) + bit_count(mask)) * _POINTS, _POINTS)
            table.integrals[kind, mask] = total(
                load(sums, (every ^ mask) * _POINTS, _POINTS) * weights
            )


@kernel(allocates=False)
def look_up(
    leaf: Leaf, top: int, k: int, table: Table, value: Array, node: int, first_output: int
) -> None:
    """M's derivative in feature i is (M(Z) - M(Z with i) / (1 - t)) / t, even if Z has i."""
    masks, found, integrals = leaf.masks, leaf.found, table.integrals
    # A feature that no row fails gets exactly zero, rather than rounding error.
    failed = np.uint16(0)
    for row in range(leaf.n_rows):
        failed |= masks[top, 0, row]
    for row in range(leaf.n_background):
        failed |= masks[top, 0, np.uint64(leaf.background_start + row)]
    for output in range(value.shape[1]):
        v, column = value[node, output], np.uint64(first_output + output)
        for i in range(k if v else 0):
            if not failed >> i & 1:
                continue
            feature, bit = leaf.features[i], np.uint16(1 << i)
            cell = np.uint64(cell_of(feature, feature) if leaf.pairs else feature)
            for row in range(leaf.n_rows):
                mask = masks[top, 0, row]
                found[row, cell, column] += v * (integrals[0, mask] - integrals[1, mask | bit])
            for j in range(i if leaf.pairs else 0):
                if not failed >> j & 1:
                    continue
                cell, other = np.uint64(cell_of(feature, leaf.features[j])), np.uint16(1 << j)
                for row in range(leaf.n_rows):
                    mask = masks[top, 0, row]
                    single = integrals[3, mask | bit] + integrals[3, mask | other]
                    found[row, cell, column] += v * (
                        integrals[2, mask] - single + integrals[4, mask | bit | other]
                    )


@kernel(allocates=False)
def settle_by_pairs(
    leaf: Leaf, top: int, k: int, queue: Queue, value: Array, node: int, first_output: int
) -> None:
    masks, tile, n_pieces = leaf.masks, len(queue.losses), (k + SLOTS - 1) // SLOTS
    length = masks.shape[2]
    first_piece = top * masks.shape[1] * length
    for first_row in range(0, leaf.n_rows, tile):
        n_rows, n_queued, n_touched = min(tile, leaf.n_rows - first_row), 0, 0
        for first in range(0, leaf.n_background, WORD):
            real = -1 if leaf.n_background - first >= WORD else (1 << leaf.n_background - first) - 1
            start = leaf.background_start + first
            word = load(masks, first_piece + start, WORD)
            for row in range(n_rows):
                partners = real & bits_disjoint(word, masks[top, 0, np.uint64(first_row + row)])
                for piece in range(1, n_pieces):
                    more = load(masks, first_piece + piece * length + start, WORD)
                    partners &= bits_disjoint(more, masks[top, piece, first_row + row])
                queue.partners[np.uint64(n_queued)] = partners
                queue.origins[np.uint64(n_queued)] = start << 32 | row
                n_queued += partners != 0
            if n_queued and (n_queued + tile >= _QUEUE or first + WORD >= leaf.n_background):
                _drain(leaf, top, n_pieces, first_row, n_queued, queue)
                n_queued, n_touched = 0, 1
        if n_touched:
            _hand_out(leaf, top, k, first_row, n_rows, queue, value, node, first_output)


@kernel(inline=True)
def _drain(
    leaf: Leaf, top: int, n_pieces: int, first_row: int, n_queued: int, queue: Queue
) -> None:
    """Take one partner from each entry in turn, which leaves no branch to mispredict."""
    masks, gains, beta = leaf.masks, queue.gains, queue.beta
    _, n_vectors, n_slots = gains.shape
    head = 0
    while head < n_queued:
        partners, origin = queue.partners[head & _QUEUE - 1], queue.origins[head & _QUEUE - 1]
        head += 1
        rest = queue.partners[n_queued & _QUEUE - 1] = partners & partners - 1
        queue.origins[n_queued & _QUEUE - 1] = origin
        n_queued += rest != 0
        row, partner = origin & 0xFFFFFFFF, np.uint64((origin >> 32) + lowest_bit(partners))
        s = z = 2
        for piece in range(n_pieces):
            s += bit_count(masks[top, piece, partner])
            z += bit_count(masks[top, piece, np.uint64(first_row + row)])
        at = row * n_vectors * n_slots
        queue.losses[row, 0] += beta[np.uint64(s), np.uint64(z - 1)]
        queue.seen[row] = 1
        _add_where(masks, top, n_pieces, partner, gains, at, beta[np.uint64(s - 1), np.uint64(z)])
        if leaf.pairs:
            queue.losses[row, 1] += beta[s, z - 2]
            _add_where(masks, top, n_pieces, partner, gains, at + n_slots, beta[s - 1, z - 1])
            for piece in range(n_pieces):
                members = np.int64(masks[top, piece, partner])
                while members:
                    vector = at + (2 + piece * SLOTS + lowest_bit(members)) * n_slots
                    _add_where(masks, top, piece + 1, partner, gains, vector, beta[s - 2, z])
                    members &= members - 1


@kernel(inline=True)
def _add_where(
    masks: Array, top: int, n_pieces: int, row: int, gains: Array, start: int, amount: float
) -> None:
    """Add to each slot that is in a row's mask."""
    for piece in range(n_pieces):
        so_far = load(gains, start + piece * SLOTS, SLOTS)
        store(gains, start + piece * SLOTS, select(masks[top, piece, row], so_far + amount, so_far))


@kernel(allocates=False)
def _hand_out(
    leaf: Leaf,
    top: int,
    k: int,
    first_row: int,
    n_rows: int,
    queue: Queue,
    value: Array,
    node: int,
    first_output: int,
) -> None:
    """Move a tile's sums from slots to features, and clear them."""
    masks, gains, losses, found = leaf.masks, queue.gains, queue.losses, leaf.found
    _, n_vectors, n_slots = gains.shape
    n_pieces, n_touched = (k + SLOTS - 1) // SLOTS, 0
    for row in range(n_rows):
        queue.touched[np.uint64(n_touched)] = row
        n_touched += queue.seen[row]
        queue.seen[row] = 0
    for index in range(n_touched):
        row = np.uint64(queue.touched[index])
        explained, at = np.uint64(first_row) + row, queue.touched[index] * n_vectors * n_slots
        _add_where(masks, top, n_pieces, explained, gains, at, -losses[row, 0])
    for output in range(value.shape[1]):
        v, column = value[node, output], np.uint64(first_output + output)
        for i in range(k if v else 0):
            feature = leaf.features[i]
            cell = np.uint64(cell_of(feature, feature) if leaf.pairs else feature)
            for index in range(n_touched):
                row = np.uint64(queue.touched[index])
                found[np.uint64(first_row) + row, cell, column] += v * gains[row, 0, i]
            for j in range(i if leaf.pairs else 0):
                cell = np.uint64(cell_of(feature, leaf.features[j]))
                for index in range(n_touched):
                    row = np.uint64(queue.touched[index])
                    explained = np.uint64(first_row) + row
                    has_i = masks[top, i // SLOTS, explained] >> i % SLOTS & 1
                    has_j = masks[top, j // SLOTS, explained] >> j % SLOTS & 1
                    mixed = has_i * gains[row, 1, j] + has_j * gains[row, 1, i]
                    found[explained, cell, column] += v * (
                        gains[row, 2 + i, j] - mixed + (has_i & has_j) * losses[row, 1]
                    )
    for index in range(n_touched):
        row = queue.touched[index]
        losses[row, 0] = losses[row, 1] = 0.0
        for at in range(0, (k + 2 if leaf.pairs else 1) * n_slots, SLOTS):
            store(gains, row * n_vectors * n_slots + at, filled(0.0, SLOTS))
