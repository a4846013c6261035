"""Disentangled importance with the Gaussian optimal transport."""

import numpy as np

from fdfi.explainers.disentangling import DisentanglingExplainer
from fdfi.transport.base import Background
from fdfi.transport.gaussian import GaussianTransport


class OTExplainer(DisentanglingExplainer):
    """Importance after whitening with the symmetric root of the correlation matrix.

    This is the fastest explainer and the one to start with. It handles mixed types and missing
    values, and suits data whose dependence is roughly linear; `diagnostics` says whether it is.
    The arguments are those of `DisentanglingExplainer`.

    Examples:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).normal(size=(2000, 2))
        >>> result = OTExplainer(lambda X: 2 * X[:, 0], X[:1000])(X[1000:])
        >>> result["phi_X"].round().tolist()
        [4.0, 0.0]
    """

    def _fit_transport(self, background: Background, rng: np.random.Generator) -> GaussianTransport:
        return GaussianTransport(background, rng)
