"""Gauss-Legendre rules on (0, 1), where a Shapley value is the integral of a gradient."""

import math
from functools import cache

import numpy as np

from fdfi.core.types import Array


def points_needed(n_players: int) -> int:
    """Points that integrate a game of this many players to rounding error.

    The integrand's degree is below k, so k / 2 points are exact. Its Bernstein coefficients
    are bounded, so the error of Q points also falls as exp(-2 Q² / k), which serves from k = 80.
    """
    return max(1, math.ceil(min(n_players / 2, math.sqrt(20 * n_players))))


@cache
def gauss_legendre(n_points: int) -> tuple[Array, Array]:
    """The points and their weights."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return (points + 1) / 2, weights / 2
