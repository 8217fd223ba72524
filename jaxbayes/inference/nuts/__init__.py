"""Posteriors held as draws: the chains, `sample`, and reweighting."""
