"""Intervals, regions, diagnostics and the summary table."""
