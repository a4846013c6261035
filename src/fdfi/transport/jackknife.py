"""How importance would change with the transport, found without calling the model.

Near each row the model is taken as linear, with slopes a along the latents and G = E[aaᵀ].
Refitting the decoder A as A* = AΔ then turns a latent's score G_kk into (ΔᵀGΔ)_kk, times the
change in that latent's own variance.
"""

from dataclasses import dataclass

import numpy as np

from fdfi.core.parallel import row_blocks
from fdfi.core.types import Array
from fdfi.transport.base import Background
from fdfi.transport.blocks import members

_MOST_UNBLOCKED_VARIABLES = 200
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Sensitivity:
    """What the resampling loop learned about the model.

    Attributes:
        scores: (K,) each latent's importance.
        gram: (K, K) G, for slopes per standard deviation.
        curvature: (K,) the rise in the score per unit of prediction variance.
        own_share: The share of a score that scales with the explained rows' latent variance,
            as opposed to that of the draws.
        in_sample: The explained rows are the background, so the estimate is a plug-in one.
    """

    scores: Array
    gram: Array
    curvature: Array
    own_share: float
    in_sample: bool


@dataclass(frozen=True)
class Jackknife:
    """Delete-a-group replicates of a Gaussian transport.

    Attributes:
        observed: (rows, K) the standardised background, as far as it is observed.
        response: Each fitted correlation moves by this factor, for either variable, times the
            change in the observed one.
        is_hidden: Variables for which that relation is only approximate.
    """

    observed: Array
    background: Background
    correlation: Array
    blocks: Array
    response: Array
    is_hidden: Array

    def changes(self, sensitivity: Sensitivity) -> tuple[Array, Array]:
        """(groups, K) changes in each latent's score, and in the credit to each variable."""
        shape = (2, self.background.n_groups, len(self.blocks))
        changes = np.zeros(shape)
        blocks = members(self.blocks)
        for size in {len(block) for block in blocks}:
            alike = np.array([block for block in blocks if len(block) == size])
            changes[:, :, alike] = self._replicate(alike, self.correlation, sensitivity)
        # Approximate replicates say nothing about bias, and understate the variance by half.
        rough = np.isin(self.blocks, self.blocks[self.is_hidden])
        approximate = changes[:, :, rough]
        changes[:, :, rough] = np.sqrt(2) * (approximate - approximate.mean(axis=1, keepdims=True))
        if sensitivity.in_sample:
            changes -= changes.mean(axis=1, keepdims=True)
        return changes[0], changes[1]

    def unblocked_changes(self, sensitivity: Sensitivity) -> tuple[Array, Array]:
        """The same for one block of all variables, since a dependence may have been missed."""
        count = len(self.blocks)
        most = min(_MOST_UNBLOCKED_VARIABLES, self.background.effective_rows / 2)
        if self.blocks.max() == 0 or count > most:
            return np.zeros((self.background.n_groups, count)), np.zeros(
                (self.background.n_groups, count)
            )
        plain = Jackknife(
            self.observed,
            self.background,
            self.background.products(self.observed),
            np.zeros_like(self.blocks),
            np.ones(count),
            np.zeros(count, dtype=bool),
        )
        return plain.changes(sensitivity)

    def _replicate(self, blocks: Array, correlation: Array, sensitivity: Sensitivity) -> Array:
        """Changes (2, groups, blocks, size) for blocks of one size."""
        square = (blocks[:, :, None], blocks[:, None, :])
        fitted, gram = correlation[square], sensitivity.gram[square]
        scores, curvature = sensitivity.scores[blocks], sensitivity.curvature[blocks]
        response = self.response[square[0]] * self.response[square[1]]
        spectrum, root, inverse = _roots(fitted, 1e-10)
        credit = np.einsum("blk,bk->bl", root**2, scores)
        values = self.observed[:, blocks].transpose(1, 0, 2)
        total = _moments(values, self.background.weights)
        observed = _scale_and_correlation(*total)[1]
        groups = [
            np.flatnonzero(self.background.groups == g) for g in range(self.background.n_groups)
        ]
        changes = np.empty((2, len(groups), *blocks.shape))
        for batch in row_blocks(len(groups), _CELLS_AT_ONCE // fitted.size):
            deleted = [_moments(values[:, g], self.background.weights[g]) for g in groups[batch]]
            kept = (
                whole - np.array(part)
                for whole, part in zip(total, zip(*deleted, strict=True), strict=True)
            )
            scale, refitted = _scale_and_correlation(*kept)
            # The floor keeps a deletion from making the block far more singular than it is.
            _, new_root, new_inverse = _roots(
                fitted + response * (refitted - observed), spectrum / 4
            )
            delta = inverse @ (scale[..., None] * new_root)
            undo = new_inverse @ (root / scale[..., None])
            variance = 1 + sensitivity.own_share * ((undo**2).sum(axis=-1) - 1)
            signal = (delta * (gram @ delta)).sum(axis=-2) * variance
            change = curvature * (signal - np.diagonal(gram, axis1=1, axis2=2))
            changes[0, batch] = change
            shares = new_root**2
            shares /= shares.sum(axis=-2, keepdims=True)
            changes[1, batch] = np.einsum("gblk,gbk->gbl", shares, scores + change) - credit
        return changes


def _moments(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Weighted sums of order 0, 1 and 2, for values of shape (blocks, rows, size)."""
    weighted = values * weights[:, None]
    return weights.sum(keepdims=True)[None], weighted.sum(axis=1), weighted.swapaxes(1, 2) @ values


def _scale_and_correlation(count: Array, first: Array, second: Array) -> tuple[Array, Array]:
    count = np.maximum(count, 1e-12)
    mean = first / count
    covariance = second / count[..., None] - mean[..., :, None] * mean[..., None, :]
    # A rare level can vanish with its group.
    scale = np.sqrt(np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 0.25))
    correlation = covariance / (scale[..., :, None] * scale[..., None, :])
    diagonal = np.arange(scale.shape[-1])
    correlation[..., diagonal, diagonal] = 1
    return scale, correlation


def _roots(matrices: Array, floor: Array | float) -> tuple[Array, Array, Array]:
    """Floored eigenvalues, with the symmetric roots and their inverses."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, np.maximum(floor, 1e-10))
    roots, transposed = np.sqrt(values)[..., None, :], vectors.swapaxes(-1, -2)
    return values, (vectors * roots) @ transposed, (vectors / roots) @ transposed
