"""How the model responded to the draws, kept to work out the transport's share of the error."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fdfi.core.types import Array
from fdfi.importance.draws import OWN_ROW_SAMPLERS
from fdfi.importance.settings import Settings
from fdfi.transport.base import Transport
from fdfi.transport.jackknife import Sensitivity

_SHRINK = 0.8
_BINS = 32


@dataclass(frozen=True)
class Response:
    """Weighted sums over rows, for K latents.

    Attributes:
        scores: (methods, K).
        gram: (K, K) products of the slopes of predictions along the latents.
        variance: (K,) of the predictions along each latent.
        growth: (methods, K) derivative of the scores in the log of that variance.
        excess: (bins, K) squared shifts beyond the linear ones, by the draw's quantile.
        draws: (bins,) the weight of the draws in each bin.
    """

    weight: float
    scores: Array
    gram: Array
    variance: Array
    growth: Array
    excess: Array
    draws: Array

    def __add__(self, other: Self) -> Self:
        return type(self)(*(mine + vars(other)[name] for name, mine in vars(self).items()))

    @classmethod
    def measure(
        cls,
        steps: Array,
        shifts: Array,
        power: Array,
        scores: Array,
        rescore: Callable[[float], Array] | None,
        quantiles: Array | None,
        weights: Array,
    ) -> Self:
        """Summarise a block of rows.

        Args:
            steps: (n, S, K), in standard deviations.
            power: (n, K) mean squared ``shifts`` (n, S, K, outputs).
            rescore: The ``scores`` with shifts scaled by a factor; ``None`` for squared error.
            quantiles: (n, S) of the draws, where the error of their pool matters.
        """
        points = steps.shape[1] + 1  # the row itself is a point of its line, at step zero
        centred = steps - steps.sum(axis=1, keepdims=True) / points
        spread = np.maximum(np.einsum("nsk,nsk->nk", centred, steps), 1e-300)
        slopes = np.einsum("nsk,nsko->nok", centred, shifts) * ((power > 0) / spread)[:, None]
        weighted = (slopes * np.sqrt(weights)[:, None, None]).reshape(-1, slopes.shape[-1])
        variance = weights @ power / 2
        growth = np.broadcast_to(variance, (len(scores), len(variance)))
        if rescore is not None:
            growth = weights @ (scores - rescore(_SHRINK)) / (1 - _SHRINK**2)
        excess, draws = np.zeros((_BINS, len(variance))), np.zeros(_BINS)
        if quantiles is not None:
            beyond = np.einsum("nsko,nsko->nsk", shifts, shifts)
            beyond -= steps**2 * (slopes**2).sum(axis=1)[:, None]
            in_bin = (quantiles * _BINS).astype(np.intp) == np.arange(_BINS)[:, None, None]
            masses = (in_bin * weights[:, None]).reshape(_BINS, -1)
            excess, draws = masses @ beyond.reshape(-1, len(variance)), masses.sum(axis=1)
        gram = weighted.T @ weighted
        return cls(weights.sum(), weights @ scores, gram, variance, growth, excess, draws)

    def replicates(self, transport: Transport, settings: Settings, in_sample: bool) -> Array:
        """(methods, targets, with and without blocks, groups, d) changes in the mean scores."""
        shape = (len(settings.methods), 2, 2, transport.background.n_groups, len(transport.owners))
        replicates = np.zeros(shape)
        for index, method in enumerate(settings.methods):
            draws_vary = method == "scpi" and settings.sampling_method not in OWN_ROW_SAMPLERS
            sensitivity = Sensitivity(
                scores=self.scores[index] / self.weight,
                gram=self.gram / self.weight,
                curvature=self._curvature(index),
                own_share=0.5 if draws_vary else 1.0,
                in_sample=in_sample,
            )
            if (jackknife := transport.jackknife) is not None:
                total = transport.shares.sum(axis=0).mean()
                both = (jackknife.changes(sensitivity), jackknife.unblocked_changes(sensitivity))
                for variant, (latent, credited) in enumerate(both):
                    replicates[index, 0, variant] = total * credited @ transport.owners.T
                    replicates[index, 1, variant] = latent @ transport.owners.T
            if draws_vary and settings.sampling_method == "resample":
                change = self._pool_changes(transport) * sensitivity.curvature
                replicates[index, 0] += change @ transport.shares.T
                replicates[index, 1] += change @ transport.owners.T
        return replicates

    def _curvature(self, index: int) -> Array:
        growth = np.maximum(self.growth[index], 0)
        pooled = growth.sum() / self.variance.sum() if self.variance.any() else 0.0
        curvature = np.full(len(growth), pooled)
        return np.divide(growth, self.variance, out=curvature, where=self.variance > 0)

    def _pool_changes(self, transport: Transport) -> Array:
        """(groups, K): how deleting a group from the pool changes the non-linear part of scpi."""
        background, latents = transport.background, transport.background_latents
        seen = np.maximum(self.draws, 1e-300)[:, None]
        by_bin = (
            np.where(self.draws[:, None] > 0, self.excess / seen, self.excess.sum(0) / seen.sum())
            / 2
        )
        edges = np.quantile(latents, np.arange(1, _BINS) / _BINS, axis=0)
        influence = np.column_stack(
            [
                by_bin[np.searchsorted(edges[:, k], latents[:, k]), k]
                for k in range(latents.shape[1])
            ]
        )
        influence -= background.mean(influence)
        in_group = (
            background.groups == np.arange(background.n_groups)[:, None]
        ) * background.weights
        kept = np.maximum(len(latents) - in_group.sum(axis=1, keepdims=True), 1)
        return -in_group @ influence / kept
