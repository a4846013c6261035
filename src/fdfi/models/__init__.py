"""Neural models, which need PyTorch."""

from fdfi.core.lazy import lazy_exports

_HOMES = {"FlowMatchingModel": ".flow_matching"}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
