"""Explainers: disentangled importance and Shapley values."""

from fdfi.core.lazy import lazy_exports

_HOMES: dict[str, str] = {
    "OTExplainer": ".ot",
    "EOTExplainer": ".eot",
    "FlowExplainer": ".flow",
    "Crossfitting": ".crossfitting",
    "TreeExplainer": ".tree",
    "LinearExplainer": ".linear",
    "KernelExplainer": ".kernel",
}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
