"""Shapley values: the kernels that compute them, and their result."""
