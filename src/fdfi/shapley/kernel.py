"""Shapley values of any model: by enumeration where the budget allows, else by sampling."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, comb

import numpy as np

from fdfi.core.model import Model
from fdfi.core.parallel import blas_threads_for, row_blocks, run_tasks
from fdfi.core.types import Array
from fdfi.shapley.kernel_design import PairedDesign, paired_design
from fdfi.shapley.kernel_games import CALL_CELLS, Game, evaluate
from fdfi.shapley.kernel_regression import regress

MAX_SAMPLED_PLAYERS = 2_000
MAX_BUDGET = 2**20
MAX_MODEL_CELLS = 10**13
COALITIONS_PER_PLAYER = 4  # the fewest that leave something to estimate errors from
#: A design costs the cube of its size to prepare, so a larger budget deals it several times.
_USUAL_DESIGN, _LARGEST_DESIGN = 4096, 8192
_CALLS_PER_TASK = 4
_MOST_ROWS_PER_TASK = 512
#: At any width: BLAS rounds differently on several threads, which would show in float32.
_ONE_BLAS_THREAD = blas_threads_for(0)


def default_budget(n_columns: int) -> int:
    return max(2048, min(8 * n_columns, _LARGEST_DESIGN))


@dataclass(frozen=True)
class _Plan:
    """One row's games. Each deals the players into the coalitions in its own order."""

    design: PairedDesign | None
    orders: list[Array]
    games: list[Game]


@dataclass(frozen=True)
class KernelJob:
    """A model, its background and a sampling plan.

    Attributes:
        base: The mean prediction over ``background``, shape (outputs,).
        budget: Coalitions for each explained row.
    """

    model: Model
    background: Array
    base: Array
    budget: int
    seed: int

    def explain(self, codes: Array, n_jobs: int | None) -> tuple[Array, Array, int]:
        """Values and their errors, (rows, columns, outputs), and how many rows were sampled."""
        is_player = _can_matter(codes, self.background)
        n_players = is_player.sum(axis=1)
        is_sampled = n_players > _most_enumerated(self.budget)
        cells = np.minimum(2.0 ** n_players.clip(max=30), self.budget) * self.background.size
        self._check_size(n_players[is_sampled].max(initial=0), cells.sum())
        outputs = self.model.predict(codes).reshape(len(codes), -1)
        # Rows with as many players share a design, so they go together.
        order = np.argsort(n_players, kind="stable")
        size = min(int(_CALLS_PER_TASK * CALL_CELLS / cells.max()), _MOST_ROWS_PER_TASK)
        blocks = [order[rows] for rows in row_blocks(len(order), size)]
        tasks = [(codes[rows], is_player[rows], outputs[rows]) for rows in blocks]
        is_thread_safe = type(self.model.estimator).__module__.startswith("sklearn.")
        results = run_tasks(
            self._explain_block,
            tasks,
            n_jobs,
            progress="Shapley values",
            threads_by_default=is_thread_safe,
        )
        values, variances = np.empty((2, *codes.shape, self.model.n_outputs))
        for rows, result in zip(blocks, results, strict=True):
            values[rows], variances[rows] = result
        return values, np.sqrt(variances), int(is_sampled.sum())

    def _check_size(self, n_players: int, n_cells: float) -> None:
        if n_players > MAX_SAMPLED_PLAYERS:
            raise ValueError(
                f"A row differs from the background in {n_players:,} columns, and "
                f"KernelExplainer's limit is {MAX_SAMPLED_PLAYERS:,}."
            )
        if self.budget < (
            fewest := min(COALITIONS_PER_PLAYER * n_players, 2 ** int(n_players) - 2)
        ):
            raise ValueError(
                f"nsamples must be at least {fewest} for {n_players} features; got {self.budget}."
            )
        if n_cells > MAX_MODEL_CELLS:
            raise ValueError(
                f"This would take {n_cells / self.background.shape[1]:.1e} predictions, and the "
                f"limit for this table is {MAX_MODEL_CELLS / self.background.shape[1]:.1e}. "
                "Explain fewer rows, or pass a sample of the background as data."
            )

    def _explain_block(self, task: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        codes, is_player, outputs = task
        with _ONE_BLAS_THREAD:
            plans = list(map(self._plan, codes, map(np.flatnonzero, is_player)))
        worths = iter(evaluate(self.model, [game for plan in plans for game in plan.games]))
        values, variances = np.zeros((2, *codes.shape, self.model.n_outputs))
        with _ONE_BLAS_THREAD:
            for index, (plan, total) in enumerate(zip(plans, outputs - self.base, strict=True)):
                for players in plan.orders:
                    value, variance = _solve(plan.design, next(worths) - self.base, total)
                    values[index, players] += value / len(plan.orders)
                    variances[index, players] += variance / len(plan.orders) ** 2
        return values, variances

    def _plan(self, row: Array, players: Array) -> _Plan:
        if not len(players):
            return _Plan(None, [], [])
        if len(players) <= _most_enumerated(self.budget):
            design, coalitions = None, _enumeration(len(players))[0]
            orders = [players]
        else:
            largest = max(_USUAL_DESIGN, default_budget(len(players)))
            size = self.budget // ceil(self.budget / largest)
            size = max(size, COALITIONS_PER_PLAYER * len(players))
            design = _design(len(players), size // 2 - 1, self.seed)
            coalitions = design.coalitions
            # Seeding by content keeps rows independent of each other and of their order.
            rng = np.random.default_rng([self.seed, zlib.crc32(np.nan_to_num(row + 0.0).tobytes())])
            orders = [rng.permutation(players) for _ in range(self.budget // size)]
        games = []
        for order in orders:
            player_of_column = np.zeros(len(row), np.intp)  # any will do where nothing differs
            player_of_column[order] = np.arange(len(order))
            games.append(Game(row, self.background, coalitions, player_of_column))
        return _Plan(design, orders, games)


def _most_enumerated(budget: int) -> int:
    """The players whose coalitions all fit. The empty and the full one are known already."""
    return (budget + 2).bit_length() - 1


def _can_matter(codes: Array, background: Array) -> Array:
    """The cells that differ from some background row."""

    def differs(table: Array) -> Array:
        return (table != background[0]) & ~(np.isnan(table) & np.isnan(background[0]))

    return differs(codes) | differs(background).any(axis=0)


@lru_cache(maxsize=2)
def _design(n_players: int, n_pairs: int, seed: int) -> PairedDesign:
    return paired_design(n_players, n_pairs, np.random.default_rng(seed))


def _solve(design: PairedDesign | None, worth: Array, total: Array) -> tuple[Array, Array | float]:
    """Values and their variances, with each worth counted from that of the empty coalition."""
    return (_exact(worth, total), 0.0) if design is None else _estimate(design, worth, total)


def _estimate(design: PairedDesign, worth: Array, total: Array) -> tuple[Array, Array]:
    """Regression takes what is additive or sparse, and interpolation the rest."""
    odd = np.subtract(*np.split(worth, 2)).T / 2
    fits = [regress(design, *game) for game in zip(odd, total, strict=True)]
    fitted, residuals = map(np.column_stack, zip(*fits, strict=True))
    if not residuals.any():
        return fitted, np.zeros_like(fitted)
    rest, variance = design.interpolator.interpolate(residuals)
    return fitted + rest, variance


@lru_cache(maxsize=2)
def _enumeration(n_players: int) -> tuple[Array, Array, Array]:
    """All coalitions but the empty and the full one, and their weights for members and others."""
    numbers = np.arange(1, 2**n_players - 1, dtype="<u4").view(np.uint8).reshape(-1, 4)
    coalitions = np.unpackbits(numbers, axis=1, count=n_players, bitorder="little").view(bool)
    chance = np.array([1 / (n_players * comb(n_players - 1, size)) for size in range(n_players)])
    sizes = coalitions.sum(axis=1)
    return coalitions, chance[sizes - 1], chance[sizes]


def _exact(worth: Array, total: Array) -> Array:
    n_players = (len(worth) + 1).bit_length()
    coalitions, as_member, as_outsider = _enumeration(n_players)
    gained = coalitions.T @ ((as_member + as_outsider)[:, None] * worth)
    return gained - as_outsider @ worth + total / n_players
