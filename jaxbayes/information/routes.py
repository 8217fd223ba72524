"""Which method gives a distribution's information, or why none does."""

from typing import Any

import numpyro.distributions as dist

from jaxbayes.core.densities.scalars import named
from jaxbayes.information.families import closed_form
from jaxbayes.likelihoods.blocks import family_name

METHODS = ("auto", "exact", "quadrature", "monte_carlo", "hessian")

_FLAGGED = named(*(f"{side}CensoredDistribution" for side in ("Left", "Right", "Interval")))
_REFUSED: dict[type, str] = {
    **dict.fromkeys(
        _FLAGGED,
        "holds flags for which data were censored, not the limits, so it has no expected "
        "information. Use jb.censored(distribution, lower=..., upper=...).",
    ),
    dist.Delta: "is a point mass with no density, so it has no Fisher information.",
    dist.Unit: "is a bare factor, not a distribution of data, so it has no expected information. "
    "Use jb.density, or jb.observed_fisher.",
    dist.ImproperUniform: "can't be normalised, so it has no Fisher information.",
}


def route(d: Any, method: str, has_key: bool) -> str:
    """One of "exact", "quadrature" and "monte_carlo". It raises where `method` doesn't apply."""
    name = family_name(d)
    if type(d) in _REFUSED:
        raise ValueError(f"{name} {_REFUSED[type(d)]}")
    family = closed_form(d)
    exact = family is not None and (method != "hessian" or family.cross is not None)
    possible = ["exact"] * exact + ["quadrature"] * (not d.event_shape) + ["monte_carlo"]
    chosen = possible[0] if method in ("auto", "hessian") else method
    if chosen not in possible:
        reason = "no closed form" if method == "exact" else "more than one dimension"
        raise ValueError(
            f"method={method!r} doesn't apply: the information of {name} has {reason} here. "
            f"Use method={possible[0]!r}, or 'auto'."
        )
    if chosen == "monte_carlo" and not has_key:
        raise ValueError(
            f"The information of {name} is taken by Monte Carlo, which needs a random key. Pass "
            "key=jax.random.key(0)."
        )
    return chosen
