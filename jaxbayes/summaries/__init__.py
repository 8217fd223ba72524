"""Intervals, regions, diagnostics and the summary table."""

from jaxbayes.summaries.intervals import Interval, eti, hpd, quantile

__all__ = ["Interval", "eti", "hpd", "quantile"]
