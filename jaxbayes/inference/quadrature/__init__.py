"""Posteriors held as marginal densities: `integrate`, and the rules under it."""
