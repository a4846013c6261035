"""Disentangled importance with entropic optimal transport."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from fdfi.core.checks import check_between, check_choice, check_count
from fdfi.core.types import Array, Table
from fdfi.explainers.disentangling import DisentanglingExplainer, SharedOptions
from fdfi.transport.base import Background, Transport
from fdfi.transport.entropic import EntropicTransport

if TYPE_CHECKING:
    from fdfi.transport.sinkhorn import SinkhornTransport


class EOTExplainer(DisentanglingExplainer):
    """Importance after an entropic transport of the features' normal scores.

    The Gaussian target has a closed form. It suits skewed or bounded features whose dependence
    is monotone, and shrinks every score by ``result.attenuation``. The empirical target couples
    small groups of dependent columns by Sinkhorn's algorithm, and also follows curved dependence.

    Args:
        epsilon: The entropic regularisation. Small values give a sharp transport.
        auto_epsilon: Ignore ``epsilon``, and set it from the median distance between rows.
        target: ``"gaussian"``, or ``"empirical"`` for the data with each column shuffled.
        stochastic_transport: Average over ``n_transport_samples`` draws of each row's latents.
            Otherwise the Gaussian target takes their mean, and the empirical target one draw.
        n_transport_samples: The number of those draws.
        cost_metric: ``"sqeuclidean"``; ``"gower"``, which implies the empirical target; or
            ``"auto"``, which is Gower if any column is discrete.
        **options: The other arguments of `DisentanglingExplainer`.

    Examples:
        >>> import numpy as np
        >>> X = np.random.default_rng(0).exponential(size=(4000, 2))
        >>> explainer = EOTExplainer(lambda X: X[:, 0], X[:2000], epsilon=0.001)
        >>> explainer(X[2000:])["phi_X"].round().tolist()
        [1.0, 0.0]
    """

    transport: "EntropicTransport | SinkhornTransport"

    def __init__(
        self,
        model: Any,
        data: Table,
        *,
        epsilon: float = 0.1,
        auto_epsilon: bool = False,
        target: str = "gaussian",
        stochastic_transport: bool = False,
        n_transport_samples: int = 10,
        cost_metric: str = "sqeuclidean",
        **options: Unpack[SharedOptions],
    ) -> None:
        epsilon = check_between("epsilon", epsilon, 0)
        is_auto = check_choice("auto_epsilon", auto_epsilon, (False, True))
        self._epsilon = None if is_auto else epsilon
        self._target = check_choice("target", target, ("gaussian", "empirical"))
        self._cost = check_choice("cost_metric", cost_metric, ("sqeuclidean", "gower", "auto"))
        count = check_count("n_transport_samples", n_transport_samples)
        is_stochastic = check_choice("stochastic_transport", stochastic_transport, (False, True))
        self._n_samples = count if is_stochastic else None
        super().__init__(model, data, **options)

    @property
    def cost_metric(self) -> str:
        """The cost in use: ``"sqeuclidean"`` or ``"gower"``."""
        if self._cost != "auto":
            return self._cost
        return "gower" if any(c.is_discrete for c in self._schema.columns) else "sqeuclidean"

    @property
    def target(self) -> str:
        """The target in use: ``"gaussian"`` or ``"empirical"``."""
        return "empirical" if self.cost_metric == "gower" else self._target

    @property
    def epsilon(self) -> float:
        """The regularisation in use."""
        return self.transport.epsilon

    @property
    def s_fwd(self) -> float:
        """The forward shrinkage, 2 / (2 + ε).

        For the empirical target, the share of the coupled columns' variance that latents retain.
        """
        return self.transport.shrinkage

    @property
    def W(self) -> Array:
        """(features, latents) backward weights: ``W**2 @ phi_Z`` is ``phi_X``.

        That is exact before the bias correction, if each feature has one latent. For the
        empirical target the weights have no sign.
        """
        transport = self.transport
        owned = transport.owners.sum(axis=1)
        weights = np.sqrt(transport.shares @ transport.owners.T / np.where(owned, owned, 1))
        return weights * transport.signs() if isinstance(transport, EntropicTransport) else weights

    def _options(self) -> dict[str, Any]:
        options = {
            "epsilon": self._epsilon or "auto",
            "target": self.target,
            "cost_metric": self.cost_metric,
            "stochastic_transport": self._n_samples is not None,
        }
        return options | ({"n_transport_samples": self._n_samples} if self._n_samples else {})

    def _fit_transport(self, background: Background, rng: np.random.Generator) -> Transport:
        if self.target == "gaussian":
            return EntropicTransport(background, rng, self._epsilon, self._n_samples)
        from fdfi.transport.sinkhorn import SinkhornTransport

        gower = self.cost_metric == "gower"
        return SinkhornTransport(background, rng, self._epsilon, gower, self._n_samples or 1)
