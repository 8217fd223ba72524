"""Roots of elementwise functions, whatever their units, with implicit derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.precision import epsilon


def midpoint(low: Any, high: Any) -> jax.Array:
    """The float that has as many floats below it as above it, between `low` and `high`."""
    integer = np.dtype(f"int{8 * low.dtype.itemsize}")

    def order(bits: Any) -> Any:
        return jnp.where(bits < 0, np.iinfo(integer).min - bits, bits)

    a, b = (order(lax.bitcast_convert_type(x, integer)) for x in (low, high))
    return lax.bitcast_convert_type(order((a & b) + ((a ^ b) >> 1)), low.dtype)


def bisect(reached: Callable[[Any], Any], low: Any, high: Any) -> jax.Array:
    """The least float in (low, high] at which `reached` holds. The ends may be infinite."""
    low, high = jnp.broadcast_arrays(*lax.stop_gradient((low, high)))

    def halve(_: Any, bracket: Any) -> Any:
        middle = midpoint(*bracket)
        above = reached(middle)
        return jnp.where(above, bracket[0], middle), jnp.where(above, middle, bracket[1])

    return lax.fori_loop(0, 8 * low.dtype.itemsize, halve, (low, high))[1]


def newton(value_and_slope: Callable[[Any], Any], low: Any, high: Any, start: Any) -> jax.Array:
    """The root of an increasing function in [low, high], by Newton steps or else bisection.

    The result has no derivative: pass it to `implicit`.
    """

    def advance(state: Any) -> Any:
        x, low, high, last, done, count = state
        value, slope = lax.stop_gradient(value_and_slope(x))
        low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
        step = jnp.where(value == 0, 0, value / slope)
        room = jnp.minimum(jnp.abs(x), high - low)
        small = jnp.abs(step) <= 2 * epsilon() * jnp.abs(x)
        # Near the root the steps stop shrinking, because the function's rounding drives them.
        small |= (jnp.abs(value) < 16 * epsilon()) & (jnp.abs(step) <= room)
        inside = (x - step > low) & (x - step < high) & (jnp.abs(step) < 0.7 * last)
        moved = jnp.where(small | inside, x - step, midpoint(low, high))
        stop = done | small | jnp.isnan(value) | (moved == x)
        last = jnp.where(inside, jnp.abs(step), jnp.inf)
        return jnp.where(done, x, moved), low, high, last, stop, count + 1

    x, low, high = jnp.broadcast_arrays(*lax.stop_gradient((start, low, high)))
    state = x, low, high, jnp.full_like(x, jnp.inf), jnp.zeros(x.shape, bool), 0
    return lax.while_loop(lambda s: ~jnp.all(s[4]) & (s[5] < 200), advance, state)[0]


def implicit(residual: Callable[[Any], Any], root: Any) -> jax.Array:
    """Give a known root of an elementwise function its derivatives, to every order."""

    def divide(linear: Callable[[Any], Any], y: Any) -> Any:
        return y / linear(jnp.ones_like(y))

    return lax.custom_root(residual, lax.stop_gradient(root), lambda _, x: x, divide)
