"""Shapley values of the smoothest game that passes through the sampled coalitions.

This is Gaussian-process interpolation. Coalitions are vectors of signs u, and two of them have
the covariance sinh(c u·u' / players), which holds interactions of every odd order, the higher
ones fainter. It depends on no model output, so one factorisation serves every explained row.
"""

from dataclasses import dataclass
from math import comb

import numpy as np

from fdfi.core.parallel import row_blocks
from fdfi.core.types import Array

#: The constant c. At 2, five-way interactions carry a fifth of the variance of three-way ones.
_ROUGHNESS = 2.0
#: Extra variance of the additive part, which leaves that part practically unpenalised.
_ADDITIVE_VARIANCE = 100.0
_JITTER = 1e-9
_QUADRATURE_POINTS = 16
_HIGHEST_ORDER = 31


@dataclass(frozen=True)
class Interpolator:
    """For odd games that are zero at the full coalition. Build it with `fit_interpolator`.

    Attributes:
        shapley: Shape (players, pairs): from values at the pairs to Shapley values.
        whitening: W, for which W'W is the inverse covariance of the pairs.
        influence: Shape (players, pairs): from squares of ``W'W values`` to variances.
    """

    shapley: Array
    whitening: Array
    influence: Array

    def apply(self, values: Array) -> tuple[Array, Array]:
        """Shapley values and their variances, for games whose values are the rows given."""
        surprises = values @ self.whitening.T @ self.whitening
        return values @ self.shapley.T, surprises**2 @ self.influence.T


def fit_interpolator(signs: Array, unsampled: Array) -> Interpolator:
    """Prepare for one design.

    Args:
        signs: Shape (players, pairs): 1 for a member and -1 otherwise.
        unsampled: For each pair, the share of the pairs of its size that were left out.
    """
    from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

    n_players = len(signs)
    points = np.vstack([signs.T, np.ones(n_players)])
    overlaps = np.arange(-n_players, n_players + 1) / n_players
    by_overlap = np.sinh(_ROUGHNESS * overlaps) + _ADDITIVE_VARIANCE * overlaps
    by_overlap[-1] += _JITTER
    covariance = np.empty((len(points), len(points)))
    for rows in row_blocks(len(points), 64):  # only one triangle is read
        overlap = points[rows] @ points[rows.start :].T + n_players
        covariance[rows, rows.start :] = by_overlap[overlap.astype(np.intp)]
    factor, _ = dpotrf(covariance.T, lower=True, overwrite_a=True)
    with_values = _shapley_of_covariance(points)
    weights, _ = dpotrs(factor, with_values, lower=True)
    whitening = dtrtri(factor, lower=True, overwrite_c=True)[0][:, :-1]
    diagonal = np.einsum("ij,ij->j", whitening, whitening)
    shapley = weights[:-1].T - weights[:-1].mean(axis=1)  # removes rounding from their sum of zero
    # The jackknife over pairs, scaled so that it is unbiased for games drawn from the process.
    influence = (shapley / diagonal) ** 2 * unsampled
    expected = _prior_variance(n_players) - np.sum(weights * with_values) / n_players
    return Interpolator(shapley, whitening, influence * expected / (influence @ diagonal).mean())


def _prior_variance(n_players: int) -> float:
    """The variance of one player's Shapley value before any coalition is seen."""
    rate = _ROUGHNESS / n_players
    orders = range(1, _HIGHEST_ORDER + 1, 2)
    terms = sum(comb(n_players - 1, k - 1) * np.tanh(rate) ** k / k**2 for k in orders)
    return 4 * (np.cosh(rate) ** n_players * terms + _ADDITIVE_VARIANCE / n_players)


def _shapley_of_covariance(points: Array) -> Array:
    """The Shapley values of each point's covariance with a coalition, shape (points, players).

    exp(a u·u') is the product of cosh(a) (1 + w u_j u'_j) with w = tanh(a). A product's values
    are integrals along the diagonal from no players to all (Owen's multilinear extension).
    """
    n_players = points.shape[1]
    rate = _ROUGHNESS / n_players
    nodes, weights = np.polynomial.legendre.leggauss(_QUADRATURE_POINTS)
    up, down = 1 + np.tanh(rate) * nodes, 1 - np.tanh(rate) * nodes
    n_members = (points > 0).sum(axis=1, keepdims=True)
    product = up**n_members * down ** (n_players - n_members) * np.cosh(rate) ** n_players
    others = np.where(
        points > 0, product @ (weights / up)[:, None], product @ (weights / down)[:, None]
    )
    return points * (np.tanh(rate) * others + 2 * _ADDITIVE_VARIANCE / n_players)
