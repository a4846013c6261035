"""Mean scores with their covariance."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdfi.core.checks import check_vector
from fdfi.core.parallel import blas_threads_for, row_blocks
from fdfi.core.records import Record
from fdfi.core.types import Array


@dataclass(frozen=True, eq=False)
class Estimate(Record):
    """One score per feature. Few clusters give finite ``degrees_of_freedom``, and t intervals."""

    score: Array
    covariance: Array
    degrees_of_freedom: float = np.inf

    @property
    def se(self) -> Array:
        return np.sqrt(np.maximum(np.diagonal(self.covariance), 0.0))


@dataclass(frozen=True)
class Design:
    """How rows were sampled: weights that average one, and cluster numbers from zero."""

    n_rows: int
    weights: Array | None = None
    clusters: Array | None = None

    @classmethod
    def checked(cls, n_rows: int, sample_weight: Any = None, clusters: Any = None) -> "Design":
        weights = None
        if sample_weight is not None:
            weights = check_vector("sample_weight", sample_weight, n_rows).astype(float)
            if weights.min() < 0 or not weights.any():
                raise ValueError("sample_weight must be non-negative, and not all zero.")
        if clusters is not None:
            clusters = check_vector("clusters", clusters, n_rows)
        design = cls(n_rows, weights, clusters).take(np.arange(n_rows))
        if design.clusters is not None and design.n_units < 2:
            raise ValueError("clusters must name at least two clusters.")
        return design

    @property
    def n_units(self) -> int:
        """The number of independent units: clusters, or else rows, that have any weight."""
        counted = slice(None) if self.weights is None else self.weights > 0
        if self.clusters is not None:
            return len(np.unique(self.clusters[counted]))
        return self.n_rows if self.weights is None else int(np.count_nonzero(self.weights))

    def take(self, rows: Array) -> "Design":
        weights = None if self.weights is None else self.weights[rows] / self.weights[rows].mean()
        clusters = None
        if self.clusters is not None:
            import pandas as pd

            clusters = pd.factorize(self.clusters[rows])[0]
        return Design(len(rows), weights, clusters)

    def mean(self, rows: Array) -> Array:
        return rows.mean(axis=0) if self.weights is None else self.weights @ rows / self.n_rows

    def estimate(self, rows: Array) -> Estimate:
        """The mean of (n, d) per-row scores, with its sandwich covariance (NaN for one row)."""
        score, width = self.mean(rows), rows.shape[1]
        covariance = np.zeros((width, width))
        totals = None if self.clusters is None else np.zeros((self.clusters.max() + 1, width))
        for block in row_blocks(self.n_rows, 2**20 // width):
            influence = rows[block] - score
            if self.weights is not None:
                influence *= self.weights[block, None]
            if totals is None or self.clusters is None:
                with blas_threads_for(width):
                    covariance += influence.T @ influence
            else:
                np.add.at(totals, self.clusters[block], influence)
        if totals is not None:
            covariance = totals.T @ totals
        units = self.n_units
        covariance *= units / (units - 1) / self.n_rows**2 if units > 1 else np.nan
        return Estimate(score, covariance, np.inf if totals is None else units - 1)
