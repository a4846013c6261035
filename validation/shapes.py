"""Populations of five shapes, each with a known density and a model that reads column 1.

Columns 0 to 2 may depend on each other. Column 3, which the model reads too, and the null
columns 4 and 5 are independent of everything.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

_PRECISION = np.linalg.inv(np.full((3, 3), 0.7) + 0.3 * np.eye(3))
_CENTRES = np.array([[-2.0, -1.0, 1.0], [0.0, 2.0, 1.5], [2.0, -1.0, -2.0]])
_SPECIES = np.array(["elm", "fir", "oak"])


@dataclass(frozen=True)
class Shape:
    draw: Callable  # (rows, generator) -> the first three columns
    surprise: Callable  # those columns -> minus twice their log density, up to a constant
    has_levels: bool = False  # column 2 holds the positions of three levels

    def sample(self, n, rng):
        values = np.column_stack([self.draw(n, rng), rng.standard_normal((n, 3))])
        if not self.has_levels:
            return values
        table = pd.DataFrame(values)
        table[2] = pd.Categorical.from_codes(values[:, 2].astype(int), _SPECIES)
        return table

    def numbers(self, table):
        if not self.has_levels:
            return table
        return np.column_stack([table[j].cat.codes if j == 2 else table[j] for j in table])

    def model(self, table):
        values = self.numbers(table)
        return values[:, 1] + values[:, 3]


def _gaussian(n, rng):
    return np.sqrt(0.7) * rng.standard_normal((n, 1)) + np.sqrt(0.3) * rng.standard_normal((n, 3))


def _gaussian_surprise(x):
    return (x @ _PRECISION * x).sum(axis=1)


def _modes(n, rng):
    return _CENTRES[rng.integers(3, size=n)] + 0.4 * rng.standard_normal((n, 3))


def _parabola(n, rng):
    x = rng.standard_normal((n, 3))
    x[:, 1] = x[:, 0] ** 2 + 0.3 * x[:, 1]
    return x


def _labelled_modes(n, rng):
    level = rng.integers(3, size=n)
    return np.column_stack([_CENTRES[level, :2] + 0.4 * rng.standard_normal((n, 2)), level])


SHAPES = {
    "Gaussian": Shape(_gaussian, _gaussian_surprise),
    "skewed": Shape(
        lambda n, rng: np.exp(0.75 * _gaussian(n, rng)),
        lambda x: _gaussian_surprise(np.log(np.maximum(x, 1e-9)) / 0.75),
    ),
    "multimodal": Shape(_modes, lambda x: ((x[:, None] - _CENTRES) ** 2).sum(axis=2).min(axis=1)),
    "curved": Shape(
        _parabola, lambda x: x[:, 0] ** 2 + ((x[:, 1] - x[:, 0] ** 2) / 0.3) ** 2 + x[:, 2] ** 2
    ),
    "mixed": Shape(
        _labelled_modes,
        lambda x: ((x[:, :2] - _CENTRES[x[:, 2].astype(int), :2]) ** 2).sum(axis=1),
        has_levels=True,
    ),
}
