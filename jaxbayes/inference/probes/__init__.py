"""Checks that every posterior shares: its tails, other peaks, and rounding."""
