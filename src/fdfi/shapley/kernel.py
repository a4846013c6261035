"""Shapley values of any model: by enumeration where the budget allows, else by sampling."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, comb

import numpy as np

from fdfi.core.model import Model
from fdfi.core.parallel import row_blocks, run_tasks
from fdfi.core.types import Array
from fdfi.shapley.kernel_design import PairedDesign, paired_design
from fdfi.shapley.kernel_games import CALL_CELLS, Game, evaluate
from fdfi.shapley.kernel_regression import regress

MAX_SAMPLED_PLAYERS = 2_000
MAX_BUDGET = 2**20
MAX_MODEL_CELLS = 10**13
COALITIONS_PER_PLAYER = 4  # the fewest that leave something to estimate errors from
#: Parts of the background that see different coalitions, so that their errors average out.
_GROUPS = 4
#: A design costs the cube of its size to prepare, so a larger budget deals it several times.
_USUAL_DESIGN, _LARGEST_DESIGN = 4096, 8192
_CALLS_PER_TASK = 4
_MOST_ROWS_PER_TASK = 512


def default_budget(n_columns: int) -> int:
    return max(2048, min(8 * n_columns, _LARGEST_DESIGN))


@dataclass(frozen=True)
class _Plan:
    """One row's games: each has its own order of the players and group of background rows."""

    design: PairedDesign | None
    orders: list[Array]
    groups: list[slice]
    games: list[Game]


@dataclass(frozen=True)
class KernelJob:
    """A model, its background and a sampling plan.

    Attributes:
        background_output: The model's predictions for ``background``, shape (rows, outputs).
        budget: Coalitions for each pair of an explained row and a background row.
    """

    model: Model
    background: Array
    background_output: Array
    budget: int
    seed: int

    def explain(self, codes: Array, n_jobs: int | None) -> tuple[Array, Array, int]:
        """Values and their errors, (rows, columns, outputs), and how many rows were sampled."""
        is_player = _can_matter(codes, self.background)
        n_players = is_player.sum(axis=1)
        is_sampled = n_players >= self.budget.bit_length()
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
        if self.budget < (fewest := min(COALITIONS_PER_PLAYER * n_players, 2 ** int(n_players))):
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
        plans = list(map(self._plan, codes, map(np.flatnonzero, is_player)))
        worths = iter(evaluate(self.model, [game for plan in plans for game in plan.games]))
        values, variances = np.zeros((2, *codes.shape, self.model.n_outputs))
        for index, plan in enumerate(plans):
            empty = np.array([self.background_output[group].mean(axis=0) for group in plan.groups])
            own = [next(worths) for _ in plan.games]
            if plan.design is not None:
                values[index], variances[index] = _estimate(
                    plan, plan.design, own, outputs[index] - empty
                )
            elif own:
                (players,), (start,) = plan.orders, empty
                values[index, players] = _exact(
                    len(players), own[0] - start, outputs[index] - start
                )
        return values, variances

    def _plan(self, row: Array, players: Array) -> _Plan:
        if not len(players):
            return _Plan(None, [], [], [])
        if 2 ** len(players) <= self.budget:
            design, coalitions = None, _enumeration(len(players))[0]
            orders, groups = [players], [slice(None)]
        else:
            largest = max(_USUAL_DESIGN, default_budget(len(players)))
            size = self.budget // ceil(self.budget / largest)
            size = max(size, COALITIONS_PER_PLAYER * len(players))
            design = _design(len(players), size // 2 - 1, self.seed)
            coalitions = design.coalitions
            n_groups = min(ceil(_GROUPS / self.model.n_outputs), len(self.background))
            groups = [slice(start, None, n_groups) for start in range(n_groups)]
            groups *= self.budget // size
            # Seeding by content keeps rows independent of each other and of their order.
            rng = np.random.default_rng([self.seed, zlib.crc32(np.nan_to_num(row + 0.0).tobytes())])
            orders = [rng.permutation(players) for _ in groups]
        games = []
        for order, group in zip(orders, groups, strict=True):
            player_of_column = np.zeros(len(row), np.intp)  # any will do where nothing differs
            player_of_column[order] = np.arange(len(order))
            games.append(Game(row, self.background[group], coalitions, player_of_column))
        return _Plan(design, orders, groups, games)


def _can_matter(codes: Array, background: Array) -> Array:
    """The cells that differ from some background row."""

    def differs(table: Array) -> Array:
        return (table != background[0]) & ~(np.isnan(table) & np.isnan(background[0]))

    return differs(codes) | differs(background).any(axis=0)


@lru_cache(maxsize=2)
def _design(n_players: int, n_pairs: int, seed: int) -> PairedDesign:
    return paired_design(n_players, n_pairs, np.random.default_rng(seed))


def _estimate(
    plan: _Plan, design: PairedDesign, worths: list[Array], totals: Array
) -> tuple[Array, Array]:
    """Regression takes what is additive or sparse, and interpolation the rest."""
    odd = np.concatenate([np.subtract(*np.split(worth, 2)).T / 2 for worth in worths])
    fits = [regress(design, *game) for game in zip(odd, totals.ravel(), strict=True)]
    fitted, residuals = map(np.array, zip(*fits, strict=True))
    rest, errors = design.interpolator.apply(residuals)
    by_game = np.stack([fitted + rest, errors], axis=-1).reshape(*totals.shape, -1, 2)
    sizes = np.array([len(game.background) for game in plan.games])
    combined = np.zeros((totals.shape[1], len(plan.games[0].row), 2))
    for order, share, found in zip(plan.orders, sizes / sizes.sum(), by_game, strict=True):
        combined[:, order] += found * [share, share**2]
    return combined[..., 0].T, combined[..., 1].T


@lru_cache(maxsize=2)
def _enumeration(n_players: int) -> tuple[Array, Array, Array]:
    """All coalitions but the empty and the full one, and their weights for members and others."""
    numbers = np.arange(1, 2**n_players - 1, dtype="<u4").view(np.uint8).reshape(-1, 4)
    coalitions = np.unpackbits(numbers, axis=1, count=n_players, bitorder="little").view(bool)
    chance = np.array([1 / (n_players * comb(n_players - 1, size)) for size in range(n_players)])
    sizes = coalitions.sum(axis=1)
    return coalitions, chance[sizes - 1], chance[sizes]


def _exact(n_players: int, worth: Array, total: Array) -> Array:
    """The definition, with each worth counted from that of the empty coalition."""
    coalitions, as_member, as_outsider = _enumeration(n_players)
    gained = coalitions.T @ ((as_member + as_outsider)[:, None] * worth)
    return gained - as_outsider @ worth + total / n_players
