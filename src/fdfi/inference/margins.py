"""Margins chosen from the scores themselves."""

import numpy as np

from fdfi.core.types import Array

MARGIN_METHODS = ("fixed", "gap", "mixture", "auto")
_FEATURES_FOR_MIXTURE = 30


def choose_margin(scores: Array, method: str) -> tuple[float, str]:
    """The margin, and the method that ``"auto"`` stood for."""
    if method == "auto":
        method = "mixture" if len(scores) >= _FEATURES_FOR_MIXTURE else "gap"
    if len(np.unique(scores)) < 2 or scores.max() <= 0:
        return 0.0, method
    return (_gap_margin if method == "gap" else _mixture_margin)(scores), method


def _gap_margin(scores: Array) -> float:
    """The top of the scores below the widest gap, on a log scale."""
    ordered = np.sort(np.maximum(scores, 0.0))
    # The floor keeps the distance between two negligible scores from counting as a gap.
    gaps = np.diff(np.log(np.maximum(ordered, 1e-4 * ordered[-1])))
    return float(ordered[gaps.argmax()])


def _mixture_margin(scores: Array) -> float:
    """The 95th percentile of the lower of two Gaussian components."""
    from sklearn.mixture import GaussianMixture

    scale = scores.max()
    mixture = GaussianMixture(2, random_state=0).fit(scores[:, None] / scale)
    low = mixture.means_.argmin()
    percentile = mixture.means_[low, 0] + 1.645 * np.sqrt(mixture.covariances_[low, 0, 0])
    return float(max(percentile * scale, 0.0))
