"""Disentangled importance: draws, scores, their uncertainty, and the result."""
