"""Exact summaries of a scalar numpyro distribution. The axes of `prob` lead its batch's."""

from jaxbayes.summaries.exact.calls import eti, hpd, hpd_region, mode, quantile

__all__ = ["eti", "hpd", "hpd_region", "mode", "quantile"]
