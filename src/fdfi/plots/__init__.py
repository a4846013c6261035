"""Plots. They read results and compute nothing."""

from fdfi.core.lazy import lazy_exports

_HOMES: dict[str, str] = {}

__all__ = list(_HOMES)
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
