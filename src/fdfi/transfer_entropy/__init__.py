"""Does one series predict another, however the analysis is specified?"""

from fdfi.core.lazy import lazy_exports

_HOMES = {
    "transfer_entropy_parameter_sensitivity": ".sensitivity",
    "discrete_transfer_entropy": ".single",
    "continuous_transfer_entropy": ".single",
    "transfer_entropy_circular_shift_test": ".single",
    "transfer_entropy_trial_permutation_test": ".single",
    "spread_shifts": ".surrogates",
    "quantile_bins": ".discretise",
    "ordinal_patterns": ".discretise",
    "TransferEntropyEstimate": ".results",
    "TransferEntropyTest": ".results",
    "TransferEntropySensitivity": ".results",
}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
