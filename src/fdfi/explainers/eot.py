"""Disentangled importance with entropic optimal transport."""

from typing import Any, Unpack

import numpy as np

from fdfi.core.checks import check_between, check_count
from fdfi.core.types import Table
from fdfi.explainers.disentangling import DisentanglingExplainer, SharedOptions
from fdfi.transport.base import Background, Transport
from fdfi.transport.entropic import EntropicTransport


class EOTExplainer(DisentanglingExplainer):
    """Importance after an entropic transport of the features' normal scores."""

    def __init__(
        self,
        model: Any,
        data: Table,
        *,
        epsilon: float = 0.1,
        auto_epsilon: bool = False,
        stochastic_transport: bool = False,
        n_transport_samples: int = 10,
        **options: Unpack[SharedOptions],
    ) -> None:
        self._epsilon = None if auto_epsilon else check_between("epsilon", epsilon, 0)
        count = check_count("n_transport_samples", n_transport_samples)
        self._n_samples = count if stochastic_transport else None
        super().__init__(model, data, **options)

    def _fit_transport(self, background: Background, rng: np.random.Generator) -> Transport:
        return EntropicTransport(background, rng, self._epsilon, self._n_samples)
