"""A continuous flow on a group of whitened variables."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fdfi.core.types import Array
from fdfi.transport.base import Encoding
from fdfi.transport.warped import Warp

_NUDGE = 0.05
_POINTS_FOR_JACOBIANS, _LEAST_ROWS, _MOST_ROWS = 8000, 200, 2000


@dataclass(frozen=True)
class FlowWarp(Warp):
    """Moves are measured from the decoded row, so that the solver's error cancels.

    Attributes:
        signs: -1 for a variable that points the other way than when the flow was trained.
        solve: Maps rows to the data's side if its second argument is true, else to the latents.
    """

    variables: Array
    signs: Array
    solve: Callable[[Array, bool], Array]

    def encode(self, whitened: Encoding, rng: np.random.Generator) -> tuple[Array, Array]:
        latents = self.solve(whitened.latents[:, self.variables] * self.signs, False) * self.signs
        return latents, self.decode(latents)

    def decode(self, latents: Array) -> Array:
        rows = latents.reshape(-1, len(self.signs)) * self.signs
        return (self.solve(rows, True) * self.signs).reshape(latents.shape)

    def effects(self, latents: Array, weights: Array) -> Array:
        """Mean products of Jacobians. The mean Jacobian would cancel symmetric dependence."""
        size = len(self.signs)
        count = min(len(latents), _MOST_ROWS, max(_LEAST_ROWS, _POINTS_FOR_JACOBIANS // size))
        ranks = (np.arange(count) + 0.5) / count * weights.sum()
        points, nudges = (
            latents[np.searchsorted(weights.cumsum(), ranks), None],
            np.eye(size) * _NUDGE,
        )
        slopes = (self.decode(points + nudges) - self.decode(points - nudges)) / (2 * _NUDGE)
        return np.einsum("nki,nkj->kij", slopes, slopes) / count
