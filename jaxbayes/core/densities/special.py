"""Differences of gamma functions, in forms that don't cancel at large arguments.

A name that starts with `smooth_` tells `landmarks` that the branches inside make no kink.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

_LARGE = 12


def _stirling(x: Array) -> Array:
    """log Γ(x) less (x - ½) log x - x + ½ log 2π, for large x."""
    series = [-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]
    return _horner(series, (1 / x) ** 2) / x


def _horner(coefficients: list[float], x: Array) -> Any:
    total: Any = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


def smooth_log_peak(count: Array) -> Array:
    """The log-probability of `count` under a Poisson distribution with that mean."""
    large = count > _LARGE
    big, small = jnp.where(large, count, _LARGE), jnp.where(large, 1, count)
    direct = small * jnp.log(jnp.where(small == 0, 1, small)) - small - gammaln(small + 1)
    return jnp.where(large, -jnp.log(2 * math.pi * big) / 2 - _stirling(big), direct)


def smooth_log_beta(a: Any, b: Any) -> Array:
    """log B(a, b). JAX's `betaln` keeps only about six digits."""
    a, b = jnp.asarray(a, float), jnp.asarray(b, float)
    a, b = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    large = b > _LARGE
    big, small = jnp.where(large, b, _LARGE), jnp.where(large, 1, b)
    series = (big - 0.5) * jnp.log1p(a / big) + a * (jnp.log(a + big) - 1)
    series += _stirling(a + big) - _stirling(big)
    return gammaln(a) - jnp.where(large, series, gammaln(a + small) - gammaln(small))


def trigamma_rest(x: Any) -> Array:
    """ψ₁(x) - 1/x - 1/(2x²), as a sum of positive terms."""
    x = jnp.asarray(x, float)
    steps = x[..., None] + np.arange(_LARGE, dtype=x.dtype)
    inverse = 1 / (x + _LARGE)
    series = [7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6]
    tail = inverse**3 * _horner(series, inverse**2)
    return jnp.sum((1 / steps / (steps + 1)) ** 2, -1) / 2 + tail


def trigamma_excess(x: Any) -> Array:
    """ψ₁(x) - 1/x."""
    return trigamma_rest(x) + (1 / jnp.asarray(x, float)) ** 2 / 2
