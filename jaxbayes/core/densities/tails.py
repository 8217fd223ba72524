"""The probability of a tail or an interval, in logs, accurate however far out it lies."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr

from jaxbayes.core.densities.scalars import Kernel, interior
from jaxbayes.core.linalg import divide


def log_tail(d: Any, kernel: Kernel, limit: Any, side: int) -> Array:
    """The log mass of `d`'s kernel at and beyond `limit`: above it if `side` is 1, or below."""
    low, high = kernel.lower, kernel.upper
    near, far = (low, high) if side > 0 else (high, low)
    empty = (side * limit > side * far) | ((limit == far) & (not kernel.discrete))
    empty |= limit == side * np.inf
    limit = jnp.where(empty, interior(low, high), limit)
    if type(d) not in _TAILS:
        low, high = (jnp.maximum(low, limit), high) if side > 0 else (low, jnp.minimum(high, limit))
        tail = dataclasses.replace(kernel, lower=low, upper=high).univariate().log_normalizer
        return jnp.where(empty, -jnp.inf, tail)
    whole = side * limit <= side * near
    tail = _TAILS[type(d)](d, jnp.where(whole, interior(low, high), limit), side)
    return jnp.where(empty, -jnp.inf, jnp.where(whole, 0, tail))


def log_between(d: Any, kernel: Kernel) -> Array:
    """The log mass of `kernel`, which is `d`'s log-density between narrower bounds."""
    if type(d) is not dist.Normal:
        return kernel.univariate().log_normalizer
    # Mirrored if need be, so that both ends lie in the lower tail, where `log_ndtr` is precise.
    sign = jnp.where(kernel.lower > d.loc, -1, 1)
    ends = []
    for end in (kernel.lower, kernel.upper):
        finite = jnp.isfinite(end)
        tail = _log_ndtr(sign * divide(jnp.where(finite, end, d.loc) - d.loc, d.scale))
        ends.append(jnp.where(finite, tail, jnp.where(sign * end > 0, 0, -jnp.inf)))
    low, high = ends
    less, more = jnp.where(sign > 0, low, high), jnp.where(sign > 0, high, low)
    return more + jnp.log(-jnp.expm1(less - more))


def _log_ndtr(z: Array) -> Array:
    return log_ndtr(jnp.asarray(z, float), series_order=8)


def _of_hazard(hazard: Array, side: int) -> Array:
    return -hazard if side > 0 else jnp.log(-jnp.expm1(-hazard))


_TAILS: dict[type, Any] = {
    dist.Normal: lambda d, x, side: _log_ndtr(side * divide(d.loc - x, d.scale)),
    dist.LogNormal: lambda d, x, side: _log_ndtr(side * (d.loc - jnp.log(x)) / d.scale),
    dist.Exponential: lambda d, x, side: _of_hazard(x * d.rate, side),
    dist.Weibull: lambda d, x, side: _of_hazard(divide(x, d.scale) ** d.concentration, side),
}
