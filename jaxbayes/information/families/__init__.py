"""Closed forms of the information, family by family."""

from typing import Any

import numpyro.distributions as dist

from jaxbayes.information.families import (
    exponential,
    location_scale,
    multivariate,
    negative_binomial,
    tobit,
)
from jaxbayes.information.families.terms import Family

_TABLE = (
    exponential.FAMILIES
    | location_scale.FAMILIES
    | negative_binomial.FAMILIES
    | multivariate.FAMILIES
)


def closed_form(d: Any) -> Family | None:
    """The table's entry for `d`, if it covers the numbers that vary, which `d` holds as 1."""
    if isinstance(d, dist.LowRankMultivariateNormal) and (d.cov_factor or d.cov_diag):
        return None
    return tobit.TOBIT if tobit.applies(d) else _TABLE.get(type(d))
