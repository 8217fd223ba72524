"""A one-dimensional log-density as polynomials on panels, which split until it is resolved.

A log-density is far smoother than the density, so a handful of panels serve most posteriors, and
tails keep their relative accuracy. Kinks, edges and second peaks draw the splits to themselves.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev, legendre

from jaxbayes.core.control import choose, while_loop
from jaxbayes.core.precision import epsilon, float_type, xp

NODES = 13
_DEPTH = 50.0
"""A panel's polynomial follows the density this far below the panel's highest node."""


class Rule(NamedTuple):
    """On [-1, 1]: Chebyshev nodes, a Gauss rule, and the maps from values at the nodes."""

    nodes: np.ndarray
    to_coefficients: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    to_points: np.ndarray


def rule() -> Rule:
    return _rule(float_type())


@functools.cache
def _rule(dtype: np.dtype) -> Rule:
    nodes, (points, weights) = chebyshev.chebpts2(NODES), legendre.leggauss(24)
    to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, NODES - 1)).T
    to_points = to_coefficients @ chebyshev.chebvander(points, NODES - 1).T
    return Rule(*(x.astype(dtype) for x in (nodes, to_coefficients, points, weights, to_points)))


class Sampled(NamedTuple):
    """A log-density at a panel's nodes, each value's relative error, and what else to keep."""

    values: Array
    errors: Array
    extra: Any


class Panels(NamedTuple):
    """A fixed number of panels, in no order. Unused ones have no width and no mass.

    Attributes:
        ends: Shaped (panel, 2).
        masses: The log of each panel's integral, weighted by distance to the powers 0, 1 and 2.
        errors: The logs of those integrals' errors, from the polynomial's roughness.
    """

    ends: Array
    sampled: Sampled
    masses: Array
    errors: Array


def tolerance() -> float:
    """The error in probability that one panel may add."""
    return max(1e-6, 300 * epsilon())


def spanning(ends: Array, y: Array) -> Array:
    """The points `y` of [-1, 1], in each panel."""
    return ends[..., :1] + (ends[..., 1:] - ends[..., :1]) * (y + 1) / 2


def log_sum(x: Array, axis: int = -1) -> Array:
    """log(sum(exp(x))), in NumPy or JAX."""
    top = xp.max(x, axis, keepdims=True)
    top = xp.where(xp.isfinite(top), top, 0)
    return xp.log(xp.sum(xp.exp(x - top), axis)) + xp.squeeze(top, axis)


def levelled(values: Array) -> tuple[Array, Array]:
    """Each panel's highest value, and its values below that, cut off at a finite depth."""
    top = xp.max(values, -1, keepdims=True)
    return top, xp.maximum(xp.where(xp.isfinite(values), values - top, -_DEPTH), -_DEPTH)


def roughness(values: Array) -> Array:
    """An estimate of how far each panel's polynomial is from the log-density."""
    top, shape = levelled(values)
    error = xp.abs(shape @ rule().to_coefficients[:, -2:]).sum(-1)
    return xp.maximum(error - 8 * epsilon() * xp.abs(xp.nan_to_num(top[..., 0], neginf=0)), 0)


def refine(
    evaluate: Callable[[Array], Sampled],
    distance: Callable[[Array], Array],
    edges: Array,
    empty: Sampled,
    bump_depth: float,
) -> Panels:
    """Resolve a log-density, starting from the panels between `edges`.

    Args:
        evaluate: Samples it at a panel's nodes.
        distance: The log of one plus the distance from the peak, in sigmas. Moments need the
            density further out than probabilities do.
        edges: Ascending.
        empty: Room for the samples of every panel. Its length is the most panels.
        bump_depth: A local maximum this far down may still be the flank of a narrow peak.
    """
    capacity, kind = len(empty.values), edges.dtype
    places, powers = np.arange(capacity), np.arange(3, dtype=kind)
    # The errors that matter, in probability and in the two moments.
    allowed = np.log(np.array([1, 3, 10]) * tolerance()).astype(kind)

    def put(array: Array, place: Array, value: Array) -> Array:
        return xp.where((places == place).reshape(-1, *[1] * (array.ndim - 1)), value, array)

    def hopes(t: Array, values: Array) -> Array:
        """The highest that the weighted density may be near each node, shaped (power, node)."""
        curve = xp.nan_to_num(2 * values[1:-1] - values[:-2] - values[2:], posinf=0, neginf=0)
        bump = (values[1:-1] > xp.maximum(values[:-2], values[2:])) & (values[1:-1] > -bump_depth)
        gain = xp.where(bump, xp.minimum(curve / 2, 5 - xp.minimum(values[1:-1], 4)), 0)
        return values + xp.pad(gain, 1) + powers[:, None] * distance(t)

    def measure(ends: Array, sampled: Sampled) -> tuple[Array, Array]:
        t, (top, shape) = spanning(ends, rule().nodes), levelled(sampled.values)
        width = xp.log((ends[1] - ends[0]) / 2)
        inside = xp.minimum(shape @ rule().to_points, 1) + top + np.log(rule().weights)
        masses = log_sum(inside + powers[:, None] * distance(spanning(ends, rule().points))) + width
        error = xp.maximum(
            roughness(sampled.values) - xp.minimum(2 * xp.max(sampled.errors), 0.01), 0
        )
        most = xp.max(hopes(t, sampled.values), -1) + width + 1
        rough = error > 0.02
        masses = xp.where(
            rough, log_sum(sampled.values + powers[:, None] * distance(t)) + width - 2, masses
        )
        return masses, xp.where(rough, most, masses + xp.log(error))

    def halves(panels: Panels, worst: Array, totals: Array) -> Array:
        """Three edges for two panels: dead ends are dropped, and a cliff gets a narrow panel."""
        ends = panels.ends[worst]
        t = spanning(ends, rule().nodes)
        floor = totals + allowed - 7 - xp.log(ends[1] - ends[0])
        live = xp.any(hopes(t, panels.sampled.values[worst]) > floor[:, None], 0)
        first, last = xp.argmax(live), NODES - 1 - xp.argmax(live[::-1])
        low, high = t[xp.maximum(first - 1, 0)], t[xp.minimum(last + 1, NODES - 1)]
        cut = xp.where((first == 0) & (last > 0) & (last < NODES - 1), t[last], (low + high) / 2)
        cut = xp.where((last == NODES - 1) & (first > 0) & (first < last), t[first], cut)
        return xp.stack([low, cut, high])

    def step(state: Any) -> Any:
        panels, waiting, count = state
        place = xp.argmax(waiting)
        sampled = evaluate(spanning(panels.ends[place], rule().nodes))
        new = Panels(panels.ends[place], sampled, *measure(panels.ends[place], sampled))
        panels = jax.tree.map(lambda old, value: put(old, place, value), panels, new)
        waiting = waiting & (places != place)

        totals = log_sum(panels.masses, 0)
        excess = xp.max(xp.nan_to_num(panels.errors - totals - allowed, nan=-np.inf), -1)
        narrow = panels.ends[:, 1] - panels.ends[:, 0] < 100 * epsilon()
        worst = xp.argmax(xp.where(narrow, -np.inf, excess))
        split = ~xp.any(waiting) & (excess[worst] > 0) & ~narrow[worst] & (count < capacity)
        three = halves(panels, worst, totals)
        ends = put(put(panels.ends, worst, three[:2]), count, three[1:])
        waiting |= split & ((places == worst) | (places == count))
        return panels._replace(ends=choose(split, ends, panels.ends)), waiting, count + split

    ends = xp.stack([edges[:-1], edges[1:]], 1)
    wide = ends[:, 1] > ends[:, 0]
    ends = xp.concatenate([ends[xp.argsort(~wide)], xp.zeros((capacity - len(ends), 2), kind)])
    count, nothing = wide.sum().astype(np.int32), xp.full((capacity, 3), -np.inf, kind)
    state = Panels(ends, empty, nothing, nothing), places < count, count
    return while_loop(lambda state: xp.any(state[1]), step, state)[0]
