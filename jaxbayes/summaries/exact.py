"""Exact summaries of a distribution."""
