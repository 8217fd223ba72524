"""Intervals, regions, diagnostics and the summary table."""

from jaxbayes.summaries.contours import Contours, hpd_levels
from jaxbayes.summaries.diagnostics import ess, mcse, rhat
from jaxbayes.summaries.interval_error import hpd_mcse
from jaxbayes.summaries.intervals import Interval, eti, hpd, quantile
from jaxbayes.summaries.modes import hpd_region, mode
from jaxbayes.summaries.overview import summary
from jaxbayes.summaries.table import Summary

__all__ = [
    "Contours",
    "Interval",
    "Summary",
    "ess",
    "eti",
    "hpd",
    "hpd_levels",
    "hpd_mcse",
    "hpd_region",
    "mcse",
    "mode",
    "quantile",
    "rhat",
    "summary",
]
