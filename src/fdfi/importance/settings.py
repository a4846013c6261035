"""The options that every disentangling explainer shares."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fdfi.core.losses import Loss
from fdfi.importance.scoring import METHODS


@dataclass(frozen=True)
class Settings:
    nsamples: int
    sampling_method: str
    method: str
    loss: Loss
    seed: int
    n_jobs: int | None
    batch_size: int | None

    @property
    def methods(self) -> tuple[str, ...]:
        return METHODS[self.method]

    def rng(self, purpose: str, *indices: int) -> np.random.Generator:
        """An independent stream for each purpose, so that no step disturbs another's draws."""
        return np.random.default_rng([self.seed, int.from_bytes(purpose.encode()), *indices])

    def described(self) -> dict[str, Any]:
        """The options that affect the numbers, under their public names."""
        return {
            "method": self.method,
            "loss": self.loss.name,
            "nsamples": self.nsamples,
            "sampling_method": self.sampling_method,
            "random_state": self.seed,
        }
