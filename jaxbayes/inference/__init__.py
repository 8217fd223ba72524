"""Fits, posteriors and conjugate updates."""
