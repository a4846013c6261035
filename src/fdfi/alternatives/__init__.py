"""Calibrated predictions, and the rules that explain or would change them."""

from fdfi.core.lazy import lazy_exports

_HOMES = {
    "CalibratedExplainer": ".explainer",
    "Explanations": ".explanations",
    "Explanation": ".explanations",
    "Rule": ".rules",
    "Condition": ".rules",
}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
