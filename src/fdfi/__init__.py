"""Explain models and data, with uncertainty you can trust."""

from fdfi.core.lazy import lazy_exports
from fdfi.core.version import __version__ as __version__

_HOMES = {
    "OTExplainer": ".explainers",
    "EOTExplainer": ".explainers",
    "FlowExplainer": ".explainers",
    "Crossfitting": ".explainers",
    "TreeExplainer": ".explainers",
    "LinearExplainer": ".explainers",
    "KernelExplainer": ".explainers",
    "CalibratedExplainer": ".alternatives",
    "transfer_entropy_parameter_sensitivity": ".transfer_entropy",
    "discrete_transfer_entropy": ".transfer_entropy",
    "continuous_transfer_entropy": ".transfer_entropy",
    "transfer_entropy_circular_shift_test": ".transfer_entropy",
    "transfer_entropy_trial_permutation_test": ".transfer_entropy",
    "spread_shifts": ".transfer_entropy",
    "quantile_bins": ".transfer_entropy",
    "ordinal_patterns": ".transfer_entropy",
    "plot_transfer_entropy_sensitivity": ".plots",
    "plot_specification_curve": ".plots",
    "importance_sensitivity": ".sensitivity",
    "Huber": ".core.losses",
    "Pinball": ".core.losses",
    "load": ".loading",
    "explainers": ".explainers",
    "models": ".models",
    "plots": ".plots",
}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
