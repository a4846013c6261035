"""Gaussian variables of which some are known only to lie in an interval (Hoff 2007)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from fdfi.core.types import Array
from fdfi.transport.base import Background

_SETTLING_SWEEPS, _DISCARDED_SWEEPS, _AVERAGED_SWEEPS = 4, 24, 20
_ENCODING_SWEEPS = 20
# Below this conditional variance the sampler would hardly move.
_LEAST_VARIANCE = 0.02


@dataclass(frozen=True)
class Censored:
    """Rows of one block: ``values`` (n, b), with bounds (n, h) for the ``hidden`` variables."""

    values: Array
    hidden: Array
    lower: Array
    upper: Array

    def impute(self, correlation: Array, rng: np.random.Generator) -> Array:
        """A draw of the values given their bounds, for variables with mean 0 and variance 1."""
        values = np.array(self.values, order="F")
        precision = _precision(correlation)
        for _ in range(1 if len(correlation) == 1 else _ENCODING_SWEEPS):
            self._sweep(values, np.zeros(len(correlation)), precision, rng)
        return values

    def fit(
        self, covariance: Array, background: Background, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The mean and covariance, by stochastic EM from a first guess at the covariance."""
        values = np.array(self.values, order="F")
        mean, covariance = np.zeros(len(covariance)), self._floored(covariance)
        means, covariances = np.zeros_like(mean), np.zeros_like(covariance)
        for sweep in range(_DISCARDED_SWEEPS + _AVERAGED_SWEEPS):
            self._sweep(values, mean, _precision(covariance), rng)
            if sweep >= _SETTLING_SWEEPS:
                mean = background.mean(values)
                covariance = self._floored(background.products(values - mean))
            if sweep >= _DISCARDED_SWEEPS:
                means += mean
                covariances += covariance
        return means / _AVERAGED_SWEEPS, covariances / _AVERAGED_SWEEPS

    def _sweep(
        self, values: Array, mean: Array, precision: Array, rng: np.random.Generator
    ) -> None:
        for position, variable in enumerate(self.hidden):
            lower, upper = self.lower[:, position], self.upper[:, position]
            is_free = lower < upper
            rows = slice(None) if is_free.all() else np.flatnonzero(is_free)
            slopes = precision[variable] / precision[variable, variable]
            centre = values[rows, variable] - (values[rows] @ slopes - mean @ slopes)
            spread = precision[variable, variable] ** -0.5
            values[rows, variable] = _truncated_normal(
                centre, spread, lower[rows], upper[rows], rng
            )

    def _floored(self, covariance: Array) -> Array:
        """Raise the hidden variables' variance, given the rest, where it nearly vanishes."""
        hidden = np.ix_(self.hidden, self.hidden)
        known = np.setdiff1d(np.arange(len(covariance)), self.hidden)
        cross = covariance[np.ix_(self.hidden, known)]
        explained = cross @ _precision(covariance[np.ix_(known, known)]) @ cross.T
        spread = np.sqrt(np.diagonal(covariance)[self.hidden])
        units = np.outer(spread, spread)
        values, vectors = np.linalg.eigh((covariance[hidden] - explained) / units)
        floored = covariance.copy()
        floored[hidden] += (vectors * np.maximum(_LEAST_VARIANCE - values, 0)) @ vectors.T * units
        return floored


def _precision(covariance: Array) -> Array:
    return np.linalg.inv(covariance + 1e-8 * np.eye(len(covariance)))


def _truncated_normal(
    centre: Array, spread: float, lower: Array, upper: Array, rng: np.random.Generator
) -> Array:
    below, above = (lower - centre) / spread, (upper - centre) / spread
    # Mirror intervals into the lower tail, where the normal distribution function is accurate.
    side = np.where(below > -above, -1.0, 1.0)
    start, end = ndtr(side * below), ndtr(side * above)
    probability = np.clip(start + rng.random(len(centre)) * (end - start), 1e-300, 1 - 1e-16)
    return np.clip(centre + side * spread * ndtri(probability), lower + 1e-9, upper - 1e-9)
