"""The information of a normal or lognormal that is censored at fixed limits."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr
from jax.scipy.stats import norm

from jaxbayes.core.linalg import divide
from jaxbayes.core.precision import epsilon
from jaxbayes.information.families.terms import Family, Term
from jaxbayes.likelihoods.censoring import Censored


def applies(varies: Any) -> bool:
    """`varies` holds 1 for each number that the parameters reach."""
    normal = type(varies) is Censored and type(varies.base_dist) in (dist.Normal, dist.LogNormal)
    return normal and not (varies.lower or varies.upper)


def _standard(base: Any, limit: Any, absent: float) -> Array:
    """A limit in standard deviations, no further out than the density can be represented."""
    limit = jnp.asarray(absent if limit is None else limit, float)
    if type(base) is dist.LogNormal:
        limit = jnp.log(jnp.maximum(limit, 0))
    z = divide(jnp.where(jnp.isinf(limit), 0, limit) - base.loc, base.scale)
    far = 30 if epsilon() < 1e-10 else 11
    return jnp.clip(jnp.where(jnp.isinf(limit), limit, z), -far, far)


def _whiten(d: Any, t: Any, varies: Any) -> list[Term]:
    base, change = d.base_dist, t.base_dist
    a, b = _standard(base, d.lower, -np.inf), _standard(base, d.upper, np.inf)
    inside = jnp.where(a > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a))
    # Between the limits the scores are z and z² - 1. At a limit they are its hazard times (1, z).
    first, cross, second = inside, 0 * inside, 2 * inside
    for z, sign in [(a, 1), (b, -1)]:
        density = sign * norm.pdf(z)
        atom = density * divide(density, ndtr(sign * z))
        first += z * density + atom
        cross += (z**2 + 1) * density + z * atom
        second += (z**3 + z) * density + z**2 * atom
    shift, stretch = divide(change.loc, base.scale), divide(change.scale, base.scale)
    if not varies.base_dist.scale:
        return [Term(jnp.sqrt(first) * shift)]
    slope = divide(cross, first)
    rest = jnp.maximum(second - slope * cross, epsilon() * second)
    return [Term(jnp.sqrt(first) * (shift + slope * stretch)), Term(jnp.sqrt(rest) * stretch)]


TOBIT = Family(_whiten, None)
