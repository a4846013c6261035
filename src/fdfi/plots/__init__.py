"""Plots. They read results and compute nothing."""

from fdfi.core.lazy import lazy_exports

_HOMES: dict[str, str] = {
    "summary_bar": ".scores",
    "confidence_interval_plot": ".scores",
    "score_distribution_plot": ".scores",
    "correlation_heatmap": ".maps",
    "latent_attribution_plot": ".maps",
    "diagnostics_plot": ".diagnostics",
    "beeswarm_plot": ".shapley",
    "waterfall_plot": ".shapley",
    "dependence_plot": ".shapley",
    "outputs_plot": ".shapley",
    "plot_transfer_entropy_sensitivity": ".transfer_entropy",
    "plot_specification_curve": ".transfer_entropy",
}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
