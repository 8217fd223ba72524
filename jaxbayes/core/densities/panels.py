"""Cover each half of a mesh with Gauss-Legendre panels, bisected where their error is largest."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.densities.mesh import Halves, evaluate, hyperbolic, leading, take
from jaxbayes.core.precision import epsilon

ORDER = 20
"""Nodes in a panel."""


class Panels(NamedTuple):
    """Intervals of v, each in one half. Unused ones have no width."""

    half: Any
    low: Any
    high: Any


class Gauss(NamedTuple):
    """A rule on [-1, 1]. `null` gives the two highest Legendre terms; `slope` differentiates."""

    nodes: np.ndarray
    weights: np.ndarray
    null: np.ndarray
    slope: np.ndarray


@functools.cache
def gauss() -> Gauss:
    """The rule of each panel."""
    legendre = np.polynomial.legendre
    nodes, weights = legendre.leggauss(ORDER)
    basis = legendre.legvander(nodes, ORDER - 1)
    slope = legendre.legval(nodes, legendre.legder(np.eye(ORDER))).T @ np.linalg.inv(basis)
    return Gauss(nodes, weights, np.sqrt(ORDER) * basis[:, -2:].T, slope)


class Nodes(NamedTuple):
    """The nodes of panels, on a new first axis. A weight is `weights * exp(log_distance)`.

    Far from zero, rounding moves a node by a fair share of its distance, `jitter`. To first order
    the weights can follow it, by the factor `follow`, which they include.
    """

    x: Any
    log_distance: Any
    weights: Any
    jitter: Any
    follow: Any

    def error(self, terms: Any, axis: int) -> tuple[Any, Any]:
        """Each panel's error in `terms.sum(0)`: from its highest Legendre terms, and its jitter.

        `terms` may have more axes than the nodes, from `axis` on.
        """
        extra = range(axis, axis + terms.ndim - self.x.ndim)
        jitter, follow = (jnp.expand_dims(a, extra) for a in (self.jitter, self.follow))
        even, odd = ((leading(row, terms[0]) * terms / follow).sum(0) for row in gauss().null)
        null, noise = jnp.abs(even) + jnp.abs(odd), jnp.abs(terms * jitter)
        floor = jnp.minimum(null, 2 * noise.sum(0))
        return null - floor, 0.1 * floor + (noise * jnp.abs(jitter)).sum(0)


def nodes(halves: Halves, low: Any, high: Any, *, follow: bool = True) -> Nodes:
    """The nodes of the panels from `low` to `high`."""
    rule, radius = gauss(), (high - low) / 2
    v = low + radius * leading(1 + rule.nodes, low)
    (sinh, cosh), distance = hyperbolic(v), halves.distance(v)
    x = halves.anchor + halves.sign * distance
    weights = leading(rule.weights, low)
    speed = weights * halves.width * cosh * radius
    shift = lax.stop_gradient(jnp.abs(x - halves.anchor) / distance)
    shift = jnp.where(shift > 0.5, shift, 1)
    jitter, factor = 2 * (shift - 1) / (shift + 1), jnp.ones_like(x)
    if follow:
        drift = jnp.tensordot(rule.slope.T.astype(x.dtype), weights * jitter, 1)
        factor = jnp.clip(1 - drift / lax.stop_gradient(jnp.where(speed > 0, speed, 1)), 0.01, 2)
    log_distance = jnp.log(halves.stretch * halves.peak) + halves.width * sinh
    return Nodes(x, log_distance, speed * shift * factor, jitter, factor)


def find_panels(
    log_density: Callable[[Any], Any],
    halves: Halves,
    level: Any,
    shape: tuple[int, int],
    factors: Callable[[Any], Any] | None,
) -> Panels:
    """Bisect each half's worst panel until the density, and its products with `factors`, resolve.

    `level` is the log of the mass, roughly. `shape` is the most panels in a half, and the most
    halves that hold any.
    """
    halves, (count, width), batch = lax.stop_gradient(halves), shape, level.shape
    index = jnp.argsort(halves.far <= halves.near, axis=0, stable=True)[:width]
    halves, level = halves.take(index), jnp.where(jnp.isfinite(level), level, 0)
    slot = jnp.arange(count).reshape(-1, *[1] * index.ndim)
    tolerance = max(1e-9, 30 * epsilon())

    def integrands(x: Any) -> Any:
        ones = jnp.ones((1, *batch), x.dtype)
        extra = ones[:0] if factors is None else factors(x)
        return log_density(x)[None], jnp.concatenate([ones, extra])

    def split(state: Any) -> Any:
        edges, sums, errors, shares, used = state
        worst = jnp.argmax(shares, 0, keepdims=True)
        low, high = take(edges, worst[:, None])[0]
        # A half is first cut at its peak.
        middle = jnp.where((low < -0.5) & (high > 0.5), 0, (low + high) / 2)
        lows, highs = jnp.stack([low, middle]), jnp.stack([middle, high])
        rule = nodes(halves, lows, highs, follow=False)
        logs, values = lax.stop_gradient(evaluate(integrands, rule.x, batch))
        logs += jnp.expand_dims(rule.log_distance - level, 3)
        weights = jnp.expand_dims(rule.weights, 3)
        terms = jnp.exp(jnp.where(logs < jnp.inf, jnp.minimum(logs, 40), -jnp.inf)) * weights
        terms *= values
        terms = jnp.where(jnp.isfinite(terms), terms, 0)

        def put(old: Any, new: Any, axis: int) -> Any:
            first, second = (jnp.expand_dims(slot == i, axis) for i in (worst, used))
            return jnp.where(first, new[0], jnp.where(second, new[1], old))

        sums, errors = put(sums, terms.sum(0), 2), put(errors, rule.error(terms, 3)[0], 2)
        shares = (errors / jnp.maximum(sums.sum((0, 1)), jnp.finfo(low.dtype).tiny)).max(2)
        return put(edges, jnp.stack([lows, highs], 1), 1), sums, errors, shares, used + 1

    whole = halves.coordinate(jnp.stack([halves.near, halves.far]))
    edges = jnp.where(slot[:, None] == 0, whole, 0)
    zeros = jnp.zeros((count, width, *jax.eval_shape(integrands, level)[1].shape), level.dtype)
    state = edges, zeros, zeros, jnp.ones((count, *index.shape), level.dtype), 1
    edges = lax.while_loop(lambda s: (s[3].max() > tolerance) & (s[4] < count), split, state)[0]
    fields = jnp.broadcast_to(index, (count, *index.shape)), edges[:, 0], edges[:, 1]
    return Panels(*(lax.collapse(field, 0, 2) for field in fields))
