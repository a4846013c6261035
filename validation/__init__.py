"""Simulations with known answers. Run ``python -m validation --help``."""
