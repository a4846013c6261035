"""Which coalitions to evaluate when there are too many to enumerate."""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from fdfi.core.types import Array
from fdfi.shapley.kernel_interpolation import Interpolator


@dataclass(frozen=True)
class PairedDesign:
    """Coalitions, each paired with its complement, and what all regressions on them share.

    A function of the pairs is held as one vector: its weighted values, then its Shapley values.
    Sums and multiples of such vectors keep both parts in step.

    Attributes:
        coalitions: Shape (2 * pairs, players): the smaller one of each pair, then the larger.
        signs: Shape (players, pairs): 1 for a member of the smaller one and -1 otherwise.
        root_weight: The square root of each pair's weight in the Shapley kernel.
        even_split: The function that gives each player 1 / players.
        linear_basis: Orthonormal functions that span the additive games worth nothing in all.
    """

    coalitions: Array
    signs: Array
    root_weight: Array
    even_split: Array
    linear_basis: Array
    interpolator: Interpolator


def paired_design(n_players: int, n_pairs: int, rng: np.random.Generator) -> PairedDesign:
    """Spread the pairs evenly over coalition sizes, and sample each size without replacement."""
    sizes = range(1, n_players // 2 + 1)
    shares = [1 if 2 * size == n_players else 2 for size in sizes]
    available = [comb(n_players, s) * share // 2 for s, share in zip(sizes, shares, strict=True)]
    counts = _allocate(n_pairs, shares, available)
    members = np.concatenate(
        [
            _sample(n_players, *stratum, rng)
            for stratum in zip(sizes, counts, available, strict=True)
        ]
    )
    weights = np.array(shares) / (np.array(sizes) * (n_players - np.array(sizes)) * counts)
    root_weight = np.repeat(np.sqrt(weights), counts)
    signs = np.ascontiguousarray(2.0 * members.T - 1)
    players = np.hstack([signs * root_weight / 2, np.eye(n_players)])
    even_split = players.mean(axis=0)
    contrasts = (players - even_split)[:-1]
    values = contrasts[:, : len(members)]
    basis = np.linalg.solve(np.linalg.cholesky(values @ values.T), contrasts)
    coalitions = np.concatenate([members, ~members])
    return PairedDesign(
        coalitions, signs, root_weight, even_split, basis, Interpolator.prepare(signs, rng)
    )


def _allocate(n_pairs: int, shares: list[int], available: list[int]) -> list[int]:
    """Sizes with few coalitions come first, and pass on what they cannot use."""
    counts: list[int] = []
    for index, share in enumerate(shares):
        fair = -(-(n_pairs - sum(counts)) * share // sum(shares[index:]))
        # Every single player is needed for the regression to have full rank.
        counts.append(available[0] if index == 0 else min(available[index], fair))
    return counts


def _sample(
    n_players: int, size: int, count: int, available: int, rng: np.random.Generator
) -> Array:
    """Distinct coalitions of one size. Of two equal halves, the one without the last player."""
    n_free = n_players - (2 * size == n_players)
    if available <= 4 * count:
        chosen = rng.permutation(np.array(list(combinations(range(n_free), size))))[:count]
    else:
        chosen = np.empty((0, size), np.intp)
        while len(chosen) < count:
            keys = rng.random((count - len(chosen), n_free))
            drawn = np.sort(np.argpartition(keys, size - 1, axis=1)[:, :size], axis=1)
            chosen = np.unique(np.concatenate([chosen, drawn]), axis=0)
    members = np.zeros((count, n_players), bool)
    np.put_along_axis(members, chosen, True, axis=1)
    return members
