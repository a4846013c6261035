"""Each row's score, from its own prediction and the shifts that the draws cause."""

from fdfi.core.losses import Loss
from fdfi.core.types import Array

METHODS = {"cpi": ("cpi",), "scpi": ("scpi",), "both": ("cpi", "scpi")}


def row_scores(method: str, loss: Loss, targets: Array, own: Array, shifts: Array) -> Array:
    """(rows, K) scores, for targets and own predictions (rows, outputs).

    ``shifts`` is (rows, nsamples, K, outputs). ``cpi`` takes the loss of the mean prediction;
    ``scpi`` takes half the rise in the mean loss.
    """
    targets, own = targets[:, None], own[:, None]
    baseline = loss(targets, own)
    # One draw has no mean to correct, and its halved loss is then the unbiased estimate.
    if method == "scpi" or shifts.shape[1] == 1:
        rises = loss(targets[:, None], own[:, None] + shifts)
        rises -= baseline[:, None]
        return rises.mean(axis=1) / 2

    def rise(shift: Array) -> Array:
        return loss(targets, own + shift) - baseline

    half = (shifts.shape[1] + 1) // 2
    if loss.is_stepwise:
        return rise(shifts.mean(axis=1))
    # A mean of few draws inflates the loss. Two independent halves show by how much.
    first, second = shifts[:, :half].mean(axis=1), shifts[:, half:].mean(axis=1)
    return 2 * rise((first + second) / 2) - (rise(first) + rise(second)) / 2
