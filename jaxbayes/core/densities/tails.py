"""The probability of a tail or an interval, in logs, accurate however far out it lies."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy import special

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
    return special.log_ndtr(jnp.asarray(z, float), series_order=8)


def _of_hazard(hazard: Array, side: int) -> Array:
    return -hazard if side > 0 else jnp.log(-jnp.expm1(-hazard))


_TAILS: dict[type, Any] = {
    dist.Normal: lambda d, x, side: _log_ndtr(side * divide(d.loc - x, d.scale)),
    dist.LogNormal: lambda d, x, side: _log_ndtr(side * (d.loc - jnp.log(x)) / d.scale),
    dist.Exponential: lambda d, x, side: _of_hazard(x * d.rate, side),
    dist.Weibull: lambda d, x, side: _of_hazard(divide(x, d.scale) ** d.concentration, side),
}
"""Tails with a derivative in every parameter, as a likelihood needs."""


def log_ratio(below: Any, above: Any) -> Any:
    """The log-odds, from the two tails."""
    return jnp.log(below) - jnp.log(above)


def _symmetric(beyond: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """From the log of the mass beyond z >= 0, in units of the scale."""

    def odds(d: Any, x: Any) -> Any:
        z = (x - d.loc) / d.scale
        side = jnp.where(z < 0, -1, 1)
        return side * _from_above(beyond(d, side * z))

    return odds


def _from_above(log_above: Any) -> Any:
    return _of_hazard(-log_above, -1) - log_above


def _student_tail(d: Any, z: Any) -> Any:
    # Near the centre, df / (df + z²) would round z away.
    near, a = z < 1, d.df / 2
    part = special.betainc(
        jnp.where(near, 0.5, a),
        jnp.where(near, a, 0.5),
        jnp.where(near, z * z, d.df) / (d.df + z * z),
    )
    return jnp.log(jnp.where(near, 1 - part, part) / 2)


def _gamma(d: Any, x: Any) -> Any:
    shape, z = d.concentration, d.rate * x
    return log_ratio(special.gammainc(shape, z), special.gammaincc(shape, z))


def _beta(d: Any, x: Any) -> Any:
    a, b = d.concentration1, d.concentration0
    return log_ratio(special.betainc(a, b, x), special.betainc(b, a, 1 - x))


def _half_normal(d: Any, x: Any) -> Any:
    z = x / d.scale
    return jnp.log(special.erf(z / np.sqrt(2)) / 2) - _log_ndtr(-z)


LOG_ODDS: dict[type, Callable[[Any, Any], Any]] = {
    dist.Normal: _symmetric(lambda d, z: _log_ndtr(-z)),
    dist.Cauchy: _symmetric(lambda d, z: jnp.log(jnp.arctan2(1, z) / np.pi)),
    dist.Laplace: _symmetric(lambda d, z: -z - np.log(2)),
    dist.StudentT: _symmetric(_student_tail),
    dist.Logistic: lambda d, x: (x - d.loc) / d.scale,
    dist.Uniform: lambda d, x: log_ratio(x - d.low, d.high - x),
    dist.Exponential: lambda d, x: _from_above(_TAILS[dist.Exponential](d, x, 1)),
    dist.Weibull: lambda d, x: _from_above(_TAILS[dist.Weibull](d, x, 1)),
    dist.Gumbel: lambda d, x: -_from_above(-jnp.exp((d.loc - x) / d.scale)),
    dist.HalfNormal: _half_normal,
    dist.Gamma: _gamma,
    dist.Chi2: _gamma,
    dist.Beta: _beta,
}
"""log P(X <= x) - log P(X > x), inside the support. Some have no derivative in their shapes."""
