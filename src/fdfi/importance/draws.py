"""Stratified draws of new values for each latent."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from fdfi.core.types import Array
from fdfi.transport.base import Transport

SAMPLING_METHODS = ("resample", "normal", "permutation", "condperm")
#: Samplers that draw from the explained rows, not from the background.
OWN_ROW_SAMPLERS = ("permutation", "condperm")
_SPARE_ROWS = 5


def stratified_quantiles(n_rows: int, nsamples: int, rng: np.random.Generator) -> Array:
    """(rows, nsamples): two independent halves, each with one draw per equal slice of (0, 1)."""
    sizes = [size for size in ((nsamples + 1) // 2, nsamples // 2) if size]
    slices = np.concatenate([np.arange(size) for size in sizes])
    quantiles = (slices + rng.random((n_rows, nsamples))) / np.repeat(sizes, sizes)
    return np.clip(quantiles, 1e-12, 1 - 1e-12)


@dataclass(frozen=True)
class Pool:
    """Each latent's sorted values (``None`` for a standard normal) and their spread."""

    values: Array | None
    spread: Array

    @classmethod
    def of(cls, latents: Array, weights: Array | None) -> Self:
        if weights is None or (weights == 1).all():
            values = np.sort(latents, axis=0)
        else:
            count = max(len(latents), 4096)
            ranks = (np.arange(count) + 0.5) / count * weights.sum()
            values = np.empty((count, latents.shape[1]))
            for column, order in enumerate(np.argsort(latents.T)):
                picked = order[np.searchsorted(np.cumsum(weights[order]), ranks)]
                values[:, column] = latents[picked, column]
        return cls(values, np.maximum(values.std(axis=0), 1e-6))

    def at(self, quantiles: Array) -> Array:
        """Draws (rows, nsamples, K) at quantiles (rows, nsamples)."""
        if self.values is None:
            return ndtri(quantiles)[:, :, None] * self.spread
        return self.values[(quantiles * len(self.values)).astype(np.intp)]


def background_pool(method: str, transport: Transport) -> Pool | None:
    """The pool of a sampler that does not depend on the explained rows."""
    if method in OWN_ROW_SAMPLERS:
        return None
    if method == "normal":
        return Pool(None, np.ones(transport.background_latents.shape[1]))
    return Pool.of(transport.background_latents, transport.background.weights)


def own_pool(method: str, latents: Array, weights: Array | None) -> tuple[Pool, Array]:
    """A pool made of the explained rows, and each row's own position in it."""
    n_rows, count = latents.shape
    needed = _SPARE_ROWS + (count if method == "condperm" else 0)
    if n_rows < needed:
        raise ValueError(
            f"sampling_method={method!r} draws from the explained rows and needs at least "
            f"{needed} of them; got {n_rows}. Use 'resample'."
        )
    if method == "condperm":
        centred = latents - np.average(latents, axis=0, weights=weights)
        covariance = np.cov(centred.T, aweights=weights, ddof=0)
        precision = np.linalg.inv(covariance + 1e-9 * np.eye(count))
        # Residuals of each latent on the others, corrected for the fitted coefficients.
        latents = (
            centred @ (precision / np.diagonal(precision)) * np.sqrt(n_rows / (n_rows - count))
        )
    return Pool.of(latents, weights), latents
