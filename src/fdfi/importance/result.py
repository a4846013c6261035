"""The result of a disentangling explainer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fdfi.core.checks import check_choice
from fdfi.core.types import Array
from fdfi.inference.estimate import Estimate
from fdfi.inference.scores import Scores

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fdfi.report.page import Page
    from fdfi.transport.base import Transport
    from fdfi.transport.diagnostics import Diagnostics

_KEYS = ("phi_X", "se_X", "phi_Z", "se_Z")


@dataclass(frozen=True, eq=False, repr=False)
class ImportanceResult(Scores):
    """Disentangled importance, as a read-only mapping of arrays with one value per feature.

    ``phi_X`` is each feature's importance and ``phi_Z`` that of its latent, with standard
    errors ``se_X`` and ``se_Z``. With ``method="both"`` these are the cpi scores, and the same
    keys ending in ``_scpi`` hold the others.

    Attributes:
        shares: (features, latents): how each latent's importance is credited to the features.
        attenuation: The factor by which an entropic transport shrinks scores; otherwise 1.
        path: How predictions were made: ``"tree"``, ``"linear"`` or ``"generic"``.
        fit: With labels, how well the model predicts the explained rows: ``r2`` and ``rmse``,
            or for a classifier ``accuracy``, ``brier`` and ``r2`` (the Brier skill score).
        settings: The options of the run.
    """

    estimates: dict[str, tuple[Estimate, ...]]
    rows: Array
    shares: Array
    attenuation: float
    path: str
    fit: dict[str, float]
    settings: dict[str, Any]
    saved_diagnostics: "Diagnostics | None" = None
    transport: "Transport | None" = field(default=None, metadata={"saved": False})

    @property
    def diagnostics(self) -> "Diagnostics":
        """How well the transport disentangled the data, computed on first use."""
        diagnostics = (
            self.saved_diagnostics if self.transport is None else self.transport.diagnostics
        )
        assert diagnostics is not None
        return diagnostics

    @property
    def phi_X(self) -> Array:
        return self["phi_X"]

    @property
    def se_X(self) -> Array:
        return self["se_X"]

    def row_scores(self, target: str = "X", method: str | None = None) -> Array:
        """(rows, features) scores, whose mean is the importance before its bias correction."""
        return self.rows[list(self.estimates).index(self._method(method)), _target(target)]

    def plot(self, *, max_display: int = 30, ax: "Axes | None" = None, show: bool = True) -> "Axes":
        """Draw the largest scores with their default intervals."""
        return self.conf_int().plot(max_display=max_display, ax=ax, show=show)

    def saved_fields(self) -> dict[str, Any]:
        return {**super().saved_fields(), "saved_diagnostics": self.diagnostics}

    def _keys(self) -> Sequence[str]:
        return _KEYS if len(self.estimates) == 1 else (*_KEYS, *(f"{key}_scpi" for key in _KEYS))

    def _value(self, key: str) -> Array:
        quantity, target, *method = key.split("_")
        estimate = self._estimate(target, method[0] if method else None)
        return estimate.score if quantity == "phi" else estimate.se

    def _method(self, method: str | None) -> str:
        if method is None:
            return next(iter(self.estimates))
        if check_choice("method", method, ("cpi", "scpi")) not in self.estimates:
            raise ValueError(
                f"This result has no {method} scores. Explain with method={method!r} or 'both'."
            )
        return method

    def _estimate(self, target: str, method: str | None) -> Estimate:
        return self.estimates[self._method(method)][_target(target)]

    def _quantity(self, target: str, method: str | None) -> str:
        kind = "Importance" if target == "X" else "Latent importance"
        shrunk = (
            f", shrunk to {self.attenuation:.0%} by epsilon" if self.attenuation < 0.995 else ""
        )
        return f"{kind} ({self._method(method)}, {self.settings['loss']}{shrunk})"

    def _heading(self) -> str:
        return (
            f"{self._quantity('X', None)}, with 95% intervals\n"
            f"{self.settings['explainer']}, {self.settings['rows']:,} rows, {self.path} path"
        )

    def _page(self) -> "Page":
        from fdfi.importance.page import importance_page

        return importance_page(self)


def _target(target: str) -> int:
    return "XZ".index(check_choice("target", target, ("X", "Z")))
