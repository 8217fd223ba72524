"""Intervals, regions, diagnostics and the summary table."""

from jaxbayes.summaries.diagnostics import ess, mcse, rhat
from jaxbayes.summaries.intervals import Interval, eti, hpd, quantile
from jaxbayes.summaries.overview import summary
from jaxbayes.summaries.table import Summary

__all__ = ["Interval", "Summary", "ess", "eti", "hpd", "mcse", "quantile", "rhat", "summary"]
