"""Ways to get a model's predictions for moved rows: by calling it, or from its structure."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fdfi.core.model import BATCH_CELLS, Model
from fdfi.core.parallel import row_blocks
from fdfi.core.types import Array
from fdfi.transport.base import Encoding, Lines, Transport
from fdfi.trees.ensemble import LinearModel, UnsupportedModel, apply_link
from fdfi.trees.read import read_linear, read_trees


class Path(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_thread_safe(self) -> bool: ...

    def predict(self, rows: Encoding, steps: Array) -> tuple[Array, Array]:
        """Own predictions (n, outputs), and those (n, S, K, outputs) after steps (n, S, K)."""


def choose_path(model: Model, transport: Transport, codes: Array, batch_size: int | None) -> Path:
    """The fastest path that reproduces the model on probe rows from ``codes``."""
    lines = transport.lines()
    if lines is not None and model.estimator is not None:
        try:
            return LinearPath(read_linear(model, codes), lines)
        except UnsupportedModel:
            pass
        try:
            ensemble = read_trees(model, codes)
        except UnsupportedModel:
            pass
        else:
            from fdfi.importance.tree_path import TreePath

            return TreePath.build(ensemble, lines)
    return GenericPath(model, transport, batch_size or max(4096, BATCH_CELLS // len(model.schema)))


@dataclass(frozen=True)
class GenericPath:
    """Builds the moved rows in bounded batches, and calls the model on them."""

    model: Model
    transport: Transport
    batch_size: int
    name = "generic"

    @property
    def is_thread_safe(self) -> bool:
        return type(self.model.estimator).__module__.startswith("sklearn.")

    def predict(self, rows: Encoding, steps: Array) -> tuple[Array, Array]:
        n_rows, nsamples, count = steps.shape
        own = self._call(self.transport.anchor(rows).copy())
        moved = np.empty((*steps.shape, self.model.n_outputs))
        for block in _even_blocks(n_rows, self.batch_size // (nsamples * count)):
            for latents in _even_blocks(count, self.batch_size // nsamples):
                codes = self.transport.move(rows[block], steps[block, :, latents], latents)
                moved[block, :, latents] = self._call(codes)
        return own, moved

    def _call(self, codes: Array) -> Array:
        flat = codes.reshape(-1, codes.shape[-1])
        parts = [self.model.predict(flat[rows]) for rows in row_blocks(len(flat), self.batch_size)]
        return np.concatenate(parts).reshape(*codes.shape[:-1], -1)


@dataclass(frozen=True)
class LinearPath:
    """A linear score changes along a line by the step times the line's slope."""

    form: LinearModel
    lines: Lines
    name = "linear"
    is_thread_safe = True

    def predict(self, rows: Encoding, steps: Array) -> tuple[Array, Array]:
        channels, directions = self.lines.channels, self.lines.directions
        is_straight = np.array([m.is_identity for m in channels.margins[: channels.n_columns]])
        is_straight[channels.flagged] = False
        slopes = directions[: channels.n_columns][is_straight].T @ self.form.slope[is_straight]
        raw = steps[..., None] * slopes
        for column in np.flatnonzero(~is_straight):
            moving = channels.reaches(column, directions)
            codes = channels.along(column, rows.state, steps[:, :, moving], directions[:, moving])
            before = self._term(column, rows.codes[:, column, None, None])
            raw[:, :, moving] += self._term(column, codes) - before
        own = self.form.raw(rows.codes)
        raw += own[:, None, None]
        return apply_link(self.form.link, own), apply_link(self.form.link, raw)

    def _term(self, column: int, codes: Array) -> Array:
        form, missing = self.form, np.isnan(codes)
        if column in form.level_effects:
            term = form.level_effects[column][np.where(missing, 0, codes).astype(np.intp)]
        else:
            term = codes[..., None] * form.slope[column] + form.offset[column]
        term[missing] = form.missing_effect[column]
        return term


def _even_blocks(count: int, most: int) -> list[slice]:
    n_blocks = -(-count // max(most, 1))
    return row_blocks(count, -(-count // n_blocks))
