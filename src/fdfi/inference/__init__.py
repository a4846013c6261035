"""From per-row scores to standard errors, intervals and tests."""
